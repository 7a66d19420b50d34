//! What a query about the past reads: rows of earlier schemas, and columns that have since been
//! renamed or dropped.
//!
//! A name means the column that has it today. Any other name means the last column that had it.

use std::borrow::Cow;
use std::sync::Arc;

use super::Plan;
use crate::codec::canonical;
use crate::expr::Origin;
use crate::{Error, Limits, Schema};

/// A version of a row, ready for [`Plan::version`].
pub struct Recalled<'a> {
    /// In the plan's schema.
    pub(super) json: Cow<'a, str>,
    /// The JSON of each dropped column that the plan reads, by the last schema version that had it
    /// and its place there.
    pub(super) dropped: Vec<((u32, usize), String)>,
    /// Whether one of those is in a type that its column had earlier.
    pub(super) has_dropped_misfit: bool,
}

/// What `name`, which no column has in the last of `schemas`, stood for before.
pub(super) fn former_column(schemas: &[Arc<Schema>], name: &str) -> Option<Origin> {
    let id = schemas.iter().rev().find_map(|schema| Some(schema.ids[schema.find(name)?]))?;
    let place_in = |schema: &Schema| schema.ids.binary_search(&id).ok();
    let (age, schema) = schemas.iter().rev().enumerate().find(|it| place_in(it.1).is_some())?;
    let place = place_in(schema)?;
    Some(if age == 0 { Origin::Column(place) } else { Origin::Dropped(schema.version, place) })
}

impl Plan {
    /// Reads a version that is stored as `json`, in the schema `written_in`.
    pub fn recall<'a>(&self, json: &'a str, written_in: &Schema) -> Result<Recalled<'a>, Error> {
        let in_schema = |schema: &Schema| match schema.version == written_in.version {
            true => Ok(Cow::from(json)),
            false => schema.recall(json, written_in).map(Cow::from),
        };
        let json = in_schema(&self.binding.schema)?;
        let mut recalled = Recalled { json, dropped: Vec::new(), has_dropped_misfit: false };
        for (schema, place) in &self.binding.dropped {
            if written_in.version <= schema.version {
                let row = in_schema(schema)?;
                let value = schema.column_values(&row)?[*place].unwrap_or("null");
                recalled.has_dropped_misfit |=
                    canonical(&schema.columns[*place], value, &Limits::NONE).is_err();
                recalled.dropped.push(((schema.version, *place), value.to_owned()));
            }
        }
        Ok(recalled)
    }

    /// The ids of the columns that `ORDER BY` names.
    pub fn order_columns(&self) -> Vec<u32> {
        let column = |expr| self.binding.column(self.aliased(expr).unwrap_or(expr));
        let places = self.dml.clauses.order.iter().filter_map(column);
        places.map(|place| self.binding.schema.ids[place]).collect()
    }
}
