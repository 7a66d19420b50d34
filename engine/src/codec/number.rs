//! JSON numbers, read exactly.

use std::fmt::{self, Write};

use super::fault::{Checked, Fault};
use crate::Limits;

/// Keeps the plain form of every number small enough for a reader to compute.
const MAX_EXPONENT: u32 = 9_999;

/// A JSON number's digits, and its exponent unless that is absurd.
fn split(json: &str) -> (&str, Option<i32>) {
    match json.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (&json[..at], json[at + 1..].parse().ok()),
        None => (json, Some(0)),
    }
}

/// Holds the JSON number `json` to the bounds on digits and exponent.
pub(super) fn check(json: &str, limits: &Limits) -> Checked {
    let (mantissa, exponent) = split(json);
    if mantissa.len() > limits.number_digits {
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
        if digits > limits.number_digits {
            return Err(Fault::too_large(format!(
                "the number has {digits} digits, and limits.number_digits is {}",
                limits.number_digits
            )));
        }
    }
    match exponent {
        Some(exponent) if exponent.unsigned_abs() <= MAX_EXPONENT => Ok(()),
        _ => Err(Fault::too_large(format!(
            "a number's exponent must lie between -{MAX_EXPONENT} and {MAX_EXPONENT}"
        ))),
    }
}

/// The value of a JSON number, if it is whole and fits.
pub(super) fn whole(json: &str) -> Option<i64> {
    // A whole number that fits is always displayed as plain digits.
    json.parse().ok().or_else(|| Decimal::new(json).to_string().parse().ok())
}

/// The value `0.digits × 10^point`. Equal numbers have equal fields.
pub(super) struct Decimal {
    pub negative: bool,
    /// With no zero at either end; empty for zero.
    pub digits: String,
    pub point: i32,
}

impl Decimal {
    /// Reads a JSON number that has passed [`check`].
    pub fn new(json: &str) -> Self {
        let (mantissa, exponent) = split(json.trim_start_matches('-'));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [integer, fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Self { negative: false, digits: String::new(), point: 0 };
        }
        let length = |text: &str| i32::try_from(text.len()).unwrap_or(i32::MAX);
        Self {
            negative: json.starts_with('-'),
            digits: significant.trim_end_matches('0').into(),
            point: (length(significant) - length(fraction)).saturating_add(exponent.unwrap_or(0)),
        }
    }
}

/// The one spelling of a NUMBER in a key: plain, unless that takes a long run of zeros.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_PADDING: usize = 40;
        let Some((first, others)) = self.digits.split_at_checked(1) else {
            return f.write_char('0');
        };
        if self.negative {
            f.write_char('-')?;
        }
        let (digits, places) = (&self.digits, self.point.unsigned_abs() as usize);
        if self.point <= 0 && places <= MAX_PADDING {
            write!(f, "0.{}{digits}", "0".repeat(places))
        } else if self.point > 0 && places < digits.len() {
            write!(f, "{}.{}", &digits[..places], &digits[places..])
        } else if self.point > 0 && places - digits.len() <= MAX_PADDING {
            write!(f, "{digits}{}", "0".repeat(places - digits.len()))
        } else {
            let dot = if others.is_empty() { "" } else { "." };
            write!(f, "{first}{dot}{others}e{}", i64::from(self.point) - 1)
        }
    }
}
