//! Crashes on either side, and a source that can no longer go on from the replica's place.

use std::ops::Range;

use erstwhile_load_tests::Proxy;

use super::*;

/// Each transaction updates three rows of `t`.
async fn write(source: &TestBroker, rounds: Range<u32>) {
    for round in rounds {
        let row = |id| json!({"id": (round + id) % 7, "v": round.to_string()});
        source.put_rows("t", json!([row(0), row(1), row(2)])).await;
    }
}

#[tokio::test]
async fn each_transaction_arrives_once_however_either_side_is_killed() {
    let (mut source, mut replica) = brokers().await;
    replica.replicate(&source, with_history()).await;
    for (turn, first) in (0..160).step_by(40).enumerate() {
        write(&source, first..first + 20).await;
        source.sql(&format!("ALTER TABLE t (ADD c{turn} LONG)")).await;
        if turn % 2 == 0 {
            replica.kill();
            write(&source, first + 20..first + 40).await;
            replica.restart().await.unwrap();
        } else {
            write(&source, first + 20..first + 40).await;
            source.restart().await.unwrap();
        }
    }
    replica.wait_for_catch_up("up").await;
    let deeds = source.deeds("t").await;
    assert_eq!(deeds.len(), 480);
    assert_eq!(replica.deeds("t").await, deeds);
    assert_same_past(&source, &replica, &[]).await;
}

/// A source whose first copy is stuck partway, at a proxy that passes only its start.
async fn stuck_copy(source: &TestBroker, replica: &TestBroker) -> Proxy {
    use tokio::io::{AsyncReadExt, copy};
    use tokio::net::{TcpListener, TcpStream};

    const PASSED_BYTES: u64 = 6 << 20;
    for round in 0..8 {
        let row = |id| json!({"id": id, "v": round.to_string().repeat(16 << 10)});
        source.put_rows("t", (0..64).map(row).collect()).await;
    }
    let (listener, address) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), source.address());
    let proxy = Proxy::start(listener.local_addr().unwrap()).await.unwrap();
    let (stuck, mut is_stuck) = tokio::sync::mpsc::channel(8);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let stuck = stuck.clone();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(address).await.unwrap();
                let ((mut asks, mut to_client), (answers, mut to_server)) =
                    (client.split(), server.split());
                let answer = async {
                    let passed = copy(&mut answers.take(PASSED_BYTES), &mut to_client).await;
                    if passed.is_ok_and(|bytes| bytes == PASSED_BYTES) {
                        _ = stuck.send(()).await;
                    }
                };
                _ = tokio::join!(copy(&mut asks, &mut to_server), answer);
            });
        }
    });
    let url = format!("http://{}", proxy.address());
    replica.put_source("up", settings(&url, with_history())).await;
    is_stuck.recv().await.unwrap();
    wait_until("the history is being copied", async || {
        let reply = replica.try_sql("SELECT id FROM t FOR SYSTEM_TIME ALL").await;
        reply.text.contains("still being copied").then(|| reply.problem(409, "not_yet_known"))
    })
    .await;
    proxy
}

#[tokio::test]
async fn a_first_copy_that_is_killed_midway_begins_again_and_repeats_nothing() {
    let (mut source, mut replica) = brokers().await;
    let proxy = stuck_copy(&source, &replica).await;
    replica.kill();
    let times = [source.commit("DELETE FROM t WHERE id >= 60").await];
    source.sql("ALTER TABLE t (ADD later LONG DEFAULT 1)").await;
    replica.restart().await.unwrap();
    replica.as_of("t", times[0]).await.problem(409, "not_yet_known");
    source.restart().await.unwrap();
    proxy.redirect(source.address());
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &times).await;
    let events = replica.copied_events("t").await;
    assert_eq!(events.len(), 60);
    assert!(events.iter().all(|event| event["op"] == "insert"));
}

#[tokio::test]
async fn a_history_whose_source_is_deleted_mid_copy_is_refused_until_it_is_begun_anew() {
    let (source, replica) = brokers().await;
    let _proxy = stuck_copy(&source, &replica).await;
    replica.delete("/v1/sources/up").await.ok();
    let problem = replica.as_of("t", now()).await.problem(409, "conflict");
    assert_says(&problem, &["DROP SYSTEM VERSIONING"]);
    replica.sql("ALTER TABLE t DROP SYSTEM VERSIONING").await;
    let added = replica.commit("ALTER TABLE t ADD SYSTEM VERSIONING").await;
    assert_eq!(replica.as_of("t", added).await.ok()["rows"], json!([]));
}

#[tokio::test]
async fn an_expired_position_fails_the_source_and_a_resync_brings_what_was_missed() {
    let (mut source, first) = brokers().await;
    let second = TestBroker::start().await;
    let mut times = vec![source.commit("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')").await];
    first.replicate(&source, with_history()).await;
    second.replicate(&first, with_history()).await;
    first.steer("pause").await;
    for statement in [
        "UPDATE t SET v = 'missed' WHERE id = 1",
        "UPDATE t SET v = 'last' WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
    ] {
        times.push(source.commit(statement).await);
    }
    source.set_config("log_retention = \"1s\"");
    source.restart().await.unwrap();
    wait_until("the log is trimmed", async || {
        (source.get("/v1/changes?follow=false&start=5").await.status == 410).then_some(())
    })
    .await;
    first.steer("resume").await;
    let failed = first.wait_for_source("up", "failed").await;
    assert_eq!(failed["error"]["code"], "position_expired");
    assert_says(&failed["error"], &["no longer in the log", "`resync`"]);
    first.as_of("t", times[1]).await.problem(409, "not_yet_known");

    first.resync().await;
    assert_same_past(&source, &first, &times).await;
    let repairs: Vec<_> = first.copied_events("t").await[3..]
        .iter()
        .map(|event| json!([event["op"], event["before"]["v"], event["cause"]]))
        .collect();
    assert_eq!(repairs, [json!(["update", "a", "resync"]), json!(["delete", "b", "resync"])]);

    // The first's log does not have the history that it has just copied.
    assert_says(&second.wait_for_copy("t", "failed").await["error"], &["afresh", "t --resync"]);
    second.resume_copy("t", true).await;
    times.push(source.commit("UPDATE t SET v = 'after' WHERE id = 3").await);
    second.wait_for_catch_up("up").await;
    assert_same_past(&source, &second, &times).await;
    assert_eq!(first.life("t", "key=3").await, source.life("t", "key=3").await);
}

#[tokio::test]
async fn a_source_that_is_restored_from_a_backup_is_noticed_even_past_the_old_position() {
    let (mut source, replica) = brokers().await;
    source.kill();
    source.save_data().unwrap();
    source.restart().await.unwrap();
    replica.replicate(&source, with_history()).await;
    let lost = source.commit("INSERT INTO t VALUES (9, 'lost')").await;
    replica.wait_for_catch_up("up").await;
    replica.steer("pause").await;
    source.kill();
    source.restore_data().unwrap();
    source.restart().await.unwrap();
    // Its log is at first shorter than the replica's place, and then as long.
    for _attempt in 0..2 {
        replica.steer("resume").await;
        let failed = replica.wait_for_source("up", "failed").await;
        assert_eq!(failed["error"]["code"], "conflict");
        assert_says(&failed["error"], &["history that was lost", "`resync`"]);
        write(&source, 0..1).await;
    }
    replica.resync().await;
    assert_same_past(&source, &replica, &[lost]).await;
}

#[tokio::test]
async fn a_resync_never_switches_history_off_for_its_own_replicas() {
    let (source, first) = brokers().await;
    let mut times = vec![source.commit("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await];
    times.push(source.commit("UPDATE t SET v = 'c' WHERE id = 1").await);
    let second = TestBroker::start().await;
    first.replicate(&source, with_history()).await;
    second.replicate(&first, with_history()).await;
    first.steer("pause").await;
    first.resync().await;
    assert_same_past(&source, &first, &times).await;
    assert_eq!(first.life("t", "key=1").await, source.life("t", "key=1").await);
    assert_eq!(first.copied_events("t").await.len(), 2);
    let feed = first.get("/v1/changes?follow=false&start=earliest&control=true").await.text;
    assert!(feed.contains("ADD SYSTEM VERSIONING") && !feed.contains("DROP"), "{feed}");
    second.wait_for_copy("t", "failed").await;
    assert_same_past(&source, &second, &times).await;
}

#[tokio::test]
async fn a_resync_from_a_table_that_keeps_no_history_is_refused_and_keeps_ours() {
    let (source, replica) = brokers().await;
    let inserted = source.commit("INSERT INTO t VALUES (1, 'kept')").await;
    replica.replicate(&source, with_history()).await;
    replica.steer("pause").await;
    source.sql("ALTER TABLE t DROP SYSTEM VERSIONING").await;
    replica.source_action("up", "resume", json!({"resync": true})).await.ok();
    let failed = replica.wait_for_copy("t", "failed").await;
    assert_says(&failed["error"], &["ADD SYSTEM VERSIONING there"]);
    assert_eq!(replica.as_of("t", inserted).await.ok()["rows"][0]["v"], "kept");
}

#[tokio::test]
async fn a_promoted_table_that_follows_a_source_again_takes_that_sources_history() {
    let (source, replica) = brokers().await;
    let mut times = vec![source.commit("INSERT INTO t VALUES (1, 'a')").await];
    replica.replicate(&source, with_history()).await;
    replica.delete("/v1/sources/up").await.ok();
    times.push(replica.commit("INSERT INTO t VALUES (2, 'local')").await);
    times.push(source.commit("UPDATE t SET v = 'b' WHERE id = 1").await);
    replica.replicate(&source, with_history()).await;
    assert_same_past(&source, &replica, &times).await;
    assert_eq!(replica.life("t", "key=2").await, "not_found");
}

#[tokio::test]
async fn answers_given_between_kills_in_a_backlog_of_split_transactions_never_change() {
    let (source, _) = brokers().await;
    let mut replica = TestBroker::with_config("[limits]\ntransaction_rows = 2").await;
    replica.replicate(&source, with_history()).await;
    replica.steer("pause").await;
    write(&source, 0..40).await;
    replica.steer("resume").await;
    let mut known = time(&replica.source("up").await["complete_through"]);
    for _ in 0..3 {
        known = wait_until("the replica has come further", async || {
            let through = time(&replica.source("up").await["complete_through"]);
            (through > known).then_some(through)
        })
        .await;
        let answer = source.as_of("t", known).await.ok();
        assert_eq!(replica.as_of("t", known).await.ok(), answer);
        replica.kill();
        replica.restart().await.unwrap();
        assert_eq!(replica.as_of("t", known).await.ok(), answer);
    }
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &[known]).await;
    assert_eq!(replica.copied_events("t").await.len(), 120);
}
