//! Whose past a replica tells, and what it says of a time that it has yet to learn.

use std::process::Command;

use super::*;
use crate::support::{BINARY, send};

/// Makes `count` transactions on the bitemporal `t`, and gives their times.
async fn write_at_random(source: &TestBroker, random: &mut fastrand::Rng, count: u32) -> Vec<Time> {
    let mut times = Vec::new();
    for _ in 0..count {
        let (id, v, first) = (random.u32(..4), random.u32(..), random.u32(1..12));
        let [from, to] = [first, random.u32(first + 1..=12)].map(|it| format!("'2026-{it:02}-01'"));
        let portion = format!("FOR PORTION OF valid FROM {from} TO {to}");
        let statement = match random.u32(..8) {
            0..=2 => format!("INSERT INTO t (id, v, a, z) VALUES ({id}, {v}, {from}, {to})"),
            3..=5 => format!("UPDATE t {portion} SET v = {v} WHERE id = {id}"),
            6 => format!("DELETE FROM t {portion} WHERE id = {id}"),
            _ => format!("DELETE FROM t WHERE id = {id}"),
        };
        let mut request = source.request(reqwest::Method::POST, "/v1/sql");
        if random.bool() {
            request = request.header("erstwhile-application", format!("writer{id}"));
        }
        let reply = send(request.json(&json!({"statement": statement}))).await;
        // An insert may overlap.
        if reply.status != 409 {
            times.push(time(&reply.ok()["committed_at"]));
        }
    }
    times
}

#[tokio::test]
async fn a_replica_and_its_own_replica_answer_as_the_source_does_on_a_random_history() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let random = &mut fastrand::Rng::with_seed(seed);
    let (source, first, second) =
        tokio::join!(TestBroker::start(), TestBroker::start(), TestBroker::start());
    let create = "CREATE TABLE t (id INTEGER, v LONG, a DATE, z DATE, PERIOD FOR valid (a, z), \
                  PRIMARY KEY (id, valid WITHOUT OVERLAPS))";
    let mut times = vec![source.commit(create).await];
    source.sql("INSERT INTO t VALUES (9, 0, '2026-01-01', '2026-02-01')").await;
    times.extend(write_at_random(&source, random, 10).await);
    times.push(source.commit("ALTER TABLE t ADD SYSTEM VERSIONING").await);
    times.extend(write_at_random(&source, random, 30).await);
    first.replicate(&source, with_history()).await;
    times.extend(write_at_random(&source, random, 30).await);
    second.replicate(&first, with_history()).await;
    times.extend(write_at_random(&source, random, 30).await);

    let versions = source.versions("t").await;
    let ids = versions[1].as_array().unwrap().iter().map(|row| row["row_id"].as_str().unwrap());
    let ids: std::collections::BTreeSet<_> = ids.collect();
    assert!(ids.len() > 4, "{versions}");
    for replica in [&first, &second] {
        replica.wait_for_catch_up("up").await;
        assert_same_past(&source, replica, &times).await;
        for query in ids.iter().map(|id| format!("row_id={id}")) {
            let life = source.life("t", &query).await;
            assert!(life["changes"].is_array(), "{life}");
            assert_eq!(replica.life("t", &query).await, life);
        }
    }
    assert_eq!(second.as_of("t", shifted(times[0], -1)).await.ok()["rows"], json!([]));
    second.as_of("t", times[0]).await.problem(410, "history_expired");
}

#[tokio::test]
async fn a_paused_replica_says_not_yet_known_and_has_the_row_once_resumed() {
    let (source, replica) = brokers().await;
    replica.replicate(&source, with_history()).await;
    replica.steer("pause").await;
    let inserted = source.commit("INSERT INTO t VALUES (1, 'new')").await;
    let asked = shifted(inserted, 1);
    let through = replica.source("up").await["complete_through"].take();
    assert!(time(&through) < inserted);
    let problem = replica.as_of("t", asked).await.problem(409, "not_yet_known");
    assert_says(&problem, &["complete through", through.as_str().unwrap()]);
    let unseen = replica.get("/v1/tables/t/history?key=1").await.problem(404, "not_found");
    assert_says(&unseen, &["complete through", through.as_str().unwrap()]);
    let table = replica.get("/v1/tables/t").await.ok();
    assert_eq!(table["system_versioning"]["complete_through"], through);
    assert_eq!(replica.as_of("t", time(&through)).await.ok()["rows"], json!([]));

    let statement = format!("SELECT * FROM t FOR SYSTEM_TIME AS OF '{asked}'");
    let ask = |wait| replica.post("/v1/sql", json!({"statement": statement, "wait": wait}));
    assert_says(&ask("61s").await.problem(400, "invalid"), &["`wait`", "1m"]);
    // The resume follows a wait that ran out, so the longer one is under way by then.
    let (waited, ()) = tokio::join!(ask("60s"), async {
        ask("1s").await.problem(409, "not_yet_known");
        replica.steer("resume").await;
    });
    assert_eq!(waited.ok()["rows"], json!([{"id": 1, "v": "new"}]));
}

#[tokio::test]
async fn the_sdk_and_the_command_wait_for_a_time_that_is_yet_to_come() {
    let (source, replica) = brokers().await;
    source.sql("INSERT INTO t VALUES (1, 'waited')").await;
    replica.replicate(&source, with_history()).await;
    let query = || format!("SELECT v FROM t FOR SYSTEM_TIME AS OF '{}'", shifted(now(), 500_000));
    for broker in [&source, &replica] {
        let client = erstwhile_sdk::Client::new(broker.url()).unwrap();
        let reply = client.sql(&query()).wait(std::time::Duration::from_secs(60)).await.unwrap();
        assert_eq!(reply.rows.unwrap()[0].as_json(), r#"{"v":"waited"}"#);
    }
    let mut command = Command::new(BINARY);
    let output = command.args(["sql", &query(), "--wait", "60s", "--url", replica.url()]).output();
    let output = output.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("waited"), "{output:?}");
}

#[tokio::test]
async fn target_history_tells_what_was_here_by_our_own_clock() {
    let (source, replica) = brokers().await;
    let before_the_copy = source.commit("INSERT INTO t VALUES (1, 'old')").await;
    replica.replicate(&source, json!([{"from": "t", "history": "target"}])).await;
    replica.steer("pause").await;
    let updated = source.commit("UPDATE t SET v = 'new' WHERE id = 1").await;
    source.sql("ALTER TABLE t DROP SYSTEM VERSIONING").await;
    replica.steer("resume").await;
    replica.wait_for_catch_up("up").await;

    let arrived = time(&replica.copied_events("t").await[1]["committed_at"]);
    assert!(arrived > updated);
    assert_eq!(replica.as_of("t", before_the_copy).await.ok()["rows"], json!([]));
    assert_eq!(replica.as_of("t", shifted(arrived, -1)).await.ok()["rows"][0]["v"], "old");
    assert_eq!(replica.as_of("t", arrived).await.ok()["rows"][0]["v"], "new");
}

#[tokio::test]
async fn source_history_is_refused_for_a_table_that_keeps_none() {
    let (source, replica) = brokers().await;
    source.sql(&format!("CREATE TABLE plain {COLUMNS}")).await;
    let put = async |table| replica.try_source("up", settings(source.url(), json!([table]))).await;
    let problem = put(json!({"from": "plain", "history": "source"})).await.problem(409, "conflict");
    assert_says(&problem, &["ALTER TABLE plain ADD SYSTEM VERSIONING", "history: target"]);
    assert_says(&put(json!({"from": "absent"})).await.problem(404, "not_found"), &["absent"]);
    // Neither the system period nor the history has a mapping of its own.
    put(json!({"from": "t", "history": "source", "row_start": "v"})).await.problem(400, "invalid");
    assert_eq!(replica.get("/v1/sources").await.ok()["sources"], json!([]));
    assert_eq!(replica.get("/v1/tables").await.ok()["tables"], json!([]));
}

#[tokio::test]
async fn versioning_that_is_dropped_and_added_upstream_is_followed_with_its_times() {
    let (source, first) = brokers().await;
    let second = TestBroker::start().await;
    let mut times = vec![source.commit("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await];
    first.replicate(&source, with_history()).await;
    second.replicate(&first, with_history()).await;
    source.sql("ALTER TABLE t DROP SYSTEM VERSIONING").await;
    times.push(source.commit("UPDATE t SET v = 'c' WHERE id = 1").await);
    second.wait_for_catch_up("up").await;
    assert_says(&second.as_of("t", times[0]).await.problem(409, "conflict"), &["keeps no history"]);

    times.push(source.commit("ALTER TABLE t ADD SYSTEM VERSIONING RETAIN 9 DAYS").await);
    times.push(source.commit("UPDATE t SET v = 'd' WHERE id = 2").await);
    for replica in [&first, &second] {
        replica.wait_for_catch_up("up").await;
        assert_same_past(&source, replica, &times).await;
        assert_eq!(replica.life("t", "key=2").await, source.life("t", "key=2").await);
        let table = replica.get("/v1/tables/t").await.ok();
        assert_eq!(table["system_versioning"]["retain_seconds"], 9 * 86_400);
    }
}

#[tokio::test]
async fn a_paused_replica_counts_retention_by_its_sources_time() {
    let (source, replica) = brokers().await;
    source.sql("ALTER TABLE t ADD SYSTEM VERSIONING RETAIN 1 SECONDS").await;
    source.sql("INSERT INTO t VALUES (1, 'kept')").await;
    replica.replicate(&source, with_history()).await;
    replica.steer("pause").await;
    let through = time(&replica.source("up").await["complete_through"]);
    wait_until("the source lets that time go", async || {
        (source.as_of("t", through).await.status == 410).then_some(())
    })
    .await;
    replica.sql("ALTER TABLE t DISABLE BEFORE IMAGE").await;
    assert_eq!(replica.as_of("t", through).await.ok()["rows"][0]["v"], "kept");
    replica.steer("resume").await;
    replica.wait_for_catch_up("up").await;
    replica.as_of("t", through).await.problem(410, "history_expired");
}

#[tokio::test]
async fn history_goes_on_by_the_local_clock_once_the_source_is_deleted() {
    let (source, mut replica) = brokers().await;
    let inserted = source.commit("INSERT INTO t VALUES (1, 'theirs')").await;
    replica.replicate(&source, with_history()).await;
    replica.try_sql("UPDATE t SET v = 'ours' WHERE id = 1").await.problem(409, "conflict");
    let through = time(&replica.source("up").await["complete_through"]);
    replica.delete("/v1/sources/up").await.ok();
    replica.restart().await.unwrap();

    let updated = replica.commit("UPDATE t SET v = 'ours' WHERE id = 1").await;
    assert!(updated > through);
    let versions = replica.sql("SELECT v, row_start, row_end FROM t FOR SYSTEM_TIME ALL").await;
    let expected = json!([
        {"v": "theirs", "row_start": inserted, "row_end": updated},
        {"v": "ours", "row_start": updated, "row_end": null},
    ]);
    assert_eq!(versions["rows"], expected);
    assert_eq!(replica.life("t", "key=1").await["versions"], 2);
}

#[tokio::test]
async fn a_broker_is_its_own_source() {
    let broker = TestBroker::start().await;
    broker.sql(&format!("CREATE TABLE t {COLUMNS} WITH SYSTEM VERSIONING")).await;
    broker.sql("INSERT INTO t VALUES (1, 'a')").await;
    broker.try_source("up", settings(broker.url(), with_history())).await.problem(409, "conflict");
    broker.replicate(&broker, json!([{"from": "t", "to": "mirror", "history": "source"}])).await;
    broker.sql("UPDATE t SET v = 'b' WHERE id = 1").await;
    broker.wait_for_catch_up("up").await;
    assert_eq!(broker.versions("mirror").await, broker.versions("t").await);
    assert_eq!(broker.copied_events("mirror").await.len(), 2);

    // Nor does an empty table follow itself.
    broker.sql(&format!("CREATE TABLE empty {COLUMNS}")).await;
    let itself = settings(broker.url(), json!([{"from": "empty"}]));
    assert_says(&broker.try_source("loop", itself).await.problem(409, "conflict"), &["itself"]);
}
