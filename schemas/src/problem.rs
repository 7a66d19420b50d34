//! Errors, as RFC 9457 problems.

use std::fmt;

use serde::{Deserialize, Serialize};

crate::wire_enum! {
    /// What went wrong. Programs decide on this, never on the text of a problem.
    ErrorCode {
        /// The request is malformed, or does not fit the table.
        Invalid = "invalid",
        /// The request has no valid token.
        Unauthorized = "unauthorized",
        /// The token does not allow the request.
        Forbidden = "forbidden",
        /// There is no such table, row, subscription or route.
        NotFound = "not_found",
        /// The request contradicts what the broker holds.
        Conflict = "conflict",
        /// A write's `if` did not hold.
        ConditionFailed = "condition_failed",
        /// A reader requires a before-image that is expired or was never captured.
        BeforeImageMissing = "before_image_missing",
        /// The time asked about is later than the table is known to be complete through.
        NotYetKnown = "not_yet_known",
        /// The position is older than what the log retains.
        PositionExpired = "position_expired",
        /// The time asked about is older than the history that is retained.
        HistoryExpired = "history_expired",
        /// The input is past a limit.
        TooLarge = "too_large",
        /// The broker is at capacity and wrote nothing. Try again.
        Overloaded = "overloaded",
        /// The broker cannot serve the request now and wrote nothing.
        Unavailable = "unavailable",
        /// The write may or may not have been committed. Repeat it with its idempotency key.
        OutcomeUnknown = "outcome_unknown",
        /// The disk is nearly full and nothing was written.
        StorageFull = "storage_full",
        /// What the request needs is damaged on the broker's disk. Trying again will not help.
        StoreDamaged = "store_damaged",
        /// A code from a newer broker.
        #[serde(other)]
        #[cfg_attr(feature = "json-schema", schemars(skip))]
        Unknown = "unknown",
    }
}

impl ErrorCode {
    fn status(self) -> u16 {
        match self {
            Self::Invalid => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict
            | Self::ConditionFailed
            | Self::BeforeImageMissing
            | Self::NotYetKnown => 409,
            Self::PositionExpired | Self::HistoryExpired => 410,
            Self::TooLarge => 413,
            Self::Overloaded => 429,
            Self::StoreDamaged | Self::Unknown => 500,
            Self::Unavailable | Self::OutcomeUnknown => 503,
            Self::StorageFull => 507,
        }
    }
}

/// An error from the broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Problem {
    /// The code, in words.
    pub title: Box<str>,
    /// The HTTP status.
    pub status: u16,
    /// The stable code.
    pub code: ErrorCode,
    /// The cause and the way out.
    pub detail: String,
    /// The row or op of the request that is at fault, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<u32>,
    /// The path of the field that is at fault, such as `legs[2].gate`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Box<str>>,
    /// The line of a syntax error, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The column of a syntax error, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// The position at which a reader stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    /// With `position_expired`, the earliest position that can be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earliest_position: Option<u64>,
}

impl Problem {
    /// A problem with the status and title that go with `code`.
    pub fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        Self {
            title: code.as_str().replace('_', " ").into(),
            status: code.status(),
            code,
            detail: detail.into(),
            row: None,
            field: None,
            line: None,
            column: None,
            position: None,
            earliest_position: None,
        }
    }
}

/// Shorthands for the broker.
#[doc(hidden)]
impl Problem {
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Invalid, detail)
    }

    #[cfg(feature = "broker")]
    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, detail)
    }

    #[cfg(feature = "broker")]
    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Conflict, detail)
    }

    pub fn too_large(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::TooLarge, detail)
    }

    #[cfg(feature = "broker")]
    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unavailable, detail)
    }

    /// Blames the `noun` ("row" or "op") at `index`, from 0, of the request.
    #[cfg(feature = "broker")]
    pub fn in_item(mut self, noun: &str, index: usize) -> Self {
        self.row = u32::try_from(index + 1).ok();
        self.detail = format!("{noun} {}: {}", index + 1, self.detail);
        self
    }

    pub fn at_position(mut self, position: u64) -> Self {
        self.position = Some(position);
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.detail, self.code)
    }
}

impl std::error::Error for Problem {}
