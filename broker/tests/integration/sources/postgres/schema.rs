//! Our tables stay equal to the source's through DDL, of which the stream says nothing.

use super::*;

#[tokio::test]
async fn changes_around_added_and_dropped_columns_all_arrive_in_order() {
    let rig = Rig::following(ORDERS, &["orders"]).await;
    rig.pause().await;
    rig.sql("UPDATE orders SET item = 'ham' WHERE id = 1").await;
    rig.sql(
        "INSERT INTO orders VALUES (3, 'oil'); ALTER TABLE orders ADD count int;
         UPDATE orders SET count = 1 WHERE id = 2",
    )
    .await;
    rig.sql("ALTER TABLE orders DROP item; UPDATE orders SET count = 2 WHERE id = 2").await;
    rig.resume().await;
    rig.assert_equal("orders").await;
    let events = rig.events("orders", 6).await;
    let afters: Value = events[2..].iter().map(|event| event["after"].clone()).collect();
    let expected = json!([
        order(1, "ham"),
        {"id": 3, "item": "oil", "count": null},
        {"id": 2, "item": "jam", "count": 1},
        {"id": 2, "count": 2},
    ]);
    assert_eq!(afters, expected);
}

#[tokio::test]
async fn rewritten_renamed_and_relabelled_values_are_found() {
    let setup = "CREATE TYPE mood AS ENUM ('fine');
        CREATE TABLE a (id int PRIMARY KEY, v int); CREATE TABLE b (LIKE a INCLUDING ALL);
        CREATE TABLE c (LIKE a INCLUDING ALL); CREATE TABLE d (id int PRIMARY KEY, v mood[]);
        INSERT INTO a VALUES (1, 1); INSERT INTO b TABLE a; INSERT INTO c TABLE a;
        INSERT INTO d VALUES (1, '{fine}')";
    let rig = Rig::following(setup, &["a", "b", "c", "d"]).await;
    rig.sql(
        "ALTER TABLE a ALTER v TYPE int USING v * 100; ALTER TABLE b ALTER v TYPE text;
         ALTER TABLE c RENAME v TO w; ALTER TYPE mood RENAME VALUE 'fine' TO 'good'",
    )
    .await;
    rig.catch_up().await;
    let expected = [
        ("a", json!({"id": 1, "v": 100})),
        ("b", json!({"id": 1, "v": "1"})),
        ("c", json!({"id": 1, "w": 1})),
        ("d", json!({"id": 1, "v": ["good"]})),
    ];
    for (table, row) in expected {
        assert_eq!(rig.broker.copied_rows(table).await, json!([row]));
    }
}

#[tokio::test]
async fn a_table_that_is_added_later_is_copied_and_followed() {
    let setup =
        format!("{ORDERS} CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)");
    let rig = Rig::following(&setup, &["orders"]).await;
    rig.follow(&["orders", "notes"]).await;
    rig.sql("INSERT INTO notes VALUES (2)").await;
    let expected = json!([["insert", null, {"id": 1}, null], ["insert", null, {"id": 2}, null]]);
    assert_eq!(pairs(&rig.events("notes", 2).await), expected);
    assert_eq!(rig.events("orders", 2).await.len(), 2);
}

#[tokio::test]
async fn partitions_that_came_and_went_unseen_leave_no_wrong_row() {
    let table = |name: &str| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, item text) PARTITION BY LIST (id);
             CREATE TABLE {name}1 PARTITION OF {name} FOR VALUES IN (1);
             INSERT INTO {name} VALUES (1, 'tea');"
        )
    };
    let rig = Rig::following(&["a", "b", "c"].map(table).concat(), &["a", "b", "c"]).await;
    rig.pause().await;
    rig.sql("CREATE TABLE a2 PARTITION OF a FOR VALUES IN (2); INSERT INTO a VALUES (2, 'jam')")
        .await;
    rig.sql("DROP TABLE a2; ALTER TABLE b DETACH PARTITION b1").await;
    rig.sql("UPDATE b1 SET item = 'ham'; UPDATE c SET item = 'ham'").await;
    rig.sql("ALTER TABLE b ATTACH PARTITION b1 FOR VALUES IN (1)").await;
    rig.resume().await;
    for table in ["a", "b", "c"] {
        rig.assert_equal(table).await;
    }
    assert_eq!(rig.events("c", 2).await[1]["cause"], Value::Null);
}

#[tokio::test]
async fn what_changed_while_a_table_was_unlogged_is_found() {
    let setup = format!("{ORDERS} CREATE PUBLICATION erstwhile_shop FOR ALL TABLES");
    let rig = Rig::following(&setup, &["orders"]).await;
    rig.sql("ALTER TABLE orders SET UNLOGGED; DELETE FROM orders; ALTER TABLE orders SET LOGGED")
        .await;
    rig.assert_equal("orders").await;
}

#[tokio::test]
async fn a_replica_of_a_copy_follows_its_migrations() {
    let (rig, replica) = tokio::join!(Rig::new(ORDERS), TestBroker::start());
    let tables = json!([{"from": "orders", "history": "target"}]);
    rig.try_follow(&rig.url(Postgres::ADMIN, ""), tables).await.ok();
    rig.catch_up().await;
    let tables = json!([{"from": "orders", "history": "source"}]);
    let settings = json!({"kind": "erstwhile", "url": rig.broker.url(), "tables": tables});
    replica.put_source("up", settings).await;
    replica.wait_for_catch_up("up").await;

    for statements in [
        "ALTER TABLE orders RENAME item TO goods; UPDATE orders SET goods = 'ham' WHERE id = 1",
        "ALTER TABLE orders ALTER id TYPE bigint; INSERT INTO orders VALUES (3000000000, 'oil')",
        "ALTER TABLE orders ADD count int DEFAULT 5",
        "ALTER TABLE orders ADD n serial",
        "ALTER TABLE orders ALTER count TYPE text; DELETE FROM orders WHERE id = 2",
        "ALTER TABLE orders DROP n; UPDATE orders SET count = 'many' WHERE id = 1",
    ] {
        rig.sql(statements).await;
        rig.catch_up().await;
    }
    rig.assert_equal("orders").await;
    replica.wait_for_catch_up("up").await;

    let seen = async |broker: &TestBroker| {
        let events = broker.copied_events("orders").await.into_iter();
        let fields = ["op", "before", "unknown_before", "after"];
        let events: Vec<_> = events.map(|event| fields.map(|it| event[it].clone())).collect();
        let all = "SELECT id, goods, count, row_start, row_end FROM orders FOR SYSTEM_TIME ALL";
        (events, broker.sql(all).await["rows"].take())
    };
    assert_eq!(seen(&replica).await, seen(&rig.broker).await);
}
