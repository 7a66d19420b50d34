//! A restored copy that is served beside its original.

use erstwhile_load_tests::Postgres;

use super::kafka::{assert_topic, publishing, with_progress_topic};
use super::sources::wait_for_values;
use super::*;
use crate::support::shared_kafka;

async fn progress_records(name: &str) -> usize {
    shared_kafka().await.topics().read(&format!("progress.{name}")).await.unwrap().len()
}

async fn assert_kafka_is_left_alone(name: &str, delivery: &str) {
    let (original, mut copy) = tokio::join!(publishing(name, delivery), with_progress_topic(name));
    let archive = Archive::of(&original).await;
    let report = restore_with(&mut copy, &archive.path(), &[]).await;
    assert_eq!(report["paused_subscriptions"], json!([name]));
    set(&copy, 2, "only on the copy").await;

    let mut settings = json!({"tables": ["t"], "kafka": {"partitions": 1, "delivery": delivery}});
    (settings["before_images"], settings["start"]) = (json!("required"), json!("earliest"));
    copy.subscribe(name, settings.clone()).await;
    let moved = act(&copy, name, "seek", json!({"start": "earliest"})).await.ok();
    assert_eq!(moved["state"], "paused");
    run(&copy, &["subscriptions", "delete", name]).await.ok();
    copy.restart().await.unwrap();
    let mut to_its_topic = settings.clone();
    to_its_topic["kafka"]["topic"] = json!(format!("erstwhile.{name}.t"));
    for (name, settings) in [(name, settings), ("another", to_its_topic)] {
        let anew = copy.subscribe(name, settings).await;
        assert_eq!(anew["state"], "paused");
        assert!(anew["warnings"][0].as_str().unwrap().contains("restored"), "{anew}");
        run(&copy, &["subscriptions", "delete", name]).await.ok();
    }
    assert!(copy.terminate().await.unwrap().success());

    set(&original, 2, "b").await;
    assert_topic(name, &["a", "b"]).await;
    assert!(!original.logs().contains("retrying"), "{}", original.logs());
}

#[tokio::test]
async fn nothing_that_is_done_to_a_paused_subscription_reaches_the_originals_topics() {
    assert_kafka_is_left_alone("copy-exactly", "exactly_once").await;
    assert_kafka_is_left_alone("copy-at-least", "at_least_once").await;
}

#[tokio::test]
async fn deleting_a_subscription_removes_its_progress_only_once_it_has_been_resumed() {
    let name = "copy-deleted";
    let mut broker = publishing(name, "exactly_once").await;
    let archive = Archive::of(&broker).await;
    restore_with(&mut broker, &archive.path(), &[]).await;
    let before = progress_records(name).await;
    run(&broker, &["subscriptions", "delete", name]).await.ok();
    assert!(broker.terminate().await.unwrap().success());
    assert_eq!(progress_records(name).await, before);

    restore_with(&mut broker, &archive.path(), &[]).await;
    let resumed = act(&broker, name, "resume", json!({})).await.ok();
    assert_eq!((&resumed["state"], resumed.get("warnings")), (&json!("running"), None));
    set(&broker, 2, "b").await;
    assert_topic(name, &["a", "b"]).await;
    run(&broker, &["subscriptions", "delete", name]).await.ok();
    wait_until("its progress is removed", async || {
        let records = shared_kafka().await.topics().read(&format!("progress.{name}")).await.ok()?;
        records.last()?.value.is_none().then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_copy_with_no_kafka_does_not_say_that_a_resumed_subscription_runs() {
    let name = "copy-alone";
    let (original, mut copy) = tokio::join!(publishing(name, "exactly_once"), TestBroker::start());
    restore_with(&mut copy, &Archive::of(&original).await.path(), &[]).await;
    let resumed = act(&copy, name, "resume", json!({})).await.ok();
    assert_eq!(resumed["state"], "retrying");
    assert!(resumed["error"]["detail"].as_str().unwrap().contains("--kafka"));
}

#[tokio::test]
async fn restore_prints_the_commands_that_resume_what_it_paused() {
    let broker = broker().await;
    broker.sql("CREATE TABLE n (id LONG GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (id))").await;
    for name in ["active", "idle"] {
        broker.subscribe(name, json!({"tables": ["t"]})).await;
    }
    act(&broker, "idle", "pause", json!({})).await.ok();
    let archive = Archive::of(&broker).await;
    let (path, folder) = (archive.path(), archive.folder.path().join("data"));
    let ended = run(&broker, &["restore", text(&path), "--data-dir", text(&folder)]).await;
    assert!(ended.stderr.contains("START WITH before any write: n.id"), "{}", ended.stderr);
    let printed = ended.ok();
    assert!(printed.ends_with("run:\n  erstwhile subscriptions resume active\n"), "{printed}");
}

#[tokio::test]
async fn a_copy_leaves_the_slot_and_the_publication_alone_until_it_has_taken_them_over() {
    let (server, mut original, mut copy) = tokio::join!(
        Postgres::builder().logical().start(),
        TestBroker::start(),
        TestBroker::start()
    );
    let server = server.unwrap();
    let sql = async |statements: &str| server.sql(statements).await.unwrap();
    sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')").await;
    sql("CREATE TABLE u (id int PRIMARY KEY)").await;
    let following =
        |table| json!({"kind": "postgres", "url": server.url(), "tables": [{"from": table}]});
    original.put("/v1/sources/up", following("t")).await.ok();
    wait_for_values(&original, &["a"]).await;
    let kept = "SELECT slot_name, active_pid, tablename FROM pg_replication_slots
                LEFT JOIN pg_publication_tables ON pubname = slot_name WHERE NOT temporary";
    let (archive, before) = (Archive::of(&original).await, sql(kept).await);
    let delete = async |copy: &TestBroker| {
        let deleted = run(copy, &["sources", "delete", "up", "--json"]).await.ok();
        serde_json::from_str::<Value>(&deleted).unwrap()["warnings"].take()
    };

    let report = restore_with(&mut copy, &archive.path(), &[]).await;
    assert_eq!(report["paused_sources"], json!(["up"]));
    assert_eq!(copy.put("/v1/sources/up", following("u")).await.ok()["state"], "paused");
    let warnings = delete(&copy).await;
    assert!(warnings[0].as_str().unwrap().contains("pg_drop_replication_slot"), "{warnings}");
    copy.sql("DROP TABLE t").await;
    copy.put("/v1/sources/up", following("t")).await.ok();
    wait_for_values(&copy, &["a"]).await;
    assert_eq!(sql(kept).await.len(), 2, "one that is made anew has a slot of its own");
    assert_eq!(delete(&copy).await, json!([]));
    assert_eq!(sql(kept).await, before);

    // Resumed by mistake, it does not get the slot, and so does not drop it either.
    restore_with(&mut copy, &archive.path(), &[]).await;
    assert_eq!(copy.post("/v1/sources/up/resume", json!({})).await.ok()["state"], "retrying");
    assert_ne!(delete(&copy).await, json!([]));
    assert_eq!(sql(kept).await, before);

    original.kill();
    restore_with(&mut copy, &archive.path(), &[]).await;
    copy.post("/v1/sources/up/resume", json!({})).await.ok();
    sql("INSERT INTO t VALUES (2, 'b')").await;
    wait_for_values(&copy, &["a", "b"]).await;
    assert_eq!(delete(&copy).await, json!([]));
    assert!(sql(kept).await.is_empty());
}
