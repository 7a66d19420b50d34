//! Dates and times as people write them, rewritten as `YYYY-MM-DD` or RFC 3339.

use std::fmt::Write;

use jiff::civil::Date;
use jiff::fmt::strtime::{self, BrokenDownTime};

use super::Way;

const EXPECTED: &str = "expected a date such as 2026-12-25, with or without a time (for another \
                        spelling, give --date-format)";
const SERIAL: &str = "expected a date, not a count of days or seconds (format the column as dates \
                      before saving it, or give --date-format %s for Unix seconds)";
const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"];
const YEAR_THEN_NAME: [&str; 2] = ["%Y %b %d", "%Y %B %d"];
const NAME_THEN_YEAR: [&str; 4] = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"];
/// The longest date, `September 30, 2026`, with room for more spaces.
const DATE_BYTES: usize = 32;

fn date(text: &str, way: Way) -> Option<Date> {
    // `%Y` would take 24 for the year 24, and so read `Jan 2024` as January 20 of that year.
    let last = &text[text.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    let year = if is_year_first(text) { leading_digits(text) } else { last };
    if text.len() > DATE_BYTES || year.len() != 4 {
        return None;
    }
    let by = |patterns: &[&str], text: &str| {
        let parts = patterns.iter().find_map(|pattern| strtime::parse(pattern, text).ok())?;
        parts.to_date().ok().filter(|date| date.year() > 0 && year.parse() == Ok(date.year()))
    };
    if text.contains(|c: char| c.is_ascii_alphabetic()) {
        let words = text.to_ascii_lowercase().replace(['-', '/', '.', ','], " ");
        let patterns: &[_] = if is_year_first(text) { &YEAR_THEN_NAME } else { &NAME_THEN_YEAR };
        return by(patterns, &words.replace("sept ", "sep "));
    }
    match way {
        _ if is_year_first(text) => by(&YEAR_FIRST, text),
        Way::First => by(&DAY_FIRST, text),
        Way::Second => by(&MONTH_FIRST, text),
    }
}

/// Reads the start of `text` by the first pattern that fits, and moves past it.
fn take(patterns: &[&str], text: &mut &str) -> Option<BrokenDownTime> {
    let (parts, length) =
        patterns.iter().find_map(|pattern| BrokenDownTime::parse_prefix(pattern, *text).ok())?;
    *text = text.get(length..)?;
    Some(parts)
}

fn leading_digits(text: &str) -> &str {
    &text[..text.bytes().take_while(u8::is_ascii_digit).count()]
}

fn time(mut text: &str, out: &mut String) -> Option<()> {
    let mut clock = take(&["%H:%M:%S", "%H:%M"], &mut text)?;
    // They are copied, since jiff reads only nine and forgets how many there were.
    let mut decimals = "";
    if let Some(rest) = text.strip_prefix(['.', ',']).filter(|_| clock.second().is_some()) {
        decimals = Some(leading_digits(rest)).filter(|digits| !digits.is_empty())?;
        text = &rest[decimals.len()..];
    }
    text = text.trim_start();
    if text.starts_with(['a', 'A', 'p', 'P']) {
        clock.hour().filter(|hour| (1..=12).contains(hour))?;
        clock.set_meridiem(take(&["%p"], &mut text)?.meridiem());
    }
    let point = if decimals.is_empty() { "" } else { "." };
    write!(out, "T{}{point}{decimals}", clock.to_time().ok()?).ok()?;
    zone(text.trim_start(), out)
}

fn zone(text: &str, out: &mut String) -> Option<()> {
    let (name, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    // Other abbreviations, such as CST and IST, each name several zones.
    ["", "z", "utc", "gmt"].iter().find(|zone| zone.eq_ignore_ascii_case(name))?;
    let Some((sign, digits)) = offset.split_at_checked(1) else { return write!(out, "Z").ok() };
    // jiff wants two digits, which GMT+1 lacks.
    let zero = if leading_digits(digits).len() == 1 { "0" } else { "" };
    let offset = format!("{sign}{zero}{digits}");
    let parts = strtime::parse("%:::z", &offset).or_else(|_| strtime::parse("%z", &offset)).ok()?;
    // RFC 3339 has neither seconds nor whole days in an offset.
    parts
        .offset()
        .filter(|offset| offset.seconds() % 60 == 0 && offset.seconds().abs() < 86_400)?;
    parts.format("%:z", out).ok()
}

/// Whether `text` begins with its year, and so has one reading.
pub fn is_year_first(text: &str) -> bool {
    leading_digits(text).len() == 4
}

/// Writes `text` into the empty `out`. [`Way::First`] has the day first, the second the month.
pub fn read(text: &str, way: Way, out: &mut String) -> Result<(), &'static str> {
    // A time begins with the digits before the first colon.
    let hour = text.find(':').map(|at| text[..at].trim_end_matches(|c: char| c.is_ascii_digit()));
    let (day, clock) = match hour {
        Some(before) => {
            (before.trim_end().trim_end_matches(['T', 't', ',']), &text[before.len()..])
        }
        None => (text, ""),
    };
    let Some(date) = date(day, way) else {
        return Err(if text.parse::<f64>().is_ok() { SERIAL } else { EXPECTED });
    };
    write!(out, "{date}").map_err(|_| EXPECTED)?;
    if clock.is_empty() { Ok(()) } else { time(clock, out).ok_or(EXPECTED) }
}

/// Like [`read`], by the user's `strptime` pattern. It writes nothing if `text` does not fit.
pub fn read_as(pattern: &str, text: &str, out: &mut String) -> Option<()> {
    let parts = strtime::parse(pattern, text).ok()?;
    match (parts.to_timestamp(), parts.hour()) {
        (Ok(instant), _) => write!(out, "{instant}").ok(),
        (_, Some(_)) => write!(out, "{}Z", parts.to_datetime().ok()?).ok(),
        (_, None) => write!(out, "{}", parts.to_date().ok()?).ok(),
    }
}

/// The day of what [`read`] wrote, unless it has a time of day or an offset to lose.
pub fn day(written: &str) -> Option<&str> {
    let (day, time) = written.split_at_checked(10)?;
    (!time.contains(|c| matches!(c, '1'..='9'))).then_some(day)
}

/// How many decimals of a second what [`read`] wrote has.
pub fn decimals(written: &str) -> usize {
    written.split_once('.').map_or(0, |(_, rest)| leading_digits(rest).len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_its_instant_or_none() {
        for (text, expected) in [
            ("2024/1/31", Some("2024-01-31")),
            ("31.01.2024 7:05", Some("2024-01-31T07:05:00Z")),
            ("31-Jan-2024", Some("2024-01-31")),
            ("January 31, 2024 12:30:01 AM", Some("2024-01-31T00:30:01Z")),
            ("2024-01-31 10:00:00.25+0530", Some("2024-01-31T10:00:00.25+05:30")),
            ("2024-01-31T10:00:00-04", Some("2024-01-31T10:00:00-04:00")),
            ("31. 1. 2024, 7:05 pm GMT+1", Some("2024-01-31T19:05:00+01:00")),
            ("01/01/0001 12:00:00 PM UTC", Some("0001-01-01T12:00:00Z")),
            ("30 Sept. 2024", Some("2024-09-30")),
            ("2024-OCT-03", Some("2024-10-03")),
            ("31JAN2024", Some("2024-01-31")),
            ("9999-12-31t23:59:59,1234567890z", Some("9999-12-31T23:59:59.1234567890Z")),
            ("2024-01-31 13:00 PM", None),
            ("2024-01-31 24:00", None),
            ("2024-01-31 10:00+24:00", None),
            ("2024-01/31", None),
            ("0000-01-01", None),
            ("Jan 2024", None),
            ("10:00", None),
            ("2024-01-31 10:00 CST", None),
            ("30/02/2024", None),
            ("31/01/24", None),
            ("45322", None),
        ] {
            let mut out = String::new();
            let found = read(text, Way::First, &mut out).ok().map(|()| out);
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }
}
