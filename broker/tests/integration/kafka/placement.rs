//! Which partition a key goes to.

use std::collections::{BTreeSet, HashMap};
use std::io::{Seek, Write};

use erstwhile_load_tests::{Record, dev_command};
use serde_json::{Value, json};

use super::{Pipeline, position};
use crate::support::{shared_kafka, wait_until};

/// The partitions that Kafka's Java producer picks for the keys of `records` in `topic`.
async fn java_partitions(topic: &str, records: &[Record]) -> Vec<i32> {
    let mut keys = tempfile::tempfile().unwrap();
    for record in records {
        writeln!(keys, "{}", record.key).unwrap();
    }
    keys.rewind().unwrap();
    let program =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/integration/kafka/JavaPartitions.java");
    let arguments = ["java", program, shared_kafka().await.bootstrap_servers(), topic];
    let output = dev_command().args(arguments).stdin(keys).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn keys_go_to_the_partitions_that_javas_producer_picks() {
    let pipeline = Pipeline::new("like-java").await;
    pipeline.broker.sql("CREATE TABLE named (id STRING, PRIMARY KEY (id))").await;
    let settings = json!({"tables": ["named"], "kafka": {"partitions": 10}});
    pipeline.broker.subscribe("like-java", settings).await;

    // Every length of the hash's tail, with bytes that are negative in Java.
    let mut ids = vec!["354afe16-939a-4ea8-8e17-8bb0840b6886".to_owned()];
    ids.extend((0..60).map(|n| format!("{}{}", "k".repeat(n / 3), ["", "é", "行李"][n % 3])));
    pipeline.broker.put_rows("named", ids.iter().map(|id| json!({"id": id})).collect()).await;
    let records = pipeline.records_of("erstwhile.like-java.named", ids.len()).await;

    pipeline.topics.create("written-by-java", 10, &[]).await.unwrap();
    let ours: Vec<i32> = records.iter().map(|record| record.partition).collect();
    assert_eq!(ours, java_partitions("written-by-java", &records).await);
}

#[tokio::test]
async fn key_keeps_its_partition_when_the_topic_grows() {
    let mut pipeline = Pipeline::subscribed("grown", json!({"partitions": 3})).await;
    pipeline.set_all(0..50, 1).await;
    pipeline.records(50).await;

    pipeline.topics.grow(&pipeline.topic(), 6).await.unwrap();
    pipeline.set_all(0..50, 2).await;
    pipeline.records(100).await;
    pipeline.broker.restart().await.unwrap();
    pipeline.set_all(0..50, 3).await;
    pipeline.records(150).await;
    pipeline.assert_each_change_once().await;
    pipeline.seek("latest").await;
    pipeline.set_all(0..50, 4).await;

    let mut homes = HashMap::new();
    for record in pipeline.records(200).await {
        let home = *homes.entry(record.key.clone()).or_insert(record.partition);
        assert_eq!(record.partition, home, "{}", record.key);
    }
    assert_eq!(homes.into_values().collect::<BTreeSet<_>>(), BTreeSet::from([0, 1, 2]));
}

#[tokio::test]
async fn topic_that_exists_is_used_with_the_partitions_it_has() {
    let pipeline = Pipeline::new("existing").await;
    pipeline.topics.create(&pipeline.topic(), 2, &[]).await.unwrap();
    pipeline.subscribe(json!({"partitions": 6})).await;
    pipeline.set_all(0..50, 1).await;

    let used: BTreeSet<_> = pipeline.records(50).await.iter().map(|r| r.partition).collect();
    assert_eq!(used, BTreeSet::from([0, 1]));
    assert_eq!(pipeline.topics.partitions(&pipeline.topic()).await.unwrap(), Some(2));
}

/// The number in a record's key, in any format and under either name.
fn id_of(record: &Record) -> u64 {
    let key: Value = serde_json::from_str(&record.key).unwrap();
    let key = key.get("payload").or(key.get("key")).unwrap_or(&key);
    key.get("id").or(key.get("bag_id")).and_then(Value::as_u64).unwrap()
}

#[tokio::test]
async fn key_keeps_its_partition_through_a_rename_and_a_widening_and_each_spelling_is_buried() {
    const WIDE: u64 = 1 << 40;
    let mut pipeline = Pipeline::new("respelled").await;
    let mut feeds = Vec::new();
    for (format, spellings) in [("json", 2), ("debezium", 3), ("debezium_schemaless", 2)] {
        for (kind, template) in [("own", "{subscription}.{table}"), ("shared", "{subscription}.t")]
        {
            let name = format!("respelled-{}-{kind}", format.replace('_', "-"));
            let kafka = json!({"format": format, "topic": template, "tombstones": true, "delivery": "at_least_once"});
            pipeline.broker.subscribe(&name, json!({"tables": ["t"], "kafka": kafka})).await;
            feeds.push((name, spellings));
        }
    }
    let ids: Vec<u64> = (0..20).collect();
    let rows = |name: &str, ids: &[u64]| ids.iter().map(|id| json!({name: id})).collect();
    pipeline.broker.put_rows("t", rows("id", &ids)).await;
    pipeline.broker.sql("ALTER TABLE t RENAME COLUMN id TO bag_id").await;
    pipeline.broker.put_rows("t", rows("bag_id", &ids)).await;
    for (name, _) in &feeds {
        pipeline.records_of(&format!("{name}.t"), 2 * ids.len()).await;
    }
    pipeline.broker.sql("ALTER TABLE t (MODIFY bag_id LONG)").await;
    pipeline.broker.restart().await.unwrap();
    pipeline.broker.put_rows("t", rows("bag_id", &[&ids[..], &[WIDE]].concat())).await;
    let last = position(&pipeline.broker.sql("DELETE FROM t").await);

    for (name, spellings) in feeds {
        wait_until(&format!("{name} has published"), async || {
            (position(&pipeline.broker.subscription(&name).await) >= last).then_some(())
        })
        .await;
        let (mut homes, mut last_records) = (HashMap::new(), HashMap::new());
        for record in pipeline.records_of(&format!("{name}.t"), 1).await {
            let home = *homes.entry(id_of(&record)).or_insert(record.partition);
            assert_eq!(record.partition, home, "{name}: {}", record.key);
            last_records.insert(record.key.clone(), record);
        }
        assert!(homes.into_values().collect::<BTreeSet<_>>().len() > 1, "{name}");
        assert!(last_records.values().all(|record| record.value.is_none()), "{name}");
        assert_eq!(last_records.len(), ids.len() * spellings + 1, "{name}");
    }
}

#[tokio::test]
async fn key_keeps_its_partition_when_a_seek_goes_back_before_its_rename() {
    let pipeline = Pipeline::new("respelled-back").await;
    let rows = |name: &str| (0..20).map(|id| json!({name: id})).collect();
    pipeline.broker.put_rows("t", rows("id")).await;
    pipeline.broker.sql("ALTER TABLE t RENAME COLUMN id TO bag_id").await;
    pipeline.subscribe(json!({"tombstones": true})).await;
    pipeline.broker.put_rows("t", rows("bag_id")).await;
    pipeline.records(20).await;
    pipeline.seek("earliest").await;
    pipeline.broker.sql("DELETE FROM t").await;

    let (mut homes, mut is_buried) = (HashMap::new(), HashMap::new());
    for record in pipeline.records(120).await {
        let home = *homes.entry(id_of(&record)).or_insert(record.partition);
        assert_eq!(record.partition, home, "{}", record.key);
        is_buried.insert(record.key, record.value.is_none());
    }
    assert_eq!(is_buried.into_values().collect::<Vec<_>>(), [true; 40]);
}
