//! One version of a table's columns.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Period;
use super::codec::CARRY_BYTES;
use super::lineage::{Effect, Revision};
use super::nested::AddedField;
use super::sql::PeriodClause;
use super::stored::StoredSchema;
use super::types::{Field, Fields, about};
use crate::Error;
use erstwhile_schemas::ColumnInfo;

/// A table's columns and key at one version.
///
/// The key has at least one column, and each of its columns is scalar, never null and without a
/// default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredSchema", try_from = "StoredSchema")]
pub struct Schema {
    /// From 1. Any change to the columns raises it.
    pub version: u32,
    pub(super) columns: Fields,
    /// Each column's id, which its table never gives to another.
    pub(super) ids: Vec<u32>,
    /// The key, as indexes into `columns`.
    pub(super) key: Vec<usize>,
    /// How many of the key's first columns were declared in `SHARD(...)`.
    pub(super) shard_len: usize,
    /// For each column, its place in `key`.
    pub(super) key_places: Vec<Option<usize>>,
    /// Whether rows may have other fields than the columns.
    pub(super) collection: bool,
    pub(super) added_fields: Vec<AddedField>,
    pub(super) revisions: Vec<Revision>,
    pub(super) key_version: u32,
    /// What carrying a row into it may add to the row.
    pub(super) carry_bytes: usize,
    pub(super) period: Option<Period>,
    generates: bool,
    generates_key: bool,
}

impl Schema {
    /// Checks `columns`, each with its id, against the key and the period.
    pub(super) fn new(
        version: u32,
        columns: Vec<(u32, Field)>,
        key_names: &[String],
        shard_len: usize,
        period: Option<&PeriodClause>,
    ) -> Result<Self, Error> {
        if key_names.is_empty() || shard_len > key_names.len() {
            return Err(Error::invalid("a table needs a PRIMARY KEY that holds its shard key"));
        }
        let (ids, mut list): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let declared = Fields::new(list.clone())?;
        let period = period.map(|clause| Period::new(clause, &declared)).transpose()?;
        for index in period.iter().flat_map(|period| period.columns) {
            list[index].not_null = true;
        }
        let mut key = Vec::new();
        let mut key_places = vec![None; list.len()];
        for name in key_names {
            let refuse =
                |why: &str| about(name, Error::invalid(format!("key column {name:?} {why}")));
            let index = declared
                .find(name)
                .ok_or_else(|| refuse("is not declared; add it to the table's columns"))?;
            if key_places[index].replace(key.len()).is_some() {
                return Err(refuse("is in the PRIMARY KEY twice; list it once"));
            }
            if !list[index].ty.is_scalar() {
                return Err(refuse("must have a scalar type, not JSON, ARRAY, MAP or RECORD"));
            }
            if list[index].default.is_some() {
                return Err(refuse("cannot have a DEFAULT; every row gives its own key"));
            }
            list[index].not_null = true;
            key.push(index);
        }
        Ok(Self {
            version,
            generates: list.iter().any(|column| column.generator.is_some()),
            generates_key: key.iter().any(|&index| list[index].generator.is_some()),
            columns: Fields::new(list)?,
            ids,
            key,
            shard_len,
            key_places,
            collection: false,
            added_fields: Vec::new(),
            revisions: Vec::new(),
            key_version: 1,
            carry_bytes: CARRY_BYTES,
            period,
        })
    }

    /// The columns, in order.
    pub fn columns(&self) -> &[Field] {
        &self.columns
    }

    /// Each column's id, which its table never gives to another.
    pub fn column_ids(&self) -> &[u32] {
        &self.ids
    }

    /// The place of the column `name`, in any case.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.find(name)
    }

    /// The places of the key's columns, in key order.
    pub fn key_indexes(&self) -> &[usize] {
        &self.key
    }

    /// Whether it is a `JSON COLLECTION`, whose rows may have any other fields.
    pub fn is_collection(&self) -> bool {
        self.collection
    }

    /// Whether any column has a source type, and so may hold odd values.
    pub(super) fn has_source_types(&self) -> bool {
        self.columns.iter().any(|column| column.source_type.is_some())
    }

    /// Whether any column has a generator.
    pub fn generates(&self) -> bool {
        self.generates
    }

    /// Whether any key column has a generator.
    pub fn generates_key(&self) -> bool {
        self.generates_key
    }

    /// About the memory that it takes.
    pub fn size_bytes(&self) -> usize {
        let of_revision = |revision: &Revision| match &revision.effect {
            Effect::Backfill(json) => json.len(),
            Effect::Convert { from, to } => from.ty.size_bytes() + to.ty.size_bytes(),
            Effect::Forget => 0,
        };
        let revisions = self.revisions.iter().map(|it| size_of::<Revision>() + of_revision(it));
        let names = self.added_fields.iter().flat_map(|added| &added.path);
        let names = names.map(|name| size_of::<AddedField>() + name.len());
        size_of::<Self>() + self.columns.size_bytes() + revisions.chain(names).sum::<usize>()
    }

    /// The columns as the API shows them, in order.
    pub fn column_infos(&self) -> Vec<ColumnInfo> {
        let info = |(column, &id): (&Field, &u32)| {
            let mut info = ColumnInfo::new(id, column.name.clone(), column.ty.to_string());
            info.source_type = column.source_type.clone();
            info.nullable = !column.not_null;
            info.default = column.default.clone().and_then(|json| RawValue::from_string(json).ok());
            info.generated = column.generator.as_ref().map(ToString::to_string);
            info.comment = column.comment.clone();
            info
        };
        self.columns.iter().zip(&self.ids).map(info).collect()
    }

    /// The key's columns, in order.
    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|&index| self.columns[index].name.clone()).collect()
    }
}
