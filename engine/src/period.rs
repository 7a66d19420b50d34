//! Application periods: two columns that say when a row holds, from the first up to the second.
//!
//! - Both have one type, DATE or TIMESTAMP, and are never null. Their canonical JSON has a fixed
//!   width, and so sorts as the values do.
//! - The start is a key column. `WITHOUT OVERLAPS` makes it the last, so the rows that may not
//!   overlap, a *series*, lie together in order of time.

use super::Schema;
use super::codec::time_part_bytes;
use super::sql::PeriodClause;
use super::types::{Fields, about, fold};
use crate::Error;

/// A table's application period.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Period {
    /// With the columns' names as they declare them.
    pub(super) clause: PeriodClause,
    /// The places of its start and its end among the columns.
    pub(super) columns: [usize; 2],
    /// The size of its start in a key.
    start_bytes: usize,
}

impl Period {
    /// Its name, as it was spelled at creation.
    pub fn name(&self) -> &str {
        &self.clause.name
    }

    /// The column of its first instant.
    pub fn from_column(&self) -> &str {
        &self.clause.from
    }

    /// The column of the first instant after it.
    pub fn to_column(&self) -> &str {
        &self.clause.to
    }

    /// Whether rows that have the same key, but for its start, may not overlap.
    pub fn without_overlaps(&self) -> bool {
        self.clause.without_overlaps
    }

    /// What all the keys of the series of `key` begin with.
    pub fn series<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        &key[..key.len().saturating_sub(self.start_bytes)]
    }

    /// Checks `clause` against `columns`.
    pub(super) fn new(clause: &PeriodClause, columns: &Fields) -> Result<Self, Error> {
        let refuse = |why: String| Error::invalid(format!("the period {:?} {why}", clause.name));
        if columns.find(&clause.name).is_some() {
            return Err(refuse("has the name of a column; give each a name of its own".into()));
        }
        let find = |name: &String| {
            let missing = || about(name, refuse(format!("names {name:?}, which is not a column")));
            columns.find(name).ok_or_else(missing)
        };
        let places = [find(&clause.from)?, find(&clause.to)?];
        let [from, to] = places.map(|place| &columns[place]);
        if places[0] == places[1] {
            return Err(refuse(format!("names {:?} twice; give it two columns", from.name)));
        }
        if from.source_type.is_some() || to.source_type.is_some() {
            return Err(refuse("cannot have a column with a SOURCE TYPE; leave that out".into()));
        }
        let start_bytes = time_part_bytes(&from.ty).filter(|_| from.ty == to.ty);
        let start_bytes = start_bytes.ok_or_else(|| {
            refuse(format!(
                "needs two DATE columns, or two TIMESTAMP columns of one precision; {:?} is {} and \
                 {:?} is {}",
                from.name, from.ty, to.name, to.ty
            ))
        })?;
        let clause =
            PeriodClause { from: from.name.clone(), to: to.name.clone(), ..clause.clone() };
        Ok(Self { clause, columns: places, start_bytes })
    }
}

impl PeriodClause {
    /// Whether `key`, as it was written, needs the period's start after it.
    pub(super) fn extends(&self, key: &[String]) -> bool {
        !key.iter().any(|name| fold(name) == fold(&self.from))
    }
}

impl Schema {
    /// Its application period, if it has one.
    pub fn period(&self) -> Option<&Period> {
        self.period.as_ref()
    }

    /// The JSON of the start and of the end of `period` in the encoded `row`.
    pub fn period_of<'a>(&self, period: &Period, row: &'a str) -> Result<[&'a str; 2], Error> {
        let values = self.column_values(row)?;
        Ok(period.columns.map(|column| values[column].unwrap_or("null")))
    }

    /// The least key in the series of `row`, which has `key`, that starts too late to overlap it.
    pub fn key_after(&self, period: &Period, key: &[u8], row: &str) -> Result<Vec<u8>, Error> {
        let [_, end] = self.period_of(period, row)?;
        let end = self.key_part(period.columns[1], end).ok_or_else(|| {
            Error::invalid(format!("the period {} cannot end at {end}", period.name()))
        })?;
        Ok([period.series(key), &end].concat())
    }

    /// Refuses the encoded `row` if its period is empty or reversed.
    pub(super) fn check_period(&self, row: &str) -> Result<(), Error> {
        let Some(period) = &self.period else { return Ok(()) };
        let [from, to] = self.period_of(period, row)?;
        if from < to {
            return Ok(());
        }
        // A key that has yet to be generated cannot be shown.
        let row = self.key_of(row).map_or("the row".into(), |key| format!("the row {}", key.json));
        let detail = format!(
            "the period {} of {row} is {}: {} is {from}, so {} must be later, and is {to}",
            period.name(),
            if from == to { "empty" } else { "reversed" },
            period.from_column(),
            period.to_column()
        );
        Err(about(period.to_column(), Error::invalid(detail)))
    }
}
