//! What system-versioned tables said of their past, held against the versions that a log implies.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{Event, Findings, Kind, Log, Row, RowId, Value};

/// What the findings here are put down to, in place of a feed.
pub const VERSIONS: &str = "the tables' history";

/// A row as it was over `[start, end)`. Versions sort as a query gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub id: u32,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub value: Value,
    pub row_id: RowId,
}

impl Version {
    /// From a whole row with its `row_start`, `row_end` and `row_id`.
    pub fn parse(mut row: Row) -> Result<Self> {
        let mut take = |name| row.remove(name).with_context(|| format!("a version has no {name}"));
        let start = serde_json::from_value(take("row_start")?)?;
        let end = serde_json::from_value(take("row_end")?)?;
        let row_id = RowId::of(&serde_json::from_value::<String>(take("row_id")?)?);
        let id = row.get("id").and_then(|id| id.as_u64()).context("a version has no id")?;
        Ok(Self { id: id.try_into()?, start, end, value: Value::of(&row), row_id })
    }

    /// Whether a later answer may show this version as `later`: only an open end may close.
    fn may_become(self, later: Self) -> bool {
        Self { end: self.end.or(later.end), ..self } == later
    }
}

/// An `AS OF` query of the keys below a bound.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub time: Timestamp,
    pub ids_below: u32,
}

impl Question {
    fn selects(self, version: &Version) -> bool {
        version.id < self.ids_below
            && version.start <= self.time
            && version.end.is_none_or(|end| self.time < end)
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub question: Question,
    /// If it was asked while the writers ran, what it gave then.
    pub during: Option<Vec<Version>>,
    pub at_end: Vec<Version>,
}

/// All that one table said of its past.
#[derive(Clone, Debug)]
pub struct Past {
    pub table: &'static str,
    /// The commit time of the statement that switched versioning on.
    pub since: Timestamp,
    /// What `FOR SYSTEM_TIME ALL` gave at the end.
    pub all: Vec<Version>,
    pub answers: Vec<Answer>,
}

impl Past {
    pub fn new(table: &'static str, since: Timestamp) -> Self {
        Self { table, since, all: Vec::new(), answers: Vec::new() }
    }
}

pub(super) fn check(past: &Past, log: &Log, findings: &mut Findings) {
    let (table, implied) = (past.table, implied(past, log));
    compare(Kind::Version, table, &implied, &past.all, findings);
    for Answer { question, during, at_end } in &past.answers {
        let query = format!("{table} as of {}", question.time);
        let folded: Vec<_> = implied.iter().copied().filter(|v| question.selects(v)).collect();
        compare(Kind::AsOf, &query, &folded, at_end, findings);

        let Some(during) = during else { continue };
        let changed = during.iter().zip(at_end).find(|(then, now)| !then.may_become(**now));
        if let Some((then, now)) = changed {
            findings.add(Kind::Rewritten, format!("{query} gave {then:?}, and later {now:?}"));
        } else if during.len() != at_end.len() {
            let (then, now) = (during.len(), at_end.len());
            findings.add(Kind::Rewritten, format!("{query} gave {then} rows, and later {now}"));
        }
    }
}

/// A version for each transaction's net change to a key. Those that were current when versioning
/// began start then, and earlier ones are left out.
fn implied(past: &Past, log: &Log) -> Vec<Version> {
    let events = log.values().filter(|event| event.key.table == past.table);
    // Of a transaction's events for one key, the last replaces the others.
    let net: BTreeMap<_, &Event> = events.map(|e| ((e.key.id, e.tx.id), e)).collect();
    let mut changes = net.into_values().peekable();
    let mut versions = Vec::new();
    while let Some(&Event { key, after, row_id, committed_at, .. }) = changes.next() {
        let end = changes.peek().filter(|next| next.key == key).map(|next| next.committed_at);
        if let Some(value) = after.filter(|_| end.is_none_or(|end| end > past.since)) {
            let start = committed_at.max(past.since);
            versions.push(Version { id: key.id, start, end, value, row_id });
        }
    }
    versions
}

pub(super) fn compare(
    kind: Kind,
    query: impl fmt::Display,
    expected: &[Version],
    found: &[Version],
    findings: &mut Findings,
) {
    if expected == found {
        return;
    }
    let [expected, found] = [expected, found].map(BTreeSet::from_iter);
    for version in expected.symmetric_difference(&found) {
        let fault = if found.contains(version) { "should not have" } else { "lacks" };
        findings.add(kind, format!("{query} {fault} {version:?}"));
    }
    if expected == found {
        findings.add(kind, format!("{query} has versions twice, or out of order"));
    }
}

#[cfg(test)]
mod tests {
    //! Each test plants one anomaly in a sound past, and names all that the checker must find.

    use super::*;
    use crate::checker::{Before, Key, TABLES, Transaction};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn version(id: u32, start: i64, end: Option<i64>, value: u64, row_id: u64) -> Version {
        let (value, row_id) = (Value(value), RowId(row_id));
        Version { id, start: at(start), end: end.map(at), value, row_id }
    }

    /// Versioning begins at 25.
    fn sound() -> (Log, Past) {
        let changes = [
            (10, TABLES[0], 1, Some(1), 100),
            (20, TABLES[0], 1, Some(2), 100),
            // Written twice in one transaction.
            (30, TABLES[0], 2, Some(3), 200),
            (30, TABLES[0], 2, Some(4), 200),
            (30, TABLES[1], 1, Some(5), 300),
            // One key is given to a new row, and another row comes and goes.
            (40, TABLES[0], 1, None, 100),
            (40, TABLES[0], 1, Some(6), 400),
            (40, TABLES[0], 3, Some(7), 500),
            (40, TABLES[0], 3, None, 500),
            (50, TABLES[0], 2, None, 200),
        ];
        let log = (1..).zip(changes).map(|(position, (time, table, id, after, row_id))| {
            let event = Event {
                position,
                key: Key { table, id },
                before: Before::Disabled,
                after: after.map(Value),
                row_id: RowId(row_id),
                request: time,
                tx: Transaction { id: time, index: 0, size: 0 },
                committed_at: at(time.cast_signed()),
                expires_at: None,
                is_expiry: false,
            };
            (position, event)
        });
        let found = version(1, 25, Some(40), 2, 100);
        let (reused, deleted) = (version(1, 40, None, 6, 400), version(2, 30, Some(50), 4, 200));
        let answer = |time, ids_below, during, at_end| Answer {
            question: Question { time: at(time), ids_below },
            during,
            at_end,
        };
        let during = Some(vec![found, Version { end: None, ..deleted }]);
        let answers = vec![
            answer(39, 9, during, vec![found, deleted]),
            answer(40, 9, None, vec![reused, deleted]),
            answer(40, 2, None, vec![reused]),
        ];
        let all = vec![found, reused, deleted];
        (log.collect(), Past { table: TABLES[0], since: at(25), all, answers })
    }

    #[track_caller]
    fn assert_finds(expected: &[Kind], plant: impl FnOnce(&mut Past)) {
        let ((log, mut past), mut findings) = (sound(), Findings::default());
        plant(&mut past);
        check(&past, &log, &mut findings);
        let found: BTreeSet<_> = findings.anomalies.iter().map(|anomaly| anomaly.kind).collect();
        assert_eq!(found, expected.iter().copied().collect(), "{:#?}", findings.anomalies);
    }

    #[test]
    fn sound_past_passes_though_an_open_end_has_closed() {
        assert_finds(&[], |_| {});
    }

    #[test]
    fn missing_version_is_caught() {
        for index in 0..3 {
            assert_finds(&[Kind::Version], |past| _ = past.all.remove(index));
        }
    }

    #[test]
    fn extra_version_is_caught() {
        let before_versioning = version(1, 10, Some(20), 1, 100);
        let never_committed = version(3, 40, Some(40), 7, 500);
        assert_finds(&[Kind::Version], |past| past.all.insert(0, before_versioning));
        assert_finds(&[Kind::Version], |past| past.all.push(never_committed));
        assert_finds(&[Kind::Version], |past| past.all.push(past.all[2]));
    }

    #[test]
    fn altered_version_is_caught() {
        assert_finds(&[Kind::Version], |past| past.all[2].value = Value(3));
        assert_finds(&[Kind::Version], |past| past.all[1].row_id = RowId(100));
    }

    #[test]
    fn mistimed_version_is_caught() {
        let microsecond = jiff::SignedDuration::from_micros(1);
        assert_finds(&[Kind::Version], |past| past.all[0].start = at(20));
        assert_finds(&[Kind::Version], |past| past.all[1].start += microsecond);
        assert_finds(&[Kind::Version], |past| past.all[2].end = None);
        assert_finds(&[Kind::Version], |past| past.all.swap(0, 1));
    }

    #[test]
    fn answer_that_differs_from_the_fold_is_caught() {
        assert_finds(&[Kind::AsOf], |past| past.answers[1].at_end[0] = past.all[0]);
        assert_finds(&[Kind::AsOf], |past| past.answers[2].at_end.clear());
    }

    #[test]
    fn answer_that_changed_is_caught() {
        let plants: [fn(&mut Vec<Version>); 4] = [
            |rows| _ = rows.pop(),
            |rows| rows.push(version(3, 30, None, 7, 500)),
            |rows| rows[1].value = Value(3),
            |rows| rows[0].end = Some(at(41)),
        ];
        for plant in plants {
            assert_finds(&[Kind::Rewritten], |past| {
                plant(past.answers[0].during.as_mut().unwrap());
            });
        }
    }
}
