//! What the server's catalog says of the tables that a source names.

use std::collections::HashMap;

use erstwhile_schemas::{Problem, SourceTable};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

use super::connection::Connection;
use super::values::{Form, Scalar};
use crate::sources::Failure;

/// It takes no lock on the tables, and sees them as the session's snapshot does.
const DESCRIBE: &str = include_str!("describe.sql");
const TYPES: &str = include_str!("types.sql");

/// A table, or anything else that can be selected from.
#[derive(Debug, Deserialize)]
pub struct Relation {
    /// Its place among the tables that were asked for.
    place: usize,
    pub oid: u32,
    schema: String,
    /// With its schema, and quoted where SQL needs that.
    pub name: String,
    /// `relkind`.
    pub kind: char,
    pub columns: Vec<Attribute>,
    /// The primary key comes first.
    pub unique_keys: Vec<UniqueKey>,
    /// Itself, or the partitions that hold its rows.
    pub parts: Vec<Part>,
    /// The oids of the tables that it is a partition of.
    pub ancestors: Vec<u32>,
    pub is_owned: bool,
    role: String,
    can_use_schema: bool,
    can_select: bool,
    hides_rows: bool,
}

#[derive(Debug, Deserialize)]
pub struct Attribute {
    pub number: u16,
    pub name: String,
    pub type_oid: u32,
    pub is_generated: bool,
    /// It changes when the column is altered, or the labels or fields of its type.
    pub version: u64,
}

/// A unique index on whole columns that are never null.
#[derive(Debug, Deserialize)]
pub struct UniqueKey {
    pub columns: Vec<String>,
    pub is_primary: bool,
    pub is_deferrable: bool,
}

#[derive(Debug, Deserialize)]
pub struct Part {
    pub oid: u32,
    pub name: String,
    /// It changes when a partition is detached and attached again.
    pub attachment: u64,
    /// Rewriting or truncating it gives it a new file.
    pub file: u32,
    /// The file is no longer the one that the snapshot knows.
    pub has_moved: bool,
    pub is_logged: bool,
    /// `REPLICA IDENTITY FULL`.
    pub logs_whole_rows: bool,
    /// Otherwise, the columns by which the log names an old row.
    pub identity: Vec<String>,
}

impl Relation {
    /// The statements that would let this role read every row.
    pub fn missing_grants(&self) -> Vec<String> {
        let Self { schema, name, role, .. } = self;
        let needs = [
            (
                !self.can_use_schema,
                format!(
                    "{role} may not use schema {schema}; run: GRANT USAGE ON SCHEMA {schema} TO {role};"
                ),
            ),
            (
                !self.can_select,
                format!("{role} may not read {name}; run: GRANT SELECT ON {name} TO {role};"),
            ),
            (
                self.hides_rows,
                format!(
                    "row-level security could hide rows of {name} from {role}; run: \
                     ALTER ROLE {role} BYPASSRLS;"
                ),
            ),
        ];
        needs.into_iter().filter_map(|(is_needed, fix)| is_needed.then_some(fix)).collect()
    }

    /// The columns that `key` names: in their exact spelling, or else in any case.
    pub fn named_key(&self, key: &[String]) -> Result<Vec<String>, String> {
        let find = |name: &String| {
            let exact = self.columns.iter().find(|column| column.name == *name);
            let loose =
                || self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
            exact.or_else(loose).map(|column| column.name.clone()).ok_or_else(|| {
                format!("{} has no column {name:?}; correct the table's \"key\"", self.name)
            })
        };
        key.iter().map(find).collect()
    }

    /// The table as a statement names it. A stream leaves out the tables that inherit from it.
    pub fn only(&self) -> String {
        format!("{}{}", if self.kind == 'r' { "ONLY " } else { "" }, self.name)
    }
}

/// One for each of `tables`, or `None` where there is no such table.
pub async fn look_up(
    connection: &mut Connection,
    tables: &[SourceTable],
) -> Result<Vec<Option<Relation>>, Failure> {
    let wanted = |(place, table): (usize, &SourceTable)| {
        let [schema, name] = split_name(&table.from);
        let spellings = [schema.0, name.0, schema.1, name.1].map(|text| escape_literal(&text));
        format!("({place}, {})", spellings.join("::name, ") + "::name")
    };
    let wanted: Vec<_> = tables.iter().enumerate().map(wanted).collect();
    let sql = DESCRIBE.replace("$wanted", &wanted.join(", "));
    let mut found: Vec<_> = tables.iter().map(|_| None).collect();
    for relation in connection.select::<Relation>(&sql).await? {
        if let Some(slot) = found.get_mut(relation.place) {
            *slot = Some(relation);
        }
    }
    Ok(found)
}

/// One for each of `tables`, which must all be there.
pub async fn describe(
    connection: &mut Connection,
    tables: &[SourceTable],
) -> Result<Vec<Relation>, Failure> {
    let missing = |table: &SourceTable| {
        Failure::Retry(Problem::invalid(format!(
            "the database has no table {:?}; check its name and its schema, or if it was dropped \
             or renamed, bring it back or create the source again without it",
            table.from
        )))
    };
    let found = look_up(connection, tables).await?.into_iter().zip(tables);
    found.map(|(relation, table)| relation.ok_or_else(|| missing(table))).collect()
}

/// The schema and the table, each as it is written and as SQL would read it.
fn split_name(from: &str) -> [(String, String); 2] {
    let mut is_quoted = false;
    let dot = from.find(|next| {
        is_quoted ^= next == '"';
        next == '.' && !is_quoted
    });
    let parts = dot.map_or(["public", from], |dot| [&from[..dot], &from[dot + 1..]]);
    parts.map(|part| match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => (inner.replace("\"\"", "\""), inner.replace("\"\"", "\"")),
        None => (part.to_owned(), part.to_ascii_lowercase()),
    })
}

/// How to read each of the types. One that is gone by now is read as text.
pub async fn forms(connection: &mut Connection, oids: &[u32]) -> Result<Vec<Form>, Failure> {
    #[derive(Deserialize)]
    struct Resolved {
        asked: u32,
        base: u32,
        arrays: u8,
        separator: u8,
    }
    let list: Vec<_> = oids.iter().map(u32::to_string).collect();
    let sql = TYPES.replace("$oids", &format!("'{{{}}}'", list.join(",")));
    let form = |Resolved { asked, base, arrays, separator }| match arrays {
        0 => (asked, Form::Scalar(Scalar::of(base))),
        1 => (asked, Form::Array(Scalar::of(base), separator)),
        _ => (asked, Form::Array(Scalar::Text, separator)),
    };
    let known: HashMap<_, _> = connection.select(&sql).await?.into_iter().map(form).collect();
    Ok(oids.iter().map(|oid| *known.get(oid).unwrap_or(&Form::Scalar(Scalar::Text))).collect())
}

/// `a, b`, for a statement.
pub fn column_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| escape_identifier(name)).collect::<Vec<_>>().join(", ")
}
