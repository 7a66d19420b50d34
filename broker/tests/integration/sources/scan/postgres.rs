//! What is particular to scans of PostgreSQL.

use serde_json::json;

use super::{Database, Rig, assert_says};
use crate::support::wait_until;

#[tokio::test]
async fn values_are_exact_in_another_time_zone() {
    let rig = Rig::postgres().await;
    let columns = [
        ("big", "bigint", "9007199254740993", "LONG", "9007199254740993"),
        ("exact", "numeric", "12345678901234567890.10", "NUMBER", "12345678901234567890.10"),
        ("single", "real", "1234567", "FLOAT", "1234567.0"),
        ("flag", "boolean", "true", "BOOLEAN", "true"),
        ("bytes", "bytea", r"'\x00ff'", "BINARY", r#""AP8=""#),
        ("doc", "jsonb", r#"'{"a": [1.50]}'"#, "JSON", r#"{"a":[1.50]}"#),
        ("list", "text[]", "'{a,NULL}'", "JSON", r#"["a",null]"#),
        ("born", "date", "'0001-01-01'", "DATE", r#""0001-01-01""#),
        ("last", "date", "'9999-12-31'", "DATE", r#""9999-12-31""#),
        (
            "seen",
            "timestamptz",
            "'1900-01-01 00:00Z'",
            "TIMESTAMP(6)",
            r#""1900-01-01T00:00:00.000000Z""#,
        ),
    ];
    rig.watch_values(&columns).await;
    rig.run("UPDATE t SET exact = 'NaN', born = 'infinity' WHERE id = 1").await;
    assert_eq!(rig.scan().await, [0, 1, 0]);
    rig.assert_columns("t", &[("exact", "NUMBER", r#""NaN""#), ("born", "DATE", r#""infinity""#)])
        .await;
    assert_eq!(rig.scan().await, [0, 0, 0]);
}

#[tokio::test]
async fn row_level_security_is_an_error_and_no_deletion() {
    let rig = Rig::postgres().await;
    rig.create("t", 3).await;
    rig.watch(json!(["t"])).await;
    let before = rig.trace().await;
    rig.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY").await;
    assert_says(&rig.try_scan().await.problem(400, "invalid"), &["row-level security"]);
    assert_eq!(rig.trace().await, before);
}

#[tokio::test]
async fn a_table_that_is_truncated_and_reloaded_while_a_scan_waits_is_read_whole() {
    let rig = Rig::postgres().await;
    rig.create("t", 3).await;
    rig.watch(json!(["t"])).await;
    let (Database::Postgres(server, _), name) = (&rig.database, &rig.name) else { unreachable!() };
    let loader = server.connect().await.unwrap();
    let reload =
        format!("BEGIN; TRUNCATE {name}.t; INSERT INTO {name}.t VALUES (1, 0), (2, 0), (3, 9)");
    loader.batch_execute(&reload).await.unwrap();
    let commit = async {
        let waits =
            format!("SELECT 1 FROM pg_locks WHERE relation = '{name}.t'::regclass AND NOT granted");
        wait_until("the scan waits", async || server.sql(&waits).await.unwrap().pop()).await;
        loader.batch_execute("COMMIT").await.unwrap();
    };
    assert_eq!(tokio::join!(rig.scan(), commit).0, [0, 1, 0]);
}

#[tokio::test]
async fn odd_names_are_read() {
    let rig = Rig::postgres().await;
    rig.run(
        r#"CREATE TABLE "a.""b'; --\" ("select" INT PRIMARY KEY, "x"" $1 '\" TEXT);
           INSERT INTO "a.""b'; --\" VALUES (1, 'one')"#,
    )
    .await;
    rig.watch(json!([{"from": r#""a.""b'; --\""#, "to": "t"}])).await;
    assert_eq!(rig.broker.copied_rows("t").await, json!([{"select": 1, "x\" $1 '\\": "one"}]));
}
