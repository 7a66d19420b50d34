//! Creates topics, and finds out what they take.

use std::time::{Duration, Instant};

use erstwhile_schemas::Problem;
use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;

use super::Halt;
use super::client::{CALL_WAIT, Cluster, Listener, explain_unpolled};

const POLL: Duration = Duration::from_millis(50);
/// A first call to a cluster that is down gives up sooner, so that the outage shows.
const METADATA_WAIT: Duration = Duration::from_secs(4);

pub struct Admin<'a> {
    cluster: &'a Cluster,
    client: AdminClient<Listener>,
    /// Makes the first contact. An admin client cannot be polled, so it never tells of a refused
    /// password or certificate.
    metadata: BaseConsumer<Listener>,
}

impl<'a> Admin<'a> {
    pub fn new(cluster: &'a Cluster) -> Result<Self, Halt> {
        let config = cluster.client_config(&[]);
        let fail = |error| cluster.retry("make a client", error);
        Ok(Self {
            cluster,
            client: config.create_with_context(Listener::default()).map_err(fail)?,
            metadata: config.create_with_context(Listener::default()).map_err(fail)?,
        })
    }

    pub fn ensure_progress_topic(&self) -> Result<(), Halt> {
        // Small segments, since only closed ones are compacted.
        let settings = [("cleanup.policy", "compact"), ("segment.bytes", "16777216")];
        let name = &self.cluster.progress_topic;
        self.ensure(name, 1, &settings)?;
        if self.cluster.stand_in || self.setting::<String>(name, "cleanup.policy")? == "compact" {
            return Ok(());
        }
        Err(Halt::Fail(Problem::conflict(format!(
            "the topic {name} deletes old records, so it would lose an idle subscription's \
             progress; set its cleanup.policy to compact, and resume"
        ))))
    }

    /// Creates the topic if it is missing, and gives its partition count.
    pub fn ensure_topic(&self, name: &str, partitions: u32) -> Result<u32, Halt> {
        let limit = self.cluster.largest_record_bytes.to_string();
        self.ensure(name, partitions, &[("max.message.bytes", &limit)])
    }

    fn ensure(&self, name: &str, partitions: u32, settings: &[(&str, &str)]) -> Result<u32, Halt> {
        if let Some(count) = self.partition_count(name)? {
            return Ok(count);
        }
        if !self.cluster.stand_in {
            self.create(name, partitions, settings)?;
        }
        let deadline = Instant::now() + CALL_WAIT;
        while Instant::now() < deadline {
            if let Some(count) = self.partition_count(name)? {
                return Ok(count);
            }
            std::thread::sleep(POLL);
        }
        Err(self.retry("find", name, "it was created, but has no partitions yet"))
    }

    fn create(&self, name: &str, partitions: u32, settings: &[(&str, &str)]) -> Result<(), Halt> {
        let copies = TopicReplication::Fixed(self.cluster.replication_factor.map_or(-1, i32::from));
        let mut topic = NewTopic::new(name, partitions.cast_signed(), copies);
        topic.config = settings.to_vec();
        let results = block_on(self.client.create_topics([&topic], &options()));
        match results.map_err(|error| self.retry("create", name, error))?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | None => Ok(()),
            Some(Err((
                _,
                code @ (RDKafkaErrorCode::InvalidTopic | RDKafkaErrorCode::PolicyViolation),
            ))) => Err(Halt::Fail(Problem::invalid(format!(
                "Kafka refuses to create the topic {name}: {code}; create it yourself and \
                     resume, or use another `kafka.topic`"
            )))),
            Some(Err((_, code))) => Err(self.retry("create", name, code)),
            Some(Ok(_)) => {
                tracing::info!(topic = name, partitions, "created a topic");
                Ok(())
            }
        }
    }

    fn partition_count(&self, name: &str) -> Result<Option<u32>, Halt> {
        let metadata = self.metadata.fetch_metadata(Some(name), METADATA_WAIT);
        let metadata = metadata.map_err(|error| self.retry("look up", name, error))?;
        let Some(topic) = metadata.topics().first() else { return Ok(None) };
        match topic.error().map(RDKafkaErrorCode::from) {
            None => Ok(u32::try_from(topic.partitions().len()).ok().filter(|count| *count > 0)),
            Some(
                RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::LeaderNotAvailable,
            ) => Ok(None),
            Some(code) => Err(self.retry("look up", name, code)),
        }
    }

    /// The topic's `max.message.bytes`.
    pub fn limit_bytes(&self, name: &str) -> Result<usize, Halt> {
        if self.cluster.stand_in {
            return Ok(self.cluster.largest_record_bytes);
        }
        self.setting(name, "max.message.bytes")
    }

    fn setting<T: std::str::FromStr>(&self, name: &str, key: &str) -> Result<T, Halt> {
        let fail = |cause: &dyn std::fmt::Display| self.retry("read the settings of", name, cause);
        let results =
            block_on(self.client.describe_configs([&ResourceSpecifier::Topic(name)], &options()));
        let settings =
            results.map_err(|error| fail(&error))?.pop().transpose().map_err(|code| fail(&code))?;
        let value = settings.and_then(|settings| settings.get(key)?.value.as_ref()?.parse().ok());
        value.ok_or_else(|| {
            fail(&format_args!("it has no {key}, or DescribeConfigs is not allowed"))
        })
    }

    fn retry(&self, act: &str, topic: &str, cause: impl std::fmt::Display) -> Halt {
        let act = format!("{act} the topic {topic}");
        self.cluster.retry(&act, explain_unpolled(&self.metadata, cause))
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(CALL_WAIT)).operation_timeout(Some(CALL_WAIT / 2))
}
