//! Follows the columns that random migrations add to the accounts, and then rename, retype or drop.
//!
//! Each migration also renames an empty column from `layout_N` to `layout_N+1`. So a row says which
//! migrations it has been through, and the checker knows each of its columns whatever that is named.
//! An old value must then be one of these:
//!
//! - What the feed last gave for that column and row, in the column's present type.
//! - If the column is newer than that, the constant that it was added with.
//! - Null, and named in `unknown_before`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::civil::DateTime;
use serde_json::Value as Json;

use super::{Change, Run};
use crate::checker::{Findings, Key, Kind, Row};

/// How the name of the column that counts migrations begins.
pub const MARKER: &str = "layout_";
const OWN_COLUMNS: [&str; 4] = ["id", "balance", "moves", "note"];

/// A value, spelled so that an exact conversion to another type leaves it the same.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Number(f64),
    Time(DateTime),
    Text(String),
}

impl Cell {
    pub fn of(value: &Json) -> Self {
        let text = match value {
            Json::Null => return Self::Null,
            Json::String(text) => text.clone(),
            other => other.to_string(),
        };
        let time = || text.trim_end_matches('Z').parse().ok().map(Self::Time);
        text.parse().ok().map(Self::Number).or_else(time).unwrap_or(Self::Text(text))
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Lasts through renames and changes of type.
    pub id: u32,
    pub name: String,
    /// What every row had in it when it was added, unless its default was volatile.
    pub initial: Option<Cell>,
}

/// A row's values in the columns that migrations made.
#[derive(Clone, Debug, PartialEq)]
pub struct Extras {
    /// How many migrations it has been through.
    pub layout: usize,
    pub cells: BTreeMap<String, Cell>,
}

impl Extras {
    /// Leaves only the bank's own columns in a row, if its table is migrated.
    pub fn take(row: &mut Row) -> Option<Self> {
        let layout = row.keys().find_map(|name| name.strip_prefix(MARKER)?.parse().ok())?;
        row.remove(&format!("{MARKER}{layout}"));
        let extras = row.extract_if(.., |name, _| !OWN_COLUMNS.contains(&name.as_str()));
        Some(Self { layout, cells: extras.map(|(name, value)| (name, Cell::of(&value))).collect() })
    }
}

/// What was done to the accounts, and what both sides have at the end.
#[derive(Clone, Debug, Default)]
pub struct Migrated {
    /// The columns before any migration, and after each.
    pub layouts: Vec<Vec<Column>>,
    pub ours: BTreeMap<Key, Extras>,
    pub theirs: BTreeMap<Key, Extras>,
}

impl Migrated {
    /// Nothing, if the table never had this row's columns.
    fn columns(&self, row: &Extras) -> Option<&[Column]> {
        let columns = self.layouts.get(row.layout)?;
        let names: BTreeSet<_> = columns.iter().map(|column| &column.name).collect();
        names.into_iter().eq(row.cells.keys()).then_some(columns)
    }

    /// The value that an earlier row has for a column, under whatever name.
    fn carried<'a>(&self, row: &'a Extras, column: &Column) -> Option<&'a Cell> {
        let then = self.columns(row)?.iter().find(|then| then.id == column.id)?;
        row.cells.get(&then.name)
    }
}

pub(super) fn check(run: &Run, findings: &mut Findings) {
    let migrated = &run.migrated;
    let mut given: HashMap<Key, &Extras> = HashMap::new();
    for change @ Change { event, extras: [before, after], .. } in &run.changes {
        let last = given.remove(&event.key);
        given.extend(after.as_ref().map(|row| (event.key, row)));
        let layouts = [last, before.as_ref(), after.as_ref()].map(|row| row.map(|row| row.layout));
        if !layouts.iter().flatten().is_sorted()
            || [before, after].into_iter().flatten().any(|row| migrated.columns(row).is_none())
        {
            let detail = format_args!("has {before:?} and {after:?}, and follows {last:?}");
            findings.add_at(Kind::Columns, event, detail);
        } else if let Some((last, before)) = last.zip(before.as_ref()) {
            check_old_values(run, change, [last, before], findings);
        }
    }

    for (key, theirs) in &migrated.theirs {
        let ours = migrated.ours.get(key);
        if ours != Some(theirs) {
            let detail = format!("{key} has {theirs:?} in the source, and {ours:?} in the copy");
            findings.add(Kind::Stale, detail);
        }
        let (Some(ours), Some(last)) = (ours, given.get(key)) else { continue };
        for column @ Column { name, .. } in migrated.columns(ours).unwrap_or_default() {
            let by_name = last.cells.get(name);
            let told = if run.is_stream { migrated.carried(last, column) } else { by_name };
            let (told, held) = (told.unwrap_or(&Cell::Null), &ours.cells[name]);
            if told != held {
                let detail =
                    format!("{key} has {name} {told:?} in the feed, and {held:?} in the copy");
                findings.add(Kind::Fold, detail);
            }
        }
    }
}

fn check_old_values(
    run: &Run,
    change: &Change,
    [last, before]: [&Extras; 2],
    findings: &mut Findings,
) {
    for column @ Column { name, .. } in run.migrated.columns(before).unwrap_or_default() {
        let value = &before.cells[name];
        let is_true = if change.unknown.contains(name) {
            *value == Cell::Null
        } else {
            // A scan can tell columns apart only by their names.
            run.migrated.carried(last, column).or(column.initial.as_ref()) == Some(value)
                || !run.is_stream && last.cells.get(name) == Some(value)
        };
        if !is_true {
            let detail = format_args!("has {value:?} as the old {column:?}, and follows {last:?}");
            findings.add_at(Kind::Chain, &change.event, detail);
        }
    }
}
