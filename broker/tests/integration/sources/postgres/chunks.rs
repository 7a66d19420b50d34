//! First copies and comparisons run in chunks beside the stream, and go on after a kill.

use super::*;

const ROWS: usize = 2_000;
const ROW_BYTES: usize = 8_000;
/// Eight chunks or so. An update of `n` leaves `body` out of the log.
const DOCS: &str = "CREATE TABLE docs (id int PRIMARY KEY, n int, body text);
    ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
    INSERT INTO docs SELECT id, 0, repeat(md5(id::text), 250) FROM generate_series(1, 2000) id";
/// Room for the catalog, the stream, and a chunk that is read twice.
const SPARE_BYTES: usize = 3 << 20;

/// Kills the broker when `midway` has stopped its traffic, and gives how many rows it had done, in
/// events after the first `earlier`.
async fn kill_at(
    rig: &mut Rig,
    midway: impl Future<Output = anyhow::Result<()>>,
    earlier: usize,
    state: &str,
) -> usize {
    midway.await.unwrap();
    let enough = async || {
        let done = rig.broker.changes("tables=docs&start=earliest").await.len() - earlier;
        (done * ROW_BYTES > SPARE_BYTES).then_some(done)
    };
    let done = wait_until("two chunks are applied", enough).await;
    assert_eq!(rig.table_state("docs").await["state"], state);
    let labels = [("source", "shop"), ("table", "docs"), ("state", state)];
    let gauge = rig.broker.metric("erstwhile_source_table_state", &labels).await.unwrap();
    assert_eq!(gauge, Some(1.0));
    rig.broker.kill();
    done
}

/// Starts the broker, and lets it read too little to begin the table again.
async fn finish(rig: &mut Rig, proxy: &Proxy, done: usize) {
    proxy.cut();
    let overdrawn = proxy.ration((ROWS - done) * ROW_BYTES + SPARE_BYTES);
    rig.broker.restart().await.unwrap();
    tokio::select! {
        Ok(()) = overdrawn => panic!("rows were read again, though {done} were done"),
        () = rig.catch_up() => {}
    }
    rig.assert_equal("docs").await;
    assert_eq!(
        rig.sql("SELECT 1 FROM pg_replication_slots WHERE database = current_database()")
            .await
            .len(),
        1
    );
}

/// Kills the broker during a first copy, and gives how many rows it had done.
async fn half_copied() -> (Rig, Proxy, usize) {
    let mut rig = Rig::new(DOCS).await;
    let proxy = rig.through_proxy().await;
    let midway = proxy.ration(ROWS * ROW_BYTES * 2 / 3);
    rig.try_follow(&rig.plain_url(), json!([{"from": "docs"}])).await.ok();
    let done = kill_at(&mut rig, midway, 0, "copying").await;
    (rig, proxy, done)
}

async fn assert_every_row_is_whole(rig: &Rig, rows: usize) {
    let events = rig.broker.copied_events("docs").await;
    assert_eq!(fold(&events).len(), rows);
    for event in events.iter().filter(|event| event["op"] != "delete") {
        assert_eq!(event["after"]["body"].as_str().map(str::len), Some(ROW_BYTES), "{event}");
    }
    assert_eq!(events[0]["tx"]["partial"], true);
}

#[tokio::test]
async fn a_first_copy_goes_on_after_a_kill_and_every_row_is_whole() {
    let (mut rig, proxy, done) = half_copied().await;
    rig.sql("UPDATE docs SET n = 1 WHERE id % 100 = 0").await;
    rig.sql("DELETE FROM docs WHERE id IN (1, 1999)").await;
    finish(&mut rig, &proxy, done).await;
    assert_every_row_is_whole(&rig, ROWS - 2).await;
}

#[tokio::test]
async fn rows_that_move_across_the_place_of_a_first_copy_arrive_whole() {
    let (mut rig, proxy, _) = half_copied().await;
    rig.sql("UPDATE docs SET id = 0 WHERE id = 1998; UPDATE docs SET id = 2001 WHERE id = 2").await;
    proxy.cut();
    proxy.release();
    rig.broker.restart().await.unwrap();
    rig.assert_equal("docs").await;
    assert_every_row_is_whole(&rig, ROWS).await;
}

#[tokio::test]
async fn a_comparison_goes_on_after_a_kill_and_corrects_each_row_once() {
    let mut rig = Rig::new(DOCS).await;
    let proxy = rig.through_proxy().await;
    rig.follow(&["docs"]).await;
    let midway = proxy.ration(ROWS * ROW_BYTES * 2 / 3);
    rig.sql("ALTER TABLE docs ALTER n TYPE int USING id").await;
    let done = kill_at(&mut rig, midway, ROWS, "comparing").await;
    finish(&mut rig, &proxy, done).await;

    let events = rig.broker.copied_events("docs").await;
    assert_eq!((events.len(), fold(&events).len()), (2 * ROWS, ROWS));
    assert!(events[ROWS..].iter().all(|event| event["cause"] == "resync"));
}

#[tokio::test]
async fn a_keyless_table_with_equal_rows_is_copied_and_compared_under_writes() {
    let setup = "CREATE TABLE tally (n int, note text); ALTER TABLE tally REPLICA IDENTITY FULL;
        INSERT INTO tally SELECT i % 7, repeat('x', 1500) FROM generate_series(1, 2000) i";
    let rig = Rig::new(setup).await;
    let writer = connect(rig.address, &rig.database).await;
    let load = async {
        for n in (0..7).cycle() {
            let one = |n| format!("ctid = (SELECT ctid FROM tally WHERE n = {n} LIMIT 1)");
            let statements = format!(
                "INSERT INTO tally VALUES ({n}, NULL); DELETE FROM tally WHERE {};
                 UPDATE tally SET n = {n} WHERE {}; SELECT pg_sleep(0.01)",
                one((n + 1) % 7),
                one((n + 3) % 7),
            );
            writer.batch_execute(&statements).await.unwrap();
        }
    };
    let copy = async {
        rig.follow(&["tally"]).await;
        let resync = json!({"tables": ["tally"], "resync": true});
        rig.broker.source_action("shop", "resume", resync).await.ok();
        rig.catch_up().await;
    };
    tokio::select! {
        () = load => {}
        () = copy => {}
    }
    writer.batch_execute("").await.unwrap();
    rig.catch_up().await;

    let events = rig.broker.copied_events("tally").await;
    let content = |row: &Value| format!("{} {}", row["n"], row["note"].is_null());
    let mut ours: Vec<_> = fold(&events).into_iter().map(content).collect();
    let mut theirs = rig.sql("SELECT n || ' ' || (note IS NULL) FROM tally").await;
    ours.sort();
    theirs.sort();
    assert!(ours == theirs, "{} rows here, and {} there", ours.len(), theirs.len());
    assert_eq!(events.iter().find(|event| event["cause"] == "resync"), None);
}
