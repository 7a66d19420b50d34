//! Shows that nobody learns of a write before it is synced, by tampering with the syncs of the
//! write-ahead log under strace. SIGKILL cannot show it, because the page cache survives.
//!
//! A write's sync begins after the write is sent. So with each sync held up for [`DELAY`], whatever
//! is seen sooner was seen unsynced, and a slow machine cannot cause a false alarm.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use erstwhile_load_tests::{Broker, Kafka, wait_until};
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, TopicPartitionList};
use reqwest::Method;
use serde_json::{Value as Json, json};
use tokio::task::JoinSet;

use super::api::{Api, Reply, insist, send};
use super::topics;

const DELAY: Duration = Duration::from_millis(500);
const DELAYED_WRITES: usize = 4;
/// Counted for each thread. It is more than a thread makes in starting up.
const FAILING_SYNC: usize = 25;
const MAX_WRITES: usize = 200;
const NAME: &str = "synced";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Witness {
    Reply,
    Read,
    Stream,
    Kafka,
}

const WITNESSES: [Witness; 4] = [Witness::Reply, Witness::Read, Witness::Stream, Witness::Kafka];

/// When each witness first saw each value.
#[derive(Default)]
struct Sightings(Mutex<HashMap<(Witness, u64), Instant>>);

impl Sightings {
    fn add(&self, witness: Witness, value: &Json) {
        if let Some(value) = value.as_u64() {
            let mut sightings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            sightings.entry((witness, value)).or_insert_with(Instant::now);
        }
    }

    fn of(&self, value: u64) -> Vec<(Witness, Instant)> {
        let sightings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        WITNESSES.into_iter().filter_map(|w| Some((w, *sightings.get(&(w, value))?))).collect()
    }
}

struct Trial {
    broker: Broker,
    api: Api,
    sightings: Arc<Sightings>,
    watchers: JoinSet<()>,
    value: u64,
}

/// Why this machine cannot run the check.
pub fn obstacle() -> Option<String> {
    match Command::new("strace").args(["-D", "-f", "-o", "/dev/null", "true"]).output() {
        Ok(output) if output.status.success() && output.stderr.is_empty() => None,
        Ok(output) => Some(String::from_utf8_lossy(&output.stderr).trim().replace('\n', " ")),
        Err(error) => Some(format!("cannot run strace: {error}")),
    }
}

/// The command that runs a broker with its syncs tampered with.
pub fn strace(injection: &str) -> Vec<String> {
    let strace = "strace -D -f --seccomp-bpf -o /dev/null -e trace=fdatasync,fsync -e";
    let inject = format!("inject=fdatasync,fsync:{injection}");
    strace.split(' ').map(str::to_owned).chain([inject]).collect()
}

pub async fn check(binary: &Path, kafka: &Kafka) -> Result<()> {
    let mut trial = Trial::start(binary, kafka).await?;

    // The control: a broker whose syncs do nothing must be caught, by each witness.
    trial.tamper("retval=0").await?;
    let mut caught = BTreeSet::new();
    while caught.len() < WITNESSES.len() {
        ensure!(trial.value < MAX_WRITES as u64, "only {caught:?} can tell that a sync is skipped");
        caught.extend(trial.early_witnesses().await?);
    }

    let delay = format!("delay_enter={}", DELAY.as_micros());
    trial.tamper(&delay).await?;
    for _ in 0..DELAYED_WRITES {
        let early = trial.early_witnesses().await?;
        ensure!(early.is_empty(), "a write showed in {early:?} before it was synced");
    }
    for _ in 0..DELAYED_WRITES / 2 {
        let early = trial.early_witnesses_of_overlap().await?;
        ensure!(early.is_empty(), "a write showed in {early:?} after only the sync before its own");
    }

    trial.tamper(&format!("error=EIO:{delay}:when={FAILING_SYNC}+")).await?;
    for _ in 0..MAX_WRITES {
        if trial.write().await {
            continue;
        }
        let process = trial.broker.process()?;
        let status = wait_until("the broker stops", async || process.exit_status()).await?;
        ensure!(!status.success(), "the broker exited with 0 after a sync failed");
        ensure!(trial.broker.logs().contains("Input/output error"), "no sync was seen to fail");
        let seen = trial.sightings.of(trial.value);
        ensure!(seen.is_empty(), "a write whose sync failed showed in {seen:?}");
        return Ok(());
    }
    bail!("{MAX_WRITES} writes were acknowledged while syncs failed")
}

impl Trial {
    async fn start(binary: &Path, kafka: &Kafka) -> Result<Self> {
        let broker = Broker::builder(binary).kafka(kafka.bootstrap_servers()).start().await?;
        let api = Api::new(broker.address())?;
        let create =
            json!({"statement": "CREATE TABLE t (id LONG, v LONG, pad STRING, PRIMARY KEY (id))"});
        insist(|| api.post("sql", &create)).await?;
        let topic = format!("erstwhile.{NAME}.t");
        kafka.topics().create(&topic, 1, &[]).await?;
        api.subscribe(NAME, &json!({"tables": ["t"], "kafka": {}})).await?;

        // Uncommitted records count too: they have left the broker.
        let consumer = topics::consumer(kafka, "never-joined", "read_uncommitted")?;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(&topic, 0, Offset::Beginning)?;
        consumer.assign(&partitions)?;
        let sightings = Arc::<Sightings>::default();
        let wanted = Arc::downgrade(&sightings);
        std::thread::spawn(move || {
            while let Some(sightings) = Weak::upgrade(&wanted) {
                if let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) {
                    sightings.add(Witness::Kafka, &value_in(record.payload().unwrap_or_default()));
                }
            }
        });
        Ok(Self { broker, api, sightings, watchers: JoinSet::new(), value: 0 })
    }

    /// Restarts the broker with this injection, and waits until every witness is watching.
    async fn tamper(&mut self, injection: &str) -> Result<()> {
        // A stop in good order leaves Kafka no open transaction to sort out.
        self.watchers = JoinSet::new();
        self.broker.terminate().await?;
        let database = self.broker.data_dir().canonicalize()?.join("db");
        let mut wrapper = strace(injection);
        // Only the logs, so that starting is quick. strace takes no patterns.
        let logs = (1..200).map(|number| database.join(format!("{number:06}.log")));
        wrapper.extend(logs.map(|log| format!("--trace-path={}", log.display())));
        self.broker.set_wrapper(wrapper);
        self.broker.restart().await?;

        self.api = Api::new(self.broker.address())?;
        let mut stream =
            self.api.request(Method::GET, "changes").send().await?.error_for_status()?;
        let sightings = self.sightings.clone();
        self.watchers.spawn(async move {
            let mut text = Vec::new();
            while let Ok(Some(chunk)) = stream.chunk().await {
                text.extend(chunk);
                while let Some(end) = memchr::memchr(b'\n', &text) {
                    sightings.add(Witness::Stream, &value_in(&text[..end]));
                    text.drain(..=end);
                }
            }
        });
        let (api, sightings) = (self.api.clone(), self.sightings.clone());
        self.watchers.spawn(async move {
            loop {
                if let Reply::Done(found) =
                    send(api.request(Method::GET, "tables/t/row?key=1")).await
                {
                    sightings.add(Witness::Read, &found["row"]["v"]);
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        self.early_witnesses().await.map(drop)
    }

    /// Writes the next value, and tells whether it was acknowledged.
    async fn write(&mut self) -> bool {
        self.value += 1;
        let row = json!({"id": 1, "v": self.value});
        let is_done = matches!(send(self.api.post("tables/t/rows", &row)).await, Reply::Done(_));
        if is_done {
            self.sightings.add(Witness::Reply, &row["v"]);
        }
        is_done
    }

    /// Writes, waits until every witness has seen it, and gives those that did within the delay.
    async fn early_witnesses(&mut self) -> Result<Vec<Witness>> {
        let sent = Instant::now();
        ensure!(self.write().await, "a write failed under strace:\n{}", self.broker.logs());
        self.seen_early(sent).await
    }

    /// The same for a write that is staged while the one before it syncs. Both are large, so the
    /// writer leaves their syncs to another thread.
    async fn early_witnesses_of_overlap(&mut self) -> Result<Vec<Witness>> {
        let write = async |value: u64, after: Duration| {
            let row = json!({"id": 1, "v": value, "pad": "x".repeat(100_000)});
            tokio::time::sleep(after).await;
            let sent = Instant::now();
            let reply = send(self.api.post("tables/t/rows", &row)).await;
            ensure!(matches!(reply, Reply::Done(_)), "a write failed under strace");
            self.sightings.add(Witness::Reply, &json!(value));
            Ok(sent)
        };
        let (first, second) =
            (write(self.value + 1, Duration::ZERO), write(self.value + 2, DELAY / 2));
        let (_, sent) = tokio::try_join!(first, second)?;
        self.value += 2;
        self.seen_early(sent).await
    }

    async fn seen_early(&self, sent: Instant) -> Result<Vec<Witness>> {
        let all =
            async || Some(self.sightings.of(self.value)).filter(|s| s.len() == WITNESSES.len());
        let seen = wait_until("every witness has seen the write", all).await;
        let seen = seen.with_context(|| format!("only {:?} did", self.sightings.of(self.value)))?;
        Ok(seen.into_iter().filter(|(_, at)| *at < sent + DELAY).map(|(who, _)| who).collect())
    }
}

fn value_in(event: &[u8]) -> Json {
    serde_json::from_slice::<Json>(event).map_or(Json::Null, |event| event["after"]["v"].clone())
}
