//! Statements against a store, on clocks that move only when told to.

use erstwhile_schemas::ErrorCode;
use serde_json::{Value, json};

use super::Answer;
use crate::testing::TestBroker;

fn rows(test: &TestBroker, statement: &str) -> Value {
    serde_json::to_value(test.try_sql(statement).unwrap().rows.unwrap()).unwrap()
}

fn counters(options: &str) -> TestBroker {
    let test = TestBroker::new();
    test.sql(&format!("CREATE TABLE t (id INTEGER, n LONG, PRIMARY KEY (id)) {options}"));
    test
}

#[test]
fn an_expired_row_is_hidden_from_every_statement_before_it_is_deleted() {
    let test = counters("USING TTL 1 HOURS");
    test.sql("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0), (4, 0)");
    test.sql("UPDATE t SET TTL 0 DAYS WHERE id = 1");
    test.sql("UPDATE t SET TTL 5 MINUTES WHERE id IN (2, 3)");
    test.sql("UPDATE t SET TTL USING TABLE DEFAULT WHERE id = 3");
    test.clocks.pass(301);
    assert_eq!(rows(&test, "SELECT id FROM t"), json!([{"id": 1}, {"id": 3}, {"id": 4}]));
    assert_eq!(test.sql("UPDATE t SET n = 1 WHERE id = 2").changes, 0);
    assert_eq!(test.sql("DELETE FROM t WHERE id < 3 AND id > 1").changes, 0);
    assert_eq!(test.sql("INSERT INTO t VALUES (2, 9)").changes, 2, "its expiry, then the insert");
    test.clocks.pass(3_601);
    assert_eq!(rows(&test, "SELECT count(*) AS n FROM t"), json!([{"n": 1}]));
}

#[test]
fn a_changed_key_is_a_delete_then_an_insert_that_keeps_the_expiry() {
    let test = counters("USING TTL 1 HOURS");
    let inserted = test.sql("INSERT INTO t VALUES (1, 10), (2, 20)");
    let old = test.row("t", 2).unwrap();
    test.clocks.pass(60);
    test.sql("UPDATE t SET id = id + 1");
    let events = test.events().into_iter().skip(2);
    let events: Vec<_> = events.map(|event| json!([event["op"], event["key"]["id"]])).collect();
    assert_eq!(json!(events), json!([["delete", 1], ["delete", 2], ["insert", 2], ["insert", 3]]));
    let new = test.row("t", 3).unwrap();
    assert!(new.expires_at == old.expires_at && new.row_id != old.row_id);
    let clash = test.try_sql("UPDATE t SET id = 3 WHERE id = 2").unwrap_err();
    assert_eq!(
        (clash.code, test.store().head().position),
        (ErrorCode::Conflict, inserted.position + 4)
    );
    assert_eq!(rows(&test, "SELECT * FROM t"), json!([{"id": 2, "n": 10}, {"id": 3, "n": 20}]));
}

#[test]
fn a_query_reads_the_rows_and_columns_of_the_moment_it_began() {
    let test = TestBroker::new();
    test.sql("CREATE TABLE t (id INTEGER, s STRING, PRIMARY KEY (id))");
    let stored: Vec<_> = (0..100).map(|id| json!({"id": id, "s": "x".repeat(10_000)})).collect();
    test.put("t", stored.clone());
    let Answer::Rows(mut select) = test.answer("SELECT * FROM t").unwrap() else { panic!() };
    select.read(&test.broker.database).unwrap();
    assert!(!select.finished);
    for statement in ["UPDATE t SET s = 'y'", "ALTER TABLE t (DROP s)", "DROP TABLE t"] {
        test.sql(statement);
    }
    test.store().compact_everything();
    let mut text = String::new();
    while !select.finished {
        text += &std::mem::take(&mut select.text);
        select.read(&test.broker.database).unwrap();
    }
    assert!(
        serde_json::from_str::<Value>(&(text + &select.text)).unwrap() == json!({"rows": stored})
    );
}

#[test]
fn a_seek_gives_the_rows_that_a_scan_does() {
    let seed = std::env::var("ERSTWHILE_SEED").map_or(7, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    let (mut random, test) = (fastrand::Rng::with_seed(seed), TestBroker::new());
    for name in ["before", "t", "after"] {
        test.sql(&format!(
            "CREATE TABLE {name} (a INTEGER, b LONG, c NUMBER, PRIMARY KEY (a, b, c))"
        ));
        let row = |_| json!({"a": random.i8(-2..3), "b": random.i8(-2..3), "c": random.i8(-2..3)});
        test.put(name, (0..100).map(row).collect::<Vec<_>>());
    }
    let term = |random: &mut fastrand::Rng, column: char| {
        let [x, y] =
            [(); 2].map(|()| f32::from(random.i8(-6..7)) / f32::from(random.u8(1..3)) / 2.0);
        match random.usize(..8) {
            0 | 1 => format!("{column} = {}", x.trunc()),
            2 => format!("{column} IN ({x}, {}, 0)", y.trunc()),
            3 => format!("{column} BETWEEN {x} AND {y}"),
            other => format!("{column} {} {x}", ["<", "<=", ">", ">="][other - 4]),
        }
    };
    for _ in 0..300 {
        let mut choice = |_| {
            let columns = ['a', 'b', 'c', 'c'].into_iter().take(random.usize(1..5));
            columns.map(|column| term(&mut random, column)).collect::<Vec<_>>().join(" AND ")
        };
        let choices = [0, 1].map(&mut choice);
        let condition = choices[..random.usize(1..3)].join(" OR ");
        let window = format!("LIMIT {} OFFSET {}", random.u8(..60), random.u8(..3));
        let [sought, scanned] = [condition.clone(), format!("coalesce({condition}, false)")]
            .map(|condition| rows(&test, &format!("SELECT * FROM t WHERE {condition} {window}")));
        assert_eq!(sought, scanned, "{condition} {window}");
    }
}

#[test]
fn a_moved_row_keeps_its_generated_values() {
    let test = TestBroker::new();
    test.sql("CREATE TABLE t (id INTEGER, n LONG GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (id))");
    assert_eq!(rows(&test, "INSERT INTO t VALUES (5, DEFAULT) RETURNING n"), json!([{"n": 1}]));
    assert_eq!(rows(&test, "UPDATE t SET id = 6 RETURNING *"), json!([{"id": 6, "n": 1}]));
    assert_eq!(test.try_sql("UPDATE t SET id = 7, n = 2").unwrap_err().code, ErrorCode::Invalid);
}
