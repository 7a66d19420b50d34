//! A NUMBER, in the two forms that consumers of Debezium read exactly.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use num_bigint::BigInt;

use super::shape::{Fault, Out};

/// The value `digits × 10^-scale`, with the scale that it was written in: 7.90 is not 7.9.
pub(super) struct Decimal {
    negative: bool,
    /// With no leading zero, and so empty for zero.
    digits: String,
    scale: i32,
}

impl Decimal {
    pub fn parse(json: &str) -> Result<Self, Fault> {
        let parse = || {
            let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
            let unsigned = mantissa.trim_start_matches('-');
            let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
            let digits: String =
                whole.chars().chain(fraction.chars()).skip_while(|digit| *digit == '0').collect();
            let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
            let negative = json.starts_with('-') && !digits.is_empty();
            digits.bytes().all(|b| b.is_ascii_digit()).then_some(Self { negative, digits, scale })
        };
        parse().ok_or(Fault::Damaged)
    }

    /// As a `VariableScaleDecimal`, whose `value` is big-endian two's complement.
    pub fn write_scaled(&self, out: &mut Out<'_>) {
        let magnitude = BigInt::parse_bytes(self.digits.as_bytes(), 10).unwrap_or_default();
        let unscaled = if self.negative { -magnitude } else { magnitude };
        out.text(r#"{"scale":"#).number(self.scale.into());
        out.text(r#","value":""#).text(&STANDARD.encode(unscaled.to_signed_bytes_be()));
        out.text(r#""}"#);
    }

    /// As a JSON number with no exponent.
    pub fn write_plain(&self, out: &mut Out<'_>) -> Result<(), Fault> {
        let (digits, places) = (&self.digits, self.scale.unsigned_abs() as usize);
        if self.negative {
            out.text("-");
        }
        if self.scale <= 0 && digits.is_empty() {
            out.text("0");
        } else if self.scale <= 0 {
            out.text(digits).zeros(places)?;
        } else if places < digits.len() {
            let (whole, fraction) = digits.split_at(digits.len() - places);
            out.text(whole).text(".").text(fraction);
        } else {
            out.text("0.").zeros(places - digits.len())?.text(digits);
        }
        Ok(())
    }
}
