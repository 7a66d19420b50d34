//! A quota makes a transaction outlast its time-out.

use erstwhile_load_tests::{Record, dev_command};
use serde_json::json;

use super::Pipeline;
use super::nodes::Nodes;

/// Publishes one transaction that takes about `seconds`, where the usual time-out is 2 s.
async fn publish_slowly(name: &'static str, longest_ms: u32, seconds: u32) -> Vec<Record> {
    // A short window, or Kafka allows a burst of ten seconds' worth.
    let settings = format!("quota.window.num=2\ntransaction.max.timeout.ms={longest_ms}");
    let nodes = Nodes::start(1, &settings).await;
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/integration/kafka/Quota.java");
    let quota = ["java", program, &nodes.servers, "erstwhile", "1000000"];
    assert!(dev_command().args(quota).status().unwrap().success());
    let mut pipeline = Pipeline::on(name, &nodes.servers, nodes.topics()).await;
    pipeline.reconfigure("", "transaction.timeout.ms = 2000").await;
    pipeline.subscribe(json!({"partitions": 1})).await;

    let rows = (0..seconds * 20).map(|id| json!({"id": id, "pad": "x".repeat(50_000)})).collect();
    pipeline.broker.put_rows("t", rows).await;
    pipeline.assert_each_change_once().await;
    let logs = pipeline.broker.logs();
    assert!(logs.contains("longer than its time-out") && !logs.contains("fenced"), "{logs}");
    pipeline.records(1).await
}

/// A commit marker takes an offset.
fn is_one_transaction(records: &[Record]) -> bool {
    records.windows(2).all(|pair| pair[1].offset == pair[0].offset + 1)
}

#[tokio::test]
async fn slow_transaction_commits_whole_and_no_rival_is_blamed() {
    assert!(is_one_transaction(&publish_slowly("slow", 120_000, 8).await));
}

#[tokio::test]
async fn transaction_too_slow_for_the_clusters_limit_commits_in_parts() {
    assert!(!is_one_transaction(&publish_slowly("slower", 4_000, 10).await));
}
