//! The engine, tested through what the broker calls.

mod collections;
mod formats;
mod generated;
mod growth;
mod migrations;
mod nested;
mod patches;
pub(super) mod properties;
mod rows;
mod statements;
mod table_kinds;
mod tables;
mod temporal;

use super::{Ddl, Error, ErrorKind, Limits, Statement, TableDef, parse};

fn limits() -> Limits {
    Limits::default()
}

fn ddl(sql: &str) -> Ddl {
    match parse(sql, &limits()) {
        Ok(Statement::Ddl(ddl)) => ddl,
        other => panic!("{sql}: {other:?}"),
    }
}

fn try_create(sql: &str, limits: &Limits) -> Result<TableDef, Error> {
    match parse(sql, limits)? {
        Statement::Ddl(Ddl::Create(create)) => TableDef::create(&create, limits),
        other => panic!("{other:?}"),
    }
}

fn create(sql: &str) -> TableDef {
    try_create(sql, &limits()).unwrap()
}

/// A table with the key `id` and then `columns`.
fn table(columns: &str) -> TableDef {
    create(&format!("CREATE TABLE t (id INTEGER, {columns}, PRIMARY KEY (id))"))
}

/// A table whose one column, `k`, is its key.
fn keyed_by(ty: &str) -> TableDef {
    create(&format!("CREATE TABLE t (k {ty}, PRIMARY KEY (k))"))
}

fn alter(table: &TableDef, clause: &str) -> Result<TableDef, Error> {
    match ddl(&format!("ALTER TABLE t {clause}")) {
        Ddl::Alter { alteration, .. } => table.alter(&alteration, &limits()),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert!(error.detail.contains(words), "{:?} lacks {words:?}", error.detail);
}
