//! Starts with the wall clock wrong, and after a real outage.

use erstwhile_schemas::{ErrorCode, ImageMode, SubscriptionSettings};
use serde_json::{Value, json};

use crate::clock::TimeSource;
use crate::feed::Selection;
use crate::store::SubscriptionRecord;
use crate::testing::TestBroker;

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 24 * HOUR;

/// A row, an image, two events and a version, each of which lasts an hour.
fn filled() -> TestBroker {
    let test = TestBroker::with(|config| config.log_retention = "1h".parse().unwrap());
    test.sql(
        "CREATE TABLE t (id LONG, v LONG, PRIMARY KEY (id)) USING TTL 1 HOURS \
         ENABLE BEFORE IMAGE USING TTL 1 HOURS WITH SYSTEM VERSIONING RETAIN 1 HOURS",
    );
    test.sql("INSERT INTO t VALUES (1, 1)");
    test.sql("UPDATE t SET v = 2 WHERE id = 1");
    test.clocks.pass(1);
    test
}

fn restart_after(test: TestBroker, step_seconds: i64) -> TestBroker {
    test.clocks.step_wall(step_seconds);
    test.restart()
}

fn rows(test: &TestBroker, clause: &str) -> Value {
    json!(test.try_sql(&format!("SELECT v FROM t {clause}")).unwrap().rows)
}

fn assert_has_everything(test: &TestBroker) {
    assert_eq!(rows(test, "WHERE id = 1"), json!([{"v": 2}]));
    assert_eq!(rows(test, "FOR SYSTEM_TIME ALL WHERE id = 1"), json!([{"v": 1}, {"v": 2}]));
    assert_eq!(test.events()[1]["before"], json!({"id": 1, "v": 1}));
}

#[test]
fn a_start_with_the_clock_wrong_and_no_write_leaves_no_trace() {
    for error in [2 * HOUR, YEAR, -YEAR] {
        let test = restart_after(filled(), error);
        test.do_every_chore(7);
        if error > 0 {
            assert_eq!((rows(&test, ""), test.row("t", 1)), (json!([]), None));
            assert_eq!(test.events()[1]["before_state"], "expired");
            let as_of = format!("FOR SYSTEM_TIME AS OF '{}'", test.clocks.wall());
            assert_eq!(rows(&test, &as_of), json!([{"v": 2}]));
            assert_eq!(rows(&test, "FOR SYSTEM_TIME ALL"), json!([{"v": 2}]));
        }
        // Neither a refusal nor a statement that changes nothing is a write.
        let patch = json!([{"op": "patch", "table": "t", "key": {"id": 9}, "patch": {"v": 1}}]);
        assert_eq!(test.write(patch).unwrap_err().code, ErrorCode::NotFound);
        assert_eq!(test.sql("DELETE FROM t WHERE id = 9").changes, 0);
        test.store().close().unwrap();

        let test = restart_after(test, -error);
        assert_has_everything(&test);
        test.clocks.pass(1);
        assert_eq!(
            (test.store().clock.now(), test.store().clock.doubt()),
            (test.clocks.wall(), None)
        );
    }
}

#[test]
fn a_first_start_with_the_clock_wrong_and_no_write_leaves_no_trace() {
    let test = restart_after(TestBroker::new(), YEAR);
    test.store().close().unwrap();
    let test = restart_after(test, -YEAR).restart();
    assert_eq!(test.store().clock.now(), test.clocks.wall());
}

#[test]
fn writes_by_a_wrong_clock_destroy_nothing_else_and_their_time_is_caught_up_with() {
    let test = restart_after(filled(), 2 * HOUR);
    let ahead = test.sql("INSERT INTO t VALUES (2, 0)").committed_at;
    test.sql("ALTER TABLE t (ADD w LONG)");
    test.do_every_chore(7);

    let test = restart_after(test, -2 * HOUR);
    test.do_every_chore(7);
    assert_has_everything(&test);
    assert!(test.sql("INSERT INTO t (id) VALUES (3)").committed_at > ahead);
    let expiry = test.clocks.wall() + "1h".parse().unwrap();
    assert_eq!(test.row("t", 3).unwrap().expires_at, Some(expiry));

    test.clocks.pass(7700);
    test.do_every_chore(7);
    test.clocks.pass(1);
    assert_eq!((test.store().clock.now(), test.store().clock.doubt()), (test.clocks.wall(), None));
    assert!([1, 3].map(|id| test.row("t", id)) == [None, None]);
}

#[test]
fn a_row_that_is_deleted_while_a_wrong_clock_hides_it_does_not_come_back() {
    let test = filled();
    test.sql("INSERT INTO t VALUES (2, 3), (3, 4), (4, 5)");
    let test = restart_after(test, YEAR);
    test.write(json!([{"op": "delete", "table": "t", "key": {"id": 1}}])).unwrap();
    test.sql("DELETE FROM t WHERE id = 2");
    test.sql("DELETE FROM t WHERE v = 4");
    assert_eq!(rows(&restart_after(test, -YEAR), ""), json!([{"v": 5}]));
}

#[test]
fn a_subscription_gets_the_images_that_a_clock_on_trial_hides() {
    let test = restart_after(filled(), YEAR);
    let settings = SubscriptionSettings::new(["t"]).before_images(ImageMode::Required);
    let (subscription, _) = test.broker.subscriptions.put("s", &settings).unwrap();
    let record: &SubscriptionRecord = &subscription.record();
    let (events, outcome) = test.read(Selection::of(record), 1);
    assert_eq!((&events[1]["before"], outcome), (&json!({"id": 1, "v": 1}), Ok(())));
}

#[test]
fn after_a_real_outage_what_has_expired_goes_with_no_operator() {
    let test = restart_after(filled(), 30 * 24 * HOUR);
    let now = test.clocks.wall();
    assert_eq!(rows(&test, &format!("FOR SYSTEM_TIME AS OF '{now}'")), json!([{"v": 2}]));
    assert!(test.sql("CREATE TABLE u (id LONG, PRIMARY KEY (id))").committed_at >= now);
    test.sql("INSERT INTO u VALUES (1)");
    test.clocks.pass(12 * 3600);
    test.do_every_chore(7);
    let test = test.restart();
    assert!(test.store().clock.trusted() < now);

    test.clocks.pass(12 * 3600);
    test.do_every_chore(7);
    test.clocks.pass(1);
    assert_eq!(
        (test.store().clock.trusted(), test.store().clock.doubt()),
        (test.clocks.wall(), None)
    );
    let table = test.store().catalog().named("t").unwrap().clone();
    assert_eq!((test.store().has_rows(&table), test.store().image_bytes(table.id)), (Ok(false), 0));
    assert!(test.store().floor().position >= 5);
}
