//! A subscription's topics and its group's offsets, as a plain Kafka client sees them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result};
use erstwhile_load_tests::{Kafka, wait_until};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::cluster::Cluster;
use crate::checker::{Event, Key, TABLES};

pub const PARTITIONS: i32 = 4;
const CALL_WAIT: Duration = Duration::from_secs(5);

type Partition = (String, i32);

/// For each partition, the offset that a group would go on from.
pub type Offsets = HashMap<Partition, i64>;

/// The committed events of a subscription, by partition and offset.
#[derive(Default)]
pub struct Published(BTreeMap<Partition, Vec<(i64, Event)>>);

impl Published {
    pub async fn read(cluster: &Cluster, subscription: &str) -> Result<Self> {
        wait_for_commits(cluster.kafka(), partitions(cluster, subscription)).await?;
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for topic in topics(cluster, subscription) {
            for record in cluster.kafka().topics().read(&topic).await? {
                let event = Event::parse(&record.value.context("a record has no value")?)?;
                let partition = (topic.clone(), record.partition);
                events.entry(partition).or_default().push((record.offset, event));
            }
        }
        Ok(Self(events))
    }

    /// Where each partition that has events ends.
    pub fn ends(&self) -> Offsets {
        let end = |events: &[(i64, Event)]| Some(events.last()?.0 + 1);
        self.0.iter().filter_map(|(partition, e)| Some((partition.clone(), end(e)?))).collect()
    }

    /// Leaves out the events below these offsets.
    pub fn since(mut self, offsets: &Offsets) -> Self {
        for (partition, events) in &mut self.0 {
            events.retain(|(offset, _)| offsets.get(partition) <= Some(offset));
        }
        self
    }

    /// Partitions have no order among them, so a key that is found in two is an error.
    pub fn deliveries(&self) -> Result<Vec<(usize, Event)>> {
        let (mut homes, mut deliveries) = (HashMap::new(), Vec::new());
        for (partition, events) in &self.0 {
            for (_, event) in events {
                let home = *homes.entry(event.key).or_insert(partition);
                anyhow::ensure!(
                    home == partition,
                    "{} is in {home:?} and {partition:?}",
                    event.key
                );
                deliveries.push((0, *event));
            }
        }
        Ok(deliveries)
    }

    /// Each key's last position below these offsets.
    pub fn positions_below(&self, offsets: &Offsets) -> HashMap<Key, u64> {
        let below = offsets.iter().flat_map(|(partition, end)| {
            self.0.get(partition).into_iter().flatten().take_while(move |(offset, _)| offset < end)
        });
        below.map(|(_, event)| (event.key, event.position)).collect()
    }

    pub fn is_all_below(&self, offsets: &Offsets) -> bool {
        self.0.iter().all(|(partition, events)| {
            events.last().is_none_or(|(last, _)| offsets.get(partition) > Some(last))
        })
    }
}

/// Kafka answers a commit before it has marked each partition. This waits for the marks.
pub async fn wait_for_commits(kafka: &Kafka, partitions: Vec<Partition>) -> Result<()> {
    let committed = consumer(kafka, "never-joined", "read_committed")?;
    let all = consumer(kafka, "never-joined", "read_uncommitted")?;
    for (topic, partition) in partitions {
        let end =
            |of: &BaseConsumer| Some(of.fetch_watermarks(&topic, partition, CALL_WAIT).ok()?.1);
        let written =
            wait_until(&format!("Kafka tells where {topic} ends"), async || end(&all)).await?;
        let is_closed = async || (written <= end(&committed)?).then_some(());
        wait_until(&format!("the transactions in {topic} have ended"), is_closed).await?;
    }
    Ok(())
}

pub async fn committed_offsets(cluster: &Cluster, subscription: &str) -> Result<Offsets> {
    let consumer = consumer(cluster.kafka(), &cluster.group(), "read_committed")?;
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions(cluster, subscription) {
        list.add_partition(&topic, partition);
    }
    let fetch = async || consumer.committed_offsets(list.clone(), CALL_WAIT).ok();
    let offsets = wait_until("Kafka gives the group's offsets", fetch).await?.to_topic_map();
    let saved = offsets.into_iter().filter_map(|(partition, offset)| match offset {
        Offset::Offset(offset) => Some((partition, offset)),
        _ => None,
    });
    Ok(saved.collect())
}

/// A client that never joins its group.
pub fn consumer(kafka: &Kafka, group: &str, isolation: &str) -> Result<BaseConsumer> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.bootstrap_servers()).set("log_level", "0");
    config.set("group.id", group).set("enable.auto.commit", "false");
    Ok(config.set("isolation.level", isolation).set("fetch.wait.max.ms", "50").create()?)
}

pub fn topics(cluster: &Cluster, subscription: &str) -> [String; 2] {
    TABLES.map(|table| cluster.name(&format!("{subscription}.{table}")))
}

fn partitions(cluster: &Cluster, subscription: &str) -> Vec<Partition> {
    let topics = topics(cluster, subscription).into_iter();
    topics.flat_map(|topic| (0..PARTITIONS).map(move |n| (topic.clone(), n))).collect()
}
