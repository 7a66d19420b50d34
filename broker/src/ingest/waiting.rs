//! Completes the updates that lacked a value, once a comparison has read it.
//!
//! An upstream may leave a large value out of an update that does not change it. If the copy cannot
//! vouch for that value, the update waits. The value that the comparison reads is the one that the
//! row had at the update, unless a later update has set it. Then it is lost, and the earlier update
//! is merged into the later.

use erstwhile_engine::{Carried, Limits};

use super::Destination;
use super::destination::Aside;
use super::staged::{Action, StagedChange, StagedPut};
use super::transaction::Open;
use crate::Result;
use crate::store::{RowRecord, Table};

/// What an update does to one column.
#[derive(Clone)]
enum Effect {
    Keeps,
    Sets(String),
    SetsUnknown,
}

/// For each of the table's present columns.
fn effects(table: &Table, action: &Action<'_>) -> Result<Vec<Effect>> {
    let schema = table.schema();
    let Action::Put(put) = action else {
        return Ok(vec![Effect::SetsUnknown; schema.columns().len()]);
    };
    let written_in = table.schema_at(put.schema_version).unwrap_or(schema);
    let Carried { json, unknown } = schema.carry(put.json, written_in)?;
    let effect = |(id, value): (&u32, Option<&str>)| match value {
        _ if put.keep.contains(id) || !written_in.column_ids().contains(id) => Effect::Keeps,
        Some(value) if !unknown.contains(id) => Effect::Sets(value.to_owned()),
        _ => Effect::SetsUnknown,
    };
    Ok(schema.column_ids().iter().zip(schema.column_values(&json)?).map(effect).collect())
}

/// The row `json`, after the encoded `puts`. It may have had some of them already.
pub(super) fn overlay(table: &Table, json: &str, puts: &[u8]) -> Result<String> {
    let mut values: Vec<_> = table
        .schema()
        .column_values(json)?
        .into_iter()
        .map(|it| it.unwrap_or("null").to_owned())
        .collect();
    for change in StagedChange::all(puts) {
        for (value, effect) in values.iter_mut().zip(effects(table, &change?.0.action)?) {
            if let Effect::Sets(json) = effect {
                *value = json;
            }
        }
    }
    // Each value was held to the limits when it came.
    Ok(table.schema().encode_values(values.iter().map(String::as_str), &Limits::NONE)?.json)
}

/// Adds to `open` those of the updates that wait on `ours` which can be made whole, given that the
/// row is now `present`. Gives the last of their rows.
pub(super) fn release(
    destination: &Destination,
    table: &Table,
    ours: &RowRecord,
    present: &str,
    suspect: &[u32],
    open: &mut Open,
) -> Result<Option<String>> {
    let (schema, spool) = (table.schema(), Aside::Waiting.of(destination.source, table.id));
    let read = |part| match destination.store.spooled(spool, ours.version, part) {
        Ok(bytes) => effects(
            table,
            &StagedChange::all(&bytes)
                .next()
                .transpose()?
                .map_or(Action::Distrust, |it| it.0.action),
        ),
        // An earlier source of this table left it.
        Err(_) => effects(table, &Action::Distrust),
    };
    // For each column, the first update after which none sets it.
    let mut final_from = vec![0; schema.columns().len()];
    for part in 0..ours.review.waiting {
        let setters =
            final_from.iter_mut().zip(read(part)?).filter(|(_, it)| !matches!(it, Effect::Keeps));
        setters.for_each(|(first, _)| *first = part);
    }
    let trusted = |(id, value): (&u32, Option<&str>)| {
        value
            .filter(|_| !suspect.contains(id) && !ours.unknown_columns().contains(id))
            .map(str::to_owned)
    };
    let mut values: Vec<_> =
        schema.column_ids().iter().zip(schema.column_values(&ours.json)?).map(trusted).collect();
    let (present, mut last) = (schema.column_values(present)?, None);
    for part in 0..ours.review.waiting {
        let effects = read(part)?;
        let is_lost = effects.iter().all(|effect| matches!(effect, Effect::SetsUnknown));
        for (value, effect) in values.iter_mut().zip(effects) {
            match effect {
                Effect::Keeps => {}
                Effect::Sets(json) => *value = Some(json),
                Effect::SetsUnknown => *value = None,
            }
        }
        let value =
            |at: usize| values[at].as_deref().or(present[at].filter(|_| final_from[at] <= part));
        let Some(whole) =
            (0..values.len()).map(value).collect::<Option<Vec<_>>>().filter(|_| !is_lost)
        else {
            continue;
        };
        let Ok(row) = schema.encode_values(whole.into_iter(), &destination.limits) else {
            continue;
        };
        let put = Action::Put(StagedPut::whole(schema.version, &row));
        open.add(&StagedChange {
            is_delayed: true,
            ..StagedChange::new(table.id, &row.key.bytes, put)
        });
        last = Some(row.json);
    }
    Ok(last)
}
