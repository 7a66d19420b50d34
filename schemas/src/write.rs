//! Writes, statements and their replies.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Row, Span, Time};

/// A transaction that is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Commit {
    /// The last position written; the head of the log if nothing changed.
    pub position: u64,
    /// The commit time.
    pub committed_at: Time,
    /// How many positions it took: one a changed row, or one for a change to a table.
    pub changes: u64,
}

impl Commit {
    #[cfg(feature = "broker")]
    #[doc(hidden)]
    pub fn new(position: u64, committed_at: Time, changes: u64) -> Self {
        Self { position, committed_at, changes }
    }
}

/// One transaction, across any tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WriteRequest {
    /// Applied in order, all or none.
    pub ops: Vec<WriteOp>,
}

impl From<Vec<WriteOp>> for WriteRequest {
    fn from(ops: Vec<WriteOp>) -> Self {
        Self { ops }
    }
}

crate::wire_enum! {
    /// What an op does.
    WriteKind {
        /// Inserts or replaces the whole `row`.
        Put = "put",
        /// Merges `patch` into the row at `key`, as RFC 7396 says.
        Patch = "patch",
        /// Deletes the row at `key`, if there is one.
        Delete = "delete",
    }
}

/// One step of a transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WriteOp {
    /// What it does.
    pub op: WriteKind,
    /// The table.
    pub table: String,
    /// The row of a put.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<Row>,
    /// The key of a patch or a delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Row>,
    /// The patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Row>,
    /// What must hold of the row, or the transaction fails.
    #[serde(rename = "if", default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// For a put or a patch, how long the row lives from now; 0 is for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
}

impl WriteOp {
    fn new(op: WriteKind, table: String) -> Self {
        Self { op, table, row: None, key: None, patch: None, condition: None, ttl: None }
    }

    /// Inserts or replaces a whole row.
    pub fn put(table: impl Into<String>, row: Row) -> Self {
        Self { row: Some(row), ..Self::new(WriteKind::Put, table.into()) }
    }

    /// Merges `patch` into an existing row.
    pub fn patch(table: impl Into<String>, key: Row, patch: Row) -> Self {
        Self { key: Some(key), patch: Some(patch), ..Self::new(WriteKind::Patch, table.into()) }
    }

    /// Deletes a row, if there is one.
    pub fn delete(table: impl Into<String>, key: Row) -> Self {
        Self { key: Some(key), ..Self::new(WriteKind::Delete, table.into()) }
    }

    /// Fails the transaction unless `condition` holds.
    #[must_use]
    pub fn only_if(self, condition: Condition) -> Self {
        Self { condition: Some(condition), ..self }
    }

    /// Makes the row expire this long after the commit; zero is never.
    #[must_use]
    pub fn ttl(self, ttl: impl Into<Span>) -> Self {
        Self { ttl: Some(ttl.into()), ..self }
    }
}

/// What must hold of a row before an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// There is no row.
    Absent,
    /// There is a row.
    Present,
    /// The row's last change is at this position.
    Version(u64),
}

/// A row as it is now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StoredRow<T = Row> {
    /// Its columns.
    pub row: T,
    /// The position of its last change.
    pub version: u64,
    /// Constant while the row lives, and never reused.
    pub row_id: String,
    /// When it expires; null if never.
    pub expires_at: Option<Time>,
}

impl<T> StoredRow<T> {
    #[doc(hidden)]
    pub fn new(row: T, version: u64, row_id: String, expires_at: Option<Time>) -> Self {
        Self { row, version, row_id, expires_at }
    }
}

/// One SQL statement.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SqlRequest {
    /// Its text.
    pub statement: String,
    /// A value for each `?` in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub params: Vec<Box<RawValue>>,
    /// How long a query may wait for a time that is `not_yet_known`; at most a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<Span>,
}

impl SqlRequest {
    /// A statement with no parameters.
    pub fn new(statement: impl Into<String>) -> Self {
        Self { statement: statement.into(), params: Vec::new(), wait: None }
    }
}

/// The rows of a query, or else a commit and its warnings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SqlReply {
    /// What a query found, or what `RETURNING` gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<Row>>,
    /// What any other statement committed.
    #[serde(flatten)]
    pub commit: Option<Commit>,
    /// With a commit, what the operator should know about its effects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warnings: Option<Vec<String>>,
}
