//! The progress record in Kafka is hidden, lost, or at odds with the store.

use std::time::Duration;

use erstwhile_load_tests::PATIENCE;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use serde_json::json;

use super::{Pipeline, client_config, positions};

/// Waits for a failure that advises a seek, takes the advice, and returns the next position.
async fn fail_then_seek(pipeline: &Pipeline) -> u64 {
    let error = pipeline.failure().await;
    assert_eq!(error["code"], "conflict", "{error}");
    assert!(error["detail"].as_str().unwrap().contains("seek"), "{error}");
    pipeline.seek("latest").await;
    pipeline.set(99, 1).await
}

/// Leaves a transaction open in the progress topic, for longer than a test waits. Its record has
/// the key `stranger`.
async fn leave_transaction_open(pipeline: &Pipeline, transactional_id: &str) -> FutureProducer {
    let topic = pipeline.progress_topic();
    let stranger: FutureProducer = client_config()
        .await
        .set("transactional.id", transactional_id)
        .set("transaction.timeout.ms", "600000")
        .create()
        .unwrap();
    stranger.init_transactions(PATIENCE).unwrap();
    stranger.begin_transaction().unwrap();
    let record = FutureRecord::to(&topic).key("stranger").payload("not even JSON");
    stranger.send(record, Duration::ZERO).await.unwrap();
    stranger
}

#[tokio::test]
async fn deleted_progress_fails_until_a_seek() {
    let mut pipeline = Pipeline::subscribed("no-progress", json!({"partitions": 1})).await;
    let first = pipeline.set(1, 1).await;
    pipeline.delivered(first).await;
    pipeline.broker.terminate().await.unwrap();
    pipeline.topics.delete(&pipeline.progress_topic()).await.unwrap();
    pipeline.broker.restart().await.unwrap();

    let next = fail_then_seek(&pipeline).await;
    assert_eq!(positions(&pipeline.events(2).await), [first, next]);
}

#[tokio::test]
async fn progress_ahead_of_the_store_fails_until_a_seek() {
    let mut pipeline = Pipeline::subscribed("ahead", json!({"partitions": 1})).await;
    let first = pipeline.set(1, 1).await;
    pipeline.delivered(first).await;
    pipeline.broker.terminate().await.unwrap();
    pipeline.broker.save_data().unwrap();

    pipeline.broker.restart().await.unwrap();
    let last = pipeline.set_all(0..5, 2).await;
    pipeline.delivered(last).await;
    pipeline.broker.terminate().await.unwrap();
    pipeline.broker.restore_data().unwrap();
    pipeline.broker.restart().await.unwrap();

    let next = fail_then_seek(&pipeline).await;
    let events = pipeline.events(7).await;
    assert_eq!((events.len(), &events[6]["position"]), (7, &json!(next)));
    assert_eq!(events[6]["key"]["id"], 99);
}

/// A `read_committed` reader stops at anyone's open transaction, and must not take that for the end.
#[tokio::test]
async fn crashed_publishers_transaction_neither_hides_the_last_progress_nor_holds_up_a_start() {
    let mut pipeline = Pipeline::subscribed("hidden", json!({})).await;
    pipeline.set_all(0..10, 1).await;
    pipeline.records(10).await;

    let _crashed = leave_transaction_open(&pipeline, "progress.hidden.stranger").await;
    pipeline.publish_and_forget(async |pipeline| pipeline.set_all(0..10, 2).await).await;
    pipeline.set_all(0..10, 3).await;
    pipeline.assert_each_change_once().await;
}

#[tokio::test]
async fn transaction_that_cannot_be_aborted_holds_up_no_restart_seek_or_new_subscription() {
    let mut pipeline = Pipeline::subscribed("unheld", json!({})).await;
    pipeline.delivered(pipeline.set_all(0..10, 1).await).await;
    let _stranger = leave_transaction_open(&pipeline, "unknown-to-the-broker").await;

    pipeline.delivered(pipeline.set_all(0..10, 2).await).await;
    pipeline.broker.terminate().await.unwrap();
    pipeline.broker.restart().await.unwrap();
    pipeline.delivered(pipeline.set_all(0..10, 3).await).await;
    pipeline.seek("latest").await;
    pipeline.set_all(0..10, 4).await;
    pipeline.assert_each_change_once().await;

    let settings = json!({"tables": ["t"], "start": "earliest", "kafka": {}});
    pipeline.broker.subscribe("unheld-new", settings).await;
    pipeline.records_of("erstwhile.unheld-new.t", 40).await;
}

#[tokio::test]
async fn copy_from_before_the_first_publish_repeats_nothing() {
    let mut pipeline = Pipeline::new("early-copy").await;
    pipeline
        .publish_and_forget(async |pipeline| {
            pipeline.subscribe(json!({})).await;
            pipeline.set_all(0..10, 1).await
        })
        .await;

    pipeline.set_all(0..10, 2).await;
    pipeline.assert_each_change_once().await;
}

#[tokio::test]
async fn another_store_takes_a_name_over_only_by_a_seek() {
    let old = Pipeline::subscribed("contested", json!({"partitions": 1})).await;
    old.delivered(old.set(1, 1).await).await;

    let new = Pipeline::subscribed("contested", json!({"partitions": 1})).await;
    assert_eq!(new.failure().await["code"], "conflict");
    old.delivered(old.set(2, 1).await).await;

    new.delivered(fail_then_seek(&new).await).await;
    old.set(3, 1).await;
    assert_eq!(old.failure().await["code"], "conflict");
    new.delivered(new.set(4, 1).await).await;

    let events = new.events(4).await;
    let ids: Vec<_> = events.iter().map(|event| &event["key"]["id"]).collect();
    assert_eq!(ids, [1, 2, 99, 4]);
}
