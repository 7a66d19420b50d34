//! What a subscription asks to be sent: the part of its settings that a later `PUT` may change.

use std::collections::BTreeMap;

use erstwhile_engine::{Ddl, Filter, Limits};
use erstwhile_schemas::{ImageMode, Problem, SubscriptionSettings};

use super::Subscriptions;
use crate::Result;
use crate::feed::{Selection, check_tables};
use crate::store::{Catalog, SubscriptionRecord, Table};

/// A filter is stored with every acknowledgement.
const MAX_FILTER_BYTES: usize = 64 << 10;

/// Checked, and with every name as it is spelled.
#[derive(Clone, PartialEq)]
pub(super) struct Interest {
    pub tables: Vec<String>,
    pub images: ImageMode,
    pub filter: Option<String>,
    pub columns: BTreeMap<String, Vec<String>>,
}

impl Interest {
    pub fn of(record: &SubscriptionRecord) -> Self {
        let (tables, filter, columns) =
            (record.tables.clone(), record.filter.clone(), record.columns.clone());
        Self { tables, images: record.before_images, filter, columns }
    }

    pub fn apply_to(self, record: &mut SubscriptionRecord) {
        Self {
            tables: record.tables,
            images: record.before_images,
            filter: record.filter,
            columns: record.columns,
        } = self;
    }

    /// What is the same as in `present` is not checked again, so that a dropped table or images
    /// that are now off do not stand in the way of another change.
    pub fn check(
        catalog: &Catalog,
        wanted: &SubscriptionSettings,
        present: Option<Self>,
        limits: &Limits,
    ) -> Result<Self> {
        let images = wanted.before_images;
        let present = present.filter(|present| same_names(&present.tables, &wanted.tables));
        let tables = match &present {
            Some(present) if present.images == images || images != ImageMode::Required => {
                present.tables.clone()
            }
            _ => check_tables(catalog, &wanted.tables, images)?,
        };
        let mut interest =
            Self { tables, images, filter: wanted.filter.clone(), columns: wanted.columns.clone() };
        if present.as_ref().is_none_or(|present| present.columns != interest.columns) {
            interest.columns = interest.check_columns(catalog)?;
        }
        if present
            .is_none_or(|present| (&present.filter, present.images) != (&interest.filter, images))
        {
            interest.check_filter(catalog, limits).map_err(|problem| about("filter", problem))?;
        }
        Ok(interest)
    }

    fn includes(&self, table: &Table) -> bool {
        self.tables.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(table.name()))
    }

    fn check_filter(&self, catalog: &Catalog, limits: &Limits) -> Result<()> {
        let Some(text) = &self.filter else { return Ok(()) };
        if text.len() > MAX_FILTER_BYTES {
            return Err(Problem::too_large(format!("it may be at most {MAX_FILTER_BYTES} bytes")));
        }
        let filter = Filter::parse(text, limits)?;
        if filter.names_before() && self.images == ImageMode::Off {
            return Err(Problem::invalid(
                "it names `before`, so set `before_images` to `when_available` or `required`",
            ));
        }
        let tables = catalog.tables().filter(|table| self.includes(table));
        let checks: Vec<_> = tables
            .map(|table| {
                filter.check(table.schema()).map_err(|problem| about(table.name(), problem))
            })
            .collect();
        // Under `*` it is meant for some tables, and sees nulls in the others.
        if self.tables == ["*"] && checks.iter().any(Result::is_ok) {
            return Ok(());
        }
        checks.into_iter().collect()
    }

    fn check_columns(&self, catalog: &Catalog) -> Result<BTreeMap<String, Vec<String>>> {
        let mut checked = BTreeMap::new();
        for (name, columns) in &self.columns {
            let refuse = |why: String| about("columns", Problem::invalid(why));
            let table = catalog.named(name).map_err(|problem| about("columns", problem))?;
            let (name, schema) = (table.name(), table.schema());
            if !self.includes(table) {
                return Err(refuse(format!("{name} is not one of the subscription's tables")));
            }
            let spell = |column: &String| match schema.find(column) {
                Some(index) => Ok(schema.columns()[index].name.clone()),
                None if schema.is_collection() && column.len() <= 256 => Ok(column.clone()),
                None => {
                    let column: String = column.chars().take(64).collect();
                    Err(refuse(format!("{name} has no column {column:?}; DESCRIBE lists them")))
                }
            };
            let mut spelled = columns.iter().map(spell).collect::<Result<Vec<_>>>()?;
            let mut seen = std::collections::BTreeSet::new();
            spelled.retain(|column| seen.insert(column.clone()));
            if checked.insert(name.to_owned(), spelled).is_some() {
                return Err(refuse(format!("{name} is given twice")));
            }
        }
        Ok(checked)
    }
}

fn same_names(one: &[String], other: &[String]) -> bool {
    one.len() == other.len()
        && one.iter().zip(other).all(|(one, other)| one.eq_ignore_ascii_case(other))
}

fn about(what: &str, mut problem: Problem) -> Problem {
    problem.detail = format!("{what}: {}", problem.detail);
    problem
}

impl Subscriptions {
    /// Fails if `ddl` would drop a column that a subscription's filter or `columns` names.
    pub fn check_ddl(&self, catalog: &Catalog, ddl: &Ddl, limits: &Limits) -> Result<()> {
        let (Ddl::Alter { alteration, .. }, Some(table)) = (ddl, catalog.find(ddl.table())) else {
            return Ok(());
        };
        // The writer reports a statement that is wrong in itself.
        let Ok(altered) = table.definition.alter(alteration, limits) else { return Ok(()) };
        let (mut dropped, kept) = (table.schema().column_infos(), altered.schema.column_infos());
        dropped.retain(|column| kept.iter().all(|kept| kept.id != column.id));
        for subscription in self.all() {
            let selection = Selection::of(&subscription.record());
            if let Some(filter) = selection.filter.as_ref().filter(|_| selection.includes(table))
                && let (Ok(()), Err(problem)) =
                    (filter.check(table.schema()), filter.check(&altered.schema))
            {
                return Err(Problem::conflict(format!(
                    "the filter of the subscription {:?} would no longer fit: {}; change it first",
                    subscription.name, problem.detail
                )));
            }
            let names = |column: &str| {
                selection.filter.as_ref().is_some_and(|filter| filter.names_column(column))
                    || selection
                        .columns(table)
                        .is_some_and(|columns| columns.iter().any(|name| name == column))
            };
            if let Some(column) =
                dropped.iter().find(|column| selection.includes(table) && names(&column.name))
            {
                return Err(Problem::conflict(format!(
                    "the subscription {:?} names the column {:?} of {}; change its `filter` or `columns` first",
                    subscription.name,
                    column.name,
                    table.name()
                )));
            }
        }
        Ok(())
    }
}
