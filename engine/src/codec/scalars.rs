//! Single values, read and written for expressions just as they are for rows.

use std::borrow::Cow;

use base64::Engine;
use jiff::civil::{Date, DateTime};

use super::value::{BASE64, Writer};
use super::{json, time};
use crate::types::Type;
use crate::{Error, Limits};

/// The canonical form of `json`, one well-formed value, as a `ty`.
pub fn encode(ty: &Type, json: &str, limits: &Limits) -> Result<String, Error> {
    let mut writer = Writer::new(limits);
    writer.value(ty, json, 0)?;
    Ok(writer.out)
}

/// The text that `json` stands for, if it is a string.
pub fn text(json: &str) -> Option<Cow<'_, str>> {
    json::unquote(json).ok()
}

pub fn date(text: &str) -> Option<Date> {
    time::date(text)
}

pub fn timestamp(text: &str) -> Option<DateTime> {
    time::timestamp(text, 9)
}

pub fn timestamp_text(instant: DateTime, precision: u8) -> String {
    let mut json = String::new();
    time::push_timestamp(&mut json, instant, precision);
    json.trim_matches('"').to_owned()
}

pub fn bytes(base64: &str) -> Option<Vec<u8>> {
    BASE64.decode(base64).ok()
}

pub fn base64(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}
