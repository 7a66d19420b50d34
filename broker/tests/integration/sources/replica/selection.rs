//! Tables that come to a live replica, and that leave it.

use super::*;

/// Each transaction puts a row in `t` and in `other`.
async fn write(source: &TestBroker, ids: std::ops::Range<u32>) {
    for id in ids {
        let put = |table| json!({"op": "put", "table": table, "row": {"id": id % 5, "v": id.to_string()}});
        source.write(json!([put("t"), put("other")])).await;
    }
}

fn afters(events: &[Value]) -> Vec<&Value> {
    events.iter().map(|event| &event["after"]).collect()
}

#[tokio::test]
async fn a_table_is_added_and_removed_under_load_and_the_other_has_each_change_once() {
    let (source, mut replica) = brokers().await;
    source.sql(&format!("CREATE TABLE other {COLUMNS} WITH SYSTEM VERSIONING")).await;
    replica.replicate(&source, with_history()).await;
    replica.steer("pause").await;
    write(&source, 0..20).await;
    let both = json!([{"from": "t", "history": "source"}, {"from": "other", "history": "source"}]);
    replica.put_source("up", settings(source.url(), both)).await;
    tokio::join!(replica.steer("resume"), write(&source, 20..60));
    replica.kill();
    replica.restart().await.unwrap();
    replica.wait_for_catch_up("up").await;
    assert_eq!(replica.versions("other").await, source.versions("other").await);

    tokio::join!(replica.replicate(&source, with_history()), write(&source, 60..80));
    replica.wait_for_catch_up("up").await;
    let (ours, theirs) = (replica.copied_events("t").await, source.copied_events("t").await);
    assert_eq!(afters(&ours), afters(&theirs));
    assert_same_past(&source, &replica, &[]).await;
    replica.sql("INSERT INTO other VALUES (9, 'local')").await;
}

#[tokio::test]
async fn a_pattern_matches_tables_now_and_later_but_for_those_excluded() {
    let (source, replica) = brokers().await;
    let mut shops = settings(source.url(), json!([{"from": "shop_*"}]));
    shops["exclude_tables"] = json!(["*_old"]);
    replica.put_source("up", shops).await;
    assert_eq!(replica.wait_for_catch_up("up").await["table_states"], json!([]));
    for table in ["shop_old", "shop_a", "Shop_b"] {
        source.sql(&format!("CREATE TABLE {table} {COLUMNS}")).await;
        source.put_rows(table, json!({"id": 1, "v": table})).await;
        replica.wait_for_catch_up("up").await;
    }
    source.sql("UPDATE shop_a SET v = 'followed' WHERE id = 1").await;
    for table in ["shop_a", "Shop_b"] {
        replica.wait_for_rows_of(&source, table).await;
        replica.wait_for_copy(table, "running").await;
    }
    assert_eq!(replica.source("up").await["table_states"].as_array().unwrap().len(), 2);

    let itself = settings(source.url(), json!([{"from": "*"}]));
    assert_says(&source.try_source("loop", itself).await.problem(409, "conflict"), &["itself"]);
}

#[tokio::test]
async fn a_match_that_cannot_be_copied_holds_nothing_back_and_starts_once_it_is_mended() {
    let (source, replica) = brokers().await;
    source.sql(&format!("CREATE TABLE plain {COLUMNS}")).await;
    source.sql("INSERT INTO plain VALUES (1, 'a')").await;
    replica.replicate(&source, json!([{"from": "*", "history": "source"}])).await;
    let failed = replica.wait_for_copy("plain", "failed").await;
    assert_says(&failed["error"], &["ALTER TABLE plain ADD SYSTEM VERSIONING"]);
    source.sql("ALTER TABLE plain ADD SYSTEM VERSIONING").await;
    replica.wait_for_copy("plain", "running").await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(replica.versions("plain").await, source.versions("plain").await);
}

#[tokio::test]
async fn a_dropped_table_keeps_its_history_until_it_is_resynced_and_the_others_go_on() {
    let (source, replica) = brokers().await;
    source.sql(&format!("CREATE TABLE other {COLUMNS}")).await;
    let tables = json!([{"from": "t", "history": "source"}, {"from": "other"}]);
    replica.replicate(&source, tables).await;
    let inserted = source.commit("INSERT INTO t VALUES (1, 'kept')").await;
    source.sql("DROP TABLE t").await;
    source.sql("CREATE TABLE t (name STRING, PRIMARY KEY (name)) WITH SYSTEM VERSIONING").await;
    source.sql("INSERT INTO t VALUES ('anew')").await;
    source.sql("INSERT INTO other VALUES (1, 'later')").await;
    replica.wait_for_catch_up("up").await;
    replica.wait_for_copy("t", "dropped").await;
    assert_eq!(replica.copied_rows("other").await, source.copied_rows("other").await);
    assert_eq!(replica.as_of("t", inserted).await.ok()["rows"], json!([{"id": 1, "v": "kept"}]));
    let warning = async || Some(replica.source("up").await["warnings"][0].as_str()?.to_owned());
    assert!(wait_until("it warns", warning).await.ends_with("up --tables t --resync"));

    replica.resume_copy("t", true).await;
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &[inserted]).await;
    assert_eq!(replica.copied_events("other").await.len(), 1);
}

#[tokio::test]
async fn a_table_that_takes_a_dropped_ones_name_is_followed_by_a_comparison() {
    let (source, replica) = brokers().await;
    source.sql("INSERT INTO t VALUES (1, 'old')").await;
    replica.replicate(&source, json!([{"from": "t"}])).await;
    source.sql("DROP TABLE t").await;
    replica.wait_for_copy("t", "dropped").await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(replica.copied_events("t").await.len(), 1);
    source.sql(&format!("CREATE TABLE t {COLUMNS}")).await;
    source.sql("INSERT INTO t VALUES (2, 'new')").await;
    replica.wait_for_rows_of(&source, "t").await;
    let events = replica.copied_events("t").await;
    assert!(events.iter().any(|it| it["op"] == "delete" && it["cause"] == "resync"), "{events:?}");
}
