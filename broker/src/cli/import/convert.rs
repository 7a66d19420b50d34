//! Rewrites records as rows of JSON in their columns' types. The broker checks the rest.

use std::fmt::Write;

use anyhow::Result;
use serde_json::value::RawValue;

use super::columns::{Column, Columns, Target};
use super::input::{Field, Place, Value, excerpt, json_fields, json_string};
use super::keys::Spelling;
use super::survey::Survey;
use super::values::{Conventions, Matter, Reader, Reading, Way, number, time};
use crate::cli::sheet::Kind;

/// Why a record gave no row.
pub enum Refusal {
    /// The fault is this row's.
    Row(String),
    /// The fault is the file's, so no later row could be trusted either.
    File(String),
}

impl Refusal {
    fn in_field(self, name: &str) -> Self {
        let name = excerpt(name);
        match self {
            Self::Row(why) => Self::Row(format!("field {name}: {why}")),
            Self::File(why) => Self::File(format!("field {name}: {why}")),
        }
    }
}

fn expected(what: &str, text: &str) -> Refusal {
    Refusal::Row(format!("{what}, found {}", excerpt(text)))
}

type Surveyor = Box<dyn FnOnce() -> Result<Survey> + Send>;

pub struct Converter {
    columns: Columns,
    reader: Reader,
    /// Whether the format itself has a decimal point, as JSON and comma-separated files do.
    has_points: bool,
    /// Run at the first ambiguous value, so that a file with none is read only once.
    surveyor: Option<Surveyor>,
    spelling: Spelling,
}

impl Converter {
    pub fn new(
        columns: Columns,
        conventions: &Conventions,
        has_points: bool,
        surveyor: Surveyor,
    ) -> Self {
        let spelling = vec![String::new(); columns.table.primary_key.len()];
        Self {
            columns,
            reader: Reader::new(conventions),
            has_points,
            surveyor: Some(surveyor),
            spelling,
        }
    }

    /// How the last row wrote its key.
    pub fn spelling(&self) -> &Spelling {
        &self.spelling
    }

    pub fn adopt(&mut self, survey: &Survey) {
        self.surveyor = None;
        for profile in &survey.columns {
            if let Target::Column(index) = self.columns.find(&profile.name) {
                let column = &mut self.columns.list[index];
                column.is_verbatim = profile.is_verbatim;
                if column.kind.is_number() {
                    column.evidence.adopt(&profile.numbers);
                    self.has_points &= !profile.numbers.shows(Way::Second);
                } else {
                    column.evidence.adopt(&profile.times);
                }
            }
        }
    }

    /// Appends one line to `out`, or nothing.
    pub fn row(
        &mut self,
        place: Place,
        fields: &[Field<'_>],
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let start = out.len();
        self.spelling.iter_mut().for_each(String::clear);
        out.push(b'{');
        for (position, (name, value)) in fields.iter().enumerate() {
            if let Err(refusal) = self.field(place, position, name, *value, out) {
                out.truncate(start);
                return Err(refusal);
            }
        }
        out.pop_if(|byte| *byte == b',');
        out.extend_from_slice(b"}\n");
        Ok(())
    }

    /// Appends members, each with a comma after it.
    fn field(
        &mut self,
        place: Place,
        position: usize,
        name: &str,
        value: Value<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        match (self.columns.at(position, name), value) {
            (Target::Column(index), Value::Blank) if !self.columns.list[index].takes_null => {}
            (Target::Column(index), _) => {
                out.extend_from_slice(self.columns.list[index].label.as_bytes());
                self.value(place, index, value, out).map_err(|refusal| refusal.in_field(name))?;
                out.push(b',');
            }
            (Target::Ignored, _) | (_, Value::Blank) => {}
            (Target::Undeclared, Value::Json(json)) => member(name, json, out),
            (Target::OtherFields, Value::Text { text, .. }) => {
                let fields = json_fields(text).map_err(|why| Refusal::Row(why).in_field(name))?;
                for (name, value) in fields {
                    if let Value::Json(json) = value {
                        member(&name, json, out);
                    }
                }
            }
            (_, Value::Text { text, .. }) if name.is_empty() => {
                return Err(Refusal::Row(format!(
                    "field {} holds {} and has no name in the header; name it, or give \
                     --ignore-unknown",
                    position + 1,
                    excerpt(text)
                )));
            }
            _ => return Err(Refusal::Row(self.columns.unknown(name))),
        }
        Ok(())
    }

    fn value(
        &mut self,
        place: Place,
        index: usize,
        value: Value<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let Column { kind, key_place, is_verbatim, .. } = self.columns.list[index];
        if let Some(key_place) = key_place {
            spell(value, &mut self.spelling[key_place]);
        }
        match value {
            Value::Blank => out.extend_from_slice(b"null"),
            Value::Text { written, .. } if is_verbatim => push_string(written, out),
            Value::Text { text, .. } => self.text(place, index, text, out)?,
            // Only as text are the keys 1.1 and 1.10 two.
            Value::Json(json)
                if key_place.is_some()
                    && kind == Kind::Text
                    && !json.starts_with(['"', '{', '[', 'n']) =>
            {
                push_string(json, out);
            }
            Value::Json(json) => {
                let has_spellings = !matches!(kind, Kind::Text | Kind::Json | Kind::Nested);
                match has_spellings.then(|| json_string(json)).flatten() {
                    Some(text) => self.text(place, index, &text, out)?,
                    None => out.extend_from_slice(json.as_bytes()),
                }
            }
        }
        Ok(())
    }

    fn text(
        &mut self,
        place: Place,
        index: usize,
        text: &str,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let column = &self.columns.list[index];
        let (kind, trimmed) = (column.kind, text.trim());
        let json = match kind {
            Kind::Text => None,
            _ if column.takes_as_odd(text) => None,
            Kind::Json | Kind::Nested => match serde_json::from_str::<&RawValue>(text) {
                Ok(json) => Some(json.get()),
                Err(_) if kind == Kind::Json && !trimmed.starts_with(['{', '[']) => None,
                Err(error) => return Err(expected(&format!("expected JSON ({error})"), text)),
            },
            _ if trimmed.is_empty() => Some("null"),
            Kind::Boolean => {
                Some(boolean(trimmed).ok_or_else(|| expected("expected true or false", text))?)
            }
            Kind::Float if number::not_finite(trimmed).is_some() => number::not_finite(trimmed),
            Kind::Whole | Kind::Exact | Kind::Float => Some(self.number(place, index, trimmed)?),
            Kind::Date | Kind::Timestamp => {
                let written = self.settled(Matter::Time, place, index, trimmed)?;
                let written = if kind == Kind::Date { time::day(written) } else { Some(written) };
                push_string(
                    written.ok_or_else(|| expected("expected a date with no time", text))?,
                    out,
                );
                return Ok(());
            }
        };
        match json {
            Some(json) => out.extend_from_slice(json.as_bytes()),
            None => push_string(text, out),
        }
        Ok(())
    }

    fn number(&mut self, place: Place, index: usize, text: &str) -> Result<&str, Refusal> {
        let column = &self.columns.list[index];
        if column.is_inferred && number::is_code(text) {
            return Err(Refusal::Row(format!(
                "the first rows had numbers here, and {} would change as one; import from a file \
                 rather than a pipe",
                excerpt(text)
            )));
        }
        if column.kind == Kind::Whole && !number::is_plain(text) && number::is_rounded(text) {
            return Err(Refusal::Row(format!(
                "a spreadsheet has dropped the last digits of {}; save the column as text",
                excerpt(text)
            )));
        }
        self.settled(Matter::Number, place, index, text)
    }

    /// The one meaning of `text` in its column.
    fn settled(
        &mut self,
        matter: Matter,
        place: Place,
        index: usize,
        text: &str,
    ) -> Result<&str, Refusal> {
        let reading = self.reader.read(matter, text).map_err(|what| expected(what, text))?;
        if reading == Reading::Either
            && let Some(surveyor) = self.surveyor.take()
        {
            self.adopt(&surveyor().map_err(|error| Refusal::File(format!("{error:#}")))?);
        }
        let column = &mut self.columns.list[index];
        // A whole number has no use for decimals, so there 1.000 is as likely a thousand.
        let presume = reading == Reading::Either
            && self.has_points
            && matches!(column.kind, Kind::Exact | Kind::Float)
            && text.contains('.');
        let way = column.evidence.settle(matter, reading, (place, text), presume);
        Ok(self.reader.meaning(way.map_err(Refusal::File)?))
    }
}

/// Two ways to escape one JSON string are one spelling.
fn spell(value: Value<'_>, out: &mut String) {
    // Writing to a `String` cannot fail.
    _ = match value {
        Value::Blank => Ok(()),
        Value::Text { written, .. } => write!(out, "{written:?}"),
        Value::Json(json) => match json_string(json) {
            Some(text) => write!(out, "{text:?}"),
            None => out.write_str(json),
        },
    };
}

fn boolean(text: &str) -> Option<&'static str> {
    let is = |names: [&str; 5]| names.iter().any(|name| name.eq_ignore_ascii_case(text));
    if is(["true", "t", "yes", "y", "1"]) {
        Some("true")
    } else {
        is(["false", "f", "no", "n", "0"]).then_some("false")
    }
}

fn push_string(text: &str, out: &mut Vec<u8>) {
    // Writing to a `Vec` cannot fail.
    _ = serde_json::to_writer(out, text);
}

fn member(name: &str, json: &str, out: &mut Vec<u8>) {
    push_string(name, out);
    out.push(b':');
    out.extend_from_slice(json.as_bytes());
    out.push(b',');
}
