//! Columns that are renamed and retyped, on the source or on that broker's own source.

use erstwhile_load_tests::Postgres;

use super::*;

/// What each of the events of `t` says of its row.
async fn images(broker: &TestBroker) -> Vec<Value> {
    let image = |it: &Value| json!([it["op"], it["before"], it["after"], it["unknown_before"]]);
    broker.copied_events("t").await.iter().map(image).collect()
}

#[tokio::test]
async fn renamed_columns_and_a_widened_key_are_followed_with_the_same_events_and_history() {
    let (source, replica) = brokers().await;
    replica.replicate(&source, with_history()).await;
    replica.steer("pause").await;
    let mut times = Vec::new();
    for statement in [
        "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
        "ALTER TABLE t RENAME COLUMN v TO w",
        "UPDATE t SET w = 'c' WHERE id = 1",
        "ALTER TABLE t (MODIFY id LONG)",
        "ALTER TABLE t RENAME COLUMN id TO n",
        "INSERT INTO t VALUES (5000000000, 'wide')",
        "DELETE FROM t WHERE n = 2",
    ] {
        times.push(source.commit(statement).await);
    }
    replica.steer("resume").await;
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &times).await;
    assert_eq!(replica.deeds("t").await, source.deeds("t").await);
    assert_eq!(replica.life("t", "key=2").await, source.life("t", "key=2").await);
    assert_eq!(replica.sql("DESCRIBE t").await, source.sql("DESCRIBE t").await);
}

#[tokio::test]
async fn a_resync_knows_the_columns_whose_names_were_swapped_or_reused_meanwhile() {
    let (source, replica) = brokers().await;
    replica.replicate(&source, json!([{"from": "t", "history": "target"}])).await;
    source.sql("ALTER TABLE t (ADD w STRING, ADD x STRING)").await;
    source.sql("INSERT INTO t VALUES (1, 'v', 'w', 'x'), (2, 'v', 'w', 'x')").await;
    replica.wait_for_catch_up("up").await;
    replica.steer("pause").await;
    for statement in [
        "ALTER TABLE t (RENAME COLUMN v TO w, RENAME COLUMN w TO v)",
        "ALTER TABLE t RENAME COLUMN x TO y",
        "ALTER TABLE t (ADD x STRING)",
        "UPDATE t SET y = 'changed' WHERE id = 2",
    ] {
        source.sql(statement).await;
    }
    replica.resync().await;
    assert_eq!(replica.copied_rows("t").await, source.copied_rows("t").await);
    let row = |y| json!({"id": 2, "w": "v", "v": "w", "y": y, "x": null});
    assert_eq!(images(&replica).await[2..], [json!(["update", row("x"), row("changed"), null])]);
}

#[tokio::test]
async fn a_column_that_may_have_been_renamed_is_unknown_and_not_null_in_an_adopted_copy() {
    let (source, replica) = brokers().await;
    source.sql("INSERT INTO t VALUES (1, 'a')").await;
    replica.replicate(&source, json!([{"from": "t"}])).await;
    replica.delete("/v1/sources/up").await.ok();
    source.sql("ALTER TABLE t RENAME COLUMN v TO w").await;
    replica.replicate(&source, json!([{"from": "t"}])).await;
    let row = |w| json!({"id": 1, "w": w});
    assert_eq!(images(&replica).await[1], json!(["update", row(None), row(Some("a")), ["w"]]));
}

#[tokio::test]
async fn the_migrations_of_a_sources_own_source_give_the_same_events_and_history() {
    let (server, source, replica, later) = tokio::join!(
        Postgres::builder().logical().start(),
        TestBroker::start(),
        TestBroker::start(),
        TestBroker::start()
    );
    let server = server.unwrap();
    let migrate = async |statements: &str| {
        server.sql(statements).await.unwrap();
        source.wait_for_catch_up("pg").await;
        now()
    };
    server.sql("CREATE TABLE t (id int PRIMARY KEY, v text)").await.unwrap();
    let tables = json!([{"from": "t", "history": "target"}]);
    source
        .put_source("pg", json!({"kind": "postgres", "url": server.url(), "tables": tables}))
        .await;
    source.wait_for_catch_up("pg").await;
    replica.replicate(&source, with_history()).await;
    let mut times = Vec::new();
    for statements in [
        "INSERT INTO t VALUES (1, '10'), (2, 'ten'), (3, NULL)",
        "ALTER TABLE t ADD c int DEFAULT 7; UPDATE t SET c = 8 WHERE id = 1",
        "ALTER TABLE t ALTER v TYPE int USING length(v); INSERT INTO t VALUES (4, 4)",
        "ALTER TABLE t ADD r int DEFAULT nullif(floor(random()), 0); INSERT INTO t VALUES (5, 5)",
        "UPDATE t SET v = 0 WHERE id = 1",
    ] {
        times.push(migrate(statements).await);
    }
    replica.wait_for_catch_up("up").await;
    let theirs = images(&source).await;
    assert!(theirs.iter().any(|it| it[1] == it[2]), "none is restated: {theirs:?}");
    assert!(theirs.iter().any(|it| it[3] == json!(["v"])), "none is unknown: {theirs:?}");
    assert_eq!(images(&replica).await, theirs);
    // The values that were found to be null had no event, and the replica has to know them too.
    later.replicate(&replica, with_history()).await;
    assert_same_past(&source, &later, &times).await;

    times.push(migrate("ALTER TABLE t ALTER id TYPE text; INSERT INTO t VALUES ('six', 6)").await);
    for copy in [&replica, &later] {
        copy.wait_for_catch_up("up").await;
        assert_same_past(&source, copy, &times).await;
    }
    assert_eq!(images(&replica).await, images(&source).await);
}

#[tokio::test]
async fn a_table_is_not_copied_while_it_has_unknown_values_and_the_others_are() {
    let (server, source, replica) = tokio::join!(
        Postgres::builder().logical().start(),
        TestBroker::with_config("[limits]\nrow_bytes = 2048"),
        TestBroker::start()
    );
    let server = server.unwrap();
    let sql = async |statements: &str| server.sql(statements).await.unwrap();
    sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let postgres = json!({"kind": "postgres", "url": server.url(), "tables": [{"from": "t"}]});
    source.put_source("up", postgres).await;
    source.wait_for_catch_up("up").await;
    // The comparison that would give the new column its value cannot hold it.
    sql("ALTER TABLE t ADD v text DEFAULT repeat(md5(random()::text), 100)").await;
    source.wait_for_copy("t", "failed").await;
    source.sql(&format!("CREATE TABLE other {COLUMNS}")).await;
    replica
        .put_source("up", settings(source.url(), json!([{"from": "t"}, {"from": "other"}])))
        .await;
    replica.wait_for_copy("other", "running").await;
    replica.wait_for_copy("t", "copying").await;
    let warnings = replica.source("up").await["warnings"].to_string();
    assert!(warnings.contains("yet to give"), "{warnings}");

    sql("UPDATE t SET v = 'small'").await;
    assert_eq!(replica.wait_for_catch_up("up").await["warnings"], json!([]));
    assert_eq!(images(&replica).await, [json!(["insert", null, {"id": 1, "v": "small"}, null])]);
}
