//! What a DDL statement does to the catalog.

use erstwhile_engine::{Ddl, Limits, TableDef};
use erstwhile_schemas::Problem;

use crate::Result;
use crate::store::{Catalog, Table};

/// Refuses a client's `statement` if the table's source alone may do that.
pub fn check_local(catalog: &Catalog, statement: &Ddl) -> Result<()> {
    match (statement, catalog.find(statement.table())) {
        (Ddl::Drop { .. }, Some(table)) => table.check_local("dropped"),
        (Ddl::Alter { alteration, .. }, Some(table))
            if !alteration.leaves_rows_alone()
                || (alteration.changes_versioning() && table.time_source().is_some()) =>
        {
            table.check_local("altered in this way")
        }
        _ => Ok(()),
    }
}

/// The table as it stands after `statement` at `position`, or `None` if there is nothing to do.
pub fn apply(
    catalog: &Catalog,
    statement: &Ddl,
    position: u64,
    limits: &Limits,
) -> Result<Option<Table>> {
    match (statement, catalog.find(statement.table())) {
        (Ddl::Create(create), None) => Ok(Some(catalog.new_table(catalog.define(create, limits)?))),
        (Ddl::Create(create), Some(_)) if create.if_not_exists => Ok(None),
        (Ddl::Create(_), Some(table)) => Err(Problem::conflict(format!(
            "the table {} exists; drop it first, or write CREATE TABLE IF NOT EXISTS",
            table.name()
        ))),
        (Ddl::Alter { table, alteration }, _) => {
            let table = catalog.named(table)?;
            let definition = table.definition.alter(alteration, limits)?;
            Ok(Some(table.redefined(definition)))
        }
        (Ddl::Drop { if_exists: true, .. }, None) => Ok(None),
        (Ddl::Drop { table, .. }, _) => {
            let table = catalog.named(table)?;
            let mut names = catalog.tables().map(|other| other.name());
            match names.find(|name| TableDef::parent_of(name) == Some(table.name())) {
                Some(child) => Err(Problem::conflict(format!(
                    "{} has the child table {child}; drop its children first",
                    table.name()
                ))),
                None => Ok(Some(table.dropped(position))),
            }
        }
    }
}
