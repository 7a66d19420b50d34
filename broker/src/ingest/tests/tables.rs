//! Who may write a source's tables, and how their columns follow.

use super::*;
use crate::sources::sink::release;

fn delete_source(shop: &Shop) {
    shop.test.runtime.block_on(release(&shop.test.broker, SOURCE)).unwrap();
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
    assert_eq!((shop.rows(), shop.progress()), (json!([row(1, "a")]), None));
    for statement in statements {
        shop.test.try_sql(statement).unwrap();
    }
}

#[test]
fn a_sink_writes_nothing_to_a_table_that_it_has_lost() {
    let mut shop = Shop::new();
    shop.shape(&mapping("kept"), &[]).unwrap();
    shop.test.runtime.block_on(shop.sink.keep_only(&["kept"])).unwrap();
    shop.begin();
    shop.put(&[row(1, "a")]);
    assert_refused(shop.commit(1), ErrorCode::Conflict, "t no longer follows");
    assert_eq!((shop.rows(), shop.progress()), (json!([]), None));
    assert!(shop.sink.target("kept").is_ok());
}

#[test]
fn an_operators_switch_of_images_outlasts_the_sources_next_start() {
    let mut shop = Shop::new();
    shop.test.sql("ALTER TABLE t DISABLE BEFORE IMAGE");
    let head = shop.test.store().head().position;
    let t = shop.shape(&mapping("t"), &[("v", Type::String)]).unwrap();
    assert_eq!((t.table.definition.image_ttl, shop.test.store().head().position), (None, head));
}

#[test]
fn a_table_is_adopted_only_if_it_is_empty_or_a_source_left_it() {
    let mut shop = Shop::new();
    shop.write(&rows(1..=2, "a"), 1);
    shop.test.sql("CREATE TABLE mine (id LONG, PRIMARY KEY (id))");
    shop.test.put("mine", [json!({"id": 1})]);
    shop.sink = open(&shop.test, SOURCE + 1);
    let columns = [("v", Type::String)];
    assert_refused(shop.shape(&mapping("mine"), &[]), ErrorCode::Conflict, "has rows");
    assert_refused(shop.shape(&mapping("t"), &columns), ErrorCode::Conflict, "follows the source");

    delete_source(&shop);
    shop.t = shop.shape(&mapping("t"), &columns).unwrap();
    assert!(shop.sink.needs_diff(&shop.t));
    shop.compare(&[row(1, "a"), row(2, "b")], Some(1)).unwrap();
    assert_eq!(each(&shop.events_after(3), "/before"), json!([row(2, "a")]));
}

#[test]
fn an_adopted_table_expires_no_row_that_its_source_has() {
    let mut shop = Shop::new();
    delete_source(&shop);
    shop.test.sql("ALTER TABLE t USING TTL 1 HOURS");
    shop.test.put("t", [row(1, "a")]);
    shop.t = shop.shape(&mapping("t"), &[("v", Type::String)]).unwrap();
    shop.compare(&rows(1..=2, "a"), Some(1)).unwrap();
    shop.write(&[row(3, "a")], 2);
    shop.test.clocks.pass(86_400);
    shop.test.expire_rows();
    assert_eq!(shop.rows(), json!(rows(1..=3, "a")));
}

#[test]
fn a_new_or_retyped_column_needs_a_diff_and_a_dropped_one_does_not() {
    let mut shop = Shop::new();
    shop.compare(&[row(1, "a")], Some(1)).unwrap();
    for (columns, theirs, needs_diff) in [
        (&[("v", Type::String), ("w", Type::Long)][..], json!({"id": 1, "v": "a", "w": 5}), true),
        (&[("w", Type::Long)], json!({"id": 1, "w": 5}), false),
        (&[("w", Type::String)], json!({"id": 1, "w": "5"}), true),
    ] {
        shop.t = shop.shape(&mapping("t"), columns).unwrap();
        assert_eq!(shop.sink.needs_diff(&shop.t), needs_diff, "{columns:?}");
        let theirs = [theirs];
        assert_eq!(shop.compare(&theirs, Some(2)).unwrap().updated, u64::from(needs_diff));
        assert_eq!(shop.rows(), json!(theirs));
    }
}

#[test]
fn a_transaction_stays_whole_when_columns_change_within_it() {
    let mut shop = Shop::new();
    shop.write(&[row(1, "a")], 1);
    shop.begin();
    shop.push(Change::Put(Put { keep: &["v"], ..Put::of(r#"{"id":1}"#) }));
    shop.put(&[row(2, "a")]);
    shop.t = shop.shape(&mapping("t"), &[("w", Type::Long)]).unwrap();
    shop.put(&[json!({"id": 3, "w": 5})]);
    shop.commit(2).unwrap();
    let events = shop.events_after(1);
    let after = json!([{"id": 1, "w": null}, {"id": 2, "w": null}, {"id": 3, "w": 5}]);
    assert_eq!((each(&events, "/after"), each(&events, "/tx/size")), (after, json!([3, 3, 3])));
}

#[test]
fn a_changed_key_is_refused_with_the_way_out() {
    let mut shop = Shop::new();
    let rekeyed = Shape { key: vec!["v".to_owned()], ..shape(&[("v", Type::String)]) };
    let outcome = shop.test.runtime.block_on(shop.sink.shape(&mapping("t"), &rekeyed));
    assert_refused(outcome, ErrorCode::Conflict, "DROP TABLE t");
}

#[test]
fn a_column_that_a_subscription_needs_is_not_dropped() {
    let mut shop = Shop::new();
    let settings = serde_json::from_str(r#"{"tables": ["t"], "filter": "v = 'a'"}"#).unwrap();
    shop.test.broker.subscriptions.put("picky", &settings).unwrap();
    assert_refused(shop.shape(&mapping("t"), &[]), ErrorCode::Conflict, "picky");
}
