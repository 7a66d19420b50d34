//! How far a replica says that it has come, and a source whose clock is ahead of its own.

use std::collections::BTreeSet;
use std::time::Instant;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
async fn an_idle_table_keeps_up_with_a_busy_source_at_about_one_sync_a_second() {
    let (source, replica) = brokers().await;
    source.sql(&format!("CREATE TABLE busy {COLUMNS}")).await;
    replica.replicate(&source, with_history()).await;
    let (started, mut stored) = (Instant::now(), BTreeSet::new());
    for id in 0..100 {
        source.put_rows("busy", json!({"id": id})).await;
        stored.insert(time(&replica.source("up").await["complete_through"]));
    }
    let most = 3.0 + started.elapsed().as_secs_f64() / 0.9;
    assert!(stored.len() as f64 <= most, "{stored:?}");
    let later = now();
    wait_until("the table is known through then", async || {
        (replica.as_of("t", later).await.status == 200).then_some(())
    })
    .await;
}

/// The URL of a stand-in for `source`, whose `t` has one row that was inserted at `at`.
async fn source_at(source: &TestBroker, at: Time) -> String {
    let history = json!({"created_at": at, "tracked_since": at, "retained_from": at});
    let version = json!({"started_at": at, "inserted_at": at, "ordinal": 1, "origin": {}});
    let row_id = "00000000000000011";
    let stream = [
        json!({"table": {"ddl": format!("CREATE TABLE t {COLUMNS} WITH SYSTEM VERSIONING"), "history": history}}),
        json!({"row": {"table": 0, "row": {"id": 1}, "row_id": row_id, "version": version}}),
        json!({"mark": {"cursor": "any", "at": at, "complete_through": at}}),
    ];
    let stream = stream.map(|line| format!("{line}\n")).concat();
    let tables = source.get("/v1/tables").await.text;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut head = BufReader::new(&mut client).lines();
            let request = head.next_line().await.unwrap_or_default().unwrap_or_default();
            while head.next_line().await.is_ok_and(|line| line.is_some_and(|it| !it.is_empty())) {}
            let body = match request {
                _ if request.contains("/tables") => &tables,
                _ if request.contains("after=") => "",
                _ => &stream,
            };
            let reply = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}");
            _ = client.write_all(reply.as_bytes()).await;
        }
    });
    url
}

#[tokio::test]
async fn history_does_not_go_back_after_a_source_whose_clock_was_ahead() {
    let (source, replica) = brokers().await;
    let ahead = shifted(now(), 2_000_000);
    replica.put_source("up", settings(&source_at(&source, ahead).await, with_history())).await;
    wait_until("the copy is whole", async || {
        (replica.as_of("t", ahead).await.status == 200).then_some(())
    })
    .await;
    replica.delete("/v1/sources/up").await.ok();
    assert!(replica.commit("UPDATE t SET v = 'ours' WHERE id = 1").await > ahead);
    assert_eq!(replica.as_of("t", ahead).await.ok()["rows"], json!([{"id": 1, "v": null}]));
}

#[tokio::test]
async fn a_source_whose_clock_is_far_ahead_is_not_copied_and_says_why() {
    let (source, replica) = brokers().await;
    let url = source_at(&source, shifted(now(), 3_600_000_000)).await;
    replica.put_source("up", settings(&url, with_history())).await;
    let retrying = replica.wait_for_source("up", "retrying").await;
    assert_says(&retrying["error"], &["clock", "ahead"]);
    assert_eq!(replica.copied_rows("t").await, json!([]));
}

#[tokio::test]
async fn a_promoted_history_lends_its_sources_time_to_no_other_table() {
    let (source, first) = brokers().await;
    let second = TestBroker::start().await;
    source.sql(&format!("CREATE TABLE u {COLUMNS}")).await;
    first.replicate(&source, with_history()).await;
    first.delete("/v1/sources/up").await.ok();
    first.replicate(&source, json!([{"from": "u", "history": "target"}])).await;
    let both = json!([{"from": "t", "history": "source"}, {"from": "u", "history": "source"}]);
    second.replicate(&first, both).await;
    source.sql("INSERT INTO u VALUES (1, 'passed on')").await;
    first.sql("INSERT INTO t VALUES (1, 'local')").await;
    first.wait_for_catch_up("up").await;
    second.wait_for_catch_up("up").await;
    for table in ["t", "u"] {
        let versions = second.versions(table).await;
        assert_eq!(versions[0].as_array().unwrap().len(), 1);
        assert_eq!(versions, first.versions(table).await);
    }
}
