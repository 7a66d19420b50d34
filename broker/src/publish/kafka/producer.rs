//! The producer: transactional for `exactly_once`, idempotent otherwise.
//!
//! After any error it is dropped. A commit that timed out may have succeeded, so only the progress
//! topic can say where to go on from.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};

use super::Halt;
use super::client::{CALL_WAIT, Cluster, Listener};
use super::pacing::Pacing;

/// Kafka's default limit for a topic is just above this.
pub const MAX_BATCH_BYTES: usize = 1_000_000;

/// So few records are delivered in the time of one.
const FEW_RECORDS: i32 = 200;

pub type Record<'a> = BaseRecord<'a, [u8], [u8]>;

pub struct Producer<'a> {
    cluster: &'a Cluster,
    inner: ThreadedProducer<Deliveries>,
    transactional: bool,
    in_transaction: bool,
    pacing: Pacing,
}

impl<'a> Producer<'a> {
    /// With a transactional id, this fences the id's earlier producer and settles its last
    /// transaction.
    pub fn connect(
        cluster: &'a Cluster,
        transactional_id: Option<&str>,
        batch_bytes: usize,
    ) -> Result<Self, Halt> {
        // Each batch is flushed, so lingering only keeps its records together.
        let mut config = cluster.client_config(&[("linger.ms", "100"), ("retry.backoff.ms", "10")]);
        config
            .set("enable.idempotence", "true")
            .set("delivery.report.only.error", "true")
            .set("batch.size", batch_bytes.to_string())
            .set("message.max.bytes", "1000000000")
            .set("queue.buffering.max.kbytes", (Self::queue_bytes(cluster) >> 10).to_string());
        if let Some(id) = transactional_id {
            config.set("transactional.id", id);
        }
        let inner = config.create_with_context(Deliveries::default());
        let inner = inner.map_err(|error| cluster.retry("make a producer", error))?;
        let producer = Self {
            cluster,
            inner,
            transactional: transactional_id.is_some(),
            in_transaction: false,
            pacing: Pacing::default(),
        };
        if producer.transactional {
            producer.check("start transactions", producer.inner.init_transactions(CALL_WAIT))?;
        }
        Ok(producer)
    }

    /// No record can be larger than this, whatever its topic allows.
    pub fn queue_bytes(cluster: &Cluster) -> usize {
        2 * cluster.largest_record_bytes
    }

    /// Queues a record, in the open transaction or a new one.
    pub fn send(&mut self, record: Record<'_>) -> Result<(), Halt> {
        if self.transactional && !self.in_transaction {
            self.check("begin a transaction", self.inner.begin_transaction())?;
            self.in_transaction = true;
        }
        let outcome = match self.inner.send(record) {
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), record)) => {
                self.flush()?;
                self.inner.send(record)
            }
            outcome => outcome,
        };
        self.check("publish", outcome.map_err(|(error, _)| error))
    }

    /// Returns once Kafka has everything that was sent.
    pub fn commit(&mut self) -> Result<(), Halt> {
        let (started, few) = (Instant::now(), self.inner.in_flight_count() <= FEW_RECORDS);
        self.flush()?;
        if std::mem::take(&mut self.in_transaction) {
            let delivery = few.then(|| started.elapsed());
            self.check("commit a transaction", self.inner.commit_transaction(CALL_WAIT))?;
            self.pacing.committed(delivery);
        }
        Ok(())
    }

    /// Waits until Kafka is likely to take a new transaction.
    pub fn pace(&self) {
        std::thread::sleep(self.pacing.remaining());
    }

    pub fn abort(&mut self) -> Result<(), Halt> {
        if std::mem::take(&mut self.in_transaction) {
            self.flush()?;
            self.check("abort a transaction", self.inner.abort_transaction(CALL_WAIT))?;
        }
        Ok(())
    }

    /// Waits while deliveries keep coming. rdkafka's own flush sleeps in steps of 100 ms, which
    /// would be the floor of every commit; librdkafka's wakes with the last delivery.
    fn flush(&self) -> Result<(), Halt> {
        const STEP: Duration = Duration::from_millis(250);
        let (mut waiting, mut deadline) = (i32::MAX, Instant::now() + CALL_WAIT);
        loop {
            let client = self.inner.client().native_ptr();
            // SAFETY: `self.inner` keeps the client alive, and librdkafka's calls are thread-safe.
            #[allow(unsafe_code)]
            let code =
                unsafe { rdkafka::bindings::rd_kafka_flush(client, STEP.as_millis() as i32) };
            if let Some(error) = self.inner.context().failure.get() {
                return self.check("publish", Err(error.clone()));
            }
            if RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError {
                return Ok(());
            }
            let left = self.inner.in_flight_count();
            if left < waiting {
                (waiting, deadline) = (left, Instant::now() + CALL_WAIT);
            } else if Instant::now() >= deadline {
                return self.check("publish", Err(KafkaError::Flush(code.into())));
            }
        }
    }

    fn check(&self, act: &str, outcome: KafkaResult<()>) -> Result<(), Halt> {
        let Err(error) = outcome else { return Ok(()) };
        let fenced = self.inner.client().fatal_error().is_some()
            || matches!(
                error.rdkafka_error_code(),
                Some(
                    RDKafkaErrorCode::Fenced
                        | RDKafkaErrorCode::ProducerFenced
                        | RDKafkaErrorCode::InvalidProducerEpoch
                )
            );
        match self.cluster.retry(act, self.inner.context().listener.explain(error)) {
            Halt::Retry(reason) if fenced => Err(Halt::Fenced(reason)),
            halt => Err(halt),
        }
    }
}

impl Drop for Producer<'_> {
    /// An open transaction holds up consumers and other publishers until it times out.
    fn drop(&mut self) {
        if self.in_transaction {
            _ = self.inner.abort_transaction(Duration::from_secs(1));
        }
    }
}

#[derive(Default)]
struct Deliveries {
    listener: Listener,
    /// The first record that Kafka did not take.
    failure: OnceLock<KafkaError>,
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
        if let Err((error, _)) = result {
            self.failure.get_or_init(|| error.clone());
        }
    }
}
