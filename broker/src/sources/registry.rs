//! The broker's sources, and what an operator does to them.
//!
//! - Nothing is stored of a source until its server has passed the check.
//! - No two sources fill one table.
//! - An operation that has begun runs to its end, even if its caller leaves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use erstwhile_schemas::{ErrorCode, Problem, SourceKind, SourceSettings, SourceTable};
use parking_lot::RwLock;
use tokio::sync::{MutexGuard, Semaphore};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::runner::{Runner, Visit};
use super::source::Source;
use super::{Link, postgres, settings, sink};
use crate::Result;
use crate::app::Broker;
use crate::store::{SourceRecord, Store};
use crate::subscriptions::check_name;

/// Each has a thread, connections and buffers of its own.
const MAX_SOURCES: usize = 100;
const MAX_OPERATIONS: usize = 32;
/// Within a client's usual 30 s. A source takes longer to stop only in a very large transaction.
const OPERATION_WAIT: Duration = Duration::from_secs(28);
/// How long a `PUT` waits for its tables, after the check.
const TABLES_WAIT: Duration = Duration::from_secs(10);
const TABLES_POLL: Duration = Duration::from_millis(10);

pub struct Sources {
    by_name: RwLock<BTreeMap<String, Arc<Source>>>,
    /// Held from the last look at which names and tables are free until they are taken.
    claiming: tokio::sync::Mutex<()>,
    operations: Arc<Semaphore>,
    pub(super) threads: TaskTracker,
}

impl Sources {
    pub fn load(store: &Store) -> Result<Self> {
        let entry = |record: SourceRecord| (record.name.clone(), Arc::new(Source::new(record)));
        Ok(Self {
            by_name: RwLock::new(store.sources()?.into_iter().map(entry).collect()),
            claiming: tokio::sync::Mutex::default(),
            operations: Arc::new(Semaphore::new(MAX_OPERATIONS)),
            threads: TaskTracker::new(),
        })
    }

    /// Starts those that are neither paused nor failed.
    pub async fn start(broker: &Arc<Broker>) -> Result<()> {
        for source in broker.sources.all() {
            source.runner.lock().await.start(broker, &source)?;
        }
        Ok(())
    }

    /// Waits, once the broker is stopping, until no source runs.
    pub async fn stopped(&self) {
        self.threads.close();
        self.threads.wait().await;
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<Source>> {
        self.by_name.read().values().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<Source>> {
        check_name("source", name)?;
        self.by_name.read().get(name).cloned().ok_or_else(|| not_found(name))
    }

    /// Creates or changes a source, and says whether it is new.
    pub async fn put(
        broker: &Arc<Broker>,
        name: String,
        wanted: SourceSettings,
    ) -> Result<(Arc<Source>, bool)> {
        check_name("source", &name)?;
        let wanted = settings::complete(wanted, &broker.config.limits)?;
        operate(broker, move |broker| async move {
            let (source, is_new) = match broker.sources.get(&name) {
                Ok(source) => (change(&broker, source, wanted).await?, false),
                Err(_) => create(&broker, name, wanted).await?,
            };
            let tables = tokio::time::timeout(TABLES_WAIT, tables_exist(&broker.store, &source));
            broker.stopping.run_until_cancelled(tables).await;
            Ok((source, is_new))
        })
        .await
    }

    pub async fn pause(broker: &Arc<Broker>, source: Arc<Source>) -> Result<()> {
        operate(broker, move |broker| async move {
            let mut runner = control(&source).await?;
            save(&broker, &source, |record| record.paused = true).await?;
            tracing::info!(source = source.name, "paused a source");
            runner.stop().await;
            Ok(())
        })
        .await
    }

    /// Ends a pause, a failure or a wait between attempts. A source that runs well is left alone,
    /// unless it is to resync.
    pub async fn resume(broker: &Arc<Broker>, source: Arc<Source>, resync: bool) -> Result<()> {
        if resync && source.settings().kind == SourceKind::Scan {
            return Err(Problem::invalid(
                "`resync` is not for the kind `scan`, each of whose scans compares whole tables",
            ));
        }
        operate(broker, move |broker| async move {
            let mut runner = control(&source).await?;
            if !resync && source.is_at_work() {
                return Ok(());
            }
            tracing::info!(source = source.name, resync, "resuming a source");
            let resume = move |record: &mut SourceRecord| {
                record.paused = false;
                record.resync |= resync;
            };
            restart(&broker, &source, &mut runner, resume).await
        })
        .await
    }

    /// Deletes a source, whose tables become ordinary ones. With `force` it goes on if the server
    /// cannot be tidied, and returns what is left there.
    pub async fn delete(
        broker: &Arc<Broker>,
        source: Arc<Source>,
        force: bool,
    ) -> Result<Vec<String>> {
        operate(broker, move |broker| async move {
            let mut runner = control(&source).await?;
            runner.stop().await;
            let warning = match tidy_server(&broker, &source).await {
                Ok(()) => None,
                Err(problem) if force => Some(format!(
                    "the replication slot may be left on the server, whose log it would keep from \
                     being freed: {}",
                    with_remedy(&broker, &source, &problem)?
                )),
                Err(mut problem) => {
                    runner.start(&broker, &source)?;
                    problem.detail = format!(
                        "the source is not deleted, because its slot could not be dropped; try \
                         again, or use `force` to leave the slot there: {}",
                        problem.detail
                    );
                    return Err(problem);
                }
            };
            // After a crash from here on, it must not run again.
            let halfway = Problem::conflict("the source is partly deleted; delete it again");
            save(&broker, &source, |record| record.failure = Some(halfway)).await?;
            sink::release(&broker, source.id).await?;
            let name = source.name.clone();
            broker.blocking(move |broker| broker.store.delete_source(&name)).await?;
            runner.is_deleted = true;
            broker.sources.by_name.write().remove(&source.name);
            tracing::info!(source = source.name, warning, "deleted a source");
            Ok(warning.into_iter().collect())
        })
        .await
    }

    /// Checks that the tables of `wanted` are free, but for those that the source `name` has already.
    fn check_room(&self, store: &Store, name: &str, wanted: &SourceSettings) -> Result<()> {
        let all = self.all();
        if all.len() >= MAX_SOURCES && all.iter().all(|other| other.name != name) {
            return Err(Problem::too_large(format!(
                "a broker may have {MAX_SOURCES} sources; delete one, or add these tables to one"
            )));
        }
        let mut owners = BTreeMap::new();
        for source in &all {
            let tables = source.settings().tables.into_iter();
            owners.extend(tables.map(|table| (table.to.to_ascii_lowercase(), &source.name)));
        }
        for table in &wanted.tables {
            match owners.get(&table.to.to_ascii_lowercase()) {
                Some(owner) if *owner == name => {}
                Some(owner) => {
                    return Err(Problem::conflict(format!(
                        "the source {owner} fills the table {} already; set another `to` for {}",
                        table.to, table.from
                    )));
                }
                None => sink::check_target(store, None, &table.to)?,
            }
        }
        Ok(())
    }
}

fn not_found(name: &str) -> Problem {
    Problem::not_found(format!("there is no source {name:?}; `erstwhile sources list` lists them"))
}

/// Runs `work` as a task of its own, which a client that leaves cannot cut short.
async fn operate<T, F>(broker: &Arc<Broker>, work: impl FnOnce(Arc<Broker>) -> F) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let place = broker.sources.operations.clone().try_acquire_owned().map_err(|_| {
        let detail =
            format!("{MAX_OPERATIONS} changes to sources are under way; try again shortly");
        Problem::new(ErrorCode::Overloaded, detail)
    })?;
    let work = work(broker.clone()).in_current_span();
    let task = broker.sources.threads.spawn(async move {
        let _place = place;
        work.await
    });
    let ended = tokio::time::timeout(OPERATION_WAIT, task).await.map_err(|_| {
        let detail = "the change to the source is still under way, and goes on; see how it stands";
        Problem::new(ErrorCode::OutcomeUnknown, detail)
    })?;
    ended.map_err(|error| Problem::unavailable(format!("the broker gave up: {error}")))?
}

async fn control(source: &Source) -> Result<MutexGuard<'_, Runner>> {
    let runner = source.runner.lock().await;
    if runner.is_deleted { Err(not_found(&source.name)) } else { Ok(runner) }
}

async fn save(
    broker: &Arc<Broker>,
    source: &Arc<Source>,
    change: impl FnOnce(&mut SourceRecord) + Send + 'static,
) -> Result<()> {
    let source = source.clone();
    broker.blocking(move |broker| source.save(&broker.store, change)).await
}

/// Changes the record between two runs, and forgets any failure.
async fn restart(
    broker: &Arc<Broker>,
    source: &Arc<Source>,
    runner: &mut Runner,
    change: impl FnOnce(&mut SourceRecord) + Send + 'static,
) -> Result<()> {
    runner.stop().await;
    let saved = save(broker, source, |record| {
        change(record);
        record.failure = None;
    });
    saved.await.and(runner.start(broker, source))
}

async fn create(
    broker: &Arc<Broker>,
    name: String,
    wanted: SourceSettings,
) -> Result<(Arc<Source>, bool)> {
    let sources = &broker.sources;
    sources.check_room(&broker.store, &name, &wanted)?;
    let id = broker.blocking(|broker| broker.store.new_generation()).await?;
    let source = Arc::new(Source::new(SourceRecord::new(name, id, wanted.clone())));
    Visit::Check.make(broker, &source, wanted.clone()).await?;

    let claiming = sources.claiming.lock().await;
    if let Ok(quicker) = sources.get(&source.name) {
        drop(claiming);
        return Ok((change(broker, quicker, wanted).await?, false));
    }
    sources.check_room(&broker.store, &source.name, &wanted)?;
    let mut runner = source.runner.lock().await;
    save(broker, &source, |_| {}).await?;
    sources.by_name.write().insert(source.name.clone(), source.clone());
    tracing::info!(source = source.name, kind = %wanted.kind, "created a source");
    runner.start(broker, &source)?;
    Ok((source.clone(), true))
}

async fn change(
    broker: &Arc<Broker>,
    source: Arc<Source>,
    wanted: SourceSettings,
) -> Result<Arc<Source>> {
    let mut runner = control(&source).await?;
    let present = source.settings();
    let wanted = settings::merge(&present, wanted)?;
    if wanted != present {
        broker.sources.check_room(&broker.store, &source.name, &wanted)?;
        Visit::Check.make(broker, &source, wanted.clone()).await?;
        let _claiming = broker.sources.claiming.lock().await;
        broker.sources.check_room(&broker.store, &source.name, &wanted)?;
        restart(broker, &source, &mut runner, |record| record.set_settings(wanted)).await?;
        tracing::info!(source = source.name, "changed a source");
    }
    Ok(source.clone())
}

/// Ends when the source has made all of its tables, or is not getting there.
async fn tables_exist(store: &Store, source: &Source) {
    let tables = source.settings().tables;
    let is_made = |table: &SourceTable| {
        let catalog = store.catalog();
        catalog.find(&table.to).and_then(|table| table.owner.as_ref()).is_some()
    };
    while source.is_at_work() && !tables.iter().all(is_made) {
        tokio::time::sleep(TABLES_POLL).await;
    }
}

/// Only the kind `postgres` keeps anything on its server.
async fn tidy_server(broker: &Arc<Broker>, source: &Arc<Source>) -> Result<()> {
    let settings = source.settings();
    let must_succeed = settings.kind == SourceKind::Postgres;
    let outcome = Visit::Remove.make(broker, source, settings).await;
    if must_succeed { outcome } else { Ok(()) }
}

/// Why the server was not tidied, and how to do that by hand.
fn with_remedy(broker: &Arc<Broker>, source: &Arc<Source>, problem: &Problem) -> Result<String> {
    let slot = postgres::slot_name(&Link::new(broker.clone(), source.clone(), source.settings())?);
    let mut detail = problem.detail.clone();
    // It has that already, unless the server was silent or the secret is gone.
    if !detail.contains(&slot) {
        detail +=
            &format!(". To clean up by hand, run: SELECT pg_drop_replication_slot('{slot}');");
    }
    Ok(detail)
}
