//! One snapshot of tables in MySQL or MariaDB.
//!
//! Every table is locked against DDL before the snapshot is taken. Otherwise a table that was
//! loaded later and renamed into place would read as empty, with no error.

mod connection;
mod table;
mod values;

use erstwhile_schemas::SourceTable;

use self::connection::Connection;
use self::table::{Name, Table};
use super::layout::Copied;
use crate::Result;
use crate::sources::sink::Shape;
use crate::sources::{Failure, Link};

pub struct Snapshot {
    connection: Connection,
    tables: Vec<Table>,
}

impl Snapshot {
    pub async fn open(link: &Link) -> Result<Self, Failure> {
        let mut connection = Connection::open(link).await?;
        let database = connection.database.as_deref();
        let names = link.tables().iter().map(|mapping| Name::parse(&mapping.from, database));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        connection.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        // The snapshot is taken at the first row that is read, and `LIMIT 0` reads none.
        connection.run("START TRANSACTION READ ONLY").await?;
        for name in &names {
            // The `*` fails if a column may not be read, which would look like a dropped one.
            connection.run(&format!("SELECT * FROM {} LIMIT 0", name.sql())).await?;
        }
        let mut tables = Vec::new();
        for (name, mapping) in names.into_iter().zip(link.tables()) {
            let copied = Copied::of(link, mapping);
            let table = Table::describe(&mut connection, name, mapping, &copied).await?;
            // Such an engine keeps a table still for one statement, and no longer.
            if let Some(engine) = table.plain_engine.as_ref().filter(|_| link.tables().len() > 1) {
                return Err(needs_transactions(mapping, engine, &table.name));
            }
            tables.push(table);
        }
        Ok(Self { connection, tables })
    }

    pub fn shape(&self, index: usize) -> Shape {
        let Table { columns, key, .. } = &self.tables[index];
        let columns = columns.iter().map(|column| (column.name.clone(), column.ty()));
        Shape { columns: columns.collect(), key: key.clone() }
    }

    pub fn may_widen(&self, index: usize) -> bool {
        self.tables[index].columns.iter().any(|column| column.form.has_days())
    }

    pub async fn read(
        &mut self,
        index: usize,
        mut each: impl FnMut(&str) -> Result<()>,
    ) -> Result<(), Failure> {
        let table = &mut self.tables[index];
        let (name, query) = (table.name.sql(), table.select());
        let (mut json, mut has_widened) = (String::new(), false);
        let take = |row: mysql_async::Row| {
            json.clear();
            for (place, column) in table.columns.iter_mut().enumerate() {
                json.push_str(&column.label);
                let value = row.as_ref(place);
                value.and_then(|value| column.form.write(&mut json, value)).ok_or_else(|| {
                    Failure::fatal(format!(
                        "the column {:?} of {name} has a value that is no {}, such as text that is \
                         not Unicode; correct it, and resume",
                        column.name,
                        column.ty()
                    ))
                })?;
                if !column.is_wide && value.is_some_and(values::is_unusual) {
                    (column.is_wide, has_widened) = (true, true);
                }
            }
            json.push('}');
            if has_widened { Ok(()) } else { Ok(each(&json)?) }
        };
        self.connection.stream(&name, &query, take).await
    }
}

fn needs_transactions(mapping: &SourceTable, engine: &str, name: &Name) -> Failure {
    Failure::fixable(format!(
        "{} is stored by {engine}, which has no transactions, so no snapshot covers it and other \
         tables; give it a source of its own, or run: ALTER TABLE {} ENGINE = InnoDB;",
        mapping.from,
        name.sql()
    ))
}
