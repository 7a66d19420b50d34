use std::time::Instant;

use erstwhile_engine::KeyRange;
use serde_json::{Value, json};

use super::{History, Remaining, Series};
use crate::app::janitor;
use crate::store::keys::Key;
use crate::store::{RowId, Store};
use crate::testing::TestBroker;

impl Store {
    /// How many ended versions are on disk, of all tables.
    pub fn stored_versions(&self) -> usize {
        let mut count = 0;
        let scanned = self.db.scan(Key::Versions(Series::default(), &[]), |_, _| {
            count += 1;
            Ok(true)
        });
        scanned.map(|_| count).unwrap()
    }
}

/// Its clock stands still until it is moved.
fn broker(options: &str) -> TestBroker {
    let test = TestBroker::new();
    test.sql(&format!("CREATE TABLE t (id LONG, v LONG, PRIMARY KEY (id)) {options}"));
    test
}

fn open(test: &TestBroker) -> History {
    test.runtime.block_on(test.broker.database.history("t")).unwrap()
}

/// The `v` of each version, read with a pause after every record.
fn values(test: &TestBroker, history: &History) -> Value {
    let (mut values, mut rest) = (Vec::new(), Some(Remaining::from(KeyRange::default())));
    while let Some(part) = rest {
        let (window, deadline) = (history.everything(), Instant::now());
        let read = test.store().scan_versions(history, window, part, deadline, |row, _, _| {
            values.push(row.json.parse::<Value>().unwrap()["v"].take());
            Ok::<_, crate::store::Error>(true)
        });
        rest = read.unwrap();
    }
    values.into()
}

#[test]
fn two_commits_under_a_frozen_clock_are_both_visible() {
    let test = broker("WITH SYSTEM VERSIONING");
    let times = [1, 2].map(|v| test.put("t", [json!({"id": 1, "v": v})]).committed_at);
    assert!(times[0] < times[1]);
    for (v, time) in (1..).zip(times) {
        let reply = test.try_sql(&format!("SELECT v FROM t FOR SYSTEM_TIME AS OF '{time}'"));
        assert_eq!(json!(reply.unwrap().rows), json!([{"v": v}]));
    }
}

#[test]
fn a_scan_that_pauses_gives_each_version_once() {
    let test = broker("WITH SYSTEM VERSIONING");
    for (id, v) in [(3, 30), (1, 10), (2, 20), (1, 11), (3, 31), (4, 40), (1, 12)] {
        test.put("t", [json!({"id": id, "v": v})]);
    }
    test.sql("DELETE FROM t WHERE id = 3");
    assert_eq!(values(&test, &open(&test)), json!([10, 11, 12, 20, 30, 31, 40]));
}

#[test]
fn pruning_spares_what_an_open_reader_can_reach() {
    let test = broker("WITH SYSTEM VERSIONING RETAIN 10 SECONDS");
    let prune = || test.runtime.block_on(janitor::prune_history(test.broker.clone())).unwrap();
    for v in 0..3 {
        test.put("t", [json!({"id": 1, "v": v})]);
    }
    let reader = open(&test);
    test.clocks.pass(60);
    prune();
    assert_eq!(values(&test, &open(&test)), json!([2]));
    test.sql("DROP TABLE t");
    prune();
    test.store().compact_everything();
    assert_eq!(values(&test, &reader), json!([0, 1, 2]));
}

#[test]
fn rows_from_before_versioning_are_found_by_id_at_every_stage_of_indexing() {
    const ROWS: u64 = 2500;
    let mut test = broker("");
    let last = test.put("t", (0..ROWS).map(|id| json!({"id": id}))).position;
    test.sql("ALTER TABLE t ADD SYSTEM VERSIONING");
    for has_more in [true, true, false] {
        for position in [last + 1 - ROWS, last, last + 1] {
            let id = RowId { epoch: test.store().epoch(), position };
            let found = test.store().find_row(&open(&test), id).unwrap();
            assert_eq!(found.is_some(), position <= last);
        }
        assert_eq!(test.runtime.block_on(test.broker.writer.index_rows()), Ok(has_more));
        test = test.restart();
    }
}
