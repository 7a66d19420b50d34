//! Statements that read and write rows.
//!
//! A [`Dml`] is a statement as it was written. A [`Plan`] is one that has been checked against a
//! schema: it says which keys to read, and what becomes of each row. Neither touches a store.

mod edit;
mod grammar;
mod output;
mod past;
mod plan;
mod seek;
mod temporal;
#[cfg(test)]
pub(super) mod tests;
mod writes;

use std::sync::Arc;

pub(super) use grammar::statement;
pub use past::Recalled;
pub use plan::{Candidate, Plan};
pub use seek::KeyRange;
use temporal::TimeClauses;
pub use temporal::{Piece, SystemTime};
pub use writes::{NewRow, Ttl};

use super::Limits;
use super::expr::{Expr, Terms};
use crate::Error;

/// `SELECT`, `INSERT`, `UPSERT`, `UPDATE` or `DELETE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dml {
    /// Which of them it is.
    pub verb: Verb,
    /// The name of its table, as it spells it.
    pub table: String,
    alias: Option<String>,
    terms: Arc<Terms>,
    clauses: Clauses,
}

impl Dml {
    /// Gives each `?` its value, which is well-formed JSON.
    pub fn set_parameters(&mut self, values: &[&str], limits: &Limits) -> Result<(), Error> {
        Arc::make_mut(&mut self.terms).set_parameters(values, limits)
    }

    /// Whether it answers with rows.
    pub fn has_output(&self) -> bool {
        self.clauses.count.is_some() || !self.clauses.output.is_empty()
    }
}

/// The first word of a [`Dml`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Reads rows.
    Select,
    /// Adds rows whose keys are free.
    Insert,
    /// Adds or replaces whole rows.
    Upsert,
    /// Changes rows.
    Update,
    /// Removes rows.
    Delete,
}

/// Each is empty in a statement that lacks it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Clauses {
    /// What follows `SELECT` or `RETURNING`.
    output: Vec<Item>,
    /// The name of `count(*)`.
    count: Option<String>,
    times: TimeClauses,
    condition: Option<Expr>,
    order: Vec<Expr>,
    limit: Option<Expr>,
    offset: Option<Expr>,
    columns: Vec<String>,
    /// `None` is `DEFAULT`.
    values: Vec<Vec<Option<Expr>>>,
    /// Each with the path that it changes.
    edits: Vec<(usize, Edit)>,
    ttl: Option<TtlClause>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Item {
    /// `*`, or `alias.*`.
    All(Option<String>),
    /// With its alias.
    Value(Expr, Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Edit {
    Set(Expr),
    SetDefault,
    /// Into an array, at a place or else at its end.
    Add(Option<usize>, Expr),
    /// An object's members, into an object.
    Put(Expr),
    Remove,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum TtlClause {
    /// A count, and its unit.
    For(Expr, &'static str),
    TableDefault,
}
