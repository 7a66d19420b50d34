//! What history should be: the table as the feed left it after each commit.

use std::collections::BTreeMap;

use erstwhile_schemas::{ErrorCode, Span, Time};
use serde_json::{Value, json};

use super::actions::KEYS;
use super::model::{Row, Table};
use crate::store::RowId;
use crate::testing::TestBroker;

type Rows = BTreeMap<u8, Row>;

#[derive(Clone)]
pub struct Past {
    /// By commit time. The first is that of the DDL that began the history.
    pub states: BTreeMap<Time, Rows>,
    retain: Option<Span>,
    /// What an earlier `RETAIN` has already let go.
    floor: Time,
}

struct Version<'a> {
    row: &'a Row,
    start: Time,
    end: Option<Time>,
}

impl Past {
    pub fn begin(time: Time, rows: Rows) -> Self {
        Self { states: [(time, rows)].into(), retain: None, floor: time }
    }

    pub fn set_retain(&mut self, time: Time, retain: Option<Span>) {
        (self.floor, self.retain) = (self.retained_from(time), retain);
    }

    fn retained_from(&self, now: Time) -> Time {
        self.retain.map_or(self.floor, |retain| self.floor.max(now - retain))
    }

    /// By key, and then by time.
    fn versions(&self) -> Vec<Version<'_>> {
        let mut versions = Vec::new();
        for key in 0..KEYS {
            let mut open: Option<Version<'_>> = None;
            for (&time, rows) in &self.states {
                let row = rows.get(&key);
                if open.as_ref().map(|open| open.row.version) != row.map(|row| row.version) {
                    versions.extend(open.map(|open| Version { end: Some(time), ..open }));
                    open = row.map(|row| Version { row, start: time, end: None });
                }
            }
            versions.extend(open);
        }
        versions
    }
}

impl Version<'_> {
    fn outlives(&self, time: Time) -> bool {
        self.end.is_none_or(|end| end > time)
    }

    fn to_json(&self) -> Value {
        let mut row = Value::from(self.row.columns.clone());
        (row["row_start"], row["row_end"]) = (json!(self.start), json!(self.end));
        row
    }
}

/// Holds the table `name` against its model, as of each of its last `commits` and just before each.
pub fn check(real: &TestBroker, name: &str, table: &Table, commits: usize) {
    let extra: String = table.extra.keys().map(|column| format!(", {column}")).collect();
    let select = |more: &str, clause: &str| {
        let statement = format!("SELECT id, v{extra}{more} FROM {name} FOR SYSTEM_TIME {clause}");
        real.try_sql(&statement).map(|reply| json!(reply.rows)).map_err(|problem| problem.code)
    };
    let Some(past) = &table.past else {
        assert!(select("", "ALL").is_err());
        return;
    };
    let history = real.runtime.block_on(real.broker.database.history(name)).unwrap();
    let (now, versions) = (real.store().head().time, past.versions());
    let horizon = past.retained_from(now);
    assert_eq!((history.retained_from, history.complete_through), (horizon, now));

    let check_versions = |clause: &str, is_wanted: &dyn Fn(&Version<'_>) -> bool| {
        let expected = versions.iter().filter(|version| is_wanted(version)).map(Version::to_json);
        assert_eq!(select(", row_start, row_end", clause), Ok(expected.collect()), "{clause}");
    };
    check_versions("ALL", &|version| version.outlives(horizon));

    let just_before = |time: Time| Time::from_unix_micros(time.unix_micros() - 1);
    let commits = past.states.keys().rev().take(commits).copied().chain([horizon]);
    for time in commits.flat_map(|time| [time, just_before(time)]) {
        let expected = match past.states.range(..=time).next_back() {
            _ if time < table.created_time => Ok(json!([])),
            Some((_, rows)) if time >= horizon => {
                Ok(rows.values().map(|row| Value::from(row.columns.clone())).collect())
            }
            _ => Err(ErrorCode::HistoryExpired),
        };
        assert_eq!(select("", &format!("AS OF '{time}'")), expected, "as of {time}");
    }

    let retained: Vec<_> = past.states.range(horizon..).map(|(time, _)| *time).collect();
    if let Some(&from) = retained.get(retained.len() / 3) {
        let (to, key) = (retained[retained.len() * 2 / 3], retained.len() % usize::from(KEYS));
        check_versions(&format!("FROM '{from}' TO '{to}'"), &|version| {
            from < to && version.start < to && version.outlives(from)
        });
        check_versions(&format!("BETWEEN '{from}' AND '{to}' WHERE id = {key}"), &|version| {
            version.row.columns["id"] == key && version.start <= to && version.outlives(from)
        });
    }

    // Each row's last version comes last, and so is the one that stays.
    let last_versions: BTreeMap<_, _> =
        versions.iter().map(|version| (version.row.born_at, version)).collect();
    for (position, last) in last_versions {
        let found =
            real.store().find_row(&history, RowId { epoch: real.store().epoch(), position });
        let deleted_at = found.unwrap().map(|row| row.deleted_at);
        assert_eq!(deleted_at, last.outlives(horizon).then_some(last.end), "row {position}");
    }
}
