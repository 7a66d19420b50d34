//! The values of identity and UUID columns.
//!
//! - A key's are made before the writer sees the row, since it finds rows by their keys. The others
//!   are made in the writer, and only for a row that has none yet, so an update uses up no value.
//! - A generated key never replaces a row.
//! - A `GENERATED ALWAYS` value comes from its sequence alone, and never changes.
//! - A sequence that does not cycle moves past the values that rows bring themselves.

use std::borrow::Cow;

use erstwhile_engine::{Field, Generator, Identity, IdentityMode, Key, Limits};

use super::{Error, Result};
use crate::store::{SequenceId, Table};

/// The key of the encoded `row`, with the values that it leaves to their generators.
pub fn key(table: &Table, row: &str, limits: &Limits) -> Result<Key> {
    table.schema().complete_key(row, limits, |index, given| {
        let column = Column::at(table, index);
        let Some(given) = given else { return column.generate().map(Cow::from) };
        // Now, since the next row of this request may be about to take a value.
        column.skip_past(given);
        Ok(given.into())
    })
}

/// `row` as it is to be stored under `key`, in place of `old` if there is one.
pub fn row(
    table: &Table,
    row: &str,
    key: &str,
    old: Option<&str>,
    limits: &Limits,
) -> Result<String> {
    let schema = table.schema();
    let old = old.map(|old| schema.column_values(old)).transpose()?;
    schema.complete_row(row, limits, |index, given| {
        let column = Column::at(table, index);
        let had = old.as_ref().and_then(|old| old[index]).filter(|had| *had != "null");
        match given.filter(|_| !column.field.is_left_to_generator(given)) {
            Some(given) if Some(given) == had => Ok(given.into()),
            Some(given) if column.is_always_generated() => Err(column.not_for_giving(given, had)),
            Some(given) => {
                column.skip_past(given);
                Ok(given.into())
            }
            None if !schema.key_indexes().contains(&index) => match had {
                Some(had) => Ok(had.to_owned().into()),
                None => column.generate().map(Cow::from),
            },
            None if old.is_some() => Err(column.taken(key)),
            None => Ok(schema.column_values(key)?[index].unwrap_or("null").to_owned().into()),
        }
    })
}

/// Moves each sequence past the value of a copied `row`, for when the table takes local writes.
pub fn pass_over(table: &Table, row: &str) -> Result<()> {
    for (index, value) in table.schema().column_values(row)?.into_iter().enumerate() {
        value.into_iter().for_each(|value| Column::at(table, index).pass_over(value));
    }
    Ok(())
}

/// A column that has a generator.
struct Column<'a> {
    table: &'a Table,
    field: &'a Field,
    /// `None` for a UUID.
    sequence: Option<(SequenceId, &'a Identity)>,
}

impl<'a> Column<'a> {
    fn at(table: &'a Table, index: usize) -> Self {
        let (field, column) =
            (&table.schema().columns()[index], table.schema().column_ids()[index]);
        let sequence = match &field.generator {
            Some(Generator::Identity(identity)) => {
                Some((SequenceId { table: table.id, column, series: identity.series }, &**identity))
            }
            _ => None,
        };
        Self { table, field, sequence }
    }

    fn is_always_generated(&self) -> bool {
        self.sequence.is_some_and(|(_, identity)| identity.mode == IdentityMode::Always)
    }

    /// A new value, as JSON.
    fn generate(&self) -> Result<String> {
        let Some((id, identity)) = self.sequence else { return random_uuid() };
        let next = self.table.sequences.advance(id, |last| identity.next(&self.field.ty, last));
        next.map(|value| value.to_string()).ok_or_else(|| {
            let (min, max) = identity.range(&self.field.ty).into_inner();
            self.blame(erstwhile_engine::Error::conflict(format!(
                "its sequence, from {min} to {max}, has run out; give it a wider range, a new \
                 START WITH or CYCLE in ALTER TABLE {} (MODIFY ...)",
                self.table.name()
            )))
        })
    }

    fn skip_past(&self, given: &str) {
        if !self.is_always_generated() {
            self.pass_over(given);
        }
    }

    fn pass_over(&self, given: &str) {
        if let Some((id, identity)) = self.sequence
            && let Some(taken) = Identity::value_of(given)
        {
            self.table
                .sequences
                .advance(id, |last| identity.skip_past(&self.field.ty, last, taken));
        }
    }

    fn not_for_giving(&self, given: &str, had: Option<&str>) -> Error {
        let table = self.table.name();
        self.blame(erstwhile_engine::Error::invalid(match had {
            Some(had) => {
                format!("it is GENERATED ALWAYS, so it cannot change from {had} to {given}")
            }
            None => format!(
                "it is GENERATED ALWAYS, so a row cannot bring {given}; leave it out, or to load \
                 rows with the values that they have, first run ALTER TABLE {table} (MODIFY {:?} \
                 GENERATED BY DEFAULT AS IDENTITY)",
                self.field.name
            ),
        }))
    }

    fn taken(&self, key: &str) -> Error {
        self.blame(erstwhile_engine::Error::conflict(format!(
            "the generated key {key} is that of a row that exists; try again for the next value, \
             or move the sequence on with START WITH in ALTER TABLE {} (MODIFY ...)",
            self.table.name()
        )))
    }

    fn blame(&self, mut error: erstwhile_engine::Error) -> Error {
        error.detail = format!("field {:?}: {}", self.field.name, error.detail);
        error.field = Some(self.field.name.as_str().into());
        error.into()
    }
}

fn random_uuid() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::NoRandomness(format!("no randomness for a UUID: {error}")))?;
    Ok(format!("\"{}\"", uuid::Builder::from_random_bytes(bytes).into_uuid()))
}
