//! Helpers for the types that are read from text.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::de::{self, Unexpected, Visitor};

use crate::Problem;

/// The start of `text`, short enough to quote in an error.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(64) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Deserializes a `T` from its text and, if asked, from a whole number.
pub(crate) struct NumberOrText<T> {
    expected: &'static str,
    from_number: Option<fn(u64) -> Result<T, Problem>>,
}

impl<T> NumberOrText<T> {
    pub(crate) fn expecting(expected: &'static str) -> Self {
        Self { expected, from_number: None }
    }

    pub(crate) fn or_number(self, from_number: fn(u64) -> Result<T, Problem>) -> Self {
        Self { from_number: Some(from_number), ..self }
    }
}

impl<T: FromStr<Err = Problem>> Visitor<'_> for NumberOrText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(|problem: Problem| E::custom(problem.detail))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        match self.from_number {
            Some(convert) => convert(number).map_err(|problem| E::custom(problem.detail)),
            None => Err(E::invalid_type(Unexpected::Unsigned(number), &self)),
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        match u64::try_from(number) {
            Ok(number) => self.visit_u64(number),
            Err(_) => Err(E::invalid_value(Unexpected::Signed(number), &self)),
        }
    }
}
