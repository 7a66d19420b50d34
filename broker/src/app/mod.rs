//! The parts of one broker, put together.

pub mod janitor;
mod scrape;

use std::sync::Arc;
use std::time::Duration;

use erstwhile_schemas::{Problem, Start, Time};
use tokio_util::sync::CancellationToken;

pub use self::scrape::scrape;
use crate::Result;
use crate::access::Access;
use crate::clock::{TimeSource, seconds_between};
use crate::config::Config;
use crate::publish::kafka::Publishers;
use crate::sources::Sources;
use crate::store::{CacheSizes, History, RowRecord, Store, Table};
use crate::subscriptions::Subscriptions;
use crate::telemetry::Telemetry;
use crate::writer::{Writer, WriterSettings};

/// A start that is no further ahead than this is put down to the client's clock, and waited for.
const MAX_START_AHEAD_SECONDS: f64 = 5.0;
/// `RETAIN` is counted back from a durable time, which a read renews once it is this old.
const RETAIN_LAG_SECONDS: f64 = 0.25;

pub struct Broker {
    pub config: Config,
    pub access: Access,
    pub store: Arc<Store>,
    pub writer: Writer,
    pub subscriptions: Subscriptions,
    pub sources: Sources,
    /// Held across DDL and across a subscription's `PUT`, each of which is checked against the other.
    pub definitions: Arc<tokio::sync::Mutex<()>>,
    pub publishers: Publishers,
    pub telemetry: Arc<Telemetry>,
    pub stopping: CancellationToken,
}

impl Broker {
    /// Opens the store and starts the writer. Nothing else runs yet.
    pub fn open(config: Config, time: Arc<dyn TimeSource>) -> anyhow::Result<Arc<Self>> {
        let access = Access::load(&config)?;
        let sixteenth = usize::try_from(config.cache_bytes.0 / 16)?;
        let caches = CacheSizes { database_bytes: 6 * sixteenth, tail_bytes: sixteenth };
        let writer = WriterSettings {
            limits: config.limits,
            hot_rows_bytes: 9 * sixteenth,
            min_free_bytes: config.min_free_bytes.0,
        };
        let store = Arc::new(Store::open(&config.data_dir, caches, time)?);
        let (telemetry, stopping) = (Arc::new(Telemetry::new()?), CancellationToken::new());
        Ok(Arc::new(Self {
            publishers: Publishers::new(&config, store.clone(), stopping.clone())?,
            subscriptions: Subscriptions::load(store.clone(), &config)?,
            sources: Sources::load(&store)?,
            definitions: Arc::default(),
            writer: Writer::start(store.clone(), writer, telemetry.clone())?,
            config,
            access,
            store,
            telemetry,
            stopping,
        }))
    }

    /// Runs work that reads or syncs the disk, away from the threads that serve requests.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (broker, span) = (self.clone(), tracing::Span::current());
        let outcome = tokio::task::spawn_blocking(move || span.in_scope(|| work(&broker))).await;
        outcome.map_err(|error| Problem::unavailable(format!("the broker gave up: {error}")))?
    }

    /// The row as a client sees it now. It is hidden from its expiry on, and for good: a write that
    /// would keep it alive, and is still on its way to the disk, is waited for.
    pub async fn current_row(
        self: &Arc<Self>,
        table: &Arc<Table>,
        key: &[u8],
    ) -> Result<Option<RowRecord>> {
        loop {
            let (table, key) = (table.clone(), key.to_vec());
            let complete_through = self.store.head().time;
            let row = self.blocking(move |broker| broker.store.row(&table, &key)).await?;
            match row.as_ref().and_then(|row| row.expires_at) {
                Some(expiry) if expiry <= complete_through => return Ok(None),
                Some(expiry) if expiry <= self.store.clock.now() => self.writer.pass_time().await?,
                _ => return Ok(row),
            }
        }
    }

    /// A table's history as it stands.
    pub async fn history(&self, table: &str) -> Result<History> {
        self.history_through(table, Time::default()).await
    }

    /// A table's history, complete through `wanted` if the clock has reached that, and else through
    /// the present.
    pub async fn history_through(&self, table: &str, wanted: Time) -> Result<History> {
        let now = self.store.clock.now();
        let will_do = |history: &History| {
            let is_stale = seconds_between(history.complete_through, now) > RETAIN_LAG_SECONDS;
            let is_fresh = history.complete_through >= wanted.min(now)
                && !(is_stale && history.table.retain().is_some());
            // No write of ours moves a source's time on.
            is_fresh || history.table.time_source().is_some()
        };
        loop {
            match self.store.history(table)?.filter(will_do) {
                Some(history) => return Ok(history),
                None => self.writer.pass_time().await?,
            }
        }
    }

    /// If `start` is a time, waits until every change committed before it is in the log.
    pub async fn reach(&self, start: &Start) -> Result<()> {
        let Start::Time(time) = *start else { return Ok(()) };
        while self.store.head().time < time {
            let now = self.store.clock.now();
            let ahead_seconds = seconds_between(now, time);
            if ahead_seconds > MAX_START_AHEAD_SECONDS {
                return Err(Problem::invalid(format!(
                    "the start {time} is in the future: the broker's time is {now}"
                )));
            }
            tokio::time::sleep(Duration::from_secs_f64(ahead_seconds.max(0.0))).await;
            self.writer.pass_time().await?;
        }
        Ok(())
    }
}
