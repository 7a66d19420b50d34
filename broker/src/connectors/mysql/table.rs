//! What the server says of a table, to an account that may only select from it.

use erstwhile_engine::Type;
use erstwhile_schemas::SourceTable;
use indexmap::IndexMap;

use super::connection::Connection;
use super::values::Form;
use crate::sources::Failure;
use crate::sources::scan::layout::{Copied, choose_key, label, quoted};

const OF_TABLE: &str = "WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";

/// A column's name, type, character set, and the expression that generates it.
type Listed = (String, String, Option<String>, Option<Vec<u8>>);

pub struct Name {
    database: String,
    table: String,
}

impl Name {
    /// Reads `table` or `database.table`, where either part may be in backticks.
    pub fn parse(from: &str, default_database: Option<&str>) -> Result<Self, Failure> {
        let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
        let mut rest = from.chars().peekable();
        while let Some(next) = rest.next() {
            match next {
                '`' if is_quoted && rest.next_if_eq(&'`').is_some() => part.push('`'),
                '`' => is_quoted = !is_quoted,
                '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
                _ => part.push(next),
            }
        }
        let database = parts.pop().or_else(|| default_database.map(str::to_owned));
        match database {
            Some(database) if parts.is_empty() && !is_quoted => Ok(Self { database, table: part }),
            _ => Err(Failure::fatal(format!(
                "{from:?} does not name a table; write DATABASE.TABLE, or TABLE with a database in \
                 the URL, and put a name that has a dot in backticks"
            ))),
        }
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", quoted(&self.database, "`"), quoted(&self.table, "`"))
    }

    fn params(&self) -> (&str, &str) {
        (&self.database, &self.table)
    }
}

pub struct Column {
    pub name: String,
    pub label: String,
    pub form: Form,
    /// It is a STRING because it holds, or once held, a day such as `0000-00-00`.
    pub is_wide: bool,
}

impl Column {
    pub fn ty(&self) -> Type {
        if self.is_wide { Type::String } else { self.form.usual_type() }
    }

    /// Without the cast, a BIT comes as bytes from a column, and as digits from a view's expression.
    fn sql(&self) -> String {
        let name = quoted(&self.name, "`");
        if self.form == Form::Bits { format!("CAST({name} AS UNSIGNED)") } else { name }
    }
}

pub struct Table {
    pub name: Name,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// Its storage engine, if that has no transactions.
    pub plain_engine: Option<String>,
}

impl Table {
    pub async fn describe(
        connection: &mut Connection,
        name: Name,
        mapping: &SourceTable,
        copied: &Copied,
    ) -> Result<Self, Failure> {
        let query = format!(
            "SELECT t.ENGINE, e.TRANSACTIONS FROM information_schema.TABLES t \
             JOIN information_schema.ENGINES e ON e.ENGINE = t.ENGINE {OF_TABLE}"
        );
        // A view has none.
        let engine = connection.ask::<(String, Option<String>)>(&query, name.params()).await?.pop();
        let query = format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME, GENERATION_EXPRESSION \
             FROM information_schema.COLUMNS {OF_TABLE} ORDER BY ORDINAL_POSITION"
        );
        let listed: Vec<Listed> = connection.ask(&query, name.params()).await?;
        let mut definition = String::new();
        if engine.is_some() && listed.iter().any(|(_, declared, ..)| declared == "longtext") {
            let query = format!("SHOW CREATE TABLE {}", name.sql());
            let shown = connection.ask::<(Vec<u8>, Vec<u8>)>(&query, ()).await?.pop();
            definition = String::from_utf8_lossy(&shown.unwrap_or_default().1).into_owned();
        }

        let (mut columns, mut row_end) = (Vec::new(), None);
        for (index, (name, declared, character_set, generated)) in listed.into_iter().enumerate() {
            // This check is all that marks a JSON column in MariaDB.
            let check = format!("CHECK (json_valid({}))", quoted(&name, "`"));
            let form = if declared == "longtext" && definition.contains(&check) {
                Form::Json
            } else {
                Form::of(&declared, character_set.is_some_and(|set| set != "binary"))
            };
            if generated.as_deref() == Some(b"ROW END".as_slice()) {
                row_end = Some(name.clone());
            }
            let is_wide = form.has_days() && copied.type_of(&name) == Some(&Type::String);
            columns.push(Column { label: label(index, &name), name, form, is_wide });
        }
        let usable = usable_keys(connection, &name, row_end).await?;
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let key = choose_key(mapping, copied, &names, usable)?;
        let plain = engine.filter(|(_, transactions)| transactions.as_deref() != Some("YES"));
        Ok(Self { name, columns, key, plain_engine: plain.map(|(engine, _)| engine) })
    }

    pub fn select(&self) -> String {
        let columns: Vec<_> = self.columns.iter().map(Column::sql).collect();
        format!("SELECT {} FROM {}", columns.join(", "), self.name.sql())
    }
}

/// MariaDB adds `row_end` to each key of a versioned table, and it is the same in all current rows.
async fn usable_keys(
    connection: &mut Connection,
    name: &Name,
    row_end: Option<String>,
) -> Result<Vec<Vec<String>>, Failure> {
    let query = format!(
        "SELECT INDEX_NAME, COLUMN_NAME, NULLABLE FROM information_schema.STATISTICS {OF_TABLE} \
         AND NON_UNIQUE = 0 ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX"
    );
    let parts: Vec<(String, Option<String>, String)> =
        connection.ask(&query, name.params()).await?;
    let mut keys = IndexMap::<_, Vec<_>, foldhash::fast::RandomState>::default();
    for (index, column, nullable) in parts {
        if column.is_none() || column != row_end {
            keys.entry(index).or_default().push(column.filter(|_| nullable != "YES"));
        }
    }
    Ok(keys.into_values().filter_map(|columns| columns.into_iter().collect()).collect())
}
