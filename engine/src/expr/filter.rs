//! A subscription's filter: a condition on a change.

use std::borrow::Cow;
use std::mem::discriminant;
use std::sync::Arc;

use super::path::{self, Step};
use super::{Binding, Expr, Grammar, LazyRow, Origin, Scope, Side, Slot, Source, Terms};
use crate::codec::quote;
use crate::sql::Parser;
use crate::{Error, Limits, Schema};
use erstwhile_schemas::Op;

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
    misfit: Option<Error>,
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
    /// The row, and the ids of the columns whose values in it are not known.
    Partial(&'a str, &'a [u32]),
}

impl Filter {
    /// Reads a filter.
    pub fn parse(text: &str, limits: &Limits) -> Result<Self, Error> {
        if text.len() > limits.statement_bytes {
            return Err(Error::too_large(format!(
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
            return Err(Error::invalid("a filter takes no parameters; write the value for `?`"));
        }
        Ok(Self { condition: condition.into(), terms: terms.into(), limits: *limits })
    }

    /// Whether it names the `before` side.
    pub fn names_before(&self) -> bool {
        self.terms.paths.iter().any(|path| side_of(path) == Side::Before)
    }

    /// Fails if it names a column that `schema` lacks, or has types that never fit.
    pub fn check(&self, schema: &Schema) -> Result<(), Error> {
        self.bind(&Arc::new(schema.clone())).check()
    }

    /// This filter for rows of `schema`. A column that it lacks is null.
    pub fn bind(&self, schema: &Arc<Schema>) -> BoundFilter {
        self.bind_by_id(&[schema], schema)
    }

    /// This filter for rows of `schema`, when it was written for another version of the table.
    ///
    /// `named_in` is that version, and then any later ones up to `schema`. A name stands for the
    /// first column among them to bear it, whatever `schema` calls that column.
    pub fn follow(&self, named_in: &[&Arc<Schema>], schema: &Arc<Schema>) -> BoundFilter {
        let mut bound = self.bind_by_id(named_in, schema);
        let Some(original) = named_in.first().map(|first| self.bind(first)) else { return bound };
        let is_retyped = |path| {
            let types = original.binding.origin_type(path).zip(bound.binding.origin_type(path));
            types.is_some_and(|(then, now)| discriminant(then) != discriminant(now))
        };
        // In an earlier version, a column that was not added yet is simply null.
        let is_later = schema.version > original.binding.schema.version;
        if (is_later || (0..self.terms.paths.len()).any(is_retyped)) && original.check().is_ok() {
            bound.misfit = bound.check().err();
        }
        bound
    }

    fn bind_by_id(&self, named_in: &[&Arc<Schema>], schema: &Arc<Schema>) -> BoundFilter {
        let place = |path: &[Step]| {
            let side = side_of(path);
            let Some(name) = column_of(path) else {
                return Slot { side, origin: Origin::Row, start: 0 };
            };
            let special = match side {
                Side::Unsaid => ("op", Origin::Op),
                _ => ("", Origin::Unknown),
            };
            let found = named_in.iter().find_map(|named| match Origin::of(name, named, special) {
                Origin::Unknown => None,
                Origin::Column(index) => {
                    let id = named.column_ids()[index];
                    let index = schema.column_ids().iter().position(|other| *other == id);
                    Some(index.map_or(Origin::Unknown, Origin::Column))
                }
                origin => Some(origin),
            });
            let origin = found.unwrap_or(Origin::Unknown);
            Slot { side, origin, start: usize::from(side != Side::Unsaid) }
        };
        let binding = Binding::new(&self.terms, schema, &self.limits, place);
        BoundFilter { condition: self.condition.clone(), binding, misfit: None }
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
    /// Fails if it names a column that its schema lacks, or has types that never fit.
    pub fn check(&self) -> Result<(), Error> {
        self.binding.check_condition(&self.condition)
    }

    /// Why it cannot judge rows of its schema, though it fitted the one that it was written for.
    pub fn misfit(&self) -> Option<&Error> {
        self.misfit.as_ref()
    }

    /// Whether it names the column at `index` of its schema, on any side.
    pub fn names_column(&self, index: usize) -> bool {
        let mut paths = 0..self.binding.terms.paths.len();
        paths.any(|path| self.binding.slot(path).origin == Origin::Column(index))
    }

    /// Whether the change is to be delivered: the filter is true, or its value depends on an old
    /// value that is not known, or it cannot be evaluated. So no change is dropped on a guess.
    pub fn matches(&self, op: Op, key_json: &str, before: Image<'_>, after: Option<&str>) -> bool {
        if self.misfit.is_some() {
            return true;
        }
        let (old_row, unknown) = match before {
            Image::Row(json) => (Some(json), &[][..]),
            Image::Partial(json, unknown) => (Some(json), unknown),
            Image::Absent | Image::Missing => (None, &[][..]),
        };
        let change = Change {
            schema: &self.binding.schema,
            op,
            key_json,
            before: old_row.map(LazyRow::new),
            is_missing: matches!(before, Image::Missing),
            unknown,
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
    /// The ids of the columns whose old values are not known.
    unknown: &'a [u32],
    after: Option<LazyRow<'a>>,
}

impl Change<'_> {
    fn lacks_old_value(&self, origin: Origin) -> bool {
        match origin {
            Origin::Column(index) => self.unknown.contains(&self.schema.column_ids()[index]),
            Origin::Row => !self.unknown.is_empty(),
            _ => false,
        }
    }
}

impl Source for Change<'_> {
    fn json(&self, slot: Slot, name: &str) -> Result<Cow<'_, str>, Error> {
        let is_old =
            slot.side == Side::Before || (slot.side == Side::Unsaid && self.op == Op::Delete);
        match (slot.origin, if is_old { &self.before } else { &self.after }) {
            (Origin::Op, _) => Ok(quote(self.op.as_str()).into()),
            (Origin::Unknown, _) => Ok("null".into()),
            (origin, Some(_)) if is_old && self.lacks_old_value(origin) => {
                Err(Error::not_found("the old value is not known"))
            }
            (origin, Some(row)) => row.read(self.schema, origin, name).map(Cow::from),
            (_, None) if !(is_old && self.is_missing) => Ok("null".into()),
            (origin, None) => {
                let in_key = |index| self.schema.key_indexes().iter().position(|key| *key == index);
                let place = if let Origin::Column(index) = origin { in_key(index) } else { None };
                let part =
                    place.and_then(|place| Some(path::members(self.key_json)?.get(place)?.1));
                part.map(Cow::from).ok_or_else(|| Error::not_found("the image is missing"))
            }
        }
    }
}
