//! What fails one table, and how that table catches up.

use super::*;

const SMALL_ROWS: &str = "[limits]\nrow_bytes = 2048";

/// A replica of `t` and `other`, whose `t` has failed at a large row with the id 7.
async fn failed_at_a_large_row(history: &str) -> (TestBroker, TestBroker) {
    let (source, replica) = tokio::join!(TestBroker::start(), TestBroker::with_config(SMALL_ROWS));
    for table in ["t", "other"] {
        source.sql(&format!("CREATE TABLE {table} {COLUMNS} WITH SYSTEM VERSIONING")).await;
    }
    replica.replicate(&source, json!([{"from": "t", "history": history}, {"from": "other"}])).await;
    let put = |table, id, v: &str| json!({"op": "put", "table": table, "row": {"id": id, "v": v}});
    let large = put("t", 7, &"x".repeat(4096));
    source
        .write(json!([put("other", 1, "a"), put("t", 1, "a"), large, put("other", 2, "b")]))
        .await;
    source.write(json!([put("t", 1, "b"), put("other", 1, "c")])).await;
    let failed = replica.wait_for_copy("t", "failed").await;
    assert_says(&failed["error"], &[r#"{"id":7}"#, "sources resume up --tables t"]);
    replica.wait_for_rows_of(&source, "other").await;
    assert_eq!(replica.copied_rows("t").await, json!([]));
    (source, replica)
}

async fn values(broker: &TestBroker, table: &str) -> Value {
    broker.copied_events(table).await.iter().map(|event| event["after"]["v"].clone()).collect()
}

#[tokio::test]
async fn a_table_that_fails_at_a_row_loses_nothing_once_the_limit_is_raised() {
    let (source, mut replica) = failed_at_a_large_row("source").await;
    let later = source.commit("ALTER TABLE t RENAME COLUMN v TO w").await;
    source.sql("DELETE FROM t WHERE id = 7").await;
    replica.resume_copy("t", false).await;
    replica.wait_for_copy("t", "failed").await;
    replica.as_of("t", later).await.problem(409, "not_yet_known");

    replica.set_config("");
    replica.restart().await.unwrap();
    replica.resume_copy("t", false).await;
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &[later]).await;
    for table in ["t", "other"] {
        assert_eq!(values(&replica, table).await, values(&source, table).await);
    }
}

#[tokio::test]
async fn a_resumed_table_leaves_out_only_a_row_that_has_been_corrected() {
    let (source, replica) = failed_at_a_large_row("none").await;
    replica.resume_copy("t", false).await;
    replica.wait_for_copy("t", "failed").await;
    source.sql("ALTER TABLE t RENAME COLUMN id TO n").await;
    source.sql("UPDATE t SET v = 'small' WHERE n = 7").await;
    replica.resume_copy("t", false).await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(values(&replica, "t").await, json!(["a", "b", "small"]));
    assert_eq!(values(&replica, "other").await, json!(["a", "b", "c"]));
}

#[tokio::test]
async fn a_table_whose_place_has_left_the_log_is_copied_again_alone() {
    let (mut source, replica) = failed_at_a_large_row("none").await;
    source.sql("DELETE FROM t WHERE id = 7").await;
    replica.wait_for_rows_of(&source, "other").await;
    source.set_config("log_retention = \"1s\"");
    source.restart().await.unwrap();
    wait_until("the log is trimmed", async || {
        (source.get("/v1/changes?follow=false&start=4").await.status == 410).then_some(())
    })
    .await;
    replica.resume_copy("t", false).await;
    let is_expired = async || {
        let error = replica.wait_for_copy("t", "failed").await["error"].take();
        (error["code"] == "position_expired").then_some(error)
    };
    assert_says(&wait_until("its place has expired", is_expired).await, &["--tables t --resync"]);
    replica.resume_copy("t", true).await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(values(&replica, "t").await, json!(["b"]));
    assert_eq!(replica.copied_events("t").await[0]["cause"], "resync");
    assert_eq!(values(&replica, "other").await, json!(["a", "b", "c"]));
}

#[tokio::test]
async fn a_row_that_cannot_be_held_in_a_first_copy_fails_its_table_alone() {
    let (source, _) = brokers().await;
    let replica = TestBroker::with_config(SMALL_ROWS).await;
    source.sql(&format!("CREATE TABLE other {COLUMNS}")).await;
    source.sql("INSERT INTO other VALUES (1, 'a')").await;
    source.put_rows("t", json!({"id": 7, "v": "x".repeat(4096)})).await;
    let tables = json!([{"from": "other"}, {"from": "t"}]);
    replica.put_source("up", settings(source.url(), tables)).await;
    assert_says(&replica.wait_for_copy("t", "failed").await["error"], &[r#"{"id":7}"#]);
    replica.wait_for_rows_of(&source, "other").await;
    source.sql("UPDATE t SET v = 'small' WHERE id = 7").await;
    replica.resume_copy("t", false).await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(values(&replica, "t").await, json!(["small"]));
    assert_eq!(values(&replica, "other").await, json!(["a"]));
}

#[tokio::test]
async fn a_statement_that_cannot_be_applied_fails_its_table_until_that_is_mended() {
    let (source, _) = brokers().await;
    let mut replica = TestBroker::with_config("[limits]\ncolumns = 2").await;
    source.sql(&format!("CREATE TABLE other {COLUMNS}")).await;
    let tables = json!([{"from": "t", "history": "source"}, {"from": "other"}]);
    replica.replicate(&source, tables).await;
    source.sql("ALTER TABLE t (ADD n LONG)").await;
    let inserted = source.commit("INSERT INTO t VALUES (1, 'a', 2)").await;
    source.sql("INSERT INTO other VALUES (1, 'a')").await;
    assert_says(&replica.wait_for_copy("t", "failed").await["error"], &["limits.columns"]);
    replica.wait_for_rows_of(&source, "other").await;
    replica.set_config("");
    replica.restart().await.unwrap();
    replica.steer("resume").await;
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &[inserted]).await;
}
