//! Notices that Kafka has deleted records before the group read them.
//!
//! librdkafka then goes on from the oldest record, and only logs that. Its setting to stop instead
//! would also stop a new group, and one that has read everything but a transaction's closing marker.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use erstwhile_schemas::{ErrorCode, Problem};
use rdkafka::Offset;
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;

const ASK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Retention {
    /// Unless the reader has chosen its own `auto.offset.reset`.
    is_watched: bool,
    has_jumped: AtomicBool,
}

impl Retention {
    pub(super) fn new(is_watched: bool) -> Self {
        Self { is_watched, has_jumped: AtomicBool::new(false) }
    }

    pub(super) fn note_jump(&self) {
        self.has_jumped.store(self.is_watched, Ordering::Release);
    }

    /// Whether there has been a jump that is not known to be harmless. No offset may be stored then.
    pub(super) fn has_jumped(&self) -> bool {
        self.has_jumped.load(Ordering::Acquire)
    }

    /// What a jump has passed over, if anything. It asks Kafka, and so blocks.
    pub(super) fn find_loss<C: ConsumerContext>(
        &self,
        consumer: &impl Consumer<C>,
    ) -> KafkaResult<Option<Problem>> {
        if !self.has_jumped() {
            return Ok(None);
        }
        for place in consumer.committed(ASK_TIMEOUT)?.elements() {
            let Offset::Offset(next) = place.offset() else { continue };
            let (topic, partition) = (place.topic(), place.partition());
            let (oldest, _) = consumer.fetch_watermarks(topic, partition, ASK_TIMEOUT)?;
            // The offset after a transaction's last record is its marker.
            if oldest > next + 1 {
                let detail = format!(
                    "Kafka has deleted the offsets from {next} to {} of {topic}, partition \
                     {partition}, before this group read them; to go on without them, set the \
                     Kafka property auto.offset.reset to earliest",
                    oldest - 1
                );
                return Ok(Some(Problem::new(ErrorCode::PositionExpired, detail)));
            }
        }
        self.has_jumped.store(false, Ordering::Release);
        Ok(None)
    }
}
