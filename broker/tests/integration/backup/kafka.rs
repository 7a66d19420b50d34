//! Kafka subscriptions after a restore, against a real Kafka.

use super::*;
use crate::support::shared_kafka;

pub(super) async fn with_progress_topic(name: &str) -> TestBroker {
    let (kafka, config) =
        (shared_kafka().await, format!("[kafka]\nprogress_topic = \"progress.{name}\""));
    TestBroker::start_with(|it| it.kafka(kafka.bootstrap_servers()).config(config)).await
}

/// A broker whose subscription `name` has published the row 1, at position 2.
pub(super) async fn publishing(name: &str, delivery: &str) -> TestBroker {
    let broker = with_progress_topic(name).await;
    broker.sql(TABLE).await;
    let kafka = json!({"partitions": 1, "delivery": delivery});
    broker.subscribe(name, json!({"tables": ["t"], "kafka": kafka})).await;
    set(&broker, 1, "a").await;
    assert_topic(name, &["a"]).await;
    broker
}

/// Waits until the topic has as many events as `values`, which must be theirs.
pub(super) async fn assert_topic(name: &str, values: &[&str]) {
    let (topics, topic) = (shared_kafka().await.topics(), format!("erstwhile.{name}.t"));
    let read = async || topics.read(&topic).await.ok().filter(|all| all.len() >= values.len());
    let records = wait_until(&format!("{topic} has {values:?}"), read).await;
    let events: Vec<_> = records.iter().map(|record| record.json().unwrap()).collect();
    assert_eq!(each(&events, "/after/v"), json!(values));
}

async fn failure(broker: &TestBroker, name: &str) -> Value {
    broker.wait_for_state(name, "failed").await["error"].take()
}

#[tokio::test]
async fn progress_that_is_not_past_the_fork_goes_on_and_repeats_nothing() {
    let name = "restore-level";
    let mut broker = publishing(name, "exactly_once").await;
    act(&broker, name, "pause", json!({})).await.ok();
    set(&broker, 2, "b").await;
    let archive = Archive::of(&broker).await;
    act(&broker, name, "resume", json!({})).await.ok();
    assert_topic(name, &["a", "b"]).await;
    act(&broker, name, "pause", json!({})).await.ok();
    set(&broker, 3, "lost, and never published").await;

    // The first restore's publisher leaves its own record of the same progress.
    assert_eq!(restore(&mut broker, &archive).await["stopped_subscriptions"], json!([]));
    act(&broker, name, "resume", json!({})).await.ok();
    let has_begun = async || (broker.subscription(name).await["position"] == 3).then_some(());
    wait_until("it has read its progress", has_begun).await;
    restore(&mut broker, &archive).await;
    act(&broker, name, "resume", json!({})).await.ok();
    set(&broker, 3, "c").await;
    assert_topic(name, &["a", "b", "c"]).await;
    let report = run(&broker, &["verify", name, "--json"]).await.ok();
    assert!(!report.contains("earlier_records"), "{report}");
}

#[tokio::test]
async fn progress_past_the_fork_fails_until_a_seek_even_once_the_head_has_passed_it() {
    let name = "restore-ahead";
    let mut broker = publishing(name, "exactly_once").await;
    // The backup has a seek that has yet to publish, and so may replace any progress.
    act(&broker, name, "pause", json!({})).await.ok();
    act(&broker, name, "seek", json!({"start": "latest"})).await.ok();
    set(&broker, 2, "b").await;
    let archive = Archive::of(&broker).await;
    act(&broker, name, "resume", json!({})).await.ok();
    set(&broker, 3, "lost").await;
    assert_topic(name, &["a", "b", "lost"]).await;

    restore(&mut broker, &archive).await;
    set(&broker, 3, "c").await;
    set(&broker, 4, "d").await;
    for _ in 0..2 {
        let resumed = act(&broker, name, "resume", json!({})).await.ok();
        let words = ["backup that ends at position 3", "seek", "that is position 4"];
        assert_eq!(resumed["state"], "failed");
        assert_conflict(&resumed["error"], &words);
    }
    act(&broker, name, "seek", json!({"start": 4})).await.ok();
    assert_topic(name, &["a", "b", "lost", "c", "d"]).await;
}

#[tokio::test]
async fn an_at_least_once_subscription_stops_until_it_is_sought() {
    let name = "restore-at-least";
    let mut broker = publishing(name, "at_least_once").await;
    let archive = Archive::of(&broker).await;
    set(&broker, 2, "lost").await;
    assert_topic(name, &["a", "lost"]).await;

    assert_eq!(restore(&mut broker, &archive).await["stopped_subscriptions"], json!([name]));
    set(&broker, 2, "b").await;
    assert_conflict(&failure(&broker, name).await, &["backup that ends at position 2"]);
    act(&broker, name, "seek", json!({"start": 3})).await.ok();
    assert_topic(name, &["a", "lost", "b"]).await;
}

#[tokio::test]
async fn one_that_had_yet_to_publish_and_was_deleted_later_stops_and_repeats_nothing() {
    let name = "restore-unbegun";
    let mut broker = publishing(name, "exactly_once").await;
    act(&broker, name, "pause", json!({})).await.ok();
    act(&broker, name, "seek", json!({"start": "latest"})).await.ok();
    set(&broker, 2, "b").await;
    let archive = Archive::of(&broker).await;
    act(&broker, name, "resume", json!({})).await.ok();
    assert_topic(name, &["a", "b"]).await;
    run(&broker, &["subscriptions", "delete", name]).await.ok();

    assert_eq!(restore(&mut broker, &archive).await["stopped_subscriptions"], json!([name]));
    act(&broker, name, "seek", json!({"start": "latest"})).await.ok();
    act(&broker, name, "resume", json!({})).await.ok();
    set(&broker, 3, "c").await;
    assert_topic(name, &["a", "b", "c"]).await;
}

#[tokio::test]
async fn one_that_is_created_again_is_told_to_go_on_after_the_fork() {
    let name = "restore-again";
    let mut broker = publishing("restore-other", "exactly_once").await;
    let archive = Archive::of(&broker).await;
    let settings = json!({"tables": ["t"], "start": "earliest", "kafka": {"partitions": 1}});
    broker.subscribe(name, settings.clone()).await;
    set(&broker, 2, "lost").await;
    assert_topic(name, &["a", "lost"]).await;

    restore(&mut broker, &archive).await;
    broker.subscribe(name, settings).await;
    assert_conflict(&failure(&broker, name).await, &["that is position 3", "`snapshot`"]);
}
