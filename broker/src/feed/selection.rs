//! Which tables a reader follows, and what it wants of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use erstwhile_engine::{Filter, Limits};
use erstwhile_schemas::{ErrorCode, ImageMode, Problem};

use crate::Result;
use crate::store::{Catalog, SubscriptionRecord, Table};

#[derive(Clone)]
pub struct Selection {
    /// Names, or `*` alone.
    tables: Vec<String>,
    pub images: ImageMode,
    pub filter: Option<Filter>,
    columns: Arc<BTreeMap<String, Vec<String>>>,
    /// No subscription holds its snapshot.
    pub(super) leases: bool,
    /// Tables that were dropped by this position are left out, whatever their names.
    since: u64,
    /// A `DROP TABLE` past this position stops the reader.
    accepted_drop: u64,
}

impl Selection {
    /// The whole log, dropped tables included.
    pub fn everything(images: ImageMode) -> Self {
        Self { accepted_drop: u64::MAX, ..Self::named(vec!["*".to_owned()], images, 0) }
    }

    /// The tables that bear these names at the position `since` or later.
    pub fn named(tables: Vec<String>, images: ImageMode, since: u64) -> Self {
        Self {
            tables,
            images,
            filter: None,
            columns: Arc::default(),
            leases: true,
            since,
            accepted_drop: 0,
        }
    }

    pub fn of(record: &SubscriptionRecord) -> Self {
        let named = Self::named(record.tables.clone(), record.before_images, record.tables_since);
        // It was checked when it was set, under limits that may have been lowered since.
        let limits = Limits {
            statement_bytes: usize::MAX,
            nesting: 128,
            number_digits: usize::MAX,
            ..Limits::default()
        };
        Self {
            filter: record.filter.as_ref().and_then(|text| Filter::parse(text, &limits).ok()),
            columns: Arc::new(record.columns.clone()),
            leases: false,
            accepted_drop: record.accepted_drop,
            ..named
        }
    }

    /// The columns that a table's events keep besides the key, unless they keep all.
    pub fn columns(&self, table: &Table) -> Option<&[String]> {
        let mut all = self.columns.iter();
        all.find(|(name, _)| name.eq_ignore_ascii_case(table.name())).map(|(_, columns)| &**columns)
    }

    pub fn includes(&self, table: &Table) -> bool {
        table.dropped_at.is_none_or(|dropped_at| dropped_at > self.since)
            && self.tables.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(table.name()))
    }

    /// Fails if the DDL at `position` drops an included table, and that has not been accepted.
    pub(super) fn check_not_dropped(&self, table: &Table, position: u64) -> Result<()> {
        if table.dropped_at != Some(position) || position <= self.accepted_drop {
            return Ok(());
        }
        let detail = format!(
            "the table {} was dropped at position {position}, and its rows went with no delete \
             events; to go on, resume the subscription or start from position {}",
            table.name(),
            position + 1
        );
        Err(Problem::not_found(detail).at_position(position))
    }
}

/// Checks the tables that a new reader asks for, and gives their names as they are spelled.
pub fn check_tables(catalog: &Catalog, names: &[String], images: ImageMode) -> Result<Vec<String>> {
    let every_table = names == ["*"];
    let mut tables: Vec<_> = if every_table {
        catalog.tables().collect()
    } else if names.is_empty() || names.iter().any(|name| name == "*") {
        return Err(Problem::invalid("`tables` must name at least one table, or be \"*\" alone"));
    } else {
        names.iter().map(|name| catalog.named(name)).collect::<Result<_>>()?
    };
    let mut seen = std::collections::BTreeSet::new();
    tables.retain(|table| seen.insert(table.id));
    if images == ImageMode::Required
        && let Some(table) = tables.iter().find(|table| table.definition.image_ttl.is_none())
    {
        let table = table.name();
        return Err(Problem::new(
            ErrorCode::BeforeImageMissing,
            format!(
                "images are required, but {table} has them off; run ALTER TABLE {table} ENABLE \
                 BEFORE IMAGE, or ask for `when_available`"
            ),
        ));
    }
    if every_table {
        return Ok(names.to_vec());
    }
    Ok(tables.iter().map(|table| table.name().to_owned()).collect())
}
