//! What the list of an `ALTER TABLE` does to the columns.

use std::sync::Arc;

use super::generator::IdentityClause;
use super::nested::{AddedField, edit_record, folded_path};
use super::sql::{ColumnChange, Step};
use super::table::take_next;
use super::types::{Field, Type, about, fold};
use super::{Generator, Limits, Schema, TableDef};
use erstwhile_schemas::Problem;

/// The columns, part of the way through the changes.
struct Draft<'a> {
    table: &'a TableDef,
    limits: &'a Limits,
    /// The version that it will be.
    version: u32,
    next_column_id: u32,
    columns: Vec<(u32, Field)>,
    folded_names: Vec<String>,
    added_fields: Vec<AddedField>,
}

impl TableDef {
    /// This table after `changes`. It shares this one's schema if they come to nothing.
    pub(super) fn with_columns_changed(
        &self,
        changes: &[ColumnChange],
        limits: &Limits,
    ) -> Result<Self, Problem> {
        if self.frozen {
            return Err(Problem::conflict(format!(
                "the schema of {0} is frozen; first run ALTER TABLE {0} UNFREEZE SCHEMA",
                self.name
            )));
        }
        let old = &self.schema;
        let mut version = old.version;
        take_next(&mut version)?;
        let mut draft = Draft {
            table: self,
            limits,
            version,
            next_column_id: self.next_column_id,
            columns: old.ids.iter().copied().zip(old.columns.to_vec()).collect(),
            folded_names: old.columns.iter().map(|column| fold(&column.name)).collect(),
            added_fields: old.added_fields.clone(),
        };
        for change in changes {
            draft.apply(change)?;
        }
        let Draft { next_column_id, columns, added_fields, .. } = draft;
        let mut table = Self { next_column_id, ..self.clone() };
        let now = columns.iter().map(|(id, column)| (id, column));
        if !now.eq(old.ids.iter().zip(old.columns.iter())) || added_fields != old.added_fields {
            let period = old.period().map(|period| &period.clause);
            let mut schema =
                Schema::new(version, columns, &old.key_names(), old.shard_len, period)?;
            (schema.collection, schema.added_fields) = (old.collection, added_fields);
            table.schema = Arc::new(schema);
        }
        Ok(table)
    }
}

impl Draft<'_> {
    fn apply(&mut self, change: &ColumnChange) -> Result<(), Problem> {
        match change {
            ColumnChange::Add(None, column) => self.add(column),
            ColumnChange::Drop(None, name) => self.remove(name),
            ColumnChange::Add(Some(within), field) => {
                self.change_record(&within.column, &within.steps, &field.name, Some(field))
            }
            ColumnChange::Drop(Some(within), name) => {
                self.change_record(&within.column, &within.steps, name, None)
            }
            ColumnChange::Modify(name, clause) => self.modify(name, clause.as_ref()),
            ColumnChange::Widen(name, ty) => self.widen(name, ty),
        }
    }

    fn refusal(&self, name: &str, why: &str) -> Problem {
        about(name, Problem::invalid(format!("column {name:?} of {} {why}", self.table.name)))
    }

    fn place(&self, name: &str) -> Result<usize, Problem> {
        let folded = fold(name);
        let place = self.folded_names.iter().position(|other| *other == folded);
        place
            .ok_or_else(|| self.refusal(name, "does not exist; DESCRIBE lists the table's columns"))
    }

    fn add(&mut self, column: &Field) -> Result<(), Problem> {
        let (name, folded) = (&column.name, fold(&column.name));
        if self.table.schema.collection {
            let why = "cannot be added to a JSON COLLECTION, whose rows take any field as it is";
            return Err(self.refusal(name, why));
        }
        if self.folded_names.contains(&folded) {
            return Err(self.refusal(name, "already exists; choose another name, or DROP it first"));
        }
        if column.when_missing().is_none() {
            let why = "is NOT NULL, so it needs a DEFAULT for the rows that exist";
            return Err(self.refusal(name, why));
        }
        self.columns.push((take_next(&mut self.next_column_id)?, column.clone()));
        self.folded_names.push(folded);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> Result<(), Problem> {
        let place = self.place_outside_key(name, "cannot be dropped")?;
        let (id, _) = self.columns.remove(place);
        self.folded_names.remove(place);
        self.added_fields.retain(|added| added.column != id);
        Ok(())
    }

    fn widen(&mut self, name: &str, ty: &Type) -> Result<(), Problem> {
        let place = self.place_outside_key(name, "cannot change its type")?;
        let column = &self.columns[place].1;
        if column.uuid || column.generator.is_some() {
            return Err(self.refusal(name, "is a UUID or an identity, and cannot change its type"));
        }
        if !column.widens_to(ty) {
            let old = &column.ty;
            let why = format!(
                "has the type {old}, whose values {ty} does not hold as they are; ADD another \
                 column, and fill it by UPDATE"
            );
            return Err(self.refusal(name, &why));
        }
        self.columns[place].1.ty = ty.clone();
        Ok(())
    }

    /// The place of a column that tells no rows apart. Of any other, `otherwise` is said.
    fn place_outside_key(&self, name: &str, otherwise: &str) -> Result<usize, Problem> {
        let (place, old) = (self.place(name)?, &self.table.schema);
        let id = self.columns[place].0;
        if old.key.iter().any(|&key| old.ids[key] == id) {
            return Err(self.refusal(name, &format!("is part of the primary key, and {otherwise}")));
        }
        if old.period().is_some_and(|period| old.ids[period.columns[1]] == id) {
            return Err(self.refusal(name, &format!("ends the table's period, and {otherwise}")));
        }
        Ok(place)
    }

    /// Gives a column the identity in `clause`, or takes its identity away.
    fn modify(&mut self, name: &str, clause: Option<&IdentityClause>) -> Result<(), Problem> {
        let place = self.place(name)?;
        let column = &self.columns[place].1;
        let old = match &column.generator {
            Some(Generator::Identity(identity)) => Some(&**identity),
            _ => None,
        };
        let generator = match clause {
            None if old.is_none() => return Err(self.refusal(name, "has no IDENTITY to drop")),
            None => None,
            Some(_) if place < self.table.inherited => {
                return Err(self.refusal(name, "names the parent's row, so it cannot be generated"));
            }
            Some(_) if column.default.is_some() => {
                return Err(self.refusal(name, "has a DEFAULT, so it cannot be generated"));
            }
            Some(clause) => {
                let identity = clause.resolve(&column.ty, old, self.version);
                Some(Generator::Identity(Box::new(identity.map_err(|why| about(name, why))?)))
            }
        };
        self.columns[place].1.generator = generator;
        Ok(())
    }

    /// Adds `added` to the record that `steps` lead to, or else drops its field `name`.
    fn change_record(
        &mut self,
        column: &str,
        steps: &[Step],
        name: &str,
        added: Option<&Field>,
    ) -> Result<(), Problem> {
        let (place, most, folded) = (self.place(column)?, self.limits.columns, fold(name));
        let edit = |fields: &mut Vec<Field>| {
            let refuse = |why: &str| Err(Problem::invalid(format!("field {name:?} {why}")));
            match (added, fields.iter().position(|field| fold(&field.name) == folded)) {
                (Some(_), Some(_)) => return refuse("already exists; DROP it first"),
                (Some(field), None) if field.when_missing().is_none() => {
                    return refuse("is NOT NULL, so it needs a DEFAULT for the rows that exist");
                }
                (Some(_), None) if fields.len() >= most => {
                    let detail = format!("the RECORD is full, as limits.columns is {most}");
                    return Err(Problem::too_large(detail));
                }
                (Some(field), None) => fields.push(field.clone()),
                (None, None) => return refuse("does not exist; DESCRIBE shows the column's type"),
                (None, Some(_)) if fields.len() == 1 => {
                    return refuse("is its RECORD's last; drop the RECORD instead");
                }
                (None, Some(index)) => _ = fields.remove(index),
            }
            Ok(())
        };
        let (id, Field { ty, .. }) = &mut self.columns[place];
        *ty = edit_record(ty, steps, edit).map_err(|mut why| {
            why.detail = format!("column {column:?} of {}: {}", self.table.name, why.detail);
            about(column, why)
        })?;
        let (id, path) = (*id, folded_path(steps, name));
        self.added_fields.retain(|old| old.column != id || !old.path.starts_with(&path));
        if added.is_some() {
            self.added_fields.push(AddedField { column: id, path, version: self.version });
        }
        Ok(())
    }
}
