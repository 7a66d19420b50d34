//! Nothing is lost or repeated, whatever happens to the broker, the slot or the server.

use bytes::Bytes;
use erstwhile_load_tests::Catch;
use futures::SinkExt;

use super::*;

/// Loses the changes of a paused source by `harm`, and checks that a resync finds them.
async fn assert_repaired(rig: &Rig, harm: impl AsyncFnOnce()) {
    rig.pause().await;
    rig.sql("DELETE FROM orders WHERE id = 1").await;
    harm().await;
    rig.resume().await;
    rig.catch_up().await;
    rig.sql("DELETE FROM orders").await;
    let expected = json!([
        ["delete", order(1, "tea"), null, "resync"],
        ["delete", order(2, "jam"), null, null],
    ]);
    assert_eq!(pairs(&rig.events("orders", 4).await[2..]), expected);
}

#[tokio::test]
async fn a_dropped_slot_is_repaired_by_a_diff() {
    let rig = Rig::following(ORDERS, &["orders"]).await;
    assert_repaired(&rig, async || drop(rig.slots("pg_drop_replication_slot(slot_name)").await))
        .await;
}

#[tokio::test]
async fn a_slot_that_somebody_else_advanced_is_repaired_by_a_diff() {
    let rig = Rig::following(ORDERS, &["orders"]).await;
    let advance = "pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn())";
    assert_repaired(&rig, async || drop(rig.slots(advance).await)).await;
}

#[tokio::test]
async fn a_dropped_publication_is_repaired_by_a_diff() {
    let rig = Rig::following(ORDERS, &["orders"]).await;
    let statement = format!("DROP PUBLICATION {}", rig.slots("slot_name").await[0]);
    assert_repaired(&rig, async || drop(rig.sql(&statement).await)).await;
}

#[tokio::test]
async fn an_invalidated_slot_is_repaired_by_a_diff() {
    let settings = "fsync = off\nmax_slot_wal_keep_size = 16MB";
    let server = Postgres::builder().logical().settings(settings).start().await.unwrap();
    let rig = Rig::on(&server, TestBroker::start().await, ORDERS).await;
    rig.follow(&["orders"]).await;
    let outrun = async || {
        rig.sql("SELECT pg_switch_wal(); CHECKPOINT").await;
        (rig.slots("wal_status").await == ["lost"]).then_some(())
    };
    assert_repaired(&rig, async || wait_until("the slot is lost", outrun).await).await;
}

#[tokio::test]
async fn another_cluster_with_the_same_slot_and_publication_is_compared() {
    let other = Postgres::builder().logical().settings("fsync = off").start().await.unwrap();
    let mut rig = Rig::new(ORDERS).await;
    let proxy = rig.through_proxy().await;
    rig.follow(&["orders"]).await;
    let name = &rig.slots("slot_name").await[0];
    other.sql(&format!("CREATE DATABASE {}", rig.database)).await.unwrap();
    rig.client = connect(other.address(), &rig.database).await;
    rig.sql(&format!("{ORDERS} DELETE FROM orders WHERE id = 1")).await;
    rig.sql(&format!("CREATE PUBLICATION {name} FOR TABLE orders")).await;
    rig.sql(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")).await;
    proxy.redirect(other.address());

    let expected = json!([["delete", order(1, "tea"), null, "resync"]]);
    assert_eq!(pairs(&rig.events("orders", 3).await[2..]), expected);
    assert!(rig.broker.logs().contains("the server is another one"));
}

#[tokio::test]
async fn a_copy_of_ten_thousand_rows_arrives_once_after_a_kill_midway() {
    let mut rig = Rig::new("CREATE TABLE orders (id int PRIMARY KEY)").await;
    let proxy = rig.through_proxy().await;
    rig.follow(&["orders"]).await;
    let midway = proxy.ration(200_000);
    let lines: String = (0..10_000).map(|id| format!("{id}\n")).collect();
    let mut copy = Box::pin(rig.client.copy_in("COPY orders FROM STDIN").await.unwrap());
    copy.send(Bytes::from(lines)).await.unwrap();
    copy.as_mut().finish().await.unwrap();
    midway.await.unwrap();
    assert!(rig.broker.copied_events("orders").await.is_empty());
    rig.broker.kill();
    proxy.cut();
    proxy.release();
    rig.broker.restart().await.unwrap();
    rig.assert_equal("orders").await;
    rig.broker.restart().await.unwrap();
    rig.catch_up().await;
    let events = rig.events("orders", 10_000).await;
    assert_eq!(events.len(), 10_000);
    assert!(events.iter().all(|event| event["tx"]["size"] == 10_000 && event["cause"].is_null()));
}

#[tokio::test]
async fn a_table_that_is_reloaded_just_after_the_snapshot_never_looks_empty() {
    let mut rig = Rig::following(ORDERS, &["orders"]).await;
    rig.broker.delete("/v1/sources/shop").await.ok();
    let proxy = rig.through_proxy().await;
    let locking = proxy.trap(Catch::Request, |sent| sent.windows(10).any(|at| at == b"LOCK TABLE"));
    let url = rig.url("postgres", "?sslmode=disable");
    rig.try_follow(&url, json!([{"from": "orders"}])).await.ok();
    locking.await.unwrap();
    rig.sql("TRUNCATE orders; INSERT INTO orders VALUES (1, 'tea'), (2, 'jam')").await;
    proxy.release();
    rig.assert_equal("orders").await;
    let reload = rig.events("orders", 2).await.split_off(2);
    let is_one_transaction = reload.iter().all(|event| event["tx"]["size"] == reload.len());
    assert!(
        is_one_transaction && reload.iter().all(|event| event["cause"].is_null()),
        "{reload:?}"
    );
}

#[tokio::test]
async fn a_crash_of_the_server_loses_and_repeats_nothing() {
    let mut server = Postgres::builder().logical().start().await.unwrap();
    let mut rig = Rig::on(&server, TestBroker::start().await, ORDERS).await;
    rig.follow(&["orders"]).await;
    rig.sql("DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (3, 'oil')").await;
    rig.events("orders", 4).await;
    server.restart().await.unwrap();
    rig.client = connect(rig.address, &rig.database).await;
    rig.sql("DELETE FROM orders WHERE id = 3").await;
    rig.assert_equal("orders").await;
    let expected = json!([["delete", order(3, "oil"), null, null]]);
    assert_eq!(pairs(&rig.events("orders", 5).await[4..]), expected);
}

#[tokio::test]
async fn snapshots_and_the_stream_meet_with_no_gap_or_repeat_under_load() {
    let setup = "CREATE TABLE counts (id int PRIMARY KEY, n int);
        INSERT INTO counts SELECT generate_series(0, 4), 0";
    let rig = Rig::new(setup).await;
    let writer = connect(rig.address, &rig.database).await;
    let load = async {
        for id in (0..5).cycle() {
            writer.execute("UPDATE counts SET n = n + 1 WHERE id = $1", &[&id]).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    };
    let copy = async {
        rig.follow(&["counts"]).await;
        let resync = json!({"tables": ["counts"], "resync": true});
        rig.broker.source_action("shop", "resume", resync).await.ok();
        rig.catch_up().await;
    };
    tokio::select! {
        () = load => {}
        () = copy => {}
    }
    writer.batch_execute("").await.unwrap();
    rig.assert_equal("counts").await;
    let mut last = HashMap::new();
    for event in rig.events("counts", 10).await {
        let n = event["after"]["n"].as_u64().unwrap();
        let earlier = last.insert(event["key"].to_string(), n);
        assert!(
            earlier.is_none_or(|earlier| earlier + 1 == n) && event["cause"].is_null(),
            "{event}"
        );
    }
}
