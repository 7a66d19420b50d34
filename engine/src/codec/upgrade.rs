//! Rows that were stored in an earlier schema, as they read in a later one.

use super::fault::Checked;
use super::json::{Reader, elements, slots_of};
use super::value::Writer;
use crate::types::{Type, fold};
use crate::{Limits, Schema};
use erstwhile_schemas::Problem;

impl Schema {
    /// A row that was stored in `written_in`, an earlier schema of this table, as it reads in this
    /// one. A column or field that is dropped and added again starts afresh.
    pub fn upgrade(&self, row_json: &str, written_in: &Schema) -> Result<String, Problem> {
        let (old, others) = written_in.members(row_json)?;
        let mut writer = Writer::new(&Limits::NONE);
        writer.out.reserve(row_json.len());
        for (index, (column, id)) in self.columns.iter().zip(&self.ids).enumerate() {
            writer.label(&self.columns, index);
            // Ids rise along the columns, since new columns go last.
            let place = written_in.ids.binary_search(id).ok();
            let Some((place, json)) = place.and_then(|place| Some((place, old[place]?))) else {
                writer.field(column, None, 0)?;
                continue;
            };
            let newer = self.added_fields.iter().filter(|added| added.version > written_in.version);
            let fresh: Vec<_> =
                newer.filter(|added| added.column == *id).map(|added| &added.path[..]).collect();
            reshape(&mut writer, json, &written_in.columns[place].ty, &column.ty, &fresh)?;
        }
        writer.copy_others(&others);
        writer.out.push('}');
        Ok(writer.out)
    }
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
