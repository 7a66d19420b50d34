//! Instants and durations.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Problem;
use crate::text_form::{NumberOrText, excerpt};

/// An instant, to the microsecond. It is written in RFC 3339, in UTC, with six decimals.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// The instant that is `micros` microseconds after the Unix epoch.
    pub const fn from_unix_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Microseconds since the Unix epoch.
    pub const fn unix_micros(self) -> i64 {
        self.0
    }

    /// Reads RFC 3339. An instant between two microseconds becomes the later one.
    fn parse(text: &str) -> Result<Self, jiff::Error> {
        let instant: jiff::Timestamp = text.parse()?;
        let rest = instant.subsec_nanosecond() % 1000 > 0;
        Ok(Self(instant.as_microsecond() + i64::from(rest)))
    }
}

impl std::ops::Add<Span> for Time {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.micros()))
    }
}

impl std::ops::Sub<Span> for Time {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.micros()))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let micros = |length: Duration| i64::try_from(length.as_micros()).unwrap_or(i64::MAX);
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Self(micros(after)),
            Err(before) => Self(-micros(before.duration())),
        }
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        let distance = Duration::from_micros(time.0.unsigned_abs());
        if time.0 < 0 { Self::UNIX_EPOCH - distance } else { Self::UNIX_EPOCH + distance }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        write!(f, "{:.6}", jiff::Timestamp::from_microsecond(self.0).unwrap_or(limit))
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Time {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::parse(text).map_err(|_| {
            Problem::invalid(format!(
                "{:?} is not a time; write RFC 3339, such as 2026-12-25T09:00:00Z",
                excerpt(text)
            ))
        })
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(NumberOrText::expecting("an RFC 3339 time"))
    }
}

crate::describe!(Time, {
    "description": "An instant in RFC 3339, in UTC, with six decimals.",
    "type": "string",
    "format": "date-time",
});

/// A length of time in whole seconds, up to a thousand years.
///
/// It reads `90s`, `15m`, `48h`, `7d`, `48 HOURS` and `0`. In JSON it may also be a number of
/// seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

/// Each unit's length in seconds, letter and name, longest first.
const UNITS: [(u64, &str, &str); 4] =
    [(86_400, "d", "day"), (3_600, "h", "hour"), (60, "m", "minute"), (1, "s", "second")];

impl Span {
    /// No time. As a row's TTL, it means that the row never expires.
    pub const ZERO: Self = Self(0);

    const MAX_SECONDS: u64 = 365_250 * 86_400;

    /// That many seconds, or a thousand years if that is less.
    pub const fn from_seconds(seconds: u64) -> Self {
        Self(if seconds < Self::MAX_SECONDS { seconds } else { Self::MAX_SECONDS })
    }

    /// The length in seconds.
    pub const fn seconds(self) -> u64 {
        self.0
    }

    fn checked(seconds: Option<u64>) -> Result<Self, Problem> {
        seconds
            .filter(|seconds| *seconds <= Self::MAX_SECONDS)
            .map(Self)
            .ok_or_else(|| Problem::invalid("a duration may be at most 365250 days"))
    }

    const fn micros(self) -> i64 {
        self.0.cast_signed() * 1_000_000
    }

    /// The count, letter and name of the longest unit that divides this span.
    #[doc(hidden)]
    pub fn in_largest_unit(self) -> (u64, &'static str, &'static str) {
        let (length, letter, name) =
            UNITS.into_iter().find(|unit| self.0.is_multiple_of(unit.0)).unwrap_or(UNITS[3]);
        (self.0 / length, letter, name)
    }
}

impl From<Duration> for Span {
    /// Rounds up, so that a short TTL never becomes the zero that means "never".
    fn from(length: Duration) -> Self {
        Self::from_seconds(length.as_secs().saturating_add(u64::from(length.subsec_nanos() > 0)))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_secs(span.0)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, letter, _) = self.in_largest_unit();
        f.pad(&format!("{count}{letter}"))
    }
}

impl FromStr for Span {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let (digits, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.trim_start().to_ascii_lowercase();
        let length = UNITS.into_iter().find_map(|(length, letter, name)| {
            (unit == letter || unit.strip_suffix('s').unwrap_or(&unit) == name).then_some(length)
        });
        match length {
            Some(length) if !digits.is_empty() => {
                Self::checked(digits.parse().ok().and_then(|count| length.checked_mul(count)))
            }
            _ if text == "0" => Ok(Self::ZERO),
            _ => Err(Problem::invalid(format!(
                "{:?} is not a duration; write a whole number and a unit, such as 90s, \
                 15m, 48h, 7d or 48 HOURS",
                excerpt(text)
            ))),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = NumberOrText::expecting("a duration such as \"48h\", or whole seconds");
        deserializer.deserialize_any(visitor.or_number(|seconds| Self::checked(Some(seconds))))
    }
}

crate::describe!(Span, {
    "description": "A duration such as `90s`, `48h`, `7d` or `48 HOURS`, or a number of seconds.",
    "type": ["string", "integer"],
    "minimum": 0,
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_in_every_spelling() {
        let cases = [
            ("90s", 90),
            ("15m", 900),
            ("48h", 172_800),
            ("48 HOURS", 172_800),
            ("1 day", 86_400),
            ("0", 0),
        ];
        for (text, seconds) in cases {
            let span: Span = text.parse().unwrap();
            assert_eq!(span.seconds(), seconds, "{text}");
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn durations_without_a_clear_meaning_are_refused() {
        for text in ["", "48", "h", "1.5h", "-1s", "500ms", "1 week", "99999999999999999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_print_six_decimals_and_round_up_to_the_microsecond() {
        let read = |text: &str| text.parse::<Time>().unwrap().to_string();
        assert_eq!(read("2026-12-25T10:00:00+01:00"), "2026-12-25T09:00:00.000000Z");
        assert_eq!(read("2026-12-25T09:00:00.0000001Z"), "2026-12-25T09:00:00.000001Z");
    }
}
