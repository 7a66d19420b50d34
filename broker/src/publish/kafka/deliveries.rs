//! What Kafka has answered to a producer's records.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message, Timestamp};

use super::client::Listener;

/// Records that landed one after another in a partition.
pub struct Run {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
    /// The latest of their stamps.
    pub newest_ms: i64,
    /// Whether Kafka stamped them itself.
    pub is_append_time: bool,
}

#[derive(Default)]
pub struct Deliveries {
    pub listener: Listener,
    /// The first record that Kafka did not take.
    pub failure: OnceLock<KafkaError>,
    runs: Mutex<Vec<Run>>,
}

impl Deliveries {
    /// What has landed since the last call, with each partition's runs in order.
    pub fn take(&self) -> Vec<Run> {
        let mut runs = std::mem::take(&mut *self.runs.lock());
        runs.sort_by_key(|run| run.offsets.start);
        runs
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let record = match result {
            Ok(record) => record,
            Err((error, _)) => {
                self.failure.get_or_init(|| error.clone());
                return;
            }
        };
        let (partition, offset, stamp) = (record.partition(), record.offset(), record.timestamp());
        let newest_ms = stamp.to_millis().unwrap_or(0);
        let mut runs = self.runs.lock();
        match runs.last_mut() {
            Some(run)
                if (run.partition, run.offsets.end) == (partition, offset)
                    && run.topic == record.topic() =>
            {
                run.offsets.end += 1;
                run.newest_ms = run.newest_ms.max(newest_ms);
            }
            _ => runs.push(Run {
                topic: record.topic().to_owned(),
                partition,
                offsets: offset..offset + 1,
                newest_ms,
                is_append_time: matches!(stamp, Timestamp::LogAppendTime(_)),
            }),
        }
    }
}
