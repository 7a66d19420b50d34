//! The progress topic: where each exactly-once subscription stands, as Kafka has committed it.
//!
//! A record is written inside each of the subscription's transactions, under its name. So it and
//! the events are visible together or not at all, and it outranks the broker's own lazy copy.

use std::time::{Duration, Instant};

use erstwhile_schemas::{Cursor, Problem, Time};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::Halt;
use super::client::{CALL_WAIT, Cluster, Listener};
use crate::Result;
use crate::feed::Place;
use crate::store::{Point, Store, SubscriptionRecord};

/// The topic is searched from its end, this many offsets at first.
const FIRST_WINDOW: i64 = 256;
const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub cursor: Cursor,
    /// Of the cursor's position, if the log holds it. It tells two copies of a store apart.
    pub committed_at: Option<Time>,
    /// Random for each run of a publisher.
    pub publisher: String,
}

pub struct ProgressReader<'a> {
    cluster: &'a Cluster,
    committed: BaseConsumer<Listener>,
}

impl<'a> ProgressReader<'a> {
    pub fn new(cluster: &'a Cluster) -> Result<Self, Halt> {
        Ok(Self { cluster, committed: consumer(cluster, "read_committed")? })
    }

    /// Waits out the transactions that are open now, since any of them hides what follows it.
    pub fn await_open_transactions(&self) -> Result<(), Halt> {
        let end = self.offsets(&consumer(self.cluster, "read_uncommitted")?)?.1;
        let deadline = Instant::now() + CALL_WAIT;
        while self.offsets(&self.committed)?.1 < end {
            if Instant::now() >= deadline {
                return Err(self.retry("another publisher's transaction is still open"));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    /// The subscription's last committed record.
    pub fn last(&self, subscription: &str) -> Result<Option<Progress>, Halt> {
        let (start, mut end) = self.offsets(&self.committed)?;
        let mut window = FIRST_WINDOW;
        while end > start {
            let from = end.saturating_sub(window).max(start);
            match self.last_between(subscription, from, end)? {
                None => (end, window) = (from, window.saturating_mul(16)),
                // A tombstone, or something that no broker wrote.
                Some(value) => return Ok(serde_json::from_slice(&value).ok()),
            }
        }
        Ok(None)
    }

    fn last_between(
        &self,
        subscription: &str,
        from: i64,
        end: i64,
    ) -> Result<Option<Vec<u8>>, Halt> {
        let mut partitions = TopicPartitionList::new();
        partitions
            .add_partition_offset(&self.cluster.progress_topic, 0, Offset::Offset(from))
            .and_then(|()| self.committed.assign(&partitions))
            .map_err(|error| self.retry(error))?;
        let mut last = None;
        loop {
            match self.committed.poll(CALL_WAIT) {
                Some(Ok(record)) if record.offset() >= end => return Ok(last),
                Some(Ok(record)) if record.key() == Some(subscription.as_bytes()) => {
                    last = Some(record.payload().unwrap_or_default().to_vec());
                }
                Some(Ok(_)) => {}
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(last),
                Some(Err(error)) => return Err(self.retry(error)),
                None => return Err(self.retry("it did not answer")),
            }
        }
    }

    fn offsets(&self, consumer: &BaseConsumer<Listener>) -> Result<(i64, i64), Halt> {
        consumer
            .fetch_watermarks(&self.cluster.progress_topic, 0, CALL_WAIT)
            .map_err(|error| self.retry(error))
    }

    fn retry(&self, cause: impl std::fmt::Display) -> Halt {
        let act = format!("read the topic {}", self.cluster.progress_topic);
        self.cluster.retry(&act, self.committed.context().explain(cause))
    }
}

fn consumer(cluster: &Cluster, isolation: &str) -> Result<BaseConsumer<Listener>, Halt> {
    let mut config = cluster.client_config(&[]);
    // Assigning needs a group's name, though the group is never joined.
    config.set("group.id", &cluster.progress_topic).set("enable.auto.commit", "false");
    config.set("isolation.level", isolation).set("enable.partition.eof", "true");
    config.set("auto.offset.reset", "earliest").set("fetch.wait.max.ms", "10");
    config.set("queued.max.messages.kbytes", "4096").set("fetch.queue.backoff.ms", "10");
    config
        .create_with_context(Listener::default())
        .map_err(|error| cluster.retry("make a consumer", error))
}

/// How far it is published, given what the progress topic holds. `publisher` is this
/// run's name, once it has written a record in this generation.
pub fn resume_after(
    store: &Store,
    record: &SubscriptionRecord,
    found: Option<&Progress>,
    publisher: Option<&str>,
) -> Result<Point> {
    let Some(kafka) = &record.kafka else { return Ok(record.point()) };
    let found = found.and_then(|progress| Some((progress, Place::decode(&progress.cursor).ok()?)));
    let foreign = found.is_some_and(|(_, it)| !store.epochs().contains(it.epoch, it.position));
    let mut own_count = record.position;
    let head = store.head().position;
    // A copy of the folder from before the first publish does not know that there was one.
    let begun = found.is_some_and(|(_, place)| place.generation >= record.generation);
    let fault = match (kafka.published, found) {
        (None, _) if kafka.takes_over || !(foreign || begun) => return Ok(record.point()),
        (_, Some((_, place))) if foreign => {
            let fault = place.fault(store).unwrap_or_default();
            match store.epochs().end_of(place.epoch) {
                Some(fork) => {
                    // The topics have passed the fork, whatever the backup knew of that.
                    own_count = own_count.max(fork.position);
                    fault
                }
                None => format!("{fault}, which may still be publishing"),
            }
        }
        (_, Some((_, place))) if place.generation > record.generation => {
            "is ahead of this store, from a seek that it does not know of".to_owned()
        }
        (published, Some((progress, place))) if place.generation == record.generation => {
            let (position, published) = (place.position, published.unwrap_or(0));
            if publisher.is_some_and(|publisher| publisher != progress.publisher) {
                "was written by another broker with a copy of this store, which has taken over"
                    .to_owned()
            } else if position > head {
                format!(
                    "is ahead of this store: it is at position {position}, and the log ends at {head}"
                )
            } else if position < published {
                format!(
                    "went back from position {published} to {position}, so Kafka has lost records"
                )
            } else if committed_at(store, position)
                .zip(progress.committed_at)
                .is_some_and(|(a, b)| a != b)
            {
                format!(
                    "is from a copy of this store that has another change at position {position}"
                )
            } else {
                return Ok(place.point().max(record.point()));
            }
        }
        _ => "is missing".to_owned(),
    };
    Err(Problem::conflict(format!(
        "the progress of {:?} in Kafka {fault}. Publishing could repeat or skip changes, so it has \
         stopped. Compare the topics with this store, then seek the subscription to where it \
         should go on; by this store's own count that is position {}. A seek to `snapshot` \
         rebuilds its consumers",
        record.name,
        own_count + 1
    )))
}

/// Whether `found` may be the work of a publisher that is still running, and has the better right.
pub fn is_rival(store: &Store, found: &Progress, publisher: Option<&str>) -> bool {
    publisher.is_some_and(|publisher| publisher != found.publisher)
        || Place::decode(&found.cursor).is_ok_and(|place| place.fault(store).is_some())
}

pub fn committed_at(store: &Store, position: u64) -> Option<Time> {
    store.header_at(position).ok().map(|header| header.committed_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_record_is_pinned() {
        let stored =
            r#"{"cursor":"AQ","committed_at":"1970-01-01T00:00:01.000002Z","publisher":"7f"}"#;
        let progress = Progress {
            cursor: "AQ".to_owned().into(),
            committed_at: Some(Time::from_unix_micros(1_000_002)),
            publisher: "7f".to_owned(),
        };
        assert_eq!(serde_json::to_string(&progress).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Progress>(stored).unwrap(), progress);
    }
}
