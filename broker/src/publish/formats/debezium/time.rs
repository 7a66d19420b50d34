//! Dates and times as counts from the Unix epoch, and the odd ones that a source can have.

use erstwhile_engine::Moment;
use jiff::civil::{self, Date, DateTime};

use super::shape::{Fault, Out};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Debezium's numbers for `-infinity` and `infinity`. Those of a timestamp are PostgreSQL's JDBC
/// driver's, in either unit. Those of a date are the days -5877611-06-22 and +5877611-06-21.
const INFINITE_TIMESTAMPS: [i64; 2] = [-9_223_372_036_832_400_000, 9_223_372_036_825_200_000];
const INFINITE_DAYS: [i64; 2] = [-2_147_472_691, 2_146_033_979];

/// The calendar repeats itself after 400 years, which are this many days.
const CYCLE_DAYS: i64 = 146_097;

/// What a date or a time is written as.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Days,
    Millis,
    Micros,
    DateText,
    TimestampText,
}

/// Of a stored DATE or TIMESTAMP. It is read as a civil time, since `jiff::Timestamp` stops short
/// of the end of 9999.
pub(super) fn unix_micros(json: &str) -> Result<i64, Fault> {
    let time: DateTime = json.trim_matches(['"', 'Z']).parse().map_err(|_| Fault::Damaged)?;
    time.duration_since(EPOCH).as_micros().try_into().map_err(|_| Fault::Damaged)
}

/// Appends an odd value. It is null if no calendar has its day, or if `unit` cannot count that far.
pub(super) fn write_odd(moment: Moment, unit: Unit, out: &mut Out<'_>) {
    let end = usize::from(moment == Moment::Infinity);
    let json = match (moment, unit) {
        (Moment::At { year, parts, nanos }, _) => finite(year, parts, nanos, unit),
        (_, Unit::Days) => Some(INFINITE_DAYS[end].to_string()),
        (_, Unit::Millis | Unit::Micros) => Some(INFINITE_TIMESTAMPS[end].to_string()),
        (_, Unit::DateText | Unit::TimestampText) => {
            Some([r#""-infinity""#, r#""infinity""#][end].to_owned())
        }
    };
    out.text(json.as_deref().unwrap_or("null"));
}

fn finite(year: i32, parts: [u8; 5], nanos: i32, unit: Unit) -> Option<String> {
    // ISO 8601 calls 1 BC the year 0. A source's own year 0 is MySQL's way to give no year.
    let year = match year {
        0 => return None,
        ..0 => year + 1,
        _ => year,
    };
    let [month, day, hour, minute, second] = parts;
    let in_cycle = i16::try_from(year.rem_euclid(400)).ok()?;
    let date = Date::new(in_cycle, month.cast_signed(), day.cast_signed()).ok()?;
    let days = date.duration_since(EPOCH.date()).as_hours() / 24
        + i64::from(year.div_euclid(400)) * CYCLE_DAYS;
    let seconds =
        days * 86_400 + i64::from(hour) * 3_600 + i64::from(minute) * 60 + i64::from(second);
    let count = |per_second: i64| {
        let fraction = i64::from(nanos) / (1_000_000_000 / per_second);
        Some(seconds.checked_mul(per_second)?.checked_add(fraction)?.to_string())
    };
    let sign = if year == 0 {
        ""
    } else if year < 0 {
        "-"
    } else {
        "+"
    };
    let date = format!("{sign}{:04}-{month:02}-{day:02}", year.abs());
    match unit {
        Unit::Days => i32::try_from(days).ok().map(|days| days.to_string()),
        Unit::Millis => count(1_000),
        Unit::Micros => count(1_000_000),
        Unit::DateText => Some(format!(r#""{date}""#)),
        Unit::TimestampText => {
            let fraction = format!(".{nanos:09}");
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            Some(format!(r#""{date}T{hour:02}:{minute:02}:{second:02}{fraction}Z""#))
        }
    }
}
