//! What arrives of rows, transactions and schema changes.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use super::*;
use crate::support::send;

#[tokio::test]
async fn transactions_over_plain_and_period_tables_arrive_whole_under_other_names() {
    let (source, replica) = brokers().await;
    source.sql(&format!("CREATE TABLE other {COLUMNS}")).await;
    source
        .sql(
            "CREATE TABLE p (id INTEGER, n NUMBER, a DATE, z DATE, PERIOD FOR valid (a, z), \
             PRIMARY KEY (id, valid WITHOUT OVERLAPS))",
        )
        .await;
    replica.replicate(&source, json!([{"from": "t", "to": "u"}, {"from": "p", "to": "q"}])).await;
    let put = |table, row| json!({"op": "put", "table": table, "row": row});
    source
        .write(json!([
            put("t", json!({"id": 1, "v": "a"})),
            put("other", json!({"id": 1})),
            put("p", json!({"id": 1, "a": "2026-01-01", "z": "2027-01-01"})),
            put("t", json!({"id": 1, "v": "b"})),
        ]))
        .await;
    let portion = "FOR PORTION OF valid FROM '2026-03-01' TO '2026-06-01'";
    source
        .sql(&format!("UPDATE p {portion} SET n = 1234567890.12345678901234567891 WHERE id = 1"))
        .await;
    source.sql("TRUNCATE t").await;
    replica.wait_for_catch_up("up").await;

    let deeds = source.deeds("t,p").await;
    assert_eq!(deeds.len(), 7);
    assert_eq!(replica.deeds("u,q").await, deeds);
    assert_eq!(replica.copied_events("u").await[1]["before"], json!({"id": 1, "v": "a"}));
    let in_april = |table| format!("SELECT * FROM {table} FOR valid AS OF '2026-04-01'");
    let found = replica.try_sql(&in_april("q")).await.text;
    assert!(found.contains("1234567890.12345678901234567891"), "{found}");
    assert_eq!(found, source.try_sql(&in_april("p")).await.text);
    replica.as_of("u", now()).await.problem(409, "conflict");
}

#[tokio::test]
async fn a_transaction_past_the_replicas_limit_still_makes_one_version_of_a_row() {
    let (source, _) = brokers().await;
    let replica = TestBroker::with_config("[limits]\ntransaction_rows = 2").await;
    source.sql("INSERT INTO t VALUES (0, 'old'), (1, 'old')").await;
    replica.replicate(&source, with_history()).await;
    let put = |id: u32, v| json!({"op": "put", "table": "t", "row": {"id": id, "v": v}});
    let delete = |id: u32| json!({"op": "delete", "table": "t", "key": {"id": id}});
    let mut ops: Vec<_> =
        ["a", "b", "c"].iter().flat_map(|v| [0, 1, 2, 3].map(|id| put(id, *v))).collect();
    ops.extend([delete(1), delete(3)]);
    let at = time(&source.write(ops.into()).await["committed_at"]);
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &[at]).await;
    for key in ["key=0", "key=1", "key=2", "key=3"] {
        assert_eq!(replica.life("t", key).await, source.life("t", key).await, "{key}");
    }
}

#[tokio::test]
async fn columns_change_in_step_with_the_source() {
    let (source, replica) = brokers().await;
    let mut times = vec![source.commit("INSERT INTO t VALUES (1, 'a')").await];
    source.sql("ALTER TABLE t (ADD r RECORD(x LONG, y LONG))").await;
    times.push(source.commit(r#"INSERT INTO t VALUES (2, 'b', {"x": 1, "y": 2})"#).await);
    replica.replicate(&source, with_history()).await;
    // The statements are then read long after the columns have changed again.
    replica.steer("pause").await;
    for statement in [
        "ALTER TABLE t (ADD n INTEGER NOT NULL DEFAULT 7)",
        "UPDATE t SET n = 8 WHERE id = 2",
        "ALTER TABLE t (DROP v, DROP r.x)",
        "ALTER TABLE t (ADD v LONG)",
        "ALTER TABLE t DISABLE BEFORE IMAGE",
        "UPDATE t SET v = 5 WHERE id = 1",
    ] {
        times.push(source.commit(statement).await);
    }
    replica.steer("resume").await;
    replica.wait_for_catch_up("up").await;
    assert_same_past(&source, &replica, &times).await;
    assert_eq!(replica.sql("DESCRIBE t").await, source.sql("DESCRIBE t").await);
    assert_eq!(replica.get("/v1/tables/t").await.ok()["before_images"]["enabled"], true);
}

#[tokio::test]
async fn children_and_collections_are_copied_with_or_without_a_parent() {
    let (source, replica) = brokers().await;
    source.sql("CREATE TABLE t.child (n INTEGER, w STRING, PRIMARY KEY (n))").await;
    source.sql("CREATE TABLE docs (id INTEGER, PRIMARY KEY (id)) AS JSON COLLECTION").await;
    source.sql("INSERT INTO t.child VALUES (1, 2, 'x')").await;
    let tables = json!([{"from": "t.child"}, {"from": "t"}, {"from": "docs"}]);
    replica.replicate(&source, tables).await;
    let alone = settings(source.url(), json!([{"from": "t.child", "to": "alone"}]));
    replica.put_source("alone", alone).await;
    source.sql("INSERT INTO t.child VALUES (1, 3, 'y')").await;
    source.put_rows("docs", json!({"id": 1, "any": {"thing": [1]}})).await;
    tokio::join!(replica.wait_for_catch_up("up"), replica.wait_for_catch_up("alone"));
    for (ours, theirs) in [("t.child", "t.child"), ("alone", "t.child"), ("docs", "docs")] {
        assert_eq!(replica.copied_rows(ours).await, source.copied_rows(theirs).await);
    }
}

#[tokio::test]
async fn generated_values_are_copied_and_their_sequence_goes_on_after_them() {
    let (source, replica) = brokers().await;
    source
        .sql(
            "CREATE TABLE g (id LONG GENERATED ALWAYS AS IDENTITY (START WITH 40), \
             u STRING AS UUID GENERATED BY DEFAULT, v STRING, PRIMARY KEY (id))",
        )
        .await;
    source.put_rows("g", json!([{"v": "gone"}, {"v": "copied"}])).await;
    source.sql("DELETE FROM g WHERE id = 40").await;
    replica.replicate(&source, json!([{"from": "g"}])).await;
    source.put_rows("g", json!({"v": "followed"})).await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(replica.copied_rows("g").await, source.copied_rows("g").await);

    replica.delete("/v1/sources/up").await.ok();
    replica.put_rows("g", json!({"v": "local"})).await;
    assert_eq!(replica.copied_rows("g").await[2]["id"], 43);
}

#[tokio::test]
async fn rows_expire_only_when_the_source_expires_them() {
    let (source, replica) = brokers().await;
    replica.replicate(&source, with_history()).await;
    source.sql("ALTER TABLE t USING TTL 3 SECONDS").await;
    source.sql("INSERT INTO t VALUES (1, 'brief')").await;
    let arrived = async || Some(replica.copied_events("t").await.first()?["expires_at"].clone());
    let expiry = wait_until("the row arrives", arrived).await;
    replica.steer("pause").await;
    assert_eq!(source.copied_events("t").await[0]["expires_at"], expiry);
    let has_both = async || Some(source.deeds("t").await).filter(|deeds| deeds.len() == 2);
    let deeds = wait_until("the source expires it", has_both).await;
    // Unless the pause came too late, the replica has yet to learn of that.
    if time(&replica.source("up").await["complete_through"]) < time(&expiry) {
        assert_eq!(replica.copied_rows("t").await, json!([{"id": 1, "v": "brief"}]));
    }
    replica.steer("resume").await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(deeds[1][3], "ttl");
    assert_eq!(replica.deeds("t").await, deeds);
    assert_eq!(replica.life("t", "key=1").await, source.life("t", "key=1").await);
}

#[tokio::test]
async fn the_source_is_only_read_and_is_sent_the_token() {
    let (source, replica) = brokers().await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut guarded =
        settings(&format!("http://{}", listener.local_addr().unwrap()), with_history());
    guarded["token"] = json!("hush-hush");
    let head = std::thread::spawn(move || {
        let lines = BufReader::new(listener.accept().unwrap().0).lines().map(Result::unwrap);
        lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()
    });
    replica.try_source("up", guarded).await.problem(503, "unavailable");
    let head = head.join().unwrap();
    assert_eq!(head[0], "GET /v1/tables HTTP/1.1");
    assert!(head.contains(&"authorization: Bearer hush-hush".to_owned()), "{head:?}");
    assert!(!replica.logs().contains("hush-hush"));

    replica.replicate(&source, with_history()).await;
    assert_eq!(source.get("/v1/subscriptions").await.ok()["subscriptions"], json!([]));
    assert_eq!(source.put_rows("t", json!({"id": 1})).await["position"], 2);
}

#[tokio::test]
async fn the_stream_refuses_a_request_that_it_cannot_serve() {
    let (source, _) = brokers().await;
    source.sql(&format!("CREATE TABLE plain {COLUMNS}")).await;
    for (query, status, code) in [
        ("", 400, "invalid"),
        ("table=t&table=T", 400, "invalid"),
        ("table=t&history=plain", 400, "invalid"),
        ("table=t&after=x", 400, "invalid"),
        ("table=t&after=x&at=2026-01-01T00:00:00Z", 400, "invalid"),
        ("table=absent", 404, "not_found"),
        ("table=plain&history=plain", 409, "conflict"),
    ] {
        source.get(&format!("/v1/replication?{query}")).await.problem(status, code);
    }
}

#[tokio::test]
async fn every_type_keeps_its_exact_text_in_the_copy_the_history_and_the_stream() {
    let (source, replica) = tokio::join!(TestBroker::start(), TestBroker::start());
    source
        .sql(
            "CREATE TABLE t (id NUMBER, k BINARY, l LONG, f FLOAT, d DOUBLE, s STRING, b BOOLEAN, \
             ts TIMESTAMP(9), day DATE, e ENUM(on_time, late), j JSON, a ARRAY(NUMBER), \
             m MAP(DOUBLE), r RECORD(x LONG DEFAULT 3), n INTEGER DEFAULT 7, PRIMARY KEY (id, k)) \
             WITH SYSTEM VERSIONING",
        )
        .await;
    let put = async |id: &str| {
        let row = r#""k": "AP8=", "l": -9223372036854775808, "f": 0.1, "d": "NaN", "b": false,
            "s": "a\n\u0000\"é😀", "ts": "0001-01-01T00:00:00.000000001Z", "day": "9999-12-31",
            "e": "late", "j": {"z": 1.10, "z": null, "a": 1e400}, "a": [7.90], "m": {"K": -0.0},
            "r": {"x": null}, "n": null"#;
        let request = source.request(reqwest::Method::POST, "/v1/tables/t/rows");
        let request = request.header("content-type", "application/json");
        send(request.body(format!(r#"{{"id": {id}, {row}}}"#))).await.ok();
    };
    for id in ["1.50", "1.50", "2e3"] {
        put(id).await;
    }
    replica.replicate(&source, with_history()).await;
    put("2e3").await;
    source.sql("DELETE FROM t WHERE id = 1.5").await;
    replica.wait_for_catch_up("up").await;
    let all = "SELECT * FROM t FOR SYSTEM_TIME ALL";
    let copied = replica.try_sql(all).await.text;
    assert_eq!(copied.matches(r#"{"z":1.10,"z":null,"a":1e400}"#).count(), 4, "{copied}");
    assert_eq!(copied, source.try_sql(all).await.text);
}

#[tokio::test]
async fn a_new_token_is_taken_after_the_source_has_dropped_a_table() {
    let (source, replica) = brokers().await;
    source.sql(&format!("CREATE TABLE other {COLUMNS}")).await;
    let tables = json!([{"from": "t", "history": "source"}, {"from": "other"}]);
    replica.replicate(&source, tables.clone()).await;
    source.sql("DROP TABLE t").await;
    replica.wait_for_copy("t", "dropped").await;
    let mut renewed = settings(source.url(), tables);
    renewed["token"] = json!("renewed");
    replica.try_source("up", renewed).await.ok();
    source.sql("INSERT INTO other VALUES (1, 'later')").await;
    replica.wait_for_catch_up("up").await;
    assert_eq!(replica.copied_rows("other").await, json!([{"id": 1, "v": "later"}]));
}
