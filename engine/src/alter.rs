//! What the list of an `ALTER TABLE` does to the columns.

use std::sync::Arc;

use super::codec::{changes_values, convert, parse_canonical};
use super::generator::IdentityClause;
use super::lineage::{Effect, Revision, Typing};
use super::nested::{AddedField, edit_record, folded_path};
use super::sql::{ColumnChange, PeriodClause, Step};
use super::table::take_next;
use super::types::{Field, Type, about, fold};
use super::{Generator, Limits, Period, Schema, TableDef};
use crate::Error;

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
    revisions: Vec<Revision>,
    /// The ids of the key's columns. A statement that sets the key has none until it does.
    key: Vec<u32>,
    key_version: u32,
    /// The size of the backfills so far, with their defaults filled in.
    backfill_bytes: usize,
}

impl TableDef {
    /// This table after `changes`. It shares this one's schema if they come to nothing.
    pub(super) fn with_columns_changed(
        &self,
        changes: &[ColumnChange],
        limits: &Limits,
    ) -> Result<Self, Error> {
        if self.frozen {
            return Err(Error::conflict(format!(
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
            revisions: old.revisions.clone(),
            key: old.key.iter().map(|&place| old.ids[place]).collect(),
            key_version: old.key_version,
            backfill_bytes: 0,
        };
        if changes.iter().any(|change| matches!(change, ColumnChange::Key(_))) {
            draft.release_key()?;
        }
        let is_rename = |change: &ColumnChange| matches!(change, ColumnChange::Rename(..));
        for run in changes.chunk_by(|a, b| is_rename(a) && is_rename(b)) {
            draft.apply(run)?;
        }
        draft.finish()
    }
}

impl Draft<'_> {
    /// `run` is one change, or consecutive renames.
    fn apply(&mut self, run: &[ColumnChange]) -> Result<(), Error> {
        match &run[0] {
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
            ColumnChange::Backfill(column, json) => self.backfill(column, json.as_deref()),
            ColumnChange::Rename(..) => self.rename(run),
            ColumnChange::Convert(name, ty, source_type) => {
                self.convert(name, Typing { ty: ty.clone(), source_type: source_type.clone() })
            }
            ColumnChange::Forget(name) => {
                self.revise(self.place_outside_key(name, "cannot be forgotten")?, Effect::Forget);
                Ok(())
            }
            ColumnChange::Key(names) => {
                let id = |name: &String| Ok(self.columns[self.place(name)?].0);
                self.key = names.iter().map(id).collect::<Result<_, Error>>()?;
                Ok(())
            }
        }
    }

    fn finish(self) -> Result<TableDef, Error> {
        let old = &*self.table.schema;
        let mut table = TableDef { next_column_id: self.next_column_id, ..self.table.clone() };
        let now = self.columns.iter().map(|(id, column)| (id, column));
        if now.eq(old.ids.iter().zip(old.columns.iter()))
            && (&self.added_fields, &self.revisions) == (&old.added_fields, &old.revisions)
            && self.key_version == old.key_version
        {
            return Ok(table);
        }
        let name = |id: u32| {
            let column = self.columns.iter().find(|column| column.0 == id);
            column.map(|column| column.1.name.clone()).unwrap_or_default()
        };
        let key: Vec<_> = self.key.iter().copied().map(name).collect();
        let period = old.period().map(|Period { clause, columns, .. }| {
            let [from, to] = columns.map(|place| name(old.ids[place]));
            PeriodClause { from, to, ..clause.clone() }
        });
        let mut shard_len = old.shard_len;
        if self.key_version != old.key_version {
            (shard_len, table.inherited) = (0, 0);
        }
        let mut schema = Schema::new(self.version, self.columns, &key, shard_len, period.as_ref())?;
        (schema.collection, schema.added_fields) = (old.collection, self.added_fields);
        (schema.revisions, schema.key_version) = (self.revisions, self.key_version);
        schema.carry_bytes = old.carry_bytes.max(self.limits.row_bytes);
        table.schema = Arc::new(schema);
        Ok(table)
    }

    /// Makes the key's columns like any others, ahead of a new key.
    fn release_key(&mut self) -> Result<(), Error> {
        let (name, old) = (&self.table.name, &self.table.schema);
        if old.collection || old.period().is_some() {
            return Err(Error::invalid(format!(
                "{name} has a period or is a JSON COLLECTION, so its key cannot change"
            )));
        }
        for &place in &old.key {
            let column = &mut self.columns[place].1;
            (column.not_null, column.key_size) = (false, None);
        }
        (self.key, self.key_version) = (Vec::new(), self.version);
        Ok(())
    }

    fn refusal(&self, name: &str, why: &str) -> Error {
        about(name, Error::invalid(format!("column {name:?} of {} {why}", self.table.name)))
    }

    fn place(&self, name: &str) -> Result<usize, Error> {
        let folded = fold(name);
        let place = self.folded_names.iter().position(|other| *other == folded);
        place
            .ok_or_else(|| self.refusal(name, "does not exist; DESCRIBE lists the table's columns"))
    }

    fn add(&mut self, column: &Field) -> Result<(), Error> {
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

    fn remove(&mut self, name: &str) -> Result<(), Error> {
        let place = self.place_outside_key(name, "cannot be dropped")?;
        let (id, _) = self.columns.remove(place);
        self.folded_names.remove(place);
        self.added_fields.retain(|added| added.column != id);
        self.revisions.retain(|revision| revision.column != id);
        Ok(())
    }

    /// Adds `column`, which older rows have `json` for, or else an unknown value.
    fn backfill(&mut self, column: &Field, json: Option<&str>) -> Result<(), Error> {
        let json = json.map(|json| parse_canonical(column, json, self.limits)).transpose()?;
        self.backfill_bytes += json.as_ref().map_or(0, String::len);
        if self.backfill_bytes > self.limits.row_bytes {
            let detail = format!(
                "the values of BACKFILL come to more than limits.row_bytes, {}; give shorter ones",
                self.limits.row_bytes
            );
            return Err(about(&column.name, Error::too_large(detail)));
        }
        self.add(column)?;
        self.revise(self.columns.len() - 1, json.map_or(Effect::Forget, Effect::Backfill));
        Ok(())
    }

    fn revise(&mut self, place: usize, effect: Effect) {
        let (id, column) = &mut self.columns[place];
        // An unknown value reads as null.
        column.not_null &= matches!(effect, Effect::Backfill(_));
        self.revisions.push(Revision { column: *id, version: self.version, effect });
    }

    /// Every name is given up before any is taken, so two columns can swap theirs.
    fn rename(&mut self, renames: &[ColumnChange]) -> Result<(), Error> {
        let mut moves = Vec::new();
        for rename in renames {
            let ColumnChange::Rename(from, to) = rename else { continue };
            let place = self.place(from)?;
            self.check_own(place)?;
            if self.table.schema.collection {
                let why = "cannot be renamed, since a row of a JSON COLLECTION may already have a \
                           field of the new name; copy the rows into a new table";
                return Err(self.refusal(from, why));
            }
            self.folded_names[place].clear();
            moves.push((place, to));
        }
        for (place, to) in moves {
            if self.folded_names.contains(&fold(to)) {
                return Err(self.refusal(to, "already exists; choose another name"));
            }
            (self.folded_names[place], self.columns[place].1.name) = (fold(to), to.clone());
        }
        Ok(())
    }

    /// Refuses a column that a child table takes from its parent.
    fn check_own(&self, place: usize) -> Result<(), Error> {
        if place >= self.table.inherited || self.key.is_empty() {
            return Ok(());
        }
        let why =
            "comes from the key of its parent table, and keeps the name and type it has there";
        Err(self.refusal(&self.columns[place].1.name, why))
    }

    fn convert(&mut self, name: &str, to: Typing) -> Result<(), Error> {
        let place = self.place(name)?;
        let (id, column) = &self.columns[place];
        let (from, default) = (Typing::of(column), column.default.clone());
        let keeps_key = self.key.contains(id) && from.ty.has_key_bytes_of(&to.ty);
        if !keeps_key && changes_values(&from, &to) {
            let is_revised = self.revisions.iter().any(|revision| revision.column == *id);
            self.place_outside_key(name, "cannot change its type")?;
            // Rows from before the column had the default as it was, whatever becomes of it.
            if let Some(default) = default.clone().filter(|_| !is_revised) {
                self.revise(place, Effect::Backfill(default));
            }
            let column = &mut self.columns[place].1;
            column.default = default.and_then(|json| convert(&json, &from, &to));
            (column.uuid, column.generator) = (false, None);
            self.revise(place, Effect::Convert { from, to: to.clone() });
        }
        self.set_type(place, to);
        Ok(())
    }

    fn set_type(&mut self, place: usize, Typing { ty, source_type }: Typing) {
        let column = &mut self.columns[place].1;
        column.key_size = column.key_size.filter(|_| ty == Type::Integer);
        (column.ty, column.source_type) = (ty, source_type);
    }

    fn widen(&mut self, name: &str, ty: &Type) -> Result<(), Error> {
        let (place, wider) = (self.place(name)?, Typing { ty: ty.clone(), source_type: None });
        if (&self.columns[place].1.ty, ty) == (&Type::Integer, &Type::Long) {
            // The two have the same bytes in a key, and a sequence can count in either.
            self.check_own(place)?;
            self.set_type(place, wider);
            return Ok(());
        }
        self.place_outside_key(name, "can change its type only from INTEGER to LONG")?;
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
        if column.ty != *ty {
            self.set_type(place, wider);
        }
        Ok(())
    }

    /// The place of a column that tells no rows apart. Of any other, `otherwise` is said.
    fn place_outside_key(&self, name: &str, otherwise: &str) -> Result<usize, Error> {
        let (place, old) = (self.place(name)?, &self.table.schema);
        let id = self.columns[place].0;
        if self.key.contains(&id) {
            return Err(self.refusal(name, &format!("is part of the primary key, and {otherwise}")));
        }
        if old.period().is_some_and(|period| old.ids[period.columns[1]] == id) {
            return Err(self.refusal(name, &format!("ends the table's period, and {otherwise}")));
        }
        Ok(place)
    }

    /// Gives a column the identity in `clause`, or takes its identity away.
    fn modify(&mut self, name: &str, clause: Option<&IdentityClause>) -> Result<(), Error> {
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
    ) -> Result<(), Error> {
        let (place, most, folded) = (self.place(column)?, self.limits.columns, fold(name));
        let edit = |fields: &mut Vec<Field>| {
            let refuse = |why: &str| Err(Error::invalid(format!("field {name:?} {why}")));
            match (added, fields.iter().position(|field| fold(&field.name) == folded)) {
                (Some(_), Some(_)) => return refuse("already exists; DROP it first"),
                (Some(field), None) if field.when_missing().is_none() => {
                    return refuse("is NOT NULL, so it needs a DEFAULT for the rows that exist");
                }
                (Some(_), None) if fields.len() >= most => {
                    let detail = format!("the RECORD is full, as limits.columns is {most}");
                    return Err(Error::too_large(detail));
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
        edit_record(ty, steps, edit).map_err(|mut why| {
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
