//! The replicas of a restored broker, and a restored broker's own sources.

use erstwhile_load_tests::Postgres;

use super::*;

async fn replica_of(source: &TestBroker) -> TestBroker {
    let replica = TestBroker::start().await;
    let tables = json!([{"from": "t", "history": "source"}]);
    let settings = json!({"kind": "erstwhile", "url": source.url(), "tables": tables});
    replica.put("/v1/sources/up", settings).await.ok();
    replica
}

/// Waits until the source `up` has made these the `v` of `t`'s rows.
pub(super) async fn wait_for_values(broker: &TestBroker, values: &[&str]) {
    let wanted: Value = values.iter().map(|v| json!({"v": v})).collect();
    wait_until(&format!("t holds {values:?}"), async || {
        let source = source_when(broker, "up", |source| source["state"] != "failed").await;
        let is_copied = !source["complete_through"].is_null();
        (is_copied && rows(broker, "SELECT v FROM t").await == wanted).then_some(())
    })
    .await;
}

async fn steer(broker: &TestBroker, action: &str, body: Value) {
    broker.post(&format!("/v1/sources/up/{action}"), body).await.ok();
}

async fn assert_same_history(source: &TestBroker, replica: &TestBroker) {
    let all = "SELECT id, v, row_id, row_start, row_end FROM t FOR SYSTEM_TIME ALL";
    let wanted = rows(source, all).await;
    let is_same = async || (replica.try_sql(all).await.json()["rows"] == wanted).then_some(());
    wait_until("the histories are the same", is_same).await;
}

#[tokio::test]
async fn a_replica_past_the_fork_fails_until_a_resync_and_one_short_of_it_goes_on() {
    let mut source = broker().await;
    set(&source, 1, "a").await;
    let (ahead, level) = tokio::join!(replica_of(&source), replica_of(&source));
    let archive = Archive::of(&source).await;
    wait_for_values(&level, &["a"]).await;
    steer(&level, "pause", json!({})).await;
    set(&source, 2, "lost").await;
    wait_for_values(&ahead, &["a", "lost"]).await;
    steer(&ahead, "pause", json!({})).await;

    restore(&mut source, &archive).await;
    set(&source, 3, "b").await;
    set(&source, 4, "c").await;
    steer(&ahead, "resume", json!({})).await;
    let failed = source_when(&ahead, "up", |source| source["state"] == "failed").await;
    assert_conflict(&failed["error"], &["restored from a backup", "resync"]);
    steer(&ahead, "resume", json!({"resync": true})).await;
    steer(&level, "resume", json!({})).await;
    for replica in [&ahead, &level] {
        wait_for_values(replica, &["a", "b", "c"]).await;
        assert_same_history(&source, replica).await;
    }
    assert_eq!(each(&events(&level, "t").await, "/cause"), json!([null, null, null]));
}

#[tokio::test]
async fn a_mark_at_the_fork_is_refused_if_the_restored_clock_is_behind_it() {
    let mut source = broker().await;
    set(&source, 1, "a").await;
    let (archive, last) = (Archive::of(&source).await, events(&source, "t").await.remove(0));
    restore(&mut source, &archive).await;
    let path = format!(
        "/v1/replication?table=t&history=t&after={}&at=2200-01-01T00:00:00Z",
        cursor(&last)
    );
    assert_conflict(&source.get(&path).await.json(), &["restored", "clock"]);
    set(&source, 2, "b").await;
    assert_conflict(&source.get(&path).await.json(), &["restored", "clock"]);
}

#[tokio::test]
async fn a_restored_replica_takes_again_what_it_lost_once_it_is_resumed() {
    let source = broker().await;
    set(&source, 1, "a").await;
    let mut replica = replica_of(&source).await;
    wait_for_values(&replica, &["a"]).await;
    let archive = Archive::of(&replica).await;
    set(&source, 1, "b").await;
    set(&source, 1, "c").await;
    wait_for_values(&replica, &["c"]).await;

    restore_with(&mut replica, &archive.path(), &[]).await;
    assert_eq!(replica.get("/v1/sources/up").await.ok()["state"], "paused");
    wait_for_values(&replica, &["a"]).await;
    steer(&replica, "resume", json!({})).await;
    assert_same_history(&source, &replica).await;
    assert_eq!(each(&events(&replica, "t").await, "/after/v"), json!(["a", "b", "c"]));
}

#[tokio::test]
async fn a_postgres_source_whose_slot_has_moved_on_resyncs_under_the_same_slot_name() {
    let (server, mut broker) =
        tokio::join!(Postgres::builder().logical().start(), TestBroker::start());
    let server = server.unwrap();
    let sql = async |statements: &str| server.sql(statements).await.unwrap();
    sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
        .await;
    let settings = json!({"kind": "postgres", "url": server.url(), "tables": [{"from": "t"}]});
    broker.put("/v1/sources/up", settings).await.ok();
    wait_for_values(&broker, &["a", "b"]).await;
    let slots = "SELECT slot_name FROM pg_replication_slots WHERE NOT temporary";
    let (archive, slot) = (Archive::of(&broker).await, sql(slots).await);

    sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 'c')").await;
    sql("CREATE TABLE mark AS SELECT pg_current_wal_lsn() AS lsn").await;
    let moved = "SELECT 1 FROM pg_replication_slots, mark WHERE confirmed_flush_lsn >= lsn";
    wait_until("the slot has moved on", async || sql(moved).await.pop()).await;

    restore(&mut broker, &archive).await;
    wait_for_values(&broker, &["b", "c"]).await;
    sql("INSERT INTO t VALUES (4, 'd')").await;
    wait_for_values(&broker, &["b", "c", "d"]).await;
    let since = events(&broker, "t").await.split_off(2);
    assert_eq!(each(&since, "/cause"), json!(["resync", "resync", null]));
    assert!(broker.logs().contains("the slot was moved on"));
    assert_eq!(sql(slots).await, slot);
}
