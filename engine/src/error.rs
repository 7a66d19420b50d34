//! Why the engine refuses its input.

use std::fmt;

use erstwhile_schemas::{ErrorCode, Problem};

/// What the caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Correct the input, which is malformed or does not fit the table.
    Invalid,
    /// Make a value, a row or a statement smaller.
    TooLarge,
    /// Split the transaction, or allow it more. No one row is at fault.
    TransactionTooLarge,
    /// Create what the input names.
    NotFound,
    /// Change what exists, which the input contradicts.
    Conflict,
}

/// A refusal, with the part of the input that it blames.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// What the caller can do about it.
    pub kind: ErrorKind,
    /// The cause and the way out.
    pub detail: String,
    /// The row of a request, counted from 1.
    pub row: Option<u32>,
    /// The path of a field, such as `legs[2].gate`.
    pub field: Option<Box<str>>,
    /// The line of a syntax error, counted from 1.
    pub line: Option<u32>,
    /// The column of a syntax error, counted from 1.
    pub column: Option<u32>,
}

impl Error {
    fn new(kind: ErrorKind, detail: String) -> Self {
        Self { kind, detail, row: None, field: None, line: None, column: None }
    }

    /// An [`ErrorKind::Invalid`].
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, detail.into())
    }

    /// An [`ErrorKind::TooLarge`].
    pub fn too_large(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::TooLarge, detail.into())
    }

    /// An [`ErrorKind::TransactionTooLarge`].
    pub fn transaction_too_large(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::TransactionTooLarge, detail.into())
    }

    /// An [`ErrorKind::NotFound`].
    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, detail.into())
    }

    /// An [`ErrorKind::Conflict`].
    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, detail.into())
    }

    /// Blames the row at `index`, from 0, of the request.
    pub(crate) fn in_row(mut self, index: usize) -> Self {
        self.row = u32::try_from(index + 1).ok();
        self.detail = format!("row {}: {}", index + 1, self.detail);
        self
    }
}

impl From<Error> for Problem {
    fn from(Error { kind, detail, row, field, line, column }: Error) -> Self {
        let code = match kind {
            ErrorKind::Invalid => ErrorCode::Invalid,
            ErrorKind::TooLarge | ErrorKind::TransactionTooLarge => ErrorCode::TooLarge,
            ErrorKind::NotFound => ErrorCode::NotFound,
            ErrorKind::Conflict => ErrorCode::Conflict,
        };
        let mut problem = Self::new(code, detail);
        (problem.row, problem.field, problem.line, problem.column) = (row, field, line, column);
        problem
    }
}

/// It reads the same in a log or on a terminal as it does to a client.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Problem::from(self.clone()).fmt(f)
    }
}

impl std::error::Error for Error {}
