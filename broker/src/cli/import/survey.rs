//! A pass over a file that loads nothing: it gathers each column's type and evidence.

use std::collections::HashMap;

use anyhow::{Result, bail};
use serde_json::value::RawValue;

use super::input::{Place, Records, Value, json_string, loose};
use super::keys::Spelling;
use super::values::{Conventions, Evidence, Matter, Reader, Reading, Way, Witness, number, time};
use crate::cli::sheet::{Kind, MAX_COLUMNS, OTHER_FIELDS};

/// The digits that a DOUBLE always keeps.
const DOUBLE_DIGITS: usize = 15;
/// The years 2000 to 2039, as a spreadsheet stores dates.
const DAY_COUNTS: std::ops::Range<u32> = 36_526..51_136;

/// What one column holds.
#[derive(Default)]
pub struct Profile {
    pub name: String,
    /// The narrowest kind that holds every value so far.
    kind: Option<Kind>,
    pub numbers: Evidence,
    pub times: Evidence,
    decimals: usize,
    has_long_number: bool,
    typed: u64,
    untyped: u64,
    /// Of the typed cells, those in [`DAY_COUNTS`].
    day_counts: u64,
    /// Of the untyped cells, those that are a number and a unit.
    with_units: u64,
    first_untyped: Option<Witness>,
    /// Whether its cells keep their spaces and apostrophes, since only those tell some keys apart.
    pub is_verbatim: bool,
    /// The warning that says which keys made it text.
    kept_apart: Option<String>,
}

pub struct Survey {
    pub columns: Vec<Profile>,
    /// The columns of a new table's key, as indexes into `columns`.
    key: Vec<usize>,
    /// Why the rest could not be read, if it could not.
    pub fault: Option<anyhow::Error>,
}

impl Survey {
    pub fn of(mut records: Records, conventions: &Conventions) -> Self {
        let mut survey = Self { columns: Vec::new(), key: Vec::new(), fault: None };
        let (mut reader, mut indexes) = (Reader::new(conventions), HashMap::new());
        for name in records.table().map_or(&[][..], |table| &table.names) {
            survey.column(&mut indexes, usize::MAX, name);
        }
        loop {
            let record = match records.next() {
                Ok(Some(record)) => record,
                Ok(None) => return survey,
                Err(error) => return Self { fault: Some(error), ..survey },
            };
            for (position, (name, value)) in record.fields.iter().flatten().enumerate() {
                if let Some(profile) = survey.column(&mut indexes, position, name) {
                    profile.note(*value, record.place, &mut reader);
                }
            }
        }
    }

    fn column(
        &mut self,
        indexes: &mut HashMap<String, usize>,
        position: usize,
        name: &str,
    ) -> Option<&mut Profile> {
        if self.columns.get(position).is_some_and(|profile| profile.name == name) {
            return self.columns.get_mut(position);
        }
        let folded = name.to_lowercase();
        let is_plausible = (1..=1024).contains(&name.len()) && self.columns.len() < MAX_COLUMNS;
        if is_plausible && !indexes.contains_key(&folded) {
            indexes.insert(folded, self.columns.len());
            self.columns.push(Profile { name: name.to_owned(), ..Profile::default() });
            return self.columns.last_mut();
        }
        self.columns.get_mut(*indexes.get(&folded)?)
    }

    /// Fails if a column of the inferred types could not be read without a guess.
    pub fn check(&self, has_points: bool) -> Result<()> {
        let numeric = || self.columns.iter().filter(|profile| profile.kind().is_number());
        let presume = has_points && !numeric().any(|profile| profile.numbers.shows(Way::Second));
        for profile in &self.columns {
            let doubt = match profile.kind() {
                kind if kind.is_number() => profile.numbers.doubt(Matter::Number, presume),
                kind if kind.is_time() => profile.times.doubt(Matter::Time, false),
                _ => None,
            };
            if let Some((place, why)) = doubt {
                bail!("{place}: field {:?}: {why}", profile.name);
            }
        }
        Ok(())
    }

    pub fn choose_key(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            let exact = self.columns.iter().position(|profile| profile.name == *name);
            let alike = || self.columns.iter().position(|p| loose(&p.name) == loose(name));
            let Some(index) = exact.or_else(alike) else {
                let names: Vec<_> = self.columns.iter().take(20).map(|p| &p.name).collect();
                bail!("--key names {name:?}, and the file's columns are {names:?}");
            };
            // A key cannot be JSON.
            self.columns[index].kind.take_if(|kind| *kind == Kind::Json);
            self.key.push(index);
        }
        Ok(())
    }

    /// The key columns in which two keys differ, and which could be read more literally.
    pub fn loose_columns(&self, one: &Spelling, other: &Spelling) -> impl Iterator<Item = usize> {
        let differing = self.key.iter().zip(one.iter().zip(other)).filter(|(_, (a, b))| a != b);
        differing.map(|(&index, _)| index).filter(|&index| !self.columns[index].is_verbatim)
    }

    /// The statement that creates `table`, whose name is known to need no quotes.
    pub fn ddl(&self, table: &str) -> String {
        let key: Vec<_> = self.key.iter().map(|&index| quoted(&self.columns[index].name)).collect();
        let mut ddl = format!("CREATE TABLE {table} (\n");
        for profile in self.columns.iter().filter(|profile| profile.name != OTHER_FIELDS) {
            ddl += &format!("  {} {},\n", quoted(&profile.name), profile.sql_type());
        }
        let is_collection = self.columns.iter().any(|profile| profile.name == OTHER_FIELDS);
        let options = if is_collection { " AS JSON COLLECTION" } else { "" };
        format!("{ddl}  PRIMARY KEY ({})\n){options}", key.join(", "))
    }
}

/// Whether `text` is like `$5`, `5%` or `5 kg`.
fn has_unit(text: &str) -> bool {
    let bare = match text.split_once(' ') {
        Some((bare, unit)) if unit.len() <= 3 && !unit.contains(|c: char| c.is_ascii_digit()) => {
            bare
        }
        _ => text.trim_matches(['$', '€', '£', '¥', '%']),
    };
    bare.len() < text.len()
        && bare.ends_with(|c: char| c.is_ascii_digit())
        && bare.bytes().all(|byte| byte.is_ascii_digit() || b"-.,".contains(&byte))
}

fn quoted(name: &str) -> String {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word && !name.starts_with(|c: char| c.is_ascii_digit()) {
        return name.to_owned();
    }
    // SQL's double quotes take JSON's escapes.
    serde_json::Value::from(name).to_string()
}

impl Profile {
    pub fn kind(&self) -> Kind {
        match self.kind {
            Some(Kind::Float) if self.has_long_number => Kind::Text,
            kind => kind.unwrap_or(Kind::Text),
        }
    }

    /// Makes it text, or if it is text, verbatim. `why` names two keys that were one without that.
    pub fn keep_apart(&mut self, why: &str) {
        self.is_verbatim = self.kind() == Kind::Text;
        self.kind = Some(Kind::Text);
        let how = if self.is_verbatim { "text, as --verbatim would" } else { "text" };
        self.kept_apart = Some(format!("{:?} is read as {how}, because {why}", self.name));
    }

    fn sql_type(&self) -> String {
        match self.kind() {
            Kind::Whole => "LONG",
            Kind::Exact => "NUMBER",
            Kind::Float => "DOUBLE",
            Kind::Boolean => "BOOLEAN",
            Kind::Date => "DATE",
            Kind::Timestamp => return format!("TIMESTAMP({})", self.decimals.next_multiple_of(3)),
            Kind::Text => "STRING",
            Kind::Json | Kind::Nested => "JSON",
        }
        .to_owned()
    }

    /// A warning if the column looks meant for another type than it gets.
    pub fn surprise(&self) -> Option<String> {
        if self.kept_apart.is_some() {
            return self.kept_apart.clone();
        }
        let name = &self.name;
        if self.kind().is_number() && self.typed > 0 && self.day_counts == self.typed {
            return Some(format!(
                "{name:?} is read as numbers; if they are a spreadsheet's counts of days, format \
                 them as dates and save the file again"
            ));
        }
        let Witness { place, shown } = self.first_untyped.as_ref()?;
        let remedy = match self.kind() {
            Kind::Text if self.with_units == self.untyped => "for numbers, remove the units",
            Kind::Text if self.typed >= self.untyped => "if that means no value, give it to --null",
            _ => return None,
        };
        Some(format!("{name:?} is read as text, because {place} has {shown}; {remedy}"))
    }

    fn note(&mut self, value: Value<'_>, place: Place, reader: &mut Reader) {
        let kind = match value {
            Value::Blank | Value::Json("null") => return,
            Value::Text { text, .. } => {
                let kind = self.kind_of_text(text, place, reader);
                if kind != Kind::Text {
                    self.typed += 1;
                    let days = text.split(['.', ',']).next().and_then(|days| days.parse().ok());
                    self.day_counts +=
                        u64::from(days.is_some_and(|days: u32| DAY_COUNTS.contains(&days)));
                } else if !number::is_plain(text.trim_start_matches('0')) {
                    self.untyped += 1;
                    self.with_units += u64::from(has_unit(text));
                    self.first_untyped.get_or_insert_with(|| Witness::new(place, text));
                }
                kind
            }
            Value::Json("true" | "false") => Kind::Boolean,
            Value::Json(json) => match json_string(json) {
                Some(text) => match self.kind_of_text(&text, place, reader) {
                    kind if kind.is_time() => kind,
                    _ => Kind::Text,
                },
                None if json.starts_with(['{', '[', '"']) => Kind::Json,
                None if json.parse::<i64>().is_ok() => Kind::Whole,
                None => Kind::Exact,
            },
        };
        let is_textual = |kind: Kind| kind == Kind::Text || kind.is_time();
        self.kind = Some(match (self.kind.unwrap_or(kind), kind) {
            (old, new) if old == new => new,
            (Kind::Float, other) | (other, Kind::Float) if other.is_number() => Kind::Float,
            (old, new) if old.is_number() && new.is_number() => Kind::Exact,
            (old, new) if old.is_time() && new.is_time() => Kind::Timestamp,
            (old, new) if is_textual(old) && is_textual(new) => Kind::Text,
            _ if matches!(value, Value::Json(_)) => Kind::Json,
            _ => Kind::Text,
        });
    }

    fn kind_of_text(&mut self, text: &str, place: Place, reader: &mut Reader) -> Kind {
        let way = |reading| if let Reading::Only(way) = reading { way } else { Way::First };
        if let Ok(reading) = reader.read(Matter::Number, text) {
            self.numbers.note(reading, place, text);
            let json = reader.meaning(way(reading));
            self.has_long_number |= json.bytes().filter(u8::is_ascii_digit).count() > DOUBLE_DIGITS;
            match json.parse::<i64>() {
                _ if number::is_code(text) => Kind::Text,
                Ok(_) if reading != Reading::Either && !number::is_rounded(text) => Kind::Whole,
                // So many digits are an id, which most readers of JSON would round as a number.
                Err(_) if number::is_plain(text) => Kind::Text,
                _ => Kind::Exact,
            }
        } else if let Ok(reading) = reader.read(Matter::Time, text) {
            self.times.note(reading, place, text);
            let written = reader.meaning(way(reading));
            match time::decimals(written) {
                _ if !written.contains('T') => Kind::Date,
                10.. => Kind::Text,
                decimals => {
                    self.decimals = self.decimals.max(decimals);
                    Kind::Timestamp
                }
            }
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Kind::Boolean
        } else if matches!(text.trim_start_matches('-'), "NaN" | "nan" | "inf" | "Inf" | "Infinity")
        {
            Kind::Float
        } else if text.starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(text).is_ok() {
            Kind::Json
        } else {
            Kind::Text
        }
    }
}
