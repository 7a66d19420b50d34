//! One connection's worth of publishing, under one plan.
//!
//! - A Kafka transaction holds whole transactions of ours, and the progress that they make.
//! - A key's partition is fixed by the partition count that was saved before its first record,
//!   and by the key's first [spelling](super::spellings).

use std::collections::HashMap;

use erstwhile_schemas::{Delivery, Op, Problem};
use rdkafka::message::{Header, OwnedHeaders};

use super::client::Cluster;
use super::producer::{MAX_BATCH_BYTES, Producer, Record};
use super::progress::{self, Progress, ProgressReader};
use super::spellings::Spellings;
use super::topics::Admin;
use super::{Halt, murmur2};
use crate::feed::{Change, Item, Place, Reader, Renderer, Selection};
use crate::publish::formats::{self, Encoder};
use crate::store::{KafkaRecord, Point, Store, SubscriptionRecord, Table};
use crate::subscriptions::{EventCounts, Subscription, check_topic_name, topic_of};

/// A Kafka transaction takes no further transaction of ours once it holds this much.
const TRANSACTION_BYTES: usize = 4 << 20;
/// What a batch, a record and its headers add to a key and a value, besides the table's name.
const FRAMING_BYTES: usize = 184;
/// The header that names the columns whose old values are not known.
const UNKNOWN_BEFORE: &str = "unknown_before";

/// What a session is for.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    pub subscription: &'a Subscription,
    pub record: &'a SubscriptionRecord,
    pub kafka: &'a KafkaRecord,
    /// This run's name in progress records.
    pub publisher: &'a str,
}

struct Topic {
    name: String,
    partitions: u32,
    limit_bytes: usize,
}

/// What has been sent since the last commit.
#[derive(Default)]
struct Sent {
    bytes: usize,
    last: Point,
    events: EventCounts,
}

pub struct Session<'a> {
    task: Task<'a>,
    producer: Producer<'a>,
    batch_bytes: usize,
    /// By table name.
    topics: HashMap<String, Topic, foldhash::fast::RandomState>,
    selection: Selection,
    encoder: Box<dyn Encoder>,
    spellings: Spellings<'a>,
    /// The buffers of the record being sent.
    key: Vec<u8>,
    value: Vec<u8>,
    sent: Sent,
    /// Everything through here is in Kafka, or is not for it.
    point: Point,
}

impl Task<'_> {
    fn is_exactly_once(&self) -> bool {
        self.kafka.delivery == Delivery::ExactlyOnce
    }

    /// Creates the table's topic if need be, and fixes the count that its keys are placed over.
    fn topic(&self, admin: &Admin<'_>, table: &Table) -> Result<Topic, Halt> {
        let name = topic_of(self.record, table.name()).unwrap_or_default();
        check_topic_name(&name)?;
        let placed =
            self.subscription.record().kafka.and_then(|kafka| kafka.placements.get(&name).copied());
        let count = admin.ensure_topic(&name, placed.unwrap_or(self.kafka.partitions))?;
        let partitions = placed.unwrap_or(count);
        if count < partitions {
            return Err(Halt::Fail(Problem::conflict(format!(
                "the topic {name} has {count} partitions, but its keys were placed over \
                 {partitions}; add partitions, and resume"
            ))));
        }
        let generation = self.record.generation;
        self.subscription.edit_kafka(generation, |kafka| {
            _ = kafka.placements.insert(name.clone(), partitions)
        })?;
        let limit_bytes = admin.limit_bytes(&name)?.min(Producer::queue_bytes(self.cluster));
        Ok(Topic { name, partitions, limit_bytes })
    }
}

impl<'a> Session<'a> {
    /// Fences any earlier publisher, and finds where to go on. `has_published` tells whether this
    /// run has written progress in this generation before.
    pub fn open(task: Task<'a>, has_published: bool) -> Result<Self, Halt> {
        let Task { cluster, store, record, .. } = task;
        let admin = Admin::new(cluster)?;
        let (selection, catalog) = (Selection::of(record), store.catalog());
        // A dropped table counts while it may have changes to publish: its topic limits batches too.
        let tables = catalog.every_table().filter(|table| {
            selection.includes(table) && table.dropped_at.is_none_or(|at| at > record.position)
        });
        let topics: HashMap<_, _, _> = tables
            .map(|table| Ok((table.name().to_owned(), task.topic(&admin, table)?)))
            .collect::<Result<_, Halt>>()?;
        let batch_bytes =
            topics.values().map(|topic| topic.limit_bytes).fold(MAX_BATCH_BYTES, usize::min);

        let (producer, point) = if task.is_exactly_once() {
            admin.ensure_progress_topic()?;
            let reader = ProgressReader::new(cluster)?;
            let resume_after = |found: Option<Progress>| {
                progress::resume_after(
                    store,
                    record,
                    found.as_ref(),
                    has_published.then_some(task.publisher),
                )
            };
            let rival = || {
                let publisher = has_published.then_some(task.publisher);
                let found = reader.last(&record.name)?;
                Ok::<_, Halt>(found.filter(|found| progress::is_rival(store, found, publisher)))
            };
            // A first look, so as not to fence a rightful owner. What it sees may only be an old
            // record, with ours hidden behind an open transaction, so it is not believed at once.
            if rival()?.is_some() {
                reader.await_open_transactions()?;
                if let Some(found) = rival()? {
                    resume_after(Some(found))?;
                }
            }
            let id = format!("{}.{}", cluster.progress_topic, record.name);
            let producer = Producer::connect(cluster, Some(&id), batch_bytes)?;
            reader.await_open_transactions()?;
            (producer, resume_after(reader.last(&record.name)?)?)
        } else {
            (Producer::connect(cluster, None, batch_bytes)?, record.point())
        };
        let (kafka, renderer) = (task.kafka, Renderer::new(store, record.generation));
        let shared_topic = !kafka.topic.contains("{table}");
        let mut session = Self {
            task,
            producer,
            batch_bytes,
            topics,
            selection,
            encoder: formats::encoder(kafka.format, &record.name, shared_topic, renderer),
            spellings: Spellings::new(task.subscription, record.generation),
            key: Vec::new(),
            value: Vec::new(),
            sent: Sent::default(),
            point,
        };
        session.claim()?;
        Ok(session)
    }

    /// Puts this run's name on the progress, and saves that the generation has begun.
    fn claim(&mut self) -> Result<(), Halt> {
        if self.task.is_exactly_once() {
            let point = self.point;
            self.send_progress(point)?;
            self.producer.commit()?;
            let generation = self.task.record.generation;
            self.task
                .subscription
                .edit_kafka(generation, |kafka| kafka.published = Some(point.position))?;
            self.task.subscription.advance(generation, point, None);
        }
        Ok(())
    }

    /// Call it before looking for more to publish, so that what comes meanwhile goes along.
    pub fn pace(&self) {
        self.producer.pace();
    }

    pub fn point(&self) -> Point {
        self.point
    }

    /// Publishes one Kafka transaction's worth of a snapshot or the log, no further than `through`.
    pub fn publish(&mut self, mut through: u64) -> Result<(), Halt> {
        let mut failure = None;
        loop {
            let mut reader = Reader::new(self.selection.clone(), self.point);
            match self.send_some(&mut reader, through) {
                Ok(()) => {}
                Err(Halt::Fail(problem)) => failure = Some(problem),
                Err(halt) => return Err(halt),
            }
            let whole = reader
                .open_transaction()
                .map_or(reader.point(), |(first, _)| Point::after(first - 1));
            let whole = whole.max(self.point);
            if self.sent.last <= whole || !self.task.is_exactly_once() {
                self.commit(whole)?;
                return failure.map_or(Ok(()), |problem| Err(Halt::Fail(problem)));
            }
            // It failed inside a transaction of ours: take that back, and send only those before it.
            self.producer.abort()?;
            (self.sent, through) = (Sent::default(), whole.position);
        }
    }

    fn send_some(&mut self, reader: &mut Reader, mut through: u64) -> Result<(), Halt> {
        let store = self.task.store;
        // Entries for other tables count too, so that a new plan is noticed in good time.
        for reads in 0.. {
            if self.sent.bytes >= TRANSACTION_BYTES || reads >= 256 {
                let Some((_, last)) = reader.open_transaction() else { break };
                through = last;
            }
            if reader.has_passed(through) {
                break;
            }
            reader.read(store, through, |item| match item {
                Item::Change(change) => self.send(&change),
                Item::Schema { table, .. } if table.dropped_at.is_none() => self.know_topic(table),
                Item::Schema { .. } | Item::SnapshotEnd { .. } => Ok(()),
            })?;
        }
        Ok(())
    }

    fn know_topic(&mut self, table: &Table) -> Result<(), Halt> {
        if !self.topics.contains_key(table.name()) {
            self.look_up_topic(table)?;
        }
        Ok(())
    }

    fn look_up_topic(&mut self, table: &Table) -> Result<(), Halt> {
        let topic = self.task.topic(&Admin::new(self.task.cluster)?, table)?;
        if topic.limit_bytes < self.batch_bytes {
            return Err(Halt::Retry(format!("the topic {} needs smaller batches", topic.name)));
        }
        self.topics.insert(table.name().to_owned(), topic);
        Ok(())
    }

    fn send(&mut self, change: &Change<'_>) -> Result<(), Halt> {
        let table = change.table.name();
        self.know_topic(change.table)?;
        let name = &self.topics[table].name;
        self.key.clear();
        self.value.clear();
        self.encoder.write_key(change, name, &mut self.key)?;
        let cursor = self.encoder.write_value(change, name, &mut self.value)?;
        let unknown_before = change.unknown_before();
        let headers = headers(change, cursor, unknown_before.as_deref());
        let size = self.key.len()
            + self.value.len()
            + table.len()
            + unknown_before.map_or(0, |names| UNKNOWN_BEFORE.len() + names.len() + 8)
            + FRAMING_BYTES;
        // The limit is read again before it is held against a record: it may have been raised.
        if size > self.topics[table].limit_bytes {
            self.look_up_topic(change.table)?;
        }
        let topic = &self.topics[table];
        if size > topic.limit_bytes {
            return Err(Halt::Fail(too_large(change, size, topic)));
        }
        let spellings = self.spellings.of(change)?;
        let placing_key = spellings.placing_key(change, &topic.name, &mut *self.encoder)?;
        let partition =
            murmur2::partition(placing_key.as_ref().unwrap_or(&self.key), topic.partitions);
        let record = |key, headers| {
            Record::to(&topic.name)
                .partition(partition)
                .timestamp(change.committed_at.unix_micros() / 1000)
                .key(key)
                .headers(headers)
        };
        if self.task.kafka.tombstones && change.row.op == Op::Delete {
            let earlier =
                spellings.earlier_keys(change, &self.key, &topic.name, &mut *self.encoder)?;
            self.producer.send(record(&self.key, headers.clone()).payload(&self.value))?;
            for key in [&self.key].into_iter().chain(&earlier) {
                self.producer.send(record(key, headers.clone()))?;
            }
        } else {
            self.producer.send(record(&self.key, headers).payload(&self.value))?;
        }
        self.sent.bytes += size;
        self.sent.last = change.point();
        self.sent.events.add(change.before_state);
        Ok(())
    }

    fn send_progress(&mut self, point: Point) -> Result<(), Halt> {
        let Task { cluster, store, record, publisher, .. } = self.task;
        let progress = Progress {
            cursor: Place::of(store, record.generation, point).cursor(),
            committed_at: progress::committed_at(store, point.position),
            publisher: publisher.to_owned(),
        };
        let value =
            serde_json::to_vec(&progress).map_err(|error| Halt::Retry(error.to_string()))?;
        self.producer.send(
            Record::to(&cluster.progress_topic)
                .partition(0)
                .key(record.name.as_bytes())
                .payload(&value),
        )
    }

    /// Entries that gave no event are passed without a word to Kafka.
    fn commit(&mut self, point: Point) -> Result<(), Halt> {
        let sent = std::mem::take(&mut self.sent);
        let published = (sent.bytes > 0 && self.task.is_exactly_once()).then_some(point.position);
        if published.is_some() {
            self.send_progress(point)?;
        }
        if sent.bytes > 0 {
            self.producer.commit()?;
        }
        self.point = point;
        self.task.subscription.count_events(&sent.events);
        self.task.subscription.advance(self.task.record.generation, point, published);
        Ok(())
    }
}

fn headers(change: &Change<'_>, cursor: &str, unknown_before: Option<&str>) -> OwnedHeaders {
    let usual =
        [("cursor", cursor), ("table", change.table.name()), ("op", change.row.op.as_str())];
    let all = usual.into_iter().chain(unknown_before.map(|names| (UNKNOWN_BEFORE, names)));
    all.fold(OwnedHeaders::new_with_capacity(3), |all, (key, value)| {
        all.insert(Header { key, value: Some(value) })
    })
}

fn too_large(change: &Change<'_>, size: usize, topic: &Topic) -> Problem {
    let other_way = match change.tx {
        Some(tx) => format!("seek to position {}, past its transaction", tx.last + 1),
        None => "leave its large columns out".to_owned(),
    };
    Problem::too_large(format!(
        "the event at position {} takes {size} bytes, and the topic {} has a limit of {} \
         (max.message.bytes); raise the limit and resume, or {other_way}",
        change.position, topic.name, topic.limit_bytes,
    ))
    .at_position(change.position)
}
