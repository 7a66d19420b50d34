//! Rows that were stored in an earlier schema, as they read in a later one.

use std::borrow::Cow;

use super::convert::convert;
use super::fault::Checked;
use super::json::{Reader, elements, slots_of};
use super::value::Writer;
use crate::lineage::Effect;
use crate::types::{Type, fold};
use crate::{EncodedRow, Error, Limits, Schema};

/// A row that has been carried into a later schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Carried {
    /// The row, with null for each unknown value.
    pub json: String,
    /// The ids of the columns whose values are unknown, in order.
    pub unknown: Vec<u32>,
}

impl Schema {
    /// A row that was stored in `written_in`, an earlier schema of this table, as it reads in this
    /// one. A column or field that is dropped and added again starts afresh.
    pub fn carry(&self, row_json: &str, written_in: &Schema) -> Result<Carried, Error> {
        Ok(self.carry_row(row_json, written_in, false)?)
    }

    /// The JSON of [`Self::carry`].
    pub fn upgrade(&self, row_json: &str, written_in: &Schema) -> Result<String, Error> {
        Ok(self.carry(row_json, written_in)?.json)
    }

    /// The row as history shows it. It is like [`Self::carry`], but a value that does not convert,
    /// or was forgotten, stays as it was stored.
    pub fn recall(&self, row_json: &str, written_in: &Schema) -> Result<String, Error> {
        Ok(self.carry_row(row_json, written_in, true)?.json)
    }

    /// Encodes a row that another broker has recalled in these columns. Its values need only be
    /// JSON, since any of them may be in an earlier type.
    pub fn encode_recalled_row(&self, json: &str, limits: &Limits) -> Result<EncodedRow, Error> {
        let (values, others) = self.members(json)?;
        let (mut writer, mut key_spans) = (Writer::new(limits), vec![0..0; self.key.len()]);
        for (index, value) in values.into_iter().enumerate() {
            writer.label(&self.columns, index);
            let start = writer.out.len();
            let value = value.or(self.columns[index].default.as_deref());
            writer.value(&Type::Json, value.unwrap_or("null"), 0)?;
            if let Some(place) = self.key_places[index] {
                key_spans[place] = start..writer.out.len();
            }
        }
        writer.others(&others)?;
        writer.out.push('}');
        writer.check_size()?;
        Ok(EncodedRow { key: self.key_at(&writer.out, &key_spans, limits)?, json: writer.out })
    }

    fn carry_row(&self, row: &str, written_in: &Schema, keeps_stored: bool) -> Checked<Carried> {
        let (old, others) = written_in.members(row)?;
        let (mut writer, mut unknown) = (Writer::new(&Limits::NONE), Vec::new());
        writer.out.reserve(row.len());
        for (index, (column, &id)) in self.columns.iter().zip(&self.ids).enumerate() {
            writer.label(&self.columns, index);
            let effects = || {
                let revisions = self.revisions.iter();
                let since =
                    revisions.filter(|it| it.column == id && it.version > written_in.version);
                since.map(|revision| &revision.effect)
            };
            let start = writer.out.len();
            // Ids rise along the columns, since new columns go last.
            let place = written_in.ids.binary_search(&id).ok();
            if let Some((place, json)) = place.and_then(|place| Some((place, old[place]?))) {
                let newer = self.added_fields.iter().filter(|it| it.version > written_in.version);
                let fresh: Vec<_> =
                    newer.filter(|added| added.column == id).map(|added| &added.path[..]).collect();
                let first_converted = effects().find_map(|effect| match effect {
                    Effect::Convert { from, .. } => Some(&from.ty),
                    _ => None,
                });
                let to = first_converted.unwrap_or(&column.ty);
                reshape(&mut writer, json, &written_in.columns[place].ty, to, &fresh)?;
            } else {
                writer.out.push_str(match effects().next() {
                    Some(Effect::Backfill(json)) => json,
                    _ => column.default.as_deref().unwrap_or("null"),
                });
            }
            match revise(&writer.out[start..], effects()) {
                Some(Cow::Borrowed(_)) => {}
                Some(Cow::Owned(json)) => writer.out.replace_range(start.., &json),
                None if keeps_stored => {}
                None => {
                    unknown.push(id);
                    writer.out.replace_range(start.., "null");
                }
            }
        }
        writer.copy_others(&others);
        writer.out.push('}');
        Ok(Carried { json: writer.out, unknown })
    }
}

/// What `effects` make of `json`, unless they lose it.
fn revise<'a, 'e>(
    json: &'a str,
    mut effects: impl Iterator<Item = &'e Effect>,
) -> Option<Cow<'a, str>> {
    effects.try_fold(Cow::from(json), |json, effect| match effect {
        Effect::Backfill(_) => Some(json),
        Effect::Convert { from, to } => convert(&json, from, to).map(Cow::from),
        Effect::Forget => None,
    })
}

/// Writes `json`, which is a `from`, as a `to`. It changes only where records' fields differ.
/// `fresh` has the paths, from here, of the fields that were added since.
fn reshape(
    writer: &mut Writer<'_>,
    json: &str,
    from: &Type,
    to: &Type,
    fresh: &[&[String]],
) -> Checked {
    let changed = json != "null" && (from != to || !fresh.is_empty());
    match (from, to) {
        (Type::Record(from), Type::Record(to)) if changed => {
            let old = slots_of(from, json)?;
            for (index, field) in to.iter().enumerate() {
                writer.label(to, index);
                let name = fold(&field.name);
                let within = fresh.iter().filter(|path| path.first() == Some(&name));
                let within: Vec<_> = within.map(|path| &path[1..]).collect();
                let place = from.find(&name).filter(|_| !within.iter().any(|path| path.is_empty()));
                match place.and_then(|place| Some((&from[place].ty, old[place]?))) {
                    Some((from, json)) => reshape(writer, json, from, &field.ty, &within)?,
                    None => writer.field(field, None, 0)?,
                }
            }
            writer.out.push('}');
        }
        (Type::Array(from), Type::Array(to)) if changed => {
            writer.out.push('[');
            let mut separator = "";
            elements(json, |element| {
                writer.out.push_str(std::mem::replace(&mut separator, ","));
                reshape(writer, element, from, to, fresh)
            })?;
            writer.out.push(']');
        }
        (Type::Map(from), Type::Map(to)) if changed => {
            writer.out.push('{');
            let mut separator = "";
            Reader::new(json).object(|label, value| {
                writer.out.extend([std::mem::replace(&mut separator, ","), label, ":"]);
                reshape(writer, value, from, to, fresh)
            })?;
            writer.out.push('}');
        }
        _ => writer.out.push_str(json),
    }
    Ok(())
}
