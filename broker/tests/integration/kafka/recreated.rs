//! A topic is deleted, or made anew under its old name.

use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::{Pipeline, client_config, positions};

const DELIVERIES: [&str; 2] = ["exactly_once", "at_least_once"];

/// It has published three changes to a topic of one partition.
async fn published(names: [&'static str; 2], delivery: &str) -> Pipeline {
    let name = names[usize::from(delivery == "at_least_once")];
    let pipeline = Pipeline::subscribed(name, json!({"partitions": 1, "delivery": delivery})).await;
    pipeline.delivered(pipeline.set_all(0..3, 1).await).await;
    pipeline
}

impl Pipeline {
    async fn recreate(&self, topic: &str, settings: &[(&str, &str)]) {
        self.topics.delete(topic).await.unwrap();
        self.topics.create(topic, 1, settings).await.unwrap();
    }

    /// It fails for this topic, and again when it is resumed.
    async fn assert_stopped_by(&self, topic: &str) {
        for _ in 0..2 {
            let error = self.failure().await;
            let detail = error["detail"].as_str().unwrap();
            assert_eq!(error["code"], "conflict", "{error}");
            assert!(detail.contains(&format!("the topic {topic} ")), "{detail}");
            assert!(detail.contains(&format!("seek {} snapshot", self.name)), "{detail}");
            self.act("resume").await;
        }
        self.failure().await;
    }
}

#[tokio::test]
async fn deleted_topic_stops_an_idle_subscription_until_a_snapshot_refills_it() {
    for delivery in DELIVERIES {
        let pipeline = published(["gone-once", "gone-least"], delivery).await;
        pipeline.topics.delete(&pipeline.topic()).await.unwrap();
        pipeline.assert_stopped_by(&pipeline.topic()).await;
        assert_eq!(pipeline.topics.partitions(&pipeline.topic()).await.unwrap(), None);

        pipeline.seek("snapshot").await;
        pipeline.set(3, 1).await;
        assert_eq!(pipeline.events(4).await.len(), 4);
    }
}

#[tokio::test]
async fn topic_made_anew_under_a_busy_publisher_stops_it() {
    for delivery in DELIVERIES {
        let pipeline = published(["anew-once", "anew-least"], delivery).await;
        pipeline.recreate(&pipeline.topic(), &[]).await;
        pipeline.set_all(0..30, 2).await;
        pipeline.assert_stopped_by(&pipeline.topic()).await;
        if delivery == "exactly_once" {
            assert_eq!(pipeline.topics.read(&pipeline.topic()).await.unwrap(), []);
            pipeline.seek("earliest").await;
            pipeline.assert_each_change_once().await;
        }
    }
}

#[tokio::test]
async fn topic_that_outgrew_the_old_one_while_the_broker_was_dead_stops_it() {
    for delivery in DELIVERIES {
        let mut pipeline = published(["outgrown-once", "outgrown-least"], delivery).await;
        pipeline.broker.kill();
        pipeline.recreate(&pipeline.topic(), &[("cleanup.policy", "compact")]).await;
        pipeline.write_as_stranger(&pipeline.topic(), 20).await;
        pipeline.broker.restart().await.unwrap();
        pipeline.assert_stopped_by(&pipeline.topic()).await;

        pipeline.seek("latest").await;
        let next = pipeline.set(9, 1).await;
        assert_eq!(positions(&pipeline.events(21).await[20..]), [next]);
    }
}

#[tokio::test]
async fn topic_made_anew_with_fewer_partitions_during_a_pause_is_used_after_a_seek() {
    let pipeline = Pipeline::subscribed("shrunk", json!({})).await;
    pipeline.delivered(pipeline.set_all(0..30, 1).await).await;
    pipeline.act("pause").await;
    pipeline.recreate(&pipeline.topic(), &[]).await;
    pipeline.act("resume").await;
    pipeline.assert_stopped_by(&pipeline.topic()).await;

    pipeline.seek("earliest").await;
    pipeline.assert_each_change_once().await;
}

#[tokio::test]
async fn progress_topic_made_anew_stops_a_running_subscription() {
    let pipeline = published(["progress-anew"; 2], "exactly_once").await;
    pipeline.recreate(&pipeline.progress_topic(), &[("cleanup.policy", "compact")]).await;
    pipeline.assert_stopped_by(&pipeline.progress_topic()).await;

    pipeline.seek("latest").await;
    pipeline.set(9, 1).await;
    pipeline.assert_each_change_once().await;
}

#[tokio::test]
async fn trimming_and_other_writers_do_not_make_a_topic_another() {
    for delivery in DELIVERIES {
        let mut pipeline = published(["trimmed-once", "trimmed-least"], delivery).await;
        pipeline.write_as_stranger(&pipeline.topic(), 5).await;
        pipeline.delivered(pipeline.set(1, 2).await).await;
        let admin: AdminClient<DefaultClientContext> = client_config().await.create().unwrap();
        let mut all = TopicPartitionList::new();
        all.add_partition_offset(&pipeline.topic(), 0, Offset::End).unwrap();
        admin.delete_records(&all, &AdminOptions::new()).await.unwrap();
        pipeline.broker.restart().await.unwrap();
        pipeline.delivered(pipeline.set(1, 3).await).await;
    }
}
