//! Small inputs that defaults, expressions and repeated DDL would make vast.

use serde_json::json;

use super::Capped;

#[tokio::test]
async fn defaults_and_expressions_cannot_make_a_row_vast() {
    let capped = Capped::start().await;
    let (broker, default) = (&capped.broker, "x".repeat(20_000));
    let columns = "id LONG, s STRING, n NUMBER, v ARRAY(RECORD(a LONG)), m MAP(RECORD(a LONG))";
    broker.sql(&format!("CREATE TABLE g ({columns}, PRIMARY KEY (id)) USING TTL 1 DAYS")).await;
    let records = vec![json!({}); 100_000];
    broker.put_rows("g", json!({"id": 4711, "v": records})).await;
    let alter = format!("ALTER TABLE g (ADD v[].b STRING DEFAULT '{default}')");
    let problem = broker.try_sql(&alter).await.problem(413, "too_large");
    assert!(problem["detail"].as_str().unwrap().contains(r#"{"id":4711}"#), "{problem}");

    broker.put_rows("g", json!({"id": 4711, "s": "x".repeat(1 << 20)})).await;
    broker.sql(&alter).await;
    broker.sql(&alter.replace("v[]", "m.values()")).await;
    let members: serde_json::Map<_, _> = (0..100_000).map(|n| (n.to_string(), json!({}))).collect();
    for op in [
        json!({"op": "put", "table": "g", "row": {"id": 1, "v": records}}),
        json!({"op": "patch", "table": "g", "key": {"id": 4711}, "patch": {"m": members}}),
    ] {
        broker.post("/v1/write", json!({"ops": [op]})).await.problem(413, "too_large");
    }
    let records = format!("[{}]", ["{}"; 100_000].join(","));
    let times = |item: &str, between: &str| vec![item; 1_000].join(between);
    let aliases: Vec<_> = (0..1_000).map(|n| format!("s AS s{n}")).collect();
    for statement in [
        format!("INSERT INTO g (id, v) VALUES (1, {records})"),
        format!("UPDATE g SET v = {records}"),
        format!("UPDATE g SET s = {}", times("s", " || ")),
        format!("UPDATE g SET n = {}", times("1e9999", " * ")),
        "UPDATE g SET n = 1e9999 + 1e-9999".to_owned(),
        format!("SELECT [{}] FROM g", times("s", ", ")),
        format!("SELECT {} FROM g", aliases.join(", ")),
        format!("SELECT CAST({records} AS ARRAY(RECORD(b STRING DEFAULT '{default}'))) FROM g"),
    ] {
        broker.try_sql(&statement).await.problem(413, "too_large");
    }
    broker.try_sql("UPDATE g SET TTL 9223372036854775807 DAYS").await.problem(400, "invalid");
    capped.assert_unharmed().await;
}

#[tokio::test]
async fn small_alters_cannot_fill_the_memory_with_versions_of_a_large_table() {
    let capped = Capped::start().await;
    let comment = "x".repeat(1_000_000);
    let columns = format!("id LONG, a LONG COMMENT '{comment}'");
    capped.broker.sql(&format!("CREATE TABLE g ({columns}, PRIMARY KEY (id))")).await;
    for (from, to) in [("a", "b"), ("b", "a")].into_iter().cycle().take(1_000) {
        let reply =
            capped.broker.try_sql(&format!("ALTER TABLE g RENAME COLUMN {from} TO {to}")).await;
        if reply.status != 200 {
            assert!(
                reply.problem(413, "too_large").to_string().contains("versions of the columns")
            );
            return capped.assert_unharmed().await;
        }
    }
    panic!("every ALTER was taken");
}
