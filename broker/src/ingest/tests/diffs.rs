//! Comparing whole tables.

use super::*;

fn counts(inserted: u64, updated: u64, deleted: u64, unchanged: u64) -> Counts {
    Counts { table: "t".to_owned(), inserted, updated, deleted, unchanged }
}

#[test]
fn a_diff_emits_only_what_differs_in_whatever_order_the_rows_come() {
    let mut shop = Shop::new();
    assert!(shop.sink.needs_diff(&shop.t));
    assert_eq!(shop.compare(&rows(1..=3, "a"), Some(1)), Ok(counts(3, 0, 0, 0)));
    assert!(!shop.sink.needs_diff(&shop.t));

    let theirs = [row(4, "a"), row(3, "b"), json!({"v": "a", "id": 1})];
    assert_eq!(shop.compare(&theirs, Some(2)), Ok(counts(1, 1, 1, 1)));
    let events = shop.events_after(3);
    assert_eq!(each(&events, "/before"), json!([null, row(3, "a"), row(2, "a")]));
    assert_eq!(each(&events, "/after"), json!([row(4, "a"), row(3, "b"), null]));
    assert_eq!(each(&events, "/cause"), json!(["scan", "scan", "scan"]));
    assert_eq!(events[2]["tx"], json!({"id": events[0]["position"], "index": 2, "size": 3}));

    let head = shop.test.store().head().position;
    assert_eq!(shop.compare(&theirs, Some(3)), Ok(counts(0, 0, 0, 3)));
    assert_eq!((shop.test.store().head().position, shop.progress()), (head, Some(3)));
}

#[test]
fn a_diff_that_is_dropped_applies_nothing() {
    let mut shop = Shop::with(|limits| limits.transaction_rows = 4);
    shop.write(&rows(1..=3, "a"), 1);
    assert_eq!(shop.compare(&rows(3..=20, "b"), None), Ok(counts(17, 1, 2, 0)));
    assert!(!shop.test.store().has_staged());
    let shop = shop.restart();
    assert_eq!((shop.rows(), shop.progress()), (json!(rows(1..=3, "a")), Some(1)));
    assert!(shop.sink.needs_diff(&shop.t));
}

#[test]
fn a_large_diff_comes_in_marked_parts() {
    let mut shop = Shop::with(|limits| limits.transaction_rows = 400);
    shop.compare(&rows(1..=1000, "a"), Some(1)).unwrap();
    let theirs = [rows(501..=600, "b"), rows(601..=1500, "a")].concat();
    assert_eq!(shop.compare(&theirs, Some(2)), Ok(counts(500, 100, 500, 400)));
    assert_eq!(each(&shop.events_after(1000), "/tx/partial"), json!(vec![true; 1100]));
    assert_eq!((shop.rows(), shop.progress()), (json!(theirs), Some(2)));
    assert!(!shop.test.store().has_staged());
}

#[test]
fn a_key_that_comes_twice_is_refused_whether_or_not_we_have_it() {
    let mut shop = Shop::new();
    shop.compare(&[row(1, "a")], Some(1)).unwrap();
    for id in [1, 2] {
        let theirs = [rows(1..=1000, "a"), vec![row(id, "b")]].concat();
        let key = format!(r#"with the key {{"id":{id}}}"#);
        assert_refused(shop.compare(&theirs, Some(2)), ErrorCode::Conflict, &key);
        assert_eq!((shop.rows(), shop.progress()), (json!([row(1, "a")]), Some(1)));
        assert!(!shop.test.store().has_staged());
    }
}

#[test]
fn a_diff_of_two_tables_is_one_transaction_and_leaves_a_third_alone() {
    let mut shop = Shop::new();
    let [a, b] = ["a", "b"].map(|to| shop.shape(&mapping(to), &[]).unwrap());
    shop.write(&[row(1, "a")], 1);
    shop.test.runtime.block_on(async {
        let mut reconcile = shop.sink.reconcile(TxInfo::default()).await.unwrap();
        for (target, row) in [(&a, r#"{"id":1}"#), (&b, r#"{"id":1}"#), (&a, r#"{"id":2}"#)] {
            reconcile.table(target).unwrap();
            reconcile.row(row).unwrap();
        }
        reconcile.finish().await.unwrap().apply(&2, None).await.unwrap();
    });
    let events = shop.events_after(1);
    assert_eq!(each(&events, "/table"), json!(["a", "b", "a"]));
    assert_eq!(each(&events, "/tx/size"), json!([3, 3, 3]));
    assert_eq!([&a, &b, &shop.t].map(|it| shop.sink.needs_diff(it)), [false, false, true]);
}

#[test]
fn history_by_our_clock_begins_after_the_first_diff_whose_rows_are_discovered() {
    for most_rows in [2, 100] {
        let mut shop = Shop::with(|limits| limits.transaction_rows = most_rows);
        let versioned = Mapping { history: HistoryMode::Target, ..mapping("t") };
        shop.t = shop.shape(&versioned, &[("v", Type::String)]).unwrap();
        shop.compare(&rows(1..=3, "a"), Some(1)).unwrap();
        shop.compare(&[row(1, "b")], Some(2)).unwrap();
        let all = shop.test.try_sql("SELECT id, v, row_start FROM t FOR SYSTEM_TIME ALL");
        let all = json!(all.unwrap().rows);
        let all = all.as_array().unwrap();
        assert_eq!(each(all, "/v"), json!(["a", "b", "a", "a"]));
        assert_eq!(all[0]["row_start"], all[3]["row_start"]);
    }
}
