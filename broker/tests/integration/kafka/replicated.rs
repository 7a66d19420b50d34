//! A node of three dies.

use serde_json::json;

use super::Pipeline;
use super::nodes::Nodes;
use crate::support::wait_until;

#[tokio::test]
async fn leaders_and_the_coordinator_die_and_each_change_is_there_once() {
    let mut nodes = Nodes::start(3, "").await;
    let pipeline = Pipeline::on("three", &nodes.servers, nodes.topics()).await;
    pipeline.subscribe(json!({"partitions": 3})).await;
    pipeline.delivered(pipeline.set_all(0..100, 0).await).await;
    for topic in [pipeline.topic(), pipeline.progress_topic()] {
        let least = pipeline.topics.setting(&topic, "min.insync.replicas").await.unwrap();
        assert_eq!(least.as_deref(), Some("2"));
    }

    let mut v = 0;
    for led in ["__transaction_state".to_owned(), pipeline.progress_topic()] {
        let leader = wait_until("every partition has three copies in step", async || {
            let metadata = nodes.metadata()?;
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            let topic = metadata.topics().iter().find(|topic| topic.name() == led)?;
            let leader = usize::try_from(topic.partitions().first()?.leader()).ok();
            leader.filter(|_| partitions.all(|partition| partition.isr().len() == 3))
        })
        .await;
        let mut last = 0;
        for step in 0..20 {
            v += 1;
            last = pipeline.set_all(0..100, v).await;
            if step == 10 {
                nodes.processes[leader] = None;
            }
        }
        pipeline.delivered(last).await;
        if led != pipeline.progress_topic() {
            nodes.spawn(leader);
        }
    }
    pipeline.assert_each_change_once().await;
}
