//! Table definitions, and what DDL does to them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::sql::{Change, ColumnChange, Freeze, Images, Options};
use super::stored::StoredTable;
use super::types::{Field, Type, about, fold};
use super::{Alteration, CreateTable, Limits, Period, Schema};
use crate::Error;
use erstwhile_schemas::{Row, Span};

/// A table's definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredTable", from = "StoredTable")]
pub struct TableDef {
    /// Its name, as it was spelled at creation.
    pub name: String,
    /// Its current columns.
    pub schema: Arc<Schema>,
    /// How long new rows live; `None` is for ever.
    pub row_ttl: Option<Span>,
    /// How long new before-images are kept; `None` while they are off.
    pub image_ttl: Option<Span>,
    /// How it keeps its history; `None` if it keeps none.
    pub versioning: Option<Versioning>,
    /// Its `COMMENT`.
    pub comment: Option<String>,
    /// Whether its columns may not be changed.
    pub(super) frozen: bool,
    /// How many of its first columns are its parent's key. They begin its own key too.
    pub(super) inherited: usize,
    pub(super) next_column_id: u32,
}

/// What `SYSTEM VERSIONING` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versioning {
    /// How long a version is kept after it ends; `None` is for ever.
    pub retain: Option<Span>,
}

impl TableDef {
    /// The table that `create` declares, which has no parent.
    pub fn create(create: &CreateTable, limits: &Limits) -> Result<Self, Error> {
        Self::create_under(None, create, limits)
    }

    /// The table that `create` declares. `parent` is the one that its name calls for, if that exists.
    pub fn create_under(
        parent: Option<&Self>,
        create: &CreateTable,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let (mut name, mut shard_len, mut fields) = (create.name.clone(), create.shard_len, vec![]);
        if let Some(wanted) = Self::parent_of(&create.name) {
            let parent = parent.ok_or_else(|| {
                Error::not_found(format!("there is no table {wanted:?}; create it before {name}"))
            })?;
            fields = parent.key_for_child(create)?;
            name.replace_range(..wanted.len(), &parent.name);
            shard_len = parent.schema.shard_len;
        }
        let inherited = fields.len();
        let key = fields.iter().map(|field| &field.name).chain(&create.key);
        let mut key: Vec<_> = key.cloned().collect();
        if let Some(period) = &create.period {
            if create.collection {
                return Err(Error::invalid(
                    "a JSON COLLECTION declares only its key, so it cannot have a period; keep the \
                     other fields in a JSON column instead",
                ));
            }
            key.extend(period.extends(&create.key).then(|| period.from.clone()));
        }
        fields.extend_from_slice(&create.columns);
        let mut next_column_id = 1;
        let mut columns = Vec::new();
        for field in fields {
            columns.push((take_next(&mut next_column_id)?, field));
        }
        let mut schema = Schema::new(1, columns, &key, shard_len, create.period.as_ref())?;
        schema.collection = create.collection;
        if create.collection
            && let Some(index) = schema.key_places.iter().position(Option::is_none)
        {
            let name = &schema.columns[index].name;
            let detail = format!("a JSON COLLECTION declares only its key; leave out {name:?}");
            return Err(about(name, Error::invalid(detail)));
        }
        let mut table = Self {
            name,
            schema: Arc::new(schema),
            row_ttl: None,
            image_ttl: None,
            versioning: create.versioning,
            comment: create.comment.clone(),
            frozen: false,
            inherited,
            next_column_id,
        };
        table.set(create.options);
        if let Some(freeze) = create.freeze {
            table.freeze(freeze)?;
        }
        table.check_size(limits)?;
        Ok(table)
    }

    /// The name of the parent of the table called `name`, if that is a child's name.
    pub fn parent_of(name: &str) -> Option<&str> {
        // A namespace can have dots of its own.
        name.rsplit_once('.').filter(|(_, last)| !last.contains(':')).map(|(parent, _)| parent)
    }

    /// The columns that `child` takes from this table. It names a row here, and generates none.
    fn key_for_child(&self, child: &CreateTable) -> Result<Vec<Field>, Error> {
        let schema = &self.schema;
        if child.shard_len > 0 {
            return Err(Error::invalid("a child table has its parent's shard key; remove SHARD"));
        }
        let is_ours =
            |name: &&String| schema.find(name).is_some_and(|at| schema.key_places[at].is_some());
        let bounds = child.period.iter().flat_map(|period| [&period.from, &period.to]);
        let mut names =
            child.columns.iter().map(|column| &column.name).chain(&child.key).chain(bounds);
        if let Some(name) = names.find(is_ours) {
            let detail = format!("{name:?} comes from the key of {}; leave it out", self.name);
            return Err(about(name, Error::invalid(detail)));
        }
        let inherit = |&index: &usize| Field { generator: None, ..schema.columns[index].clone() };
        Ok(schema.key.iter().map(inherit).collect())
    }

    /// This table after `alteration`. It shares this one's schema unless the columns change.
    pub fn alter(&self, alteration: &Alteration, limits: &Limits) -> Result<Self, Error> {
        let mut table = self.clone();
        match &alteration.0 {
            Change::Options(options) => table.set(*options),
            Change::Freeze(freeze) => table.freeze(*freeze)?,
            Change::Versioning(versioning) => table.versioning = *versioning,
            Change::Unfreeze => table.frozen = false,
            Change::Columns(changes) => {
                table = self.with_columns_changed(changes, limits)?;
                // A table that is past a lowered limit can still shrink.
                if changes.iter().any(|change| !matches!(change, ColumnChange::Drop(..))) {
                    table.check_size(limits)?;
                }
            }
        }
        Ok(table)
    }

    /// Whether its rows could take new fields even with its columns frozen.
    fn has_json(&self) -> bool {
        self.schema.collection || self.schema.columns.iter().any(|column| column.ty == Type::Json)
    }

    fn freeze(&mut self, freeze: Freeze) -> Result<(), Error> {
        if !freeze.force && !self.has_json() {
            return Err(Error::invalid(format!(
                "{} has no JSON column, so once frozen it has no place for new fields; add one, or \
                 end the clause with FORCE",
                self.name
            )));
        }
        self.frozen = true;
        Ok(())
    }

    fn set(&mut self, options: Options) {
        if let Some(ttl) = options.row_ttl {
            self.row_ttl = (ttl != Span::ZERO).then_some(ttl);
        }
        match options.images {
            Some(Images::On(ttl)) => self.image_ttl = Some(ttl),
            Some(Images::Off) => self.image_ttl = None,
            None => {}
        }
    }

    fn check_size(&self, limits: &Limits) -> Result<(), Error> {
        let count = self.schema.columns.len();
        if count > limits.columns {
            return Err(Error::too_large(format!(
                "{} would have {count} columns, and limits.columns is {}",
                self.name, limits.columns
            )));
        }
        if self.ddl().len() > limits.statement_bytes {
            return Err(Error::too_large(format!(
                "the statement that recreates {} would be past limits.statement_bytes, {}",
                self.name, limits.statement_bytes
            )));
        }
        Ok(())
    }

    /// The statement that recreates this table. For a child, its parent must exist.
    pub fn ddl(&self) -> String {
        let mut columns = self.schema.columns.to_vec();
        let period = self.schema.period();
        for &index in self.schema.key.iter().chain(period.iter().flat_map(|period| &period.columns))
        {
            // The key or the period implies it.
            columns[index].not_null = false;
        }
        let mut key = self.schema.key_names();
        if period.is_some_and(Period::without_overlaps) {
            // The period stands for its start.
            key.pop();
        }
        let create = CreateTable {
            name: self.name.clone(),
            if_not_exists: false,
            comment: self.comment.clone(),
            columns: columns.into_iter().skip(self.inherited).collect(),
            key: key.into_iter().skip(self.inherited).collect(),
            period: period.map(|period| period.clause.clone()),
            versioning: self.versioning,
            shard_len: if self.inherited == 0 { self.schema.shard_len } else { 0 },
            collection: self.schema.collection,
            options: Options { row_ttl: self.row_ttl, images: self.image_ttl.map(Images::On) },
            freeze: self.frozen.then(|| Freeze { force: !self.has_json() }),
        };
        create.to_string()
    }

    /// The reply to `DESCRIBE`: a row for each column.
    pub fn describe(&self) -> Vec<Row> {
        #[derive(Serialize)]
        struct Description {
            name: String,
            r#type: String,
            nullable: bool,
            default: Option<Box<RawValue>>,
            key: Option<&'static str>,
            // These two are in every row of a table that has a use for them, or in none.
            #[serde(skip_serializing_if = "Option::is_none")]
            generated: Option<Option<String>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            comment: Option<Option<String>>,
        }

        let schema = &self.schema;
        let role = |place| if place < schema.shard_len { "shard" } else { "primary" };
        let commented = schema.columns.iter().any(|column| column.comment.is_some());
        let columns = schema.column_infos().into_iter().zip(schema.columns.iter());
        columns
            .zip(&schema.key_places)
            .map(|((info, column), place)| Description {
                name: info.name,
                r#type: info.sql_type + if column.uuid { " AS UUID" } else { "" },
                nullable: info.nullable,
                default: info.default,
                key: place.map(role),
                generated: schema.generates().then_some(info.generated),
                comment: commented.then_some(info.comment),
            })
            .filter_map(|description| Row::new(&description).ok())
            .collect()
    }

    /// Whether both tables have the same column names, types, key and period, in the same order.
    pub fn same_columns(&self, other: &Self) -> bool {
        let (ours, theirs) = (&*self.schema, &*other.schema);
        let kind = |column: &Field| (column.uuid, column.generator.is_some(), column.key_size);
        let same = |(a, b): (&Field, &Field)| {
            fold(&a.name) == fold(&b.name) && a.ty == b.ty && kind(a) == kind(b)
        };
        let period =
            |period: &Period| (fold(period.name()), period.columns, period.without_overlaps());
        (ours.columns.len(), &ours.key, ours.shard_len, ours.collection)
            == (theirs.columns.len(), &theirs.key, theirs.shard_len, theirs.collection)
            && ours.period().map(period) == theirs.period().map(period)
            && ours.columns.iter().zip(theirs.columns.iter()).all(same)
    }
}

/// Advances `counter`, and returns the value that it had.
pub(super) fn take_next(counter: &mut u32) -> Result<u32, Error> {
    let next = counter.checked_add(1).ok_or_else(|| {
        Error::too_large("this table cannot be altered again; copy it into a new one")
    })?;
    Ok(std::mem::replace(counter, next))
}
