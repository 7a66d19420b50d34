//! Merge patches (RFC 7396), applied to text so that numbers keep their digits.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::fault::{Checked, Fault};
use super::json::{Others, Reader, Slots, slots_of, unquote};
use super::value::{Writer, required};
use crate::types::{Fields, Type};
use crate::{Error, Limits, Schema};

impl Schema {
    /// Refuses a patch that could apply to no row.
    pub fn check_patch(&self, patch: &str, limits: &Limits) -> Result<(), Error> {
        self.checked_patch(patch, limits)?;
        Ok(())
    }

    /// The row that `patch` makes of one that is stored in this schema. A null for a column, or
    /// for a collection's top-level field, sets it to null.
    pub fn apply_patch(
        &self,
        old_row_json: &str,
        patch: &str,
        limits: &Limits,
    ) -> Result<String, Error> {
        let (changes, other_changes) = self.checked_patch(patch, limits)?;
        let (old, old_others) = self.members(old_row_json)?;
        let mut writer = Writer::new(limits);
        for (index, column) in self.columns.iter().enumerate() {
            writer.label(&self.columns, index);
            match (old[index], changes[index]) {
                (Some(kept), None) => writer.out.push_str(kept),
                (None, None) => writer.field(column, None, 0)?,
                (old, Some(change)) => {
                    let merged = merge(&column.ty, old, change)
                        .map_err(|fault| fault.in_field(&column.name))?;
                    writer.field(column, Some(&merged), 0)?;
                }
            }
        }
        if self.collection {
            writer.others(&merge_others(&old_others, &other_changes)?)?;
        }
        writer.out.push('}');
        writer.check_size()?;
        self.check_period(&writer.out)?;
        Ok(writer.out)
    }

    fn checked_patch<'a>(
        &self,
        patch: &'a str,
        limits: &Limits,
    ) -> Checked<(Slots<'a>, Others<'a>)> {
        let (changes, others) = self.members(patch)?;
        let mut scratch = Writer::new(limits);
        for (index, column) in self.columns.iter().enumerate() {
            let Some(change) = changes[index] else { continue };
            let in_column = |fault: Fault| fault.in_field(&column.name);
            if self.key_places[index].is_some() {
                return Err(in_column(Fault::invalid(
                    "a key column cannot be patched; delete the row and put it under the new key",
                )));
            }
            match change {
                "null" => scratch.field(column, Some(change), 0)?,
                _ => check(&mut scratch, &column.ty, change, 0).map_err(in_column)?,
            }
        }
        scratch.others(&others)?;
        Ok((changes, others))
    }
}

/// Checks the part of a patch, not null, that applies to a `ty`. This also bounds its depth.
fn check(scratch: &mut Writer<'_>, ty: &Type, patch: &str, depth: usize) -> Checked {
    match ty {
        Type::Record(fields) => {
            let depth = scratch.deeper(depth)?;
            for (field, change) in fields.iter().zip(slots_of(fields, patch)?) {
                let checked = match change {
                    Some("null") if field.when_missing().is_none() => Err(required()),
                    Some("null") | None => Ok(()),
                    Some(change) => check(scratch, &field.ty, change, depth),
                };
                checked.map_err(|fault| fault.in_field(&field.name))?;
            }
            Ok(())
        }
        Type::Map(element) => {
            let depth = scratch.deeper(depth)?;
            let mut seen = HashSet::new();
            Reader::new(patch).object(|label, change| {
                let name = unquote(label)?;
                if change != "null" {
                    check(scratch, element, change, depth)
                        .map_err(|fault| fault.in_field(&name))?;
                }
                seen.replace(name).map_or(Ok(()), |name| Err(Fault::given_twice(&name)))
            })
        }
        _ => {
            scratch.value(ty, patch, depth)?;
            scratch.check_size()
        }
    }
}

/// `old` with a checked `patch` merged in. The result has yet to be made canonical.
fn merge<'a>(ty: &Type, old: Option<&'a str>, patch: &'a str) -> Checked<Cow<'a, str>> {
    if !patch.starts_with('{') {
        return Ok(patch.into());
    }
    let old = old.filter(|old| old.starts_with('{')).unwrap_or("{}");
    let merged = match ty {
        Type::Record(fields) => merge_record(fields, old, patch)?,
        Type::Map(element) => merge_members(element, old, patch)?,
        _ => merge_members(&Type::Json, old, patch)?,
    };
    Ok(merged.into())
}

/// A collection's fields keep their places, and new ones go last.
fn merge_others<'a>(
    old: &[(&'a str, &'a str)],
    changes: &[(&'a str, &'a str)],
) -> Checked<Vec<(&'a str, Cow<'a, str>)>> {
    let mut merged: Vec<_> = old.iter().map(|&(label, value)| (label, Cow::from(value))).collect();
    let mut places = HashMap::with_capacity(old.len());
    for (place, &(label, _)) in old.iter().enumerate() {
        places.insert(unquote(label)?, place);
    }
    for &(label, change) in changes {
        match places.get(&unquote(label)?) {
            Some(&place) => merged[place].1 = merge(&Type::Json, Some(old[place].1), change)?,
            None => merged.push((label, merge(&Type::Json, None, change)?)),
        }
    }
    Ok(merged)
}

/// A field that the patch removes is left out, and so takes its default.
fn merge_record(fields: &Fields, old: &str, patch: &str) -> Checked<String> {
    let (old, changes) = (slots_of(fields, old)?, slots_of(fields, patch)?);
    let mut members = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        let value = match changes[index] {
            None => old[index].map(Cow::from),
            Some("null") => None,
            Some(change) => Some(merge(&field.ty, old[index], change)?),
        };
        members.push((fields.labels()[index].as_str(), value));
    }
    Ok(object(members))
}

/// Members keep their places, and new ones go last. Of a repeated name, the last counts.
fn merge_members(element: &Type, old: &str, patch: &str) -> Checked<String> {
    // Each member's quoted name, old value and change.
    let mut pairs: Vec<(&str, [Option<&str>; 2])> = Vec::new();
    let mut places = HashMap::new();
    for (side, text) in [old, patch].into_iter().enumerate() {
        Reader::new(text).object(|label, value| {
            let place = *places.entry(unquote(label)?).or_insert(pairs.len());
            if place == pairs.len() {
                pairs.push((label, [None; 2]));
            }
            pairs[place].1[side] = Some(value);
            Ok(())
        })?;
    }
    let mut members = Vec::with_capacity(pairs.len());
    for (label, [old, change]) in pairs {
        let value = match change {
            None => old.map(Cow::from),
            Some("null") => None,
            Some(change) => Some(merge(element, old, change)?),
        };
        members.push((label, value));
    }
    Ok(object(members))
}

/// The object of those `members` that have a value.
fn object(members: Vec<(&str, Option<Cow<'_, str>>)>) -> String {
    let mut out = String::from("{");
    for (label, value) in members {
        if let Some(value) = value {
            let comma = if out.len() > 1 { "," } else { "" };
            out.extend([comma, label, ":", &value]);
        }
    }
    out.push('}');
    out
}
