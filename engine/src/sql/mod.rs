//! Statements: what they are, how they are read, and how they are written.

mod columns;
mod identity;
mod lexer;
mod parser;
mod render;
mod script;
mod statements;
mod tables;
mod temporal;

pub use script::{Script, ScriptStatement, split_statements};

use super::generator::IdentityClause;
use super::types::{Field, Type};
use super::{Dml, Limits, Versioning};
use crate::Error;
use erstwhile_schemas::{ImageSwitch, Span};
pub(super) use lexer::Kind;
pub(super) use parser::{Parsed, Parser};

/// Reads one statement, which may end in `;`.
pub fn parse(text: &str, limits: &Limits) -> Result<Statement, Error> {
    if text.len() > limits.statement_bytes {
        return Err(Error::too_large(format!(
            "the statement is {} bytes, and limits.statement_bytes is {}",
            text.len(),
            limits.statement_bytes
        )));
    }
    let mut parser = Parser::new(text, limits);
    let statement = parser.statement()?;
    parser.eat_symbol(";");
    parser.end()?;
    Ok(statement)
}

/// Reads a stored type.
pub fn parse_type(text: &str) -> Result<Type, Error> {
    let mut parser = Parser::new(text, &Limits::NONE);
    let ty = parser.column_type(0)?;
    parser.end()?;
    Ok(ty)
}

/// Reads a stored `GENERATED ... AS IDENTITY` clause.
pub(super) fn parse_identity(text: &str) -> Result<IdentityClause, Error> {
    let mut parser = Parser::new(text, &Limits::NONE);
    let clause = parser.identity()?;
    parser.end()?;
    Ok(clause)
}

/// A statement.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a request has one, and none is kept")]
pub enum Statement {
    /// One that changes a table's definition.
    Ddl(Ddl),
    /// One that reads or writes rows.
    Dml(Box<Dml>),
    /// `TRUNCATE`.
    Truncate {
        /// The table's name.
        table: String,
    },
    /// `SHOW TABLES`.
    ShowTables,
    /// `DESCRIBE`.
    Describe {
        /// The table's name.
        table: String,
    },
}

/// A statement that changes a table's definition. It displays as SQL that parses back to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ddl {
    /// `CREATE TABLE`.
    Create(CreateTable),
    /// `ALTER TABLE`.
    Alter {
        /// The table's name.
        table: String,
        /// What changes.
        alteration: Alteration,
    },
    /// `DROP TABLE`.
    Drop {
        /// The table's name.
        table: String,
        /// Whether a missing table is no error.
        if_exists: bool,
    },
}

impl Ddl {
    /// The name of its table, as the statement spells it.
    pub fn table(&self) -> &str {
        match self {
            Self::Create(create) => &create.name,
            Self::Alter { table, .. } | Self::Drop { table, .. } => table,
        }
    }

    /// The `ALTER TABLE` that does what `switch` asks.
    pub fn switch_images(table: String, switch: &ImageSwitch) -> Result<Self, Error> {
        let images = match (switch.enabled, switch.ttl) {
            (true, ttl) => Images::on(ttl)?,
            (false, None) => Images::Off,
            (false, Some(_)) => {
                return Err(Error::invalid(
                    "a ttl applies only to images that are enabled; leave it out to disable them",
                ));
            }
        };
        let options = Options { row_ttl: None, images: Some(images) };
        Ok(Self::Alter { table, alteration: Alteration(Change::Options(options)) })
    }
}

/// `CREATE TABLE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreateTable {
    /// The table's name.
    pub name: String,
    /// Whether a table of that name is no error.
    pub if_not_exists: bool,
    pub(super) comment: Option<String>,
    /// For a child, only its own, here and in `key`.
    pub(super) columns: Vec<Field>,
    pub(super) key: Vec<String>,
    pub(super) shard_len: usize,
    pub(super) collection: bool,
    pub(super) options: Options,
    pub(super) freeze: Option<Freeze>,
    pub(super) period: Option<PeriodClause>,
    pub(super) versioning: Option<Versioning>,
}

impl CreateTable {
    /// Whether the table's key gains its period's start, which the statement does not ask for.
    pub fn widens_key(&self) -> bool {
        let widens = |period: &PeriodClause| !period.without_overlaps && period.extends(&self.key);
        self.period.as_ref().is_some_and(widens)
    }
}

/// `PERIOD FOR`, and whether the key ends with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PeriodClause {
    pub name: String,
    pub from: String,
    pub to: String,
    pub without_overlaps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Freeze {
    /// Even if the table has no JSON column.
    pub force: bool,
}

/// What an `ALTER TABLE` changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alteration(pub(super) Change);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// Applied in order.
    Columns(Vec<ColumnChange>),
    Options(Options),
    Freeze(Freeze),
    Unfreeze,
    /// Adds or resets system versioning, or drops it.
    Versioning(Option<Versioning>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ColumnChange {
    /// A column, or a field of a record within one.
    Add(Option<Within>, Field),
    Drop(Option<Within>, String),
    /// Sets a column's identity, or drops it.
    Modify(String, Option<IdentityClause>),
    /// Gives a column a type that holds its values as they are.
    Widen(String, Type),
    /// Adds a column that older rows have this JSON for, or else an unknown value.
    Backfill(Field, Option<String>),
    /// From and to. Consecutive ones take effect together.
    Rename(String, String),
    /// Gives a column any type, and a source type.
    Convert(String, Type, Option<String>),
    /// Makes a column's older values unknown.
    Forget(String),
    /// Gives the table another key.
    Key(Vec<String>),
}

/// The way to a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Within {
    pub column: String,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// `.name`
    Field(String),
    /// `[]`
    Elements,
    /// `.values()`
    Values,
}

/// The table options that a statement gives. `None` leaves one as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub row_ttl: Option<Span>,
    pub images: Option<Images>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Images {
    On(Span),
    Off,
}

impl Images {
    pub const DEFAULT_TTL: Span = Span::from_seconds(24 * 3_600);

    fn on(ttl: Option<Span>) -> Result<Self, Error> {
        if ttl == Some(Span::ZERO) {
            return Err(Error::invalid(
                "a before-image TTL cannot be 0; give at least 1 second, or disable the images",
            ));
        }
        Ok(Self::On(ttl.unwrap_or(Self::DEFAULT_TTL)))
    }
}
