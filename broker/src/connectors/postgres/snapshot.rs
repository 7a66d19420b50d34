//! Reads whole tables as they were at one moment. It needs only `SELECT`.
//!
//! - A table never reads as emptier than it is. `TRUNCATE` and rewrites would do that to an older
//!   snapshot, so the tables are locked against them, and row-level security is an error.
//! - Its values are those that the stream gives.

use std::time::Duration;

use erstwhile_schemas::SourceTable;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::catalog::{self, Relation, column_list};
use super::connection::{Connection, pin};
use super::error::malformed;
use super::frames::{Body, text};
use super::layout::Layout;
use super::prerequisites::{refuse, stream_key};
use crate::sources::sink::Shape;
use crate::sources::{Failure, Link};

/// The server may go through a whole table before it sends a byte.
const READ_PATIENCE: Duration = Duration::from_secs(3600);

/// An open, read-only transaction. Dropping it ends that.
pub struct Snapshot {
    pub(super) connection: Connection,
    pub(super) relations: Vec<Relation>,
    tables: Vec<Table>,
    /// The place of the table whose rows are coming.
    reading: Option<usize>,
    row: Vec<u8>,
}

struct Table {
    layout: Layout,
    /// The source's names for the layout's columns.
    names: Vec<String>,
    from: String,
}

impl Snapshot {
    /// Checks that a scan could read the source's tables, and reads no rows.
    pub async fn check(link: &Link) -> Result<(), Failure> {
        Self::begin(link, link.tables(), None).await?.close().await;
        Ok(())
    }

    /// For a scan of all the source's tables. It holds every commit from before the call.
    pub async fn open(link: &Link) -> Result<Self, Failure> {
        Self::begin(link, link.tables(), None).await?.fit().await
    }

    /// For a stream: the snapshot that a new slot has `exported`, of the columns that are logged.
    pub(super) async fn import(
        link: &Link,
        tables: &[SourceTable],
        exported: &str,
    ) -> Result<Self, Failure> {
        Self::begin(link, tables, Some(exported)).await?.fit().await
    }

    /// One for each table, in the source's order.
    pub fn shapes(&self) -> Vec<Shape> {
        self.tables.iter().map(|table| table.layout.shape()).collect()
    }

    /// Asks for the rows of the table at `place`. Take them all before asking again.
    pub async fn read(&mut self, place: usize) -> Result<(), Failure> {
        let Table { names, from, .. } = &self.tables[place];
        self.reading = Some(place);
        self.connection.send(&format!("SELECT {} FROM {from}", column_list(names))).await
    }

    /// The next row as a JSON object, in any order. `None` comes only after the server has said
    /// that there are no more.
    pub async fn next_row(&mut self) -> Result<Option<&str>, Failure> {
        while let Some(place) = self.reading {
            match self.connection.incoming.next().await? {
                (b'D', body) => {
                    let (mut body, columns) = (Body(&body), &self.tables[place].layout.columns);
                    if usize::from(body.u16()?) != columns.len() {
                        return Err(malformed("a row with other columns than were asked for"));
                    }
                    self.row.clear();
                    for column in columns {
                        column.write(&mut self.row, body.value()?);
                    }
                    self.row.push(b'}');
                    return text(&self.row).map(Some);
                }
                (b'Z', _) => self.reading = None,
                _ => {}
            }
        }
        Ok(None)
    }

    /// Frees the locks.
    pub async fn close(self) {
        self.connection.close().await;
    }

    async fn begin(
        link: &Link,
        tables: &[SourceTable],
        exported: Option<&str>,
    ) -> Result<Self, Failure> {
        // Settings that last one transaction are safe behind a connection pooler too.
        let begin = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}", pin("LOCAL"));
        let mut connection = Connection::open(link, false).await?;
        connection.query(&begin).await?;
        let named = catalog::describe(&mut connection, tables).await?;
        refuse(named.iter().flat_map(Relation::missing_grants).collect())?;

        // Neither SET nor LOCK takes the snapshot. An exported one is older than the locks: a slot
        // waits for writers, which could in turn be waiting for a lock of ours.
        connection.query(&format!("ROLLBACK; {begin}")).await?;
        let from = |table: &Relation| exported.map_or(table.name.clone(), |_| table.only());
        let lockable = named.iter().filter(|table| matches!(table.kind, 'r' | 'p' | 'v'));
        let lock = |table| format!("LOCK TABLE {} IN ACCESS SHARE MODE;", from(table));
        let import =
            exported.map(|name| format!("SET TRANSACTION SNAPSHOT {}", escape_literal(name)));
        connection.query(&lockable.map(lock).chain(import).collect::<String>()).await?;
        let relations = catalog::describe(&mut connection, tables).await?;

        let mut readable = Vec::new();
        for ((table, relation), named) in tables.iter().zip(&relations).zip(&named) {
            let name = escape_literal(&relation.name);
            let [locked] = connection.one(&format!("SELECT {name}::regclass::oid")).await?;
            if relation.name != named.name
                || locked != relation.oid.to_string()
                || relation.parts.iter().any(|part| part.has_moved)
            {
                let name = &relation.name;
                return Err(Failure::retry(format!(
                    "{name} was replaced as it was about to be read"
                )));
            }
            let key = match exported {
                Some(_) => stream_key(relation, table),
                None => scan_key(link, relation, table),
            };
            let columns = relation.columns.iter();
            let columns = columns.filter(|column| exported.is_none() || !column.is_generated);
            let (names, oids): (Vec<_>, Vec<_>) =
                columns.map(|column| (column.name.as_str(), column.type_oid)).unzip();
            let forms = catalog::forms(&mut connection, &oids).await?;
            let layout =
                Layout::new(link, &table.to, &names, &forms, &key.map_err(Failure::fixable)?);
            readable.push(Table {
                layout: layout.ok_or_else(|| malformed("a key that is not among the columns"))?,
                names: names.into_iter().map(str::to_owned).collect(),
                from: from(relation),
            });
        }
        connection.incoming.patience = READ_PATIENCE;
        Ok(Self { connection, relations, tables: readable, reading: None, row: Vec::new() })
    }

    /// Widens the columns that hold a value which their usual type cannot.
    async fn fit(mut self) -> Result<Self, Failure> {
        for Table { layout, names, from } in &mut self.tables {
            let columns = layout.columns.iter_mut().zip(&*names);
            let (columns, tests): (Vec<_>, Vec<_>) = columns
                .filter(|(column, _)| column.is_narrow())
                .map(|(column, name)| {
                    let test = column.form.is_unusual_sql(&escape_identifier(name));
                    (column, format!("bool_or({test})"))
                })
                .unzip();
            if columns.is_empty() {
                continue;
            }
            let found =
                self.connection.query(&format!("SELECT {} FROM {from}", tests.join(", "))).await?;
            for (column, found) in columns.into_iter().zip(found.concat()) {
                if found == "t" {
                    column.widen();
                }
            }
        }
        Ok(self)
    }
}

/// The key that is in use stays, for as long as it is unique.
fn scan_key(link: &Link, relation: &Relation, table: &SourceTable) -> Result<Vec<String>, String> {
    if !table.key.is_empty() {
        return relation.named_key(&table.key);
    }
    let in_use = link.broker().store.catalog().find(&table.to).map(|it| it.schema().key_names());
    let kept = relation.unique_keys.iter().find(|key| Some(&key.columns) == in_use.as_ref());
    kept.or(relation.unique_keys.first()).map(|key| key.columns.clone()).ok_or_else(|| {
        format!(
            "{} has no primary key, and no unique index on columns that are NOT NULL; name the \
             columns that tell its rows apart in the table's \"key\" (--key)",
            relation.name
        )
    })
}
