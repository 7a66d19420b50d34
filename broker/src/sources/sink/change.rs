//! What a source tells the sink about rows.

use erstwhile_engine::{EncodedRow, Limits};
use erstwhile_schemas::{Problem, Time};

use super::Target;
use crate::Result;
use crate::store::{Replicated, RowId, StagedChange, StagedPut};

/// Rows and keys are JSON objects by column name, in the columns of the [`Target`] given with them.
pub enum Change<'a> {
    Put(Put<'a>),
    /// By an object of just the key's columns. A missing row is no error.
    Delete(&'a str),
    /// A delete with the cause `ttl`.
    Expire(&'a str),
    /// A delete for each row.
    Truncate,
}

/// A whole row, which is inserted or replaces the one with its key.
#[derive(Default)]
pub struct Put<'a> {
    pub row: &'a str,
    /// The key that the row had. If it differs, the events are a delete and an insert.
    pub old_key: Option<&'a str>,
    /// Columns, none of the key, that `row` leaves out, and that keep their values from our copy.
    /// If we have no copy, the put is skipped and the table [needs a diff](super::Sink::needs_diff).
    pub keep: &'a [&'a str],
    /// What a replica keeps of its source's row. Another `row_id` than ours gives a delete first.
    pub replicated: Option<Replicated>,
}

impl<'a> Put<'a> {
    pub fn of(row: &'a str) -> Self {
        Self { row, ..Self::default() }
    }

    /// A replica's row. Its expiry is shown, and never acted on.
    pub fn replica(row: &'a str, row_id: RowId, expires_at: Option<Time>) -> Self {
        Self { replicated: Some(Replicated { row_id, expires_at, stamp: None }), ..Self::of(row) }
    }
}

impl Target {
    pub(super) fn encode_row(&self, json: &str, limits: &Limits) -> Result<EncodedRow> {
        self.table.schema().encode_copied_row(json, limits).map_err(|problem| self.blame(problem))
    }

    /// Appends `put` to `out`, and tells how much of a transaction's size it takes.
    pub(super) fn write_put(&self, put: Put, limits: &Limits, out: &mut Vec<u8>) -> Result<usize> {
        let (schema, row) = (self.table.schema(), self.encode_row(put.row, limits)?);
        let old_key = put.old_key.map(|key| schema.encode_key(key, limits)).transpose();
        let old_key = old_key.map_err(|problem| self.blame(problem))?;
        let id = |name: &&str| match schema.find(name) {
            Some(place) if !schema.key_indexes().contains(&place) => Ok(schema.column_ids()[place]),
            _ => Err(self.blame(Problem::invalid(format!("the column {name:?} has no value")))),
        };
        let staged = StagedPut {
            old_key: old_key.as_ref().map(|key| &*key.bytes).filter(|key| **key != *row.key.bytes),
            keep: put.keep.iter().map(id).collect::<Result<_>>()?,
            ..self.staged_put(&row, put.replicated)
        };
        self.write(&row.key.bytes, Some(staged), out);
        Ok(row.key.json.len() + row.json.len())
    }

    /// As [`Self::write_put`], for a delete.
    pub(super) fn write_delete(
        &self,
        key: &str,
        has_expired: bool,
        limits: &Limits,
        out: &mut Vec<u8>,
    ) -> Result<usize> {
        let key = self.table.schema().encode_key(key, limits).map_err(|it| self.blame(it))?;
        StagedChange { table: self.table.id, key: &key.bytes, put: None, has_expired }.encode(out);
        Ok(key.json.len())
    }

    pub(super) fn staged_put<'a>(
        &self,
        row: &'a EncodedRow,
        replicated: Option<Replicated>,
    ) -> StagedPut<'a> {
        StagedPut {
            schema_version: self.table.schema().version,
            key_json: &row.key.json,
            json: &row.json,
            old_key: None,
            keep: Vec::new(),
            replicated,
        }
    }

    /// Appends a put, or else a delete.
    pub(super) fn write(&self, key: &[u8], put: Option<StagedPut>, out: &mut Vec<u8>) {
        StagedChange { table: self.table.id, key, put, has_expired: false }.encode(out);
    }

    fn blame(&self, mut problem: Problem) -> Problem {
        problem.detail = format!("a row for {} cannot be stored: {}", self.name(), problem.detail);
        problem
    }
}
