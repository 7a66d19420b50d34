//! A table in a SQLite file, and its rows.

use erstwhile_engine::Type;
use erstwhile_schemas::SourceTable;
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::explain;
use super::values::Form;
use crate::sources::Failure;
use crate::sources::scan::layout::{Copied, choose_key, label, quoted, too_large};
use crate::sources::sink::Shape;

/// Generated columns are read. The hidden ones of a virtual table are not.
const COLUMNS: &str = "SELECT name, type, pk FROM pragma_table_xinfo(?1) WHERE hidden <> 1";
/// A part of an index has no name here if it is an expression, or may be null.
const UNIQUE_PARTS: &str = r#"
    SELECT list.name, CASE WHEN col."notnull" THEN col.name END
    FROM pragma_index_list(?1) AS list
    JOIN pragma_index_info(list.name) AS part
    LEFT JOIN pragma_table_xinfo(?1) AS col ON col.cid = part.cid
    WHERE list."unique" AND NOT list.partial
    ORDER BY list.name, part.seqno"#;

#[derive(Clone)]
pub struct Table {
    name: String,
    columns: Vec<Column>,
    key: Vec<String>,
}

#[derive(Clone)]
struct Column {
    name: String,
    label: String,
    form: Form,
    /// What to try, in order, for a value that `form` does not hold.
    other_forms: Vec<Form>,
}

impl Table {
    pub fn describe(
        connection: &Connection,
        mapping: &SourceTable,
        copied: &Copied,
    ) -> Result<Self, Failure> {
        let name = &mapping.from;
        let listed: Vec<(String, String, i64)> = ask(connection, COLUMNS, name)?;
        if listed.is_empty() {
            return Err(Failure::fixable(format!(
                "the file has no table {name:?}; check its name, or if it was dropped or renamed, \
                 bring it back"
            )));
        }
        let mut primary: Vec<_> = listed.iter().filter(|(.., place)| *place > 0).collect();
        primary.sort_by_key(|(.., place)| *place);
        let mut usable: Vec<Vec<_>> = vec![primary.iter().map(|part| part.0.clone()).collect()];
        usable.retain(|key| !key.is_empty());
        let parts: Vec<(String, Option<String>)> = ask(connection, UNIQUE_PARTS, name)?;
        let indexes = parts.chunk_by(|one, other| one.0 == other.0);
        usable.extend(indexes.filter_map(|parts| {
            parts.iter().map(|(_, column)| column.clone()).collect::<Option<Vec<_>>>()
        }));
        let names: Vec<_> = listed.iter().map(|(name, ..)| name.as_str()).collect();
        let key = choose_key(mapping, copied, &names, usable)?;

        let column = |(index, (name, declared, _)): (usize, (String, String, i64))| {
            let (form, other_forms) = match (key.contains(&name), copied.type_of(&name)) {
                (true, ours) => key_forms(Form::of(&declared), ours),
                (false, Some(Type::Json)) => (Form::Any, Vec::new()),
                (false, _) => (Form::of(&declared), vec![Form::Any]),
            };
            Column { label: label(index, &name), name, form, other_forms }
        };
        let columns = listed.into_iter().enumerate().map(column).collect();
        Ok(Self { name: name.clone(), columns, key })
    }

    pub fn shape(&self) -> Shape {
        let columns = self.columns.iter().map(|column| (column.name.clone(), column.form.ty()));
        Shape { columns: columns.collect(), key: self.key.clone() }
    }

    /// Gives each row as JSON, up to the first that changes the shape.
    pub fn read(
        &mut self,
        connection: &Connection,
        most_row_bytes: usize,
        mut each: impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let names: Vec<_> = self.columns.iter().map(|column| quoted(&column.name, "`")).collect();
        // Unlike double quotes, backticks never make a string of an unknown name.
        let query = format!("SELECT {} FROM {}", names.join(", "), quoted(&self.name, "`"));
        let mut statement = connection.prepare(&query).map_err(explain)?;
        let mut rows = statement.query([]).map_err(explain)?;
        let (mut json, mut has_widened) = (String::new(), false);
        while let Some(row) = rows.next().map_err(explain)? {
            json.clear();
            for (place, column) in self.columns.iter_mut().enumerate() {
                json.push_str(&column.label);
                let value = row.get_ref(place).map_err(explain)?;
                if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = value
                    && json.len() + bytes.len() > most_row_bytes
                {
                    return Err(too_large(&self.name));
                }
                while column.form.write(&mut json, value).is_none() {
                    column.widen(&self.name, value)?;
                    has_widened = true;
                }
            }
            json.push('}');
            if !has_widened {
                each(&json)?;
            }
        }
        Ok(())
    }
}

impl Column {
    fn widen(&mut self, table: &str, value: ValueRef<'_>) -> Result<(), Failure> {
        if self.other_forms.is_empty() {
            return Err(Failure::fatal(format!(
                "the key column {:?} of {table} has a value of type {} that fits no type with the \
                 others, or is not Unicode; give its values one type, or name another `key`",
                self.name,
                value.data_type()
            )));
        }
        self.form = self.other_forms.remove(0);
        Ok(())
    }
}

/// A key keeps the type that our copy has. Until there is one, it takes any that fits. No form comes
/// twice, since a read that ends in the shape it began with is taken as whole.
fn key_forms(declared: Form, ours: Option<&Type>) -> (Form, Vec<Form>) {
    let mut forms = [declared].into_iter().chain(Form::OF_KEYS);
    if let Some(form) = forms.find(|form| Some(&form.ty()) == ours) {
        return (form, Vec::new());
    }
    let first = if declared == Form::Any { Form::Long } else { declared };
    (first, Form::OF_KEYS.into_iter().filter(|form| *form != first).collect())
}

fn ask<T>(connection: &Connection, query: &str, table: &str) -> Result<Vec<T>, Failure>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    let mut statement = connection.prepare(query).map_err(explain)?;
    let rows = statement.query_map([table], |row| T::try_from(row)).map_err(explain)?;
    rows.collect::<Result<_, _>>().map_err(explain)
}
