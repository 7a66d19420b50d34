//! Rows that `ALTER TABLE` would make, or has made, too large.

use erstwhile_engine::{Ddl, Limits, Statement, parse};
use erstwhile_schemas::{ErrorCode, Problem};
use serde_json::{Value, json};

use super::Caller;
use super::request::Work;
use crate::store::{GrowthCheck, Table};
use crate::testing::TestBroker;

const COLUMNS: &str = "id LONG, s STRING, v ARRAY(RECORD(a LONG)), m MAP(RECORD(a LONG))";

fn broker(row_bytes: usize, options: &str) -> TestBroker {
    let test = TestBroker::with(|config| config.limits.row_bytes = row_bytes);
    test.sql(&format!("CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id)) {options}"));
    test
}

fn with_records(id: u64, count: usize) -> Value {
    json!({"id": id, "s": "kept", "v": vec![json!({"a": 1}); count]})
}

fn add_to_records(default_bytes: usize) -> String {
    format!("ALTER TABLE t (ADD v[].b STRING DEFAULT '{}')", "x".repeat(default_bytes))
}

#[track_caller]
fn assert_names(problem: Problem, words: &str) {
    assert_eq!(problem.code, ErrorCode::TooLarge, "{problem}");
    assert!(problem.detail.contains(words) && problem.detail.contains("row_bytes"), "{problem}");
}

/// The statement, and the table before and after it.
fn plan(test: &TestBroker, statement: &str) -> (Ddl, Table, Table) {
    let limits = Limits::default();
    let Ok(Statement::Ddl(ddl)) = parse(statement, &limits) else { panic!("{statement}") };
    let catalog = test.store().catalog();
    let altered = super::apply_ddl(&catalog, &ddl, 0, &limits).unwrap().unwrap();
    (ddl, Table::clone(catalog.named("t").unwrap()), altered)
}

fn begin_check(test: &TestBroker, statement: &str) -> GrowthCheck {
    let ((_, table, altered), limits) = (plan(test, statement), test.broker.config.limits);
    GrowthCheck::begin(&test.broker.store, &table, &altered, limits.row_bytes).unwrap().unwrap()
}

/// Commits `statement` with no check, as release 0.1.0 did.
fn force(test: &TestBroker, statement: &str) {
    let (ddl, _, mut altered) = plan(test, statement);
    let forced = test.broker.writer.stage(0, false, move |group, _| {
        group.log_ddl(&mut altered, &ddl, &Caller::default().author)?;
        group.set_table(altered);
        Ok::<_, super::Error>(())
    });
    test.runtime.block_on(forced).unwrap();
}

#[test]
fn each_way_to_grow_a_row_is_refused_by_its_key_also_after_a_restart() {
    let test = broker(10_000, "");
    let members: serde_json::Map<_, _> =
        (0..50).map(|n| (n.to_string(), json!({"a": 1}))).collect();
    let mut large = with_records(7, 50);
    (large["s"], large["m"]) = ("x".repeat(8_800).into(), members.into());
    test.put("t", [with_records(1, 1), large]);
    let (test, long) = (test.restart(), "y".repeat(250));
    for change in [
        format!("ADD c STRING DEFAULT '{long}'"),
        format!("ADD c STRING BACKFILL '\"{long}\"'"),
        format!("ADD {long} LONG"),
        format!("RENAME COLUMN s TO {long}"),
        "ADD v[].b LONG".to_owned(),
        "ADD m.values().b LONG".to_owned(),
    ] {
        let refusal = test.try_sql(&format!("ALTER TABLE t ({change})")).unwrap_err();
        assert_names(refusal, r#"the row {"id":7}"#);
    }
    test.sql("DELETE FROM t WHERE id = 7");
    test.sql("ALTER TABLE t (ADD v[].b LONG)");
}

#[test]
fn small_alters_in_a_row_stop_at_the_last_that_fits() {
    let test = broker(1_000, "");
    test.put("t", [json!({"id": 1})]);
    let refusal =
        (100..).find_map(|n| test.try_sql(&format!("ALTER TABLE t (ADD c{n} LONG)")).err());
    assert_names(refusal.unwrap(), r#"{"id":1}"#);
    let row_bytes = test.row("t", 1).unwrap().json.len();
    assert!((1_001 - r#","c100":null"#.len()..=1_000).contains(&row_bytes), "{row_bytes}");
}

#[test]
fn an_ordinary_alter_reads_no_row_even_after_a_large_one_has_come_and_gone() {
    let test = broker(4 << 20, "");
    test.put("t", (0..100).map(|id| with_records(id, 100)));
    let test = test.restart();
    for change in ["ADD c STRING DEFAULT 'new'", "ADD v[].b LONG", "RENAME COLUMN s TO longer"] {
        assert!(
            !begin_check(&test, &format!("ALTER TABLE t ({change})")).needs_reading,
            "{change}"
        );
    }
    test.put("t", [json!({"id": 1, "s": "x".repeat(4_194_000)})]);
    test.sql("DELETE FROM t WHERE id = 1");
    assert!(begin_check(&test, "ALTER TABLE t (ADD c LONG)").needs_reading);
    test.sql("ALTER TABLE t (ADD c LONG)");
    assert!(!begin_check(&test.restart(), "ALTER TABLE t (ADD d LONG)").needs_reading);
}

#[test]
fn a_row_that_is_written_after_the_check_began_still_stops_the_alter() {
    let (test, statement) = (broker(10_000, ""), add_to_records(200));
    let check = begin_check(&test, &statement);
    check.read_table(|| false).unwrap();
    test.put("t", [with_records(3, 100)]);
    let work = Work::Ddl(Box::new(plan(&test, &statement).0), Some(check));
    let outcome = test.runtime.block_on(test.broker.writer.submit(work, Caller::default()));
    assert_names(outcome.unwrap_err().into(), r#"{"id":3}"#);
}

#[test]
fn a_version_in_history_stops_the_alter_until_it_is_past_its_retention() {
    let test = broker(10_000, "WITH SYSTEM VERSIONING RETAIN 1 HOURS");
    test.put("t", [with_records(3, 100)]);
    test.put("t", [with_records(3, 1)]);
    let refusal = test.try_sql(&add_to_records(200)).unwrap_err();
    assert_names(refusal, r#"an earlier version of the row {"id":3}"#);
    test.clocks.pass(3_601);
    test.sql(&add_to_records(200));
}

#[test]
fn a_row_past_a_lowered_limit_stops_only_the_alters_that_enlarge_it() {
    let test = broker(100, "");
    force(&test, "ALTER TABLE t (ADD early LONG)");
    test.put("t", [json!({"id": 1})]);
    force(&test, &format!("ALTER TABLE t (ADD c STRING DEFAULT '{}')", "x".repeat(200)));
    test.sql("ALTER TABLE t (ADD v[].b LONG)");
    test.sql("ALTER TABLE t (DROP early)");
    assert_names(test.try_sql("ALTER TABLE t (ADD d LONG)").unwrap_err(), r#"{"id":1}"#);
}

#[test]
fn rows_that_have_already_outgrown_memory_give_an_error_and_can_go_in_every_way() {
    let test = broker(4 << 20, "ENABLE BEFORE IMAGE WITH SYSTEM VERSIONING");
    let expiring = json!({"op": "put", "table": "t", "row": with_records(0, 100_000), "ttl": "1s"});
    test.write(json!([expiring])).unwrap();
    test.put("t", (1..=5).map(|id| with_records(id, 2_000)));
    force(&test, &add_to_records(20_000));
    test.clocks.pass(2);
    let test = test.restart();
    test.expire_rows();
    let expiry = test.events().pop().unwrap();
    assert_eq!(expiry["before"], json!({"id": 0, "s": "kept", "v": null, "m": null}));
    assert_eq!((&expiry["cause"], &expiry["unknown_before"]), (&json!("ttl"), &json!(["v"])));

    // A delete that is undone leaves no abridged row for an update to store.
    let absent = json!({"op": "patch", "table": "t", "key": {"id": 9}, "patch": {}});
    let delete = json!({"op": "delete", "table": "t", "key": {"id": 1}});
    assert_eq!(test.write(json!([delete, absent])).unwrap_err().code, ErrorCode::NotFound);
    for statement in
        ["SELECT * FROM t", "UPDATE t SET s = 'new' WHERE id = 1", "DELETE FROM t WHERE v IS NULL"]
    {
        assert_names(test.try_sql(statement).unwrap_err(), r#"the row {"id":1}"#);
    }
    assert_eq!(test.write(json!([delete])).unwrap().changes, 1);
    assert_eq!(test.put("t", [with_records(2, 1)]).changes, 1);
    assert_eq!(test.sql("DELETE FROM t WHERE id = 3").changes, 1);
    assert_eq!(test.sql("DELETE FROM t WHERE id > 4").changes, 1);
    assert_eq!(test.sql("TRUNCATE t").changes, 2);
    test.sql("ALTER TABLE t (DROP v[].b)");
    let versions = test.try_sql("SELECT id FROM t FOR SYSTEM_TIME ALL").unwrap().rows.unwrap();
    assert_eq!(versions.len(), 7);
}

#[test]
fn rows_that_a_statement_only_looks_at_count_as_they_are_read() {
    let test = TestBroker::with(|config| config.limits.transaction_bytes = 1 << 20);
    test.sql(&format!("CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id))"));
    test.put("t", (0..100).map(|id| with_records(id, 10)));
    test.sql(&add_to_records(20_000));
    let ids: Vec<_> = (0..100).map(|id| id.to_string()).collect();
    let statement = format!("DELETE FROM t WHERE id IN ({}) AND s = 'other'", ids.join(","));
    assert!(test.try_sql(&statement).unwrap_err().detail.contains("transaction_bytes"));
}

#[test]
fn a_page_of_versions_is_bounded_by_their_size_as_they_are_read() {
    let test = broker(4 << 20, "WITH SYSTEM VERSIONING");
    test.put("t", (0..100).map(|id| with_records(id, 20)));
    test.sql("TRUNCATE t");
    test.sql(&add_to_records(20_000));
    let history = test.runtime.block_on(test.broker.database.history("t")).unwrap();
    let (versions, next) = test.store().ended_versions(&history, &[]).unwrap();
    assert_eq!((versions.len(), next.is_some()), (1, true));
}
