//! Why the store could not do what it was asked, and what a client is told of it.

use std::fmt;

use erstwhile_schemas::{ErrorCode, Problem};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each variant holds its message, which names the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// What is on disk fails its checksum, cannot be decoded, or contradicts itself.
    Damaged(String),
    /// RocksDB could not read.
    ReadFailed(String),
    /// A write or a sync failed, and may yet prove durable. The store takes no more writes.
    WriteFailed(String),
    /// The store had already failed, so nothing was written.
    Stopping(String),
    /// A record could not be turned into bytes.
    EncodingFailed(String),
    /// A snapshot, a backup or the freeing of disk space failed.
    UpkeepFailed(String),
    /// There are as many snapshots or backups as there may be at one time.
    Busy(String),
    /// No table has the name.
    NoSuchTable(String),
    /// The table is a source's, or has rows that the source did not write.
    WrongOwner(String),
    /// The idempotency key belongs to a different request.
    KeyReused(String),
    /// The table has no history to read.
    NoHistory(String),
    /// The time is before the history that is retained.
    HistoryExpired(String),
    /// The history is not yet complete through the time.
    NotYetKnown(String),
    /// The index by `row_id` does not yet cover the table.
    StillIndexing(String),
    /// The log or the snapshot at `position` is no longer kept. The log begins at `earliest`.
    PositionExpired { detail: String, position: Option<u64>, earliest: u64 },
    /// `cause` concerns one of several tables, so the others can be asked for again.
    InTable { name: String, cause: Box<Error> },
    /// The engine refused a row or a definition.
    Engine(erstwhile_engine::Error),
}

impl Error {
    /// The message alone.
    pub fn detail(self) -> String {
        Problem::from(self).detail
    }
}

impl From<erstwhile_engine::Error> for Error {
    fn from(error: erstwhile_engine::Error) -> Self {
        Self::Engine(error)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Damaged(detail) => Self::new(ErrorCode::StoreDamaged, detail),
            Error::ReadFailed(detail)
            | Error::Stopping(detail)
            | Error::EncodingFailed(detail)
            | Error::UpkeepFailed(detail)
            | Error::StillIndexing(detail) => Self::new(ErrorCode::Unavailable, detail),
            Error::WriteFailed(detail) => Self::new(ErrorCode::OutcomeUnknown, detail),
            Error::Busy(detail) => Self::new(ErrorCode::Overloaded, detail),
            Error::NoSuchTable(detail) => Self::new(ErrorCode::NotFound, detail),
            Error::WrongOwner(detail) | Error::KeyReused(detail) | Error::NoHistory(detail) => {
                Self::new(ErrorCode::Conflict, detail)
            }
            Error::HistoryExpired(detail) => Self::new(ErrorCode::HistoryExpired, detail),
            Error::NotYetKnown(detail) => Self::new(ErrorCode::NotYetKnown, detail),
            Error::PositionExpired { detail, position, earliest } => {
                let mut problem = Self::new(ErrorCode::PositionExpired, detail);
                (problem.position, problem.earliest_position) = (position, Some(earliest));
                problem
            }
            Error::InTable { name, cause } => {
                let mut problem = Self::from(*cause);
                problem.field = Some(name.into());
                problem
            }
            Error::Engine(error) => error.into(),
        }
    }
}

/// It reads the same in a log or on a terminal as it does to a client.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Problem::from(self.clone()).fmt(f)
    }
}

impl std::error::Error for Error {}
