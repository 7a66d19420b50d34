//! A source's transactions, whole and in parts.

use std::pin::pin;
use std::task::Poll;

use super::*;

#[test]
fn a_transaction_is_one_of_ours_with_whole_images_and_its_origin() {
    let mut shop = Shop::new();
    shop.write(&rows(1..=2, "a"), 1);
    shop.ingest.begin(TxInfo { source_committed_at: Some(at(60)), ..TxInfo::default() });
    shop.put(&[row(1, "b")]);
    shop.change(Some(&json!({"id":2})), None);
    shop.change(Some(&json!({"id":9})), None);
    shop.commit(2);

    let events = shop.test.events();
    assert_eq!(each(&events, "/before"), json!([null, null, row(1, "a"), row(2, "a")]));
    assert_eq!(events[3]["tx"], json!({"id": events[2]["position"], "index": 1, "size": 2}));
    assert_eq!(events[3]["origin"], json!({"application": "shop"}));
    let time = "1970-01-01T00:01:00.000000Z";
    assert_eq!(each(&events, "/source_committed_at"), json!([null, null, time, time]));
    assert_eq!(shop.restart().test.events(), events);
}

#[test]
fn progress_without_changes_is_durable_takes_no_position_and_never_turns_time_back() {
    let mut shop = Shop::new();
    let head = shop.test.store().head().position;
    shop.test.runtime.block_on(async {
        shop.ingest.advance(&1, Some(at(20))).await.unwrap();
        shop.ingest.advance(&2, Some(at(10))).await.unwrap();
        shop.ingest.flush().await.unwrap();
    });
    let shop = shop.restart();
    assert_eq!((shop.position(), shop.ingest.complete_through()), (Some(2), Some(at(20))));
    assert_eq!(shop.test.store().head().position, head);
    assert_refused(shop.ingest.position::<String>(), ErrorCode::Conflict, "create it again");
}

#[test]
fn our_clock_never_restarts_before_a_time_that_a_source_is_complete_through() {
    let mut shop = Shop::new();
    shop.test.clocks.pass(100);
    let now = shop.test.store().clock.now();
    shop.test.runtime.block_on(async {
        shop.ingest.advance(&1, Some(now)).await.unwrap();
        shop.ingest.flush().await.unwrap();
    });
    shop.test.clocks.step_wall(-100);
    assert!(shop.restart().test.store().clock.now() >= now);
}

#[test]
fn a_source_with_bulky_progress_waits_for_the_writer() {
    let mut shop = Shop::new();
    let bulky = |number: u64| (number, "x".repeat(1 << 20));
    for number in 1..=8 {
        shop.test.runtime.block_on(shop.ingest.advance(&bulky(number), None)).unwrap();
    }
    let (synced, _): (u64, String) = shop.ingest.position().unwrap().unwrap();
    assert!(synced >= 4, "only {synced} of 8 are synced");
}

#[test]
fn a_transaction_at_the_limit_is_whole_and_one_past_it_comes_in_marked_parts() {
    let mut shop = Shop::with(|limits| limits.transaction_rows = 3);
    shop.write(&rows(1..=3, "a"), 1);
    assert_eq!(each(&shop.test.events(), "/tx/partial"), json!([null, null, null]));

    shop.begin();
    shop.put(&rows(1..=7, "b"));
    assert!(shop.test.store().has_staged());
    assert_eq!(shop.rows(), json!(rows(1..=3, "a")));
    shop.commit(2);
    let events = shop.events_after(3);
    assert_eq!(each(&events, "/after"), json!(rows(1..=7, "b")));
    assert_eq!(each(&events, "/tx/size"), json!([3, 3, 3, 3, 3, 3, 1]));
    assert_eq!(each(&events, "/tx/partial"), json!(vec![true; 7]));
    assert_eq!((shop.position(), shop.test.store().has_staged()), (Some(2), false));
}

#[test]
fn small_changes_whose_old_rows_pass_the_limit_come_in_parts_and_in_order() {
    let mut shop = Shop::with(|limits| limits.transaction_bytes = 2000);
    let old = rows(1..=6, &"x".repeat(900));
    old.chunks(1).for_each(|one| shop.write(one, 1));
    shop.begin();
    shop.put(&rows(1..=6, "b"));
    shop.test.runtime.block_on(shop.ingest.commit(&2, None)).unwrap();
    shop.write(&[row(6, "c")], 3);

    let events = shop.events_after(6);
    assert_eq!(each(&events[..6], "/before"), json!(old));
    assert_eq!(each(&events, "/tx/partial"), json!([true, true, true, true, true, true, null]));
    assert_eq!((&events[6]["before"], shop.position()), (&row(6, "b"), Some(3)));
}

#[test]
fn parts_that_a_crash_cut_short_are_finished_once_by_the_next_attempt() {
    let mut shop = Shop::with(|limits| limits.transaction_rows = 2);
    shop.run(async |ingest, _| ingest.advance(&1, None).await);
    shop.ingest.begin(TxInfo { source_committed_at: Some(at(5)), ..TxInfo::default() });
    shop.put(&rows(1..=60, "a"));
    shop.test.runtime.block_on(async {
        let mut commit = pin!(shop.ingest.commit(&2, Some(at(5))));
        let has_begun = || shop.test.store().source_state(SOURCE).applying.is_some();
        let until_begun = std::future::poll_fn(|context| match has_begun() {
            true => Poll::Ready(Ok(())),
            false => commit.as_mut().poll(context),
        });
        until_begun.await.unwrap();
    });
    let shop = shop.restart_and_look(|test| {
        assert!((2..60).contains(&test.events().len()));
        let state = test.store().source_state(SOURCE);
        assert_eq!((state.progress.as_ref().unwrap().get(), state.complete_through), ("1", None));
    });
    let events = shop.test.events();
    assert_eq!(each(&events, "/after"), json!(rows(1..=60, "a")));
    assert_eq!(each(&events, "/source_committed_at"), json!(vec![at(5); 60]));
    assert_eq!((shop.position(), shop.ingest.complete_through()), (Some(2), Some(at(5))));
    assert!(!shop.test.store().has_staged());
}

#[test]
fn a_transaction_that_is_not_committed_leaves_nothing_however_large() {
    let mut shop = Shop::with(|limits| limits.transaction_rows = 2);
    shop.begin();
    shop.put(&rows(1..=9, "a"));
    shop.write(&[row(10, "b")], 1);
    assert!(!shop.test.store().has_staged());

    // What a killed broker leaves.
    shop.test.store().stage(SOURCE, 0, b"changes").unwrap();
    let shop = shop.restart_and_look(|test| assert!(!test.store().has_staged()));
    assert_eq!(each(&shop.test.events(), "/after"), json!([row(10, "b")]));
}

#[test]
fn truncate_deletes_the_stored_rows_and_the_transactions_own_but_not_later_ones() {
    for most_rows in [2, 100] {
        let mut shop = Shop::with(|limits| limits.transaction_rows = most_rows);
        let other = shop.ingest.add_copy("other".to_owned(), "other".to_owned());
        shop.run(async |ingest, _| ingest.shape(other, shape(&[(2, "v", Type::String)])).await);
        shop.write(&rows(1..=2, "a"), 1);
        shop.begin();
        let cells = shop.cells(&row(1, "a"));
        shop.run(async |ingest, _| ingest.push(other, Change::Insert(&cells)).await);
        shop.put(&rows(2..=4, "b"));
        shop.change(None, None);
        shop.put(&[row(1, "c")]);
        shop.commit(2);

        let mut deletes = shop.test.events();
        deletes.retain(|event| event["op"] == "delete");
        deletes.sort_by_key(|event| event["key"]["id"].as_u64());
        let old = json!([row(1, "a"), row(2, "b"), row(3, "b"), row(4, "b")]);
        assert_eq!((each(&deletes, "/before"), shop.rows()), (old, json!([row(1, "c")])));
        assert!(shop.test.row("other", 1).is_some());
    }
}

#[test]
fn truncate_reaches_every_page_of_a_large_table() {
    let mut shop = Shop::new();
    shop.write(&rows(1..=8200, "a"), 1);
    shop.begin();
    shop.change(None, None);
    shop.commit(2);
    assert_eq!(shop.rows(), json!([]));
}

#[test]
fn a_moved_row_is_a_delete_and_an_insert_that_keeps_its_unsent_values() {
    let mut shop = Shop::new();
    shop.write(&[row(1, "large")], 1);
    shop.begin();
    shop.change(Some(&json!({"id": 1})), Some(&row(2, UNCHANGED)));
    shop.commit(2);
    let events = shop.events_after(1);
    assert_eq!(each(&events, "/before"), json!([row(1, "large"), null]));
    assert_eq!(each(&events, "/after"), json!([null, row(2, "large")]));
    assert_ne!(events[0]["row_id"], events[1]["row_id"]);
    assert!(shop.test.store().source_state(SOURCE).stale.is_empty());
}

#[test]
fn a_put_that_needs_a_row_that_we_lack_invents_nothing_and_asks_for_a_comparison() {
    let mut shop = Shop::new();
    shop.write(&[row(1, UNCHANGED)], 1);
    let shop = shop.restart();
    assert_eq!((shop.rows(), shop.test.store().source_state(SOURCE).stale.len()), (json!([]), 1));
}

#[test]
fn a_row_that_does_not_fit_fails_its_table_by_its_key_and_the_position_goes_on() {
    let mut shop = Shop::new();
    shop.write(&[row(1, "a"), json!({"id": 2, "v": 5}), row(3, "c")], 1);
    let shop = shop.restart();
    let status = shop.status();
    assert_eq!(
        (status.state, shop.position(), shop.rows()),
        (TableState::Failed, Some(1), json!([row(1, "a")]))
    );
    assert_refused::<()>(
        Err(status.error.unwrap()),
        ErrorCode::Invalid,
        r#"the row {"id":2} of t"#,
    );
}
