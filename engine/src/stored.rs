//! The forms in which table definitions are stored.
//!
//! - Every name here is on disk and never changes. A later release adds optional fields.
//! - A type is stored as its SQL, which every release reads. That keeps the form flat, so a type
//!   that is nested deeply stays within any decoder's recursion limit.
//! - So is a `GENERATED ... AS IDENTITY` clause.
//! - A default is JSON inside a string, so that no decoder rounds it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::CARRY_BYTES;
use super::lineage::Revision;
use super::nested::AddedField;
use super::types::Field;
use super::{Generator, Schema, TableDef, Versioning, sql};
use crate::Error;
use erstwhile_schemas::Span;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredTable {
    name: String,
    schema: Arc<Schema>,
    next_column_id: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    row_ttl_seconds: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    image_ttl_seconds: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    frozen: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inherited_columns: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    versioning: Option<StoredVersioning>,
}

#[derive(Serialize, Deserialize)]
struct StoredVersioning {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retain_seconds: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSchema {
    version: u32,
    columns: Vec<StoredColumn>,
    /// Column ids.
    key: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shard_columns: Option<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    json_collection: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    added_fields: Vec<AddedField>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    revisions: Vec<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key_version: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    carry_bytes: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    period: Option<StoredPeriod>,
}

#[derive(Serialize, Deserialize)]
struct StoredPeriod {
    name: String,
    /// Column ids.
    from: u32,
    to: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    without_overlaps: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    id: u32,
    name: String,
    #[serde(rename = "type")]
    sql_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source_type: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    not_null: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default_json: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    uuid: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    generator: Option<StoredGenerator>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key_size: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredGenerator {
    Identity { clause: String, series: u32 },
    Uuid,
}

impl From<TableDef> for StoredTable {
    fn from(table: TableDef) -> Self {
        Self {
            name: table.name,
            schema: table.schema,
            next_column_id: table.next_column_id,
            row_ttl_seconds: table.row_ttl.map(Span::seconds),
            image_ttl_seconds: table.image_ttl.map(Span::seconds),
            comment: table.comment,
            frozen: table.frozen,
            inherited_columns: (table.inherited > 0).then_some(table.inherited),
            versioning: table.versioning.map(|versioning| StoredVersioning {
                retain_seconds: versioning.retain.map(Span::seconds),
            }),
        }
    }
}

impl From<StoredTable> for TableDef {
    fn from(stored: StoredTable) -> Self {
        Self {
            name: stored.name,
            schema: stored.schema,
            next_column_id: stored.next_column_id,
            row_ttl: stored.row_ttl_seconds.map(Span::from_seconds),
            image_ttl: stored.image_ttl_seconds.map(Span::from_seconds),
            comment: stored.comment,
            frozen: stored.frozen,
            inherited: stored.inherited_columns.unwrap_or(0),
            versioning: stored
                .versioning
                .map(|stored| Versioning { retain: stored.retain_seconds.map(Span::from_seconds) }),
        }
    }
}

impl From<Schema> for StoredSchema {
    fn from(schema: Schema) -> Self {
        let column = |(&id, column): (&u32, &Field)| StoredColumn {
            id,
            name: column.name.clone(),
            sql_type: column.ty.to_string(),
            source_type: column.source_type.clone(),
            not_null: column.not_null,
            default_json: column.default.clone(),
            uuid: column.uuid,
            generator: column.generator.as_ref().map(|generator| match generator {
                Generator::Identity(identity) => StoredGenerator::Identity {
                    clause: generator.to_string(),
                    series: identity.series,
                },
                Generator::Uuid => StoredGenerator::Uuid,
            }),
            key_size: column.key_size,
            comment: column.comment.clone(),
        };
        Self {
            version: schema.version,
            columns: schema.ids.iter().zip(schema.columns.iter()).map(column).collect(),
            key: schema.key.iter().map(|&index| schema.ids[index]).collect(),
            shard_columns: (schema.shard_len > 0).then_some(schema.shard_len),
            json_collection: schema.collection,
            added_fields: schema.added_fields.clone(),
            revisions: schema.revisions.clone(),
            key_version: (schema.key_version > 1).then_some(schema.key_version),
            carry_bytes: (schema.carry_bytes > CARRY_BYTES).then_some(schema.carry_bytes),
            period: schema.period().map(|period| StoredPeriod {
                name: period.name().into(),
                from: schema.ids[period.columns[0]],
                to: schema.ids[period.columns[1]],
                without_overlaps: period.without_overlaps(),
            }),
        }
    }
}

impl TryFrom<StoredSchema> for Schema {
    type Error = Error;

    fn try_from(stored: StoredSchema) -> Result<Self, Error> {
        let name_of = |id: &u32| {
            let column = stored.columns.iter().find(|column| column.id == *id);
            column
                .map(|column| column.name.clone())
                .ok_or_else(|| Error::invalid(format!("the stored schema has no column {id}")))
        };
        let key = stored.key.iter().map(name_of).collect::<Result<Vec<_>, _>>()?;
        let period = match stored.period {
            Some(StoredPeriod { name, from, to, without_overlaps }) => {
                let (from, to) = (name_of(&from)?, name_of(&to)?);
                Some(sql::PeriodClause { name, from, to, without_overlaps })
            }
            None => None,
        };
        let mut columns = Vec::new();
        for column in stored.columns {
            columns.push((column.id, column.try_into()?));
        }
        let mut schema = Self::new(
            stored.version,
            columns,
            &key,
            stored.shard_columns.unwrap_or(0),
            period.as_ref(),
        )?;
        (schema.collection, schema.added_fields) = (stored.json_collection, stored.added_fields);
        (schema.revisions, schema.key_version) =
            (stored.revisions, stored.key_version.unwrap_or(1));
        schema.carry_bytes = stored.carry_bytes.unwrap_or(CARRY_BYTES);
        Ok(schema)
    }
}

impl TryFrom<StoredColumn> for Field {
    type Error = Error;

    fn try_from(stored: StoredColumn) -> Result<Self, Error> {
        let ty = sql::parse_type(&stored.sql_type)?;
        let generator = match stored.generator {
            Some(StoredGenerator::Identity { clause, series }) => {
                let identity = sql::parse_identity(&clause)?.resolve(&ty, None, series)?;
                Some(Generator::Identity(Box::new(identity)))
            }
            Some(StoredGenerator::Uuid) => Some(Generator::Uuid),
            None => None,
        };
        Ok(Self {
            name: stored.name,
            ty,
            source_type: stored.source_type,
            not_null: stored.not_null,
            default: stored.default_json,
            uuid: stored.uuid,
            generator,
            comment: stored.comment,
            key_size: stored.key_size,
        })
    }
}

/// A type as its SQL, for `#[serde(with)]`.
pub(super) mod sql_type {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::{Type, sql};

    pub fn serialize<S: Serializer>(ty: &Type, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(ty)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Type, D::Error> {
        sql::parse_type(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
