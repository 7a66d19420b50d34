//! Why a write was not committed, and what a client is told of it.

use erstwhile_engine::{Candidate, ErrorKind};
use erstwhile_schemas::{ErrorCode, Problem};

use crate::store;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The transaction wrote nothing, unless it is `Unconfirmed` or the store's `WriteFailed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The queue is full.
    Overloaded,
    /// The writer's thread has ended.
    Stopping,
    /// No reply came in time. The write may yet be committed.
    Unconfirmed,
    /// DDL overtook the request, which has to be prepared again.
    TableChanged,
    /// The write would take the disk's reserve.
    DiskFull {
        free_bytes: u64,
        /// The reserve, and what the write needs.
        wanted_bytes: u64,
        /// It adds no row, and so could have had half of the reserve.
        is_last_reserve: bool,
    },
    /// An op's `if` did not hold.
    ConditionFailed(String),
    /// More expired rows are in the way than one transaction may delete.
    ExpiryBehind(String),
    /// The system gave no random bytes for a generated value.
    NoRandomness(String),
    /// The request does not fit its table, its rows or the limits.
    Refused(erstwhile_engine::Error),
    Store(store::Error),
    /// `cause` arose at `place`, such as "op 3". `item` is that row or op, counted from 1.
    At {
        place: String,
        item: Option<u32>,
        cause: Box<Error>,
    },
    /// A `TRUNCATE` failed after its earlier transactions had deleted rows.
    PartlyTruncated {
        deleted: u64,
        cause: Box<Error>,
    },
}

impl Error {
    /// Whether the transaction is too large as a whole, and would pass under higher limits.
    pub fn is_transaction_limit(&self) -> bool {
        match self {
            Self::Refused(error) => error.kind == ErrorKind::TransactionTooLarge,
            Self::At { cause, .. } => cause.is_transaction_limit(),
            _ => false,
        }
    }

    /// Blames the `noun` ("row" or "op") at `index`, from 0, of the request.
    pub(super) fn in_item(self, noun: &str, index: usize) -> Self {
        let (place, item) = (format!("{noun} {}", index + 1), u32::try_from(index + 1).ok());
        Self::At { place, item, cause: Box::new(self) }
    }

    /// Blames a stored row.
    pub(super) fn at_row(self, row: &Candidate<'_>) -> Self {
        match row.place() {
            Some(place) => Self::At { place, item: None, cause: Box::new(self) },
            None => self,
        }
    }

    pub(super) fn invalid(detail: impl Into<String>) -> Self {
        erstwhile_engine::Error::invalid(detail).into()
    }

    pub(super) fn too_large(detail: impl Into<String>) -> Self {
        erstwhile_engine::Error::too_large(detail).into()
    }

    pub(super) fn transaction_too_large(detail: impl Into<String>) -> Self {
        erstwhile_engine::Error::transaction_too_large(detail).into()
    }

    pub(super) fn not_found(detail: impl Into<String>) -> Self {
        erstwhile_engine::Error::not_found(detail).into()
    }

    pub(super) fn conflict(detail: impl Into<String>) -> Self {
        erstwhile_engine::Error::conflict(detail).into()
    }
}

impl From<erstwhile_engine::Error> for Error {
    fn from(error: erstwhile_engine::Error) -> Self {
        Self::Refused(error)
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Overloaded => Self::new(
                ErrorCode::Overloaded,
                "writes are arriving faster than the disk takes them, and this one was not \
                 written; try again shortly",
            ),
            Error::Stopping => Self::unavailable("the broker is stopping, and wrote nothing"),
            Error::Unconfirmed => Self::new(
                ErrorCode::OutcomeUnknown,
                "the store did not confirm the write, which may yet be committed; repeat it with \
                 its idempotency key",
            ),
            Error::TableChanged => Self::unavailable(
                "the table's columns kept changing under this write, which was not applied; try \
                 again",
            ),
            Error::DiskFull { free_bytes, wanted_bytes, is_last_reserve } => {
                let remedy = match is_last_reserve {
                    true => "delete fewer rows at a time, DROP a table, or enlarge the disk",
                    false => "write less at a time, DELETE rows, DROP a table, or enlarge the disk",
                };
                Self::new(
                    ErrorCode::StorageFull,
                    format!(
                        "the disk has {free_bytes} bytes free, and this write needs {wanted_bytes} \
                         with the broker's reserve (min_free_bytes); nothing was written. The broker \
                         frees what it can, so try again shortly, or else {remedy}"
                    ),
                )
            }
            Error::ConditionFailed(detail) => Self::new(ErrorCode::ConditionFailed, detail),
            Error::ExpiryBehind(detail) | Error::NoRandomness(detail) => Self::unavailable(detail),
            Error::Refused(error) => error.into(),
            Error::Store(error) => error.into(),
            Error::At { place, item, cause } => {
                let mut problem = Self::from(*cause);
                problem.detail = format!("{place}: {}", problem.detail);
                problem.row = item.or(problem.row);
                problem
            }
            Error::PartlyTruncated { deleted, cause } => {
                let mut problem = Self::from(*cause);
                let done = format!("TRUNCATE deleted {deleted} rows, and has to be run again");
                problem.detail = format!("{done}; in its next transaction, {}", problem.detail);
                problem
            }
        }
    }
}
