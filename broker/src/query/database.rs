//! What statements and reads of rows run against.

use std::sync::Arc;

use erstwhile_engine::Limits;
use erstwhile_schemas::{Problem, Time};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::clock::seconds_between;
use crate::store::{History, RowRecord, Store, Table};
use crate::subscriptions::Subscriptions;
use crate::telemetry::Telemetry;
use crate::writer::Writer;

/// `RETAIN` is counted back from a durable time, which a read renews once it is this old.
const RETAIN_LAG_SECONDS: f64 = 0.25;

pub struct Database {
    pub store: Arc<Store>,
    pub writer: Arc<Writer>,
    pub subscriptions: Arc<Subscriptions>,
    /// Held across DDL and across a subscription's `PUT`, each of which is checked against the other.
    pub definitions: Arc<tokio::sync::Mutex<()>>,
    pub limits: Limits,
    pub telemetry: Arc<Telemetry>,
    pub stopping: CancellationToken,
}

/// Runs work that reads or syncs the disk, away from the threads that serve requests.
pub async fn blocking<S: Send + Sync + 'static, T: Send + 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (shared, span) = (shared.clone(), tracing::Span::current());
    let outcome = tokio::task::spawn_blocking(move || span.in_scope(|| work(&shared))).await;
    outcome.map_err(|error| Problem::unavailable(format!("the broker gave up: {error}")))?
}

impl Database {
    /// The row as a client sees it now. It is hidden from its expiry on, and for good: a write that
    /// would keep it alive, and is still on its way to the disk, is waited for.
    pub async fn current_row(
        self: &Arc<Self>,
        table: &Arc<Table>,
        key: &[u8],
    ) -> Result<Option<RowRecord>> {
        loop {
            let (table, key) = (table.clone(), key.to_vec());
            let expired_through = self.store.expired_through(self.store.head().time);
            let row = blocking(self, move |db| Ok(db.store.row(&table, &key)?)).await?;
            match row.as_ref().and_then(|row| row.expires_at) {
                Some(expiry) if expiry <= expired_through => return Ok(None),
                Some(expiry) if expiry <= self.store.clock.present() => {
                    self.writer.pass_time().await?
                }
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
        let now = self.store.clock.firm();
        let wanted = if wanted <= self.store.clock.now() { wanted } else { now };
        let will_do = |history: &History| {
            let is_stale = seconds_between(history.complete_through, now) > RETAIN_LAG_SECONDS;
            let is_fresh = history.complete_through >= wanted
                && !(is_stale && history.table.retain().is_some());
            // No write of ours moves a source's time on.
            is_fresh || history.table.time_source().is_some()
        };
        if let Some(history) = self.store.history(table)?.filter(will_do) {
            return Ok(history);
        }
        loop {
            self.writer.pass_time().await?;
            let Some(mut history) = self.store.history(table)? else { continue };
            // The head stays behind a clock that is on trial, so that a read leaves no wrong time.
            if history.table.time_source().is_none() {
                history.complete_through = history.complete_through.max(wanted);
            }
            return Ok(history);
        }
    }
}
