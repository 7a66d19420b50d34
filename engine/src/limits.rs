//! The bounds on input.

use serde::Deserialize;

use crate::Error;

/// The bounds on input. Anything past one is refused with `too_large`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// A row, as compact JSON.
    pub row_bytes: usize,
    /// A key, as compact JSON.
    pub key_bytes: usize,
    /// The body of a request.
    pub request_bytes: usize,
    /// The keys and new rows of one transaction, and the rows that they replace.
    pub transaction_bytes: usize,
    /// The rows or ops of one transaction. Each costs memory, however small it is.
    pub transaction_rows: usize,
    /// The text of a statement.
    pub statement_bytes: usize,
    /// The depth of a value or a type. More than 128 counts as 128.
    pub nesting: usize,
    /// The columns of a table, the fields of a record, or the symbols of an enum.
    pub columns: usize,
    /// The digits of a number.
    pub number_digits: usize,
    /// The changes of one failed source table that wait on disk.
    pub backlog_bytes: usize,
}

impl Limits {
    /// For what was checked when it was stored, perhaps under other settings.
    pub const NONE: Self = Self {
        row_bytes: usize::MAX,
        key_bytes: usize::MAX,
        request_bytes: usize::MAX,
        transaction_bytes: usize::MAX,
        transaction_rows: usize::MAX,
        statement_bytes: usize::MAX,
        nesting: usize::MAX,
        columns: usize::MAX,
        number_digits: usize::MAX,
        backlog_bytes: usize::MAX,
    };

    /// Fails if one transaction may not have `count` rows or ops.
    pub fn check_rows(&self, count: usize) -> Result<(), Error> {
        if count <= self.transaction_rows {
            return Ok(());
        }
        Err(Error::transaction_too_large(format!(
            "a transaction takes at most {} rows (limits.transaction_rows); send fewer at a time",
            self.transaction_rows
        )))
    }

    /// The nesting that is allowed. Types are walked by recursion, so no setting may raise it to
    /// where a stack would overflow.
    pub(super) fn depth(&self) -> usize {
        self.nesting.min(128)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            row_bytes: 4 << 20,
            key_bytes: 4 << 10,
            request_bytes: 32 << 20,
            transaction_bytes: 128 << 20,
            transaction_rows: 250_000,
            statement_bytes: 1 << 20,
            nesting: 64,
            columns: 1024,
            number_digits: 1000,
            backlog_bytes: 1 << 30,
        }
    }
}
