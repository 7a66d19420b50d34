//! What the readers of MySQL and SQLite share: choosing a key, and writing rows as JSON.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use erstwhile_engine::Type;
use erstwhile_schemas::{Problem, SourceTable};

use crate::sources::{Failure, Link};
use crate::store::Table;

/// A row can be larger in the database than here, as JSON with spaces in it is.
const READ_BYTES_PER_ROW_BYTE: usize = 2;
const MIN_READ_BYTES: usize = 16 << 20;

/// The table that a source's table fills, if there is one yet.
pub struct Copied(Option<Arc<Table>>);

impl Copied {
    pub fn of(link: &Link, mapping: &SourceTable) -> Self {
        Self(link.broker().store.catalog().find(&mapping.to).cloned())
    }

    pub fn type_of(&self, column: &str) -> Option<&Type> {
        let schema = self.0.as_ref()?.schema();
        Some(&schema.columns()[schema.find(column)?].ty)
    }

    fn key(&self) -> Vec<String> {
        self.0.as_ref().map(|table| table.schema().key_names()).unwrap_or_default()
    }
}

/// The key that the mapping names, or else one of `usable`, which begins with the primary key.
pub fn choose_key(
    mapping: &SourceTable,
    copied: &Copied,
    columns: &[&str],
    usable: Vec<Vec<String>>,
) -> Result<Vec<String>, Failure> {
    let from = &mapping.from;
    if mapping.key.is_empty() {
        // A key that was added since does not replace the one in use.
        let in_use = copied.key();
        let chosen = usable.iter().find(|key| **key == in_use).or(usable.first());
        return chosen.cloned().ok_or_else(|| {
            Failure::fixable(format!(
                "{from} has no primary key, and no unique index on NOT NULL columns; name the \
                 columns that tell its rows apart, as in {{\"from\": {from:?}, \"key\": [\"id\"]}} or by --key"
            ))
        });
    }
    let spelled = |name: &String| {
        let found = columns.iter().find(|column| column.to_lowercase() == name.to_lowercase());
        found.map(|column| (*column).to_owned()).ok_or_else(|| {
            let columns = columns.join(", ");
            Failure::fixable(format!(
                "the `key` of {from} names {name:?}, and its columns are {columns}"
            ))
        })
    };
    mapping.key.iter().map(spelled).collect()
}

/// A row past this size is refused before it is converted.
pub fn most_read_bytes(link: &Link) -> usize {
    let row_bytes = link.broker().config.limits.row_bytes;
    row_bytes.saturating_mul(READ_BYTES_PER_ROW_BYTE).max(MIN_READ_BYTES)
}

pub fn too_large(table: &str) -> Failure {
    Failure::Fatal(Problem::too_large(format!(
        "{table} has a row far larger than limits.row_bytes; raise that, or scan a view without \
         the large column"
    )))
}

/// `name` between two `mark`s, with those inside it doubled.
pub fn quoted(name: &str, mark: &str) -> String {
    [mark, &name.replace(mark, &mark.repeat(2)), mark].concat()
}

/// What comes before the value of the column at `index` in a row.
pub fn label(index: usize, name: &str) -> String {
    let mut label = String::from(if index == 0 { '{' } else { ',' });
    push_text(&mut label, name);
    label + ":"
}

pub fn push_text(out: &mut String, text: &str) {
    if text.bytes().any(|byte| byte < 0x20 || byte == b'"' || byte == b'\\') {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

pub fn push_bytes(out: &mut String, bytes: &[u8]) {
    out.push('"');
    BASE64.encode_string(bytes, out);
    out.push('"');
}

pub fn push_integer(out: &mut String, value: impl itoa::Integer) {
    out.push_str(itoa::Buffer::new().format(value));
}

/// With the fewest digits that read back as the same `F`.
pub fn push_float<F: Into<f64> + Copy + std::fmt::Debug>(out: &mut String, value: F) {
    match value.into() {
        f64::INFINITY => out.push_str("\"Infinity\""),
        f64::NEG_INFINITY => out.push_str("\"-Infinity\""),
        wide if wide.is_nan() => out.push_str("\"NaN\""),
        _ => out.push_str(&format!("{value:?}")),
    }
}
