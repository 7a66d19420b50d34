//! What each kind of statement becomes.

use super::*;

#[tokio::test]
async fn changes_come_as_whole_pairs_in_whole_transactions() {
    let setup = format!("{ORDERS} CREATE TABLE notes (id int PRIMARY KEY)");
    let rig = Rig::following(&setup, &["public.orders", "notes"]).await;
    rig.sql("BEGIN; DELETE FROM orders; ROLLBACK").await;
    rig.sql("UPDATE orders SET item = 'ham' WHERE id = 1; INSERT INTO notes VALUES (1)").await;
    rig.sql("DELETE FROM orders WHERE id = 2").await;
    rig.sql("UPDATE orders SET id = 2 WHERE id = 1").await;
    rig.sql("TRUNCATE orders; INSERT INTO orders VALUES (3, 'oil')").await;

    let events = rig.events("orders", 8).await;
    let expected = json!([
        ["insert", null, order(1, "tea"), null],
        ["insert", null, order(2, "jam"), null],
        ["update", order(1, "tea"), order(1, "ham"), null],
        ["delete", order(2, "jam"), null, null],
        ["delete", order(1, "ham"), null, null],
        ["insert", null, order(2, "ham"), null],
        ["delete", order(2, "ham"), null, null],
        ["insert", null, order(3, "oil"), null],
    ]);
    assert_eq!(pairs(&events), expected);
    let same = |a: &Value, b: &Value| a["tx"]["id"] == b["tx"]["id"];
    let sizes: Vec<_> = events.chunk_by(same).map(<[_]>::len).collect();
    assert_eq!(sizes, [2, 1, 1, 2, 2]);
    assert!(same(&events[2], &rig.events("notes", 1).await[0]));
    let [there, here] = ["source_committed_at", "committed_at"].map(|at| events[2][at].as_str());
    assert!(events[1]["committed_at"].as_str() < there && there <= here, "{}", events[2]);
}

#[tokio::test]
async fn large_values_that_an_update_leaves_alone_are_in_both_images() {
    let setup = "
        CREATE TABLE docs (id int PRIMARY KEY, n int, t text, j jsonb, b bytea, a text[]);
        CREATE TABLE long_keys (id text PRIMARY KEY, n int);
        ALTER TABLE long_keys ALTER id SET STORAGE EXTERNAL;
        CREATE VIEW noise AS SELECT string_agg(md5(i::text), '') s FROM generate_series(1, 3200) i;
        INSERT INTO long_keys SELECT left(s, 2300), 0 FROM noise;";
    let rig = Rig::following(setup, &["docs", "long_keys"]).await;
    let noise = &rig.sql("SELECT s FROM noise").await[0];
    rig.sql(
        "INSERT INTO docs SELECT 1, 0, s, to_jsonb(s), decode(s, 'base64'), ARRAY[s] FROM noise;
         UPDATE docs SET n = 1",
    )
    .await;
    rig.sql("UPDATE docs SET n = 2").await;
    rig.sql("UPDATE docs SET id = 2; UPDATE long_keys SET n = 1").await;

    let doc = |id, n| json!({"id": id, "n": n, "t": noise, "j": noise, "b": noise, "a": [noise]});
    let events = rig.events("long_keys", 2).await;
    assert_eq!(events[1]["after"], json!({"id": noise[..2300], "n": 1}));
    let events = rig.events("docs", 4).await;
    let expected = json!([
        ["update", doc(1, 1), doc(1, 2), null],
        ["delete", doc(1, 2), null, null],
        ["insert", null, doc(2, 2), null],
    ]);
    assert!(pairs(&events[events.len() - 3..]) == expected);
}

#[tokio::test]
async fn a_partitioned_table_is_one_table_whatever_its_partitions_do() {
    let setup = "
        CREATE TABLE orders (id int PRIMARY KEY, item text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (item text, id int PRIMARY KEY);
        ALTER TABLE orders ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
        CREATE TABLE late (id int PRIMARY KEY, item text);
        INSERT INTO late VALUES (21, 'oil');
        INSERT INTO orders VALUES (1, 'tea'), (2, 'jam');";
    let rig = Rig::following(setup, &["orders"]).await;
    rig.sql("UPDATE orders SET id = 11 WHERE id = 1").await;
    rig.sql("TRUNCATE low; ALTER TABLE orders ATTACH PARTITION late FOR VALUES FROM (20) TO (30)")
        .await;
    rig.assert_equal("orders").await;
    let events = rig.events("orders", 6).await;
    let moved =
        json!([["delete", order(1, "tea"), null, null], ["insert", null, order(11, "tea"), null]]);
    assert_eq!(pairs(&events[2..4]), moved);
    assert!(events[4..].iter().all(|event| event["cause"] == "resync"));
}

#[tokio::test]
async fn other_replica_identities_and_inherited_tables_are_followed_by_their_own_rows() {
    let setup = "
        CREATE TABLE whole (id int, item text);
        ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE child () INHERITS (whole);
        CREATE TABLE indexed (id int NOT NULL, item text);
        CREATE UNIQUE INDEX by_id ON indexed (id) INCLUDE (item);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_id;
        INSERT INTO child VALUES (1, 'of the child');";
    let rig = Rig::new(setup).await;
    let tables = json!([{"from": "whole", "key": ["id"]}, {"from": "indexed"}]);
    rig.try_follow(&rig.url("postgres", ""), tables).await.ok();
    rig.catch_up().await;
    for table in ["whole", "indexed"] {
        rig.sql(&format!("INSERT INTO {table} VALUES (1, 'tea'), (2, 'jam')")).await;
        rig.sql(&format!(
            "UPDATE {table} SET id = 3 WHERE id = 1; DELETE FROM {table} WHERE id = 2"
        ))
        .await;
        assert_eq!(rig.events(table, 5).await.len(), 5);
        assert_eq!(rig.broker.copied_rows(table).await, json!([order(3, "tea")]));
    }
}

#[tokio::test]
async fn the_slot_advances_while_only_another_database_is_busy() {
    let rig = Rig::following(ORDERS, &["orders"]).await;
    let noise = format!("CREATE TABLE {} AS SELECT generate_series(1, 1000)", rig.database);
    shared_server().await.sql(&noise).await.unwrap();
    let end = &rig.sql("SELECT pg_current_wal_flush_lsn()").await[0];
    let passed = format!("confirmed_flush_lsn >= '{end}'");
    wait_until("the slot advances", async || (rig.slots(&passed).await == ["t"]).then_some(()))
        .await;
    let source = rig.broker.source("shop").await;
    assert_eq!(source["phase"], "streaming");
    assert!(source["lag_bytes"].is_u64(), "{source}");
}

#[tokio::test]
async fn deleting_the_source_drops_its_slot_and_its_publication() {
    let rig = Rig::following(ORDERS, &["orders"]).await;
    assert_eq!(rig.sql("SELECT pubname FROM pg_publication").await, rig.slots("slot_name").await);
    assert_eq!(rig.slots("1").await.len(), 1);
    rig.broker.delete("/v1/sources/shop").await.ok();
    assert!(rig.slots("1").await.is_empty());
    assert!(rig.sql("SELECT 1 FROM pg_publication").await.is_empty());
}

#[tokio::test]
async fn rows_that_share_a_key_for_part_of_a_transaction_are_not_lost() {
    let setup = "CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, item text);
        CREATE TABLE keyless (id int, item text);
        ALTER TABLE deferred REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL;
        INSERT INTO deferred VALUES (1, 'tea'), (2, 'jam'); INSERT INTO keyless TABLE deferred";
    let rig = Rig::new(setup).await;
    let tables = json!([{"from": "deferred", "key": ["id"]}, {"from": "keyless", "key": ["id"]}]);
    rig.try_follow(&rig.url("postgres", ""), tables).await.ok();
    rig.catch_up().await;
    rig.sql("INSERT INTO keyless VALUES (3, 'oil'); UPDATE keyless SET item = 'ale' WHERE id = 3")
        .await;
    rig.sql("DELETE FROM keyless WHERE id = 3").await;
    rig.assert_equal("keyless").await;
    assert!(rig.events("keyless", 5).await.iter().all(|event| event["cause"].is_null()));

    rig.sql(
        "UPDATE deferred SET id = id + 1;
         INSERT INTO keyless VALUES (1, 'ham'); DELETE FROM keyless WHERE item = 'tea'",
    )
    .await;
    rig.assert_equal("deferred").await;
    rig.assert_equal("keyless").await;
}

#[tokio::test]
async fn a_transaction_past_the_limits_arrives_whole_with_its_old_rows() {
    let broker = TestBroker::with_config("[limits]\ntransaction_rows = 10").await;
    let rig = Rig::on(shared_server().await, broker, ORDERS).await;
    rig.follow(&["orders"]).await;
    rig.sql(
        "INSERT INTO orders SELECT generate_series(3, 30), 'oil'; UPDATE orders SET item = 'ham';
         TRUNCATE orders; INSERT INTO orders VALUES (1, 'ale')",
    )
    .await;
    rig.assert_equal("orders").await;
    let events = rig.events("orders", 4).await;
    assert_eq!(fold(&events), [&order(1, "ale")]);
    assert!(events.iter().all(|event| event["cause"].is_null()));
}

#[tokio::test]
async fn a_copy_with_history_keeps_the_versions_that_the_server_has_forgotten() {
    let rig = Rig::new(ORDERS).await;
    let tables = json!([{"from": "orders", "history": "target"}]);
    rig.try_follow(&rig.url("postgres", ""), tables).await.ok();
    rig.catch_up().await;
    rig.sql("UPDATE orders SET item = 'ham' WHERE id = 1; DELETE FROM orders WHERE id = 2").await;
    rig.catch_up().await;
    let all = rig.broker.sql("SELECT id, item FROM orders FOR SYSTEM_TIME ALL").await;
    assert_eq!(all["rows"], json!([order(1, "tea"), order(1, "ham"), order(2, "jam")]));
}
