//! A NUMBER, in the two forms that consumers of Debezium read exactly. Each keeps the scale that the
//! number was written in: 7.90 is not 7.9.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use erstwhile_engine::Decimal;

use super::shape::{Fault, Out};

fn parse(json: &str) -> Result<Decimal, Fault> {
    json.parse().map_err(|_| Fault::Damaged)
}

/// As a `VariableScaleDecimal`, whose `value` is big-endian two's complement.
pub(super) fn write_scaled(json: &str, out: &mut Out<'_>) -> Result<(), Fault> {
    let (unscaled, scale) = parse(json)?.into_bigint_and_exponent();
    out.text(r#"{"scale":"#).number(scale);
    out.text(r#","value":""#).text(&STANDARD.encode(unscaled.to_signed_bytes_be()));
    out.text(r#""}"#);
    Ok(())
}

/// As a JSON number with no exponent.
pub(super) fn write_plain(json: &str, out: &mut Out<'_>) -> Result<(), Fault> {
    // Most numbers are stored so already.
    if json.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        out.text(json);
        return Ok(());
    }
    let (unscaled, scale) = parse(json)?.into_bigint_and_exponent();
    let (signed, places) = (unscaled.to_string(), scale.unsigned_abs() as usize);
    let digits = signed.trim_start_matches('-');
    if digits.len() < signed.len() {
        out.text("-");
    }
    if scale <= 0 {
        out.text(digits).zeros(if digits == "0" { 0 } else { places })?;
    } else if places < digits.len() {
        let (whole, fraction) = digits.split_at(digits.len() - places);
        out.text(whole).text(".").text(fraction);
    } else {
        out.text("0.").zeros(places - digits.len())?.text(digits);
    }
    Ok(())
}
