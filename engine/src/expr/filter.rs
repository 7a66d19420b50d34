//! A subscription's filter: a condition on a change.

use std::borrow::Cow;
use std::sync::Arc;

use super::path::{self, Step};
use super::{Binding, Expr, Grammar, LazyRow, Origin, Scope, Side, Slot, Source, Terms};
use crate::codec::quote;
use crate::sql::Parser;
use crate::{Limits, Schema};
use erstwhile_schemas::{Op, Problem};

/// A condition on changes, for any table.
///
/// `before.c` and `after.c` name a side. A bare `c` is the new row's, or for a delete the old
/// row's. A bare `op`, where no column has that name, is the event's.
#[derive(Clone, Debug)]
pub struct Filter {
    condition: Arc<Expr>,
    terms: Arc<Terms>,
    limits: Limits,
}

/// A [`Filter`] for one schema.
#[derive(Clone, Debug)]
pub struct BoundFilter {
    condition: Arc<Expr>,
    binding: Binding,
}

/// The old row of a change.
#[derive(Clone, Copy, Debug)]
pub enum Image<'a> {
    /// There was none, so it reads as null.
    Absent,
    /// There was one, but it was not asked for or not kept, or has expired.
    Missing,
    /// The row as it was stored.
    Row(&'a str),
}

impl Filter {
    /// Reads a filter.
    pub fn parse(text: &str, limits: &Limits) -> Result<Self, Problem> {
        if text.len() > limits.statement_bytes {
            return Err(Problem::too_large(format!(
                "the filter is {} bytes, and limits.statement_bytes is {}",
                text.len(),
                limits.statement_bytes
            )));
        }
        let mut parser = Parser::new(text, limits);
        let mut grammar = Grammar::new(&mut parser);
        let (condition, terms) = (grammar.expression()?, grammar.terms);
        parser.end()?;
        if !terms.parameters.is_empty() {
            return Err(Problem::invalid("a filter takes no parameters; write the value for `?`"));
        }
        Ok(Self { condition: condition.into(), terms: terms.into(), limits: *limits })
    }

    /// Whether it names the `before` side.
    pub fn names_before(&self) -> bool {
        self.terms.paths.iter().any(|path| side_of(path) == Side::Before)
    }

    /// Whether it names this column, on any side.
    pub fn names_column(&self, name: &str) -> bool {
        let mut paths = self.terms.paths.iter();
        paths.any(|path| column_of(path).is_some_and(|column| column.is(name)))
    }

    /// Fails if it names a column that `schema` lacks, or has types that never fit.
    pub fn check(&self, schema: &Schema) -> Result<(), Problem> {
        self.bind(&Arc::new(schema.clone())).binding.check_condition(&self.condition)
    }

    /// This filter for rows of `schema`. A column that it lacks is null.
    pub fn bind(&self, schema: &Arc<Schema>) -> BoundFilter {
        let place = |path: &[Step]| {
            let side = side_of(path);
            let Some(name) = column_of(path) else {
                return Slot { side, origin: Origin::Row, start: 0 };
            };
            let special = match side {
                Side::Unsaid => ("op", Origin::Op),
                _ => ("", Origin::Unknown),
            };
            let origin = Origin::of(name, schema, special);
            Slot { side, origin, start: usize::from(side != Side::Unsaid) }
        };
        let binding = Binding::new(&self.terms, schema, &self.limits, place);
        BoundFilter { condition: self.condition.clone(), binding }
    }
}

fn side_of(path: &[Step]) -> Side {
    match path.first() {
        Some(first) if first.is("before") => Side::Before,
        Some(first) if first.is("after") => Side::After,
        _ => Side::Unsaid,
    }
}

fn column_of(path: &[Step]) -> Option<&Step> {
    path.get(usize::from(side_of(path) != Side::Unsaid))
}

impl BoundFilter {
    /// Whether the change is to be delivered: the filter is true, or its value depends on a missing
    /// image, or it cannot be evaluated. So no change is dropped on a guess.
    pub fn matches(&self, op: Op, key_json: &str, before: Image<'_>, after: Option<&str>) -> bool {
        let change = Change {
            schema: &self.binding.schema,
            op,
            key_json,
            before: match before {
                Image::Row(json) => Some(LazyRow::new(json)),
                Image::Absent | Image::Missing => None,
            },
            is_missing: matches!(before, Image::Missing),
            after: after.map(LazyRow::new),
        };
        let truth = Scope::new(&self.binding, Some(&change)).truth(&self.condition);
        matches!(truth, Ok(Some(true)) | Err(_))
    }
}

struct Change<'a> {
    schema: &'a Schema,
    op: Op,
    key_json: &'a str,
    before: Option<LazyRow<'a>>,
    is_missing: bool,
    after: Option<LazyRow<'a>>,
}

impl Source for Change<'_> {
    fn json(&self, slot: Slot, name: &str) -> Result<Cow<'_, str>, Problem> {
        let is_old =
            slot.side == Side::Before || (slot.side == Side::Unsaid && self.op == Op::Delete);
        match (slot.origin, if is_old { &self.before } else { &self.after }) {
            (Origin::Op, _) => Ok(quote(self.op.as_str()).into()),
            (Origin::Unknown, _) => Ok("null".into()),
            (origin, Some(row)) => row.read(self.schema, origin, name).map(Cow::from),
            (_, None) if !(is_old && self.is_missing) => Ok("null".into()),
            (origin, None) => {
                let in_key = |index| self.schema.key_indexes().iter().position(|key| *key == index);
                let place = if let Origin::Column(index) = origin { in_key(index) } else { None };
                let part =
                    place.and_then(|place| Some(path::members(self.key_json)?.get(place)?.1));
                part.map(Cow::from).ok_or_else(|| Problem::not_found("the image is missing"))
            }
        }
    }
}
