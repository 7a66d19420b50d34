//! The acknowledged offsets of the partitions that a consumer holds.
//!
//! - Each assignment of a partition has its own ledger. Once the partition is revoked, late
//!   acknowledgements store nothing, even if it comes back.
//! - What was acknowledged by then is stored first, so that librdkafka commits it as it lets go.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::retention::Retention;
use super::trouble::Trouble;
use crate::Result;
use crate::stream::Receipt;
use crate::stream::ledger::{Ledger, Mark};

type Ledgers = BTreeMap<String, BTreeMap<i32, Arc<Ledger>>>;

pub(super) struct Offsets {
    ledgers: Mutex<Ledgers>,
    max_unacknowledged: usize,
    /// Here because a consumer has only one context.
    pub(super) trouble: Trouble,
    pub(super) retention: Retention,
}

impl Offsets {
    pub(super) fn new(max_unacknowledged: usize, retention: Retention) -> Self {
        Self {
            ledgers: Mutex::default(),
            max_unacknowledged,
            trouble: Trouble::default(),
            retention,
        }
    }

    fn ledgers(&self) -> MutexGuard<'_, Ledgers> {
        self.ledgers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn issue(&self, topic: &str, partition: i32, offset: i64) -> Result<Receipt> {
        let mut ledgers = self.ledgers();
        let mark = Mark { place: offset.cast_unsigned(), cursor: None };
        if let Some(ledger) = ledgers.get(topic).and_then(|topic| topic.get(&partition)) {
            return ledger.issue(mark);
        }
        let ledger = Ledger::new(self.max_unacknowledged);
        ledgers.entry(topic.to_owned()).or_default().entry(partition).or_insert(ledger).issue(mark)
    }

    /// Hands librdkafka the acknowledged prefixes. It does no I/O.
    pub(super) fn store(&self, consumer: &impl Consumer<Self>) -> KafkaResult<()> {
        // The lock is held throughout, so that no partition changes hands in between.
        let ledgers = self.ledgers();
        if self.retention.has_jumped() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for (topic, partitions) in &*ledgers {
            for (partition, ledger) in partitions {
                if let Some(mark) = ledger.take_unsaved() {
                    let next = Offset::Offset(mark.place.cast_signed() + 1);
                    list.add_partition_offset(topic, *partition, next)?;
                }
            }
        }
        if list.count() == 0 { Ok(()) } else { consumer.store_offsets(&list) }
    }
}

impl ClientContext for Offsets {
    // A connection that Kafka closes, as it does on the wrong protocol, is only logged. So is a jump
    // from an offset that is out of range.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "FAIL" {
            self.trouble.note(None, message);
        } else if facility == "OFFSET" && matches!(level, RDKafkaLogLevel::Warning) {
            self.retention.note_jump();
        }
        DefaultClientContext.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.trouble.note(error.rdkafka_error_code(), reason);
    }
}

impl ConsumerContext for Offsets {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Err(error) = self.store(consumer) {
            tracing::warn!(%error, "cannot store offsets before a rebalance");
        }
        let mut ledgers = self.ledgers();
        match rebalance {
            Rebalance::Assign(partitions) | Rebalance::Revoke(partitions) => {
                for element in partitions.elements() {
                    if let Some(topic) = ledgers.get_mut(element.topic()) {
                        topic.remove(&element.partition());
                    }
                }
            }
            Rebalance::Error(_) => ledgers.clear(),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = ignore_nothing_to_commit(result) {
            tracing::warn!(%error, "cannot commit offsets");
        }
    }
}

pub(super) fn ignore_nothing_to_commit(result: KafkaResult<()>) -> KafkaResult<()> {
    match result {
        Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => Ok(()),
        other => other,
    }
}
