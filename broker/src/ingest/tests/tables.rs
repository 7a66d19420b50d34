//! Who may write a source's tables, and how their columns follow.

use super::*;

fn delete_source(shop: &Shop) {
    shop.test.runtime.block_on(shop.ingest.destination.release()).unwrap();
}

#[test]
fn a_sourced_table_refuses_every_local_change_until_it_is_released() {
    let mut shop = Shop::new();
    shop.write(&[row(1, "a")], 1);
    let shop = shop.restart();
    let statements = [
        "INSERT INTO t VALUES (2, 'b')",
        "UPDATE t SET v = 'b' WHERE id = 1",
        "DELETE FROM t WHERE v = 'a'",
        "TRUNCATE TABLE t",
        "ALTER TABLE t (ADD w LONG)",
        "ALTER TABLE t USING TTL 1 DAYS",
        "DROP TABLE t",
    ];
    for statement in statements {
        assert_refused(shop.test.try_sql(statement), ErrorCode::Conflict, "the source shop");
    }
    for op in [
        json!({"op": "put", "table": "t", "row": row(2, "b")}),
        json!({"op": "patch", "table": "t", "key": {"id": 1}, "patch": {"v": "b"}}),
        json!({"op": "delete", "table": "t", "key": {"id": 1}}),
    ] {
        assert_refused(shop.test.write(json!([op])), ErrorCode::Conflict, "the source shop");
    }

    delete_source(&shop);
    assert_eq!((shop.rows(), shop.position()), (json!([row(1, "a")]), None));
    for statement in statements {
        shop.test.try_sql(statement).unwrap();
    }
}

#[test]
fn an_operators_switch_of_images_outlasts_the_sources_next_start() {
    let shop = Shop::new();
    shop.test.sql("ALTER TABLE t DISABLE BEFORE IMAGE");
    let head = shop.test.store().head().position;
    let shop = shop.restart();
    let images = shop.test.store().catalog().named("t").unwrap().definition.image_ttl;
    assert_eq!((images, shop.test.store().head().position), (None, head));
}

#[test]
fn a_table_is_adopted_only_if_it_is_empty_or_a_source_left_it() {
    let mut shop = Shop::new();
    shop.write(&rows(1..=2, "a"), 1);
    shop.test.sql("CREATE TABLE mine (id LONG, PRIMARY KEY (id))");
    shop.test.put("mine", [json!({"id": 1})]);
    for (source, table, words) in [(8, "mine", "has rows"), (9, "t", "follows the source")] {
        shop = Shop::on(shop.stop(), source, settings(&[table]));
        shop.work();
        assert_refused::<()>(Err(shop.status().error.unwrap()), ErrorCode::Conflict, words);
    }
    shop.test.runtime.block_on(destination(&shop.test, SOURCE).release()).unwrap();
    let mut shop = Shop::on(shop.stop(), 10, settings(&["t"]));
    shop.compare(&[row(1, "a"), row(2, "b")]);
    assert_eq!(each(&shop.events_after(3), "/before"), json!([row(2, "a")]));
}

#[test]
fn an_adopted_table_expires_no_row_that_its_source_has() {
    let shop = Shop::new();
    delete_source(&shop);
    shop.test.sql("ALTER TABLE t USING TTL 1 HOURS");
    shop.test.put("t", [row(1, "a")]);
    let mut shop = Shop::on(shop.stop(), SOURCE, settings(&["t"]));
    shop.compare(&rows(1..=2, "a"));
    shop.write(&[row(3, "a")], 2);
    shop.test.clocks.pass(86_400);
    shop.test.expire_rows();
    assert_eq!(shop.rows(), json!(rows(1..=3, "a")));
}

#[test]
fn a_transaction_stays_whole_when_columns_change_within_it_and_a_crash_takes_back_both() {
    let mut shop = Shop::new();
    shop.write(&[row(1, "a")], 1);
    for is_committed in [false, true] {
        shop.begin();
        shop.put(&[row(1, UNCHANGED), row(2, "b")]);
        shop.reshape(shape(&[(2, "w", Type::String)]));
        shop.put(&[json!({"id": 3, "w": "c"})]);
        if is_committed {
            shop.commit(2);
        } else {
            shop.shape = shape(&[(2, "v", Type::String)]);
            shop = shop.restart();
            assert_eq!(shop.test.store().catalog().named("t").unwrap().schema().version, 1);
        }
    }
    let events = shop.events_after(1);
    let after = json!([{"id": 1, "w": "a"}, {"id": 2, "w": "b"}, {"id": 3, "w": "c"}]);
    assert_eq!((each(&events, "/after"), each(&events, "/tx/size")), (after, json!([3, 3, 3])));
}

#[test]
fn an_uncertain_column_is_unknown_in_old_rows_and_never_their_namesakes_value() {
    let mut shop = Shop::new();
    shop.write(&[row(1, "a")], 1);
    let mut uncertain = shop.shape.clone();
    uncertain.columns[1].id = ColumnId::Uncertain;
    shop.reshape(uncertain);
    shop.write(&[row(1, "b")], 2);
    let event = &shop.events_after(1)[0];
    assert_eq!(
        (&event["before"], &event["unknown_before"]),
        (&json!({"id": 1, "v": null}), &json!(["v"]))
    );
}

#[test]
fn a_changed_key_fails_the_table_with_the_way_out_until_it_is_changed_back() {
    let mut shop = Shop::new();
    let before = shop.shape.clone();
    shop.reshape(Shape { key: Key::Enforced(vec![0, 1]), ..before.clone() });
    shop.write(&[row(1, "a")], 1);
    assert_refused::<()>(
        Err(shop.status().error.unwrap()),
        ErrorCode::Conflict,
        "resume shop --tables t --resync",
    );
    assert_eq!(shop.rows(), json!([]));
    shop.reshape(before);
    shop.compare(&[row(1, "a")]);
    assert_eq!((shop.status().state, shop.rows()), (TableState::Running, json!([row(1, "a")])));
}
