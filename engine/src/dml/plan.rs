//! A statement, checked against a schema.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use super::past::{Recalled, former_column};
use super::seek::{KeyRange, Seek};
use super::temporal::Times;
use super::{Dml, Item, Verb};
use crate::codec::quote;
use crate::expr::path::Step;
use crate::expr::{Binding, Expr, LazyRow, Origin, Scope, Side, Slot, Source, Value};
use crate::{Error, Limits, Schema, TableDef};
use erstwhile_schemas::Time;

/// What a statement does to a table of one schema.
pub struct Plan {
    pub(super) dml: Arc<Dml>,
    pub(super) binding: Binding,
    /// The name of each item of the output, as a JSON string; empty for `*`.
    pub(super) labels: Vec<String>,
    pub(super) times: Times,
    ranges: Vec<KeyRange>,
    /// How many of the rows that match it passes over.
    pub offset: u64,
    /// How many it gives at most.
    pub limit: u64,
}

/// A row of the plan's schema, as it is stored.
pub struct Candidate<'a> {
    pub(super) row: LazyRow<'a>,
    row_id: &'a dyn Display,
    start: Option<Time>,
    end: Option<Time>,
    schema: &'a Schema,
    /// Set if it is read from history.
    recalled: Option<&'a Recalled<'a>>,
}

impl Source for Candidate<'_> {
    fn json(&self, slot: Slot, name: &str) -> Result<Cow<'_, str>, Error> {
        let time = |time: Option<Time>| time.map_or("null".into(), |at| format!("\"{at}\"").into());
        match slot.origin {
            Origin::RowStart => Ok(time(self.start)),
            Origin::RowEnd => Ok(time(self.end)),
            Origin::RowId => Ok(quote(&self.row_id.to_string()).into()),
            Origin::Dropped(version, place) => {
                let mut dropped = self.recalled.iter().flat_map(|recalled| &recalled.dropped);
                Ok(dropped.find(|it| it.0 == (version, place)).map_or("null", |it| &it.1).into())
            }
            origin => self.row.read(self.schema, origin, name).map(Cow::from),
        }
    }

    fn has_misfit(&self) -> bool {
        self.recalled.is_some_and(|row| {
            row.has_dropped_misfit || self.schema.encode_row(&row.json, &Limits::NONE).is_err()
        })
    }
}

impl Candidate<'_> {
    /// Gives it its `row_start` and its `row_end`, which is `None` while it is current.
    #[must_use]
    pub fn during(self, start: Time, end: Option<Time>) -> Self {
        Self { start: Some(start), end, ..self }
    }

    /// Says that `error` arose at this row.
    pub fn blame(&self, mut error: Error) -> Error {
        if let Some(place) = self.place() {
            error.detail = format!("{place}: {}", error.detail);
        }
        error
    }

    /// The words that go before an error which arose at this row.
    pub fn place(&self) -> Option<String> {
        self.schema.key_of(self.row.json).ok().map(|key| format!("at the row {}", key.json))
    }
}

impl Plan {
    /// Refuses all that is wrong with `dml` whatever the rows are. Its parameters have been set.
    pub fn new(dml: &Arc<Dml>, table: &TableDef, limits: &Limits) -> Result<Self, Error> {
        Self::with_schemas(dml, table, &[], limits)
    }

    /// As [`Self::new`], given every schema that `table` has had, oldest first. A query about the
    /// past may then use their columns' names too.
    pub fn with_schemas(
        dml: &Arc<Dml>,
        table: &TableDef,
        schemas: &[Arc<Schema>],
        limits: &Limits,
    ) -> Result<Self, Error> {
        let clauses = &dml.clauses;
        let schemas = if clauses.times.has_system_time() { schemas } else { &[] };
        let mut binding = Binding::new(&dml.terms, &table.schema, limits, |path| {
            place(dml, table, schemas, path)
        });
        binding.find_dropped(schemas);
        let times = Times::new(&clauses.times, dml.verb, table, &binding)?;
        clauses.condition.iter().try_for_each(|condition| binding.check_condition(condition))?;
        let count = |clause: &Option<Expr>, name, otherwise| {
            let count = |expr| whole_number(&Scope::new(&binding, None), expr, name);
            clause.as_ref().map_or(Ok(otherwise), count)
        };
        let offset = count(&clauses.offset, "OFFSET", 0)?;
        let limit = count(&clauses.limit, "LIMIT", u64::MAX)?;
        let (ranges, fixed) = match dml.verb {
            Verb::Insert | Verb::Upsert => (Vec::new(), 0),
            _ => Seek::plan(&binding, clauses),
        };
        let mut plan =
            Self { dml: dml.clone(), binding, labels: Vec::new(), times, ranges, offset, limit };
        plan.labels = plan.name_output()?;
        plan.check_order(fixed)?;
        plan.check_writes()?;
        Ok(plan)
    }

    /// The kind of statement.
    pub fn verb(&self) -> Verb {
        self.dml.verb
    }

    /// Whether it answers with rows.
    pub fn has_output(&self) -> bool {
        self.dml.has_output()
    }

    /// Whether it is a `DELETE` of whole rows that needs nothing of them but their keys.
    pub fn deletes_by_key(&self) -> bool {
        self.verb() == Verb::Delete
            && !self.has_output()
            && self.binding.schema.period().is_none()
            && self.binding.reads_only_key()
    }

    /// The version of the schema that it was made for.
    pub fn schema_version(&self) -> u32 {
        self.binding.schema.version
    }

    /// Where every row that can match lies. They are in order, and do not overlap.
    pub fn ranges(&self) -> &[KeyRange] {
        &self.ranges
    }

    /// Makes a stored row ready to be read.
    pub fn candidate<'a>(&'a self, json: &'a str, row_id: &'a dyn Display) -> Candidate<'a> {
        let schema = &self.binding.schema;
        Candidate {
            row: LazyRow::new(json),
            row_id,
            start: None,
            end: None,
            schema,
            recalled: None,
        }
    }

    /// Makes a version from history ready to be read.
    pub fn version<'a>(&'a self, row: &'a Recalled<'a>, row_id: &'a dyn Display) -> Candidate<'a> {
        Candidate { recalled: Some(row), ..self.candidate(&row.json, row_id) }
    }

    /// Whether `WHERE` is true of `row`, and its period meets any that the statement names.
    pub fn matches(&self, row: &Candidate<'_>) -> Result<bool, Error> {
        if !self.is_in_time(row)? {
            return Ok(false);
        }
        let Some(condition) = &self.dml.clauses.condition else { return Ok(true) };
        let truth = Scope::new(&self.binding, Some(row)).truth(condition);
        Ok(truth.map_err(|error| row.blame(error))? == Some(true))
    }

    /// `fixed` of the key's first columns have one value each, and so need not be named.
    fn check_order(&self, fixed: usize) -> Result<(), Error> {
        let (key, mut sorted) = (self.binding.schema.key_indexes(), fixed);
        for expr in &self.dml.clauses.order {
            let expr = self.aliased(expr).unwrap_or(expr);
            self.binding.check(expr)?;
            let is_start = matches!(*expr, Expr::Path(path) if self.binding.slot(path).origin == Origin::RowStart);
            let place = key.iter().position(|index| self.binding.column(expr) == Some(*index));
            // The versions of one key come in the order in which they began.
            match place.or(is_start.then_some(key.len())) {
                Some(place) if place <= sorted => sorted = sorted.max(place + 1),
                _ => {
                    return Err(Error::invalid(format!(
                        "ORDER BY is not supported other than in key order, which is ({}){}",
                        self.binding.schema.key_names().join(", "),
                        if is_start { ", then by row_start" } else { "" }
                    )));
                }
            }
        }
        Ok(())
    }

    /// The item of the output whose alias `expr` is.
    pub(super) fn aliased(&self, expr: &Expr) -> Option<&Expr> {
        let Expr::Path(path) = *expr else { return None };
        let ([name], 0) = (self.binding.steps(path), self.binding.slot(path).start) else {
            return None;
        };
        self.dml.clauses.output.iter().find_map(|item| match item {
            Item::Value(value, Some(alias)) if name.is(alias) => Some(value),
            _ => None,
        })
    }
}

/// An alias alone is the whole row, unless a column has that name. Before a dot it is always the
/// alias, whereas a column hides the table's own name.
fn place(dml: &Dml, table: &TableDef, schemas: &[Arc<Schema>], path: &[Step]) -> Slot {
    let (schema, is_versioned) = (&*table.schema, table.versioning.is_some());
    if let ([Step::Name(name)], Some(alias)) = (path, &dml.alias)
        && path[0].is(alias)
        && schema.find(name).is_none()
    {
        return Slot { side: Side::Unsaid, origin: Origin::Row, start: 0 };
    }
    let table = dml.table.rsplit(':').next().unwrap_or_default();
    let qualifier: Vec<_> = match &dml.alias {
        Some(alias) => vec![alias.as_str()],
        None if table.split('.').next().is_some_and(|name| schema.find(name).is_some()) => {
            Vec::new()
        }
        None => table.split('.').collect(),
    };
    let is_qualified = path.get(qualifier.len()).is_some_and(|step| step.name().is_some())
        && path.iter().zip(&qualifier).all(|(step, name)| step.is(name));
    let start = if is_qualified { qualifier.len() } else { 0 };
    let name = &path[start];
    let origin = match Origin::of(name, schema, ("row_id", Origin::RowId)) {
        column @ Origin::Column(_) => column,
        _ if is_versioned && name.is("row_start") => Origin::RowStart,
        _ if is_versioned && name.is("row_end") => Origin::RowEnd,
        Origin::Unknown if name.is("row_start") || name.is("row_end") => Origin::Unversioned,
        Origin::Unknown => {
            name.name().and_then(|name| former_column(schemas, name)).unwrap_or(Origin::Unknown)
        }
        other => other,
    };
    Slot { side: Side::Unsaid, origin, start }
}

/// The value of `expr`, which `clause` needs to be a whole number from 0.
pub(super) fn whole_number<'a>(
    scope: &Scope<'a>,
    expr: &'a Expr,
    clause: &str,
) -> Result<u64, Error> {
    let value = scope.value(expr)?;
    let whole = match &value {
        Value::Number(number) if number.compare(&number.truncated()).is_eq() => {
            u64::try_from(number.clamped()).ok().filter(|_| number.is_finite())
        }
        _ => None,
    };
    whole.ok_or_else(|| {
        Error::invalid(format!("{clause} takes a whole number from 0, found {}", value.shown()))
    })
}
