//! DATE and TIMESTAMP values.
//!
//! These are civil times in UTC, since `jiff::Timestamp` stops short of the end of 9999. The text is
//! read here because jiff's parser takes many forms that are not RFC 3339, and at most 9 decimals.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};

/// Reads `YYYY-MM-DD`, from year 1.
pub(super) fn date(text: &str) -> Option<Date> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.date().filter(|date| scanner.0.is_empty() && date.year() >= 1)
}

/// Reads RFC 3339, where the zone or the whole time may be left out, and rounds half up to
/// `precision` decimals. The result lies in years 1 to 9999.
pub(super) fn timestamp(text: &str, precision: u8) -> Option<DateTime> {
    let mut scanner = Scanner(text.as_bytes());
    let date = scanner.date()?;
    let mut instant = DateTime::from_parts(date, Time::midnight());
    if scanner.one_of(b"Tt ").is_some() {
        let time = scanner.time()?;
        let nanos = if scanner.one_of(b".").is_some() { scanner.nanos(precision)? } else { 0 };
        let shift = nanos - scanner.offset_seconds()? * 1_000_000_000;
        instant = DateTime::from_parts(date, time);
        if shift != 0 {
            instant = instant.checked_add(SignedDuration::from_nanos(shift)).ok()?;
        }
    }
    (scanner.0.is_empty() && instant.year() >= 1).then_some(instant)
}

/// Appends `instant` as a JSON string with exactly `precision` decimals.
pub(super) fn push_timestamp(out: &mut String, instant: DateTime, precision: u8) {
    let mut part = |lead: char, value: i32, width: u32| {
        out.push(lead);
        let mut buffer = itoa::Buffer::new();
        // The added 1 holds the leading zeros in place.
        out.push_str(&buffer.format(10_i32.pow(width) + value)[1..]);
    };
    part('"', instant.year().into(), 4);
    part('-', instant.month().into(), 2);
    part('-', instant.day().into(), 2);
    part('T', instant.hour().into(), 2);
    part(':', instant.minute().into(), 2);
    part(':', instant.second().into(), 2);
    if precision > 0 {
        let precision = u32::from(precision);
        part('.', instant.subsec_nanosecond() / 10_i32.pow(9 - precision), precision);
    }
    out.push_str("Z\"");
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn one_of(&mut self, choices: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| choices.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    fn two_digits(&mut self) -> Option<i8> {
        let [tens @ b'0'..=b'9', units @ b'0'..=b'9', rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some(((tens - b'0') * 10 + (units - b'0')).cast_signed())
    }

    fn two_digits_after(&mut self, separator: u8) -> Option<i8> {
        self.one_of(&[separator])?;
        self.two_digits()
    }

    fn date(&mut self) -> Option<Date> {
        let year = i16::from(self.two_digits()?) * 100 + i16::from(self.two_digits()?);
        Date::new(year, self.two_digits_after(b'-')?, self.two_digits_after(b'-')?).ok()
    }

    fn time(&mut self) -> Option<Time> {
        let (hour, minute) = (self.two_digits()?, self.two_digits_after(b':')?);
        // A leap second counts as the second before it.
        let second = self.two_digits_after(b':').filter(|second| *second <= 60)?.min(59);
        Time::new(hour, minute, second, 0).ok()
    }

    /// The decimals of a second, rounded; they may come to a whole second.
    fn nanos(&mut self, precision: u8) -> Option<i64> {
        let count = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        let digit = |place: u8| digits.get(usize::from(place)).map_or(0, |d| i64::from(d - b'0'));
        let kept = (0..precision).fold(0, |sum, place| sum * 10 + digit(place));
        let rounded = kept + i64::from(digit(precision) >= 5);
        (count > 0).then(|| rounded * 10_i64.pow(9 - u32::from(precision)))
    }

    fn offset_seconds(&mut self) -> Option<i64> {
        let sign = match self.one_of(b"Zz+-") {
            Some(b'+') => 1,
            Some(b'-') => -1,
            _ => return Some(0),
        };
        let (hours, minutes) = (self.two_digits()?, self.two_digits_after(b':')?);
        (hours < 24 && minutes < 60)
            .then(|| sign * (i64::from(hours) * 3_600 + i64::from(minutes) * 60))
    }
}
