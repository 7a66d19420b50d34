//! The one way by which a source writes.
//!
//! - A source's progress is stored with the rows that it accounts for. So a source that starts
//!   again from [`Sink::progress`] applies each change exactly once.
//! - Each of its transactions is one of ours. One past the limits is staged on disk, and then
//!   applied in parts, which the next [`Sink::open`] finishes if they were cut short.
//! - A sink, and any of its futures, may be dropped at any point. After that or an error, open a
//!   new one: what was not synced is forgotten.
//!
//! It needs a tokio runtime, on which a task hands transactions to the writer while the caller
//! collects more. It blocks for short reads and writes of the store.

mod change;
mod new_keys;
mod outlet;
mod pump;
mod reconcile;
mod shape;
mod stage;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use erstwhile_schemas::{Problem, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::change::{Change, Put};
use self::outlet::Outlet;
use self::pump::Pump;
pub use self::reconcile::{Counts, Reconcile};
pub use self::shape::{Mapping, Shape, Target, check_target, release};
use self::stage::Stage;
use crate::Result;
use crate::app::Broker;
use crate::store::{Batch, Checkpoint, SourceId, StagedChange, Table};
pub use crate::store::{HistoryMode, Replicated, TxInfo};
use crate::writer::{Delivery, SourceTransaction};

pub struct Sink {
    outlet: Outlet,
    pump: Pump,
    open: Option<Open>,
}

/// The transaction that is being collected.
#[derive(Default)]
struct Open {
    info: TxInfo,
    /// Those that are not in `stage`.
    changes: Vec<u8>,
    rows: usize,
    bytes: usize,
    /// Set once it is past the limits.
    stage: Option<Stage>,
}

impl Sink {
    /// Waits for what an earlier sink of this source left with the writer, and finishes a
    /// half-applied transaction. A source has one sink at a time.
    pub async fn open(broker: Arc<Broker>, source: SourceId, name: &str) -> Result<Self> {
        let outlet = Outlet { broker, source, name: name.into() };
        outlet.recover().await?;
        Ok(Self { pump: Pump::start(outlet.clone()), outlet, open: None })
    }

    /// The last progress that is synced. It is safe to confirm upstream.
    pub fn progress<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let state = self.outlet.state();
        let progress = state.progress.as_ref().map(|json| serde_json::from_str(json.get()));
        progress.transpose().map_err(|error| {
            Problem::conflict(format!(
                "the source's stored progress cannot be read ({error}); delete the source and \
                 create it again, which keeps its tables"
            ))
        })
    }

    /// The last one that is synced. Others read it from `Store::source_state`.
    pub fn complete_through(&self) -> Option<Time> {
        self.outlet.state().complete_through
    }

    /// Begins a transaction, and forgets one that was not committed.
    pub fn begin(&mut self, info: TxInfo) {
        self.open = Some(Open { info, ..Open::default() });
    }

    /// Adds a change to the transaction.
    pub async fn push(&mut self, target: &Target, change: Change<'_>) -> Result<()> {
        let limits = &self.outlet.broker.config.limits;
        let open = self.open.as_mut().ok_or_else(not_begun)?;
        open.bytes += match change {
            Change::Put(put) => target.write_put(put, limits, &mut open.changes)?,
            Change::Delete(key) => target.write_delete(key, false, limits, &mut open.changes)?,
            Change::Expire(key) => target.write_delete(key, true, limits, &mut open.changes)?,
            Change::Truncate => return self.truncate(target).await,
        };
        open.rows += 1;
        self.spill().await
    }

    /// Ends the transaction, which may be empty. It is written without a further call, and this
    /// waits only if the writer is behind. `complete_through` never moves back.
    pub async fn commit(
        &mut self,
        progress: &impl Serialize,
        complete_through: Option<Time>,
    ) -> Result<()> {
        let Open { info, changes, stage, .. } = self.open.take().ok_or_else(not_begun)?;
        let checkpoint = checkpoint(progress, complete_through)?;
        let Some(mut stage) = stage else {
            return self.pump.send(SourceTransaction { info, changes, checkpoint }).await;
        };
        stage.append(&changes)?;
        self.pump.flush().await?;
        stage.apply(info, checkpoint).await
    }

    /// Records progress that brought no changes. It comes after all that is committed, and before
    /// an open transaction. It costs a sync, so an idle source calls it about once a second.
    pub async fn advance(
        &mut self,
        progress: &impl Serialize,
        complete_through: Option<Time>,
    ) -> Result<()> {
        let checkpoint = checkpoint(progress, complete_through)?;
        self.pump.send(SourceTransaction { checkpoint, ..SourceTransaction::default() }).await
    }

    /// Waits until all that is committed is synced.
    pub async fn flush(&mut self) -> Result<()> {
        self.pump.flush().await
    }

    /// Begins to compare whole tables with ours, and forgets an open transaction. `info` is for the
    /// transaction that the differences make. Get every [`Target`] first.
    pub async fn reconcile(&mut self, info: TxInfo) -> Result<Reconcile<'_>> {
        self.open = None;
        self.pump.flush().await?;
        Ok(Reconcile::new(self, info))
    }

    /// For a replica's imported history: runs `edit` on the writer's thread, after all that is
    /// committed. What it writes to the batch and changes in the table is synced as one, with
    /// `progress` if given. It must not fail after its first write, nor change the definition.
    pub async fn edit(
        &mut self,
        target: &Target,
        progress: Option<&impl Serialize>,
        edit: impl FnOnce(&mut Batch<'_>, &mut Table) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.pump.flush().await?;
        let checkpoint = progress.map(|progress| checkpoint(progress, None)).transpose()?;
        let (table, checkpoint) = (target.table.id, checkpoint.unwrap_or_default());
        self.outlet.deliver(Delivery::Edit { table, checkpoint, edit: Box::new(edit) }).await
    }

    /// Moves the open transaction to disk, once it is past the limits.
    async fn spill(&mut self) -> Result<()> {
        let limits = &self.outlet.broker.config.limits;
        let open = self.open.as_mut().ok_or_else(not_begun)?;
        if open.stage.is_none()
            && (open.rows > limits.transaction_rows || open.bytes > limits.transaction_bytes)
        {
            // The pump may need the staging area for an earlier one.
            self.pump.flush().await?;
            open.stage = Some(Stage::new(self.outlet.clone()));
        }
        if let Some(stage) = &mut open.stage {
            stage.append(&open.changes)?;
            open.changes.clear();
            open.changes.shrink_to(stage::CHUNK_BYTES);
        }
        Ok(())
    }

    /// Deletes the rows that the transaction has put so far, and those that are stored.
    async fn truncate(&mut self, target: &Target) -> Result<()> {
        self.pump.flush().await?;
        let open = self.open.as_mut().ok_or_else(not_begun)?;
        let own_rows = |changes: &[u8], deletes: &mut Vec<u8>| -> Result<usize> {
            let mut count = 0;
            for change in StagedChange::all(changes) {
                let (change, _) = change?;
                if change.table == target.table.id && change.put.is_some() {
                    target.write(change.key, None, deletes);
                    count += 1;
                }
            }
            Ok(count)
        };
        let mut deletes = Vec::new();
        open.rows += own_rows(&open.changes, &mut deletes)?;
        open.changes.append(&mut deletes);
        if let Some(stage) = &mut open.stage {
            for chunk in 0..stage.seal()? {
                own_rows(&stage.read(chunk)?, &mut deletes)?;
                stage.append(&std::mem::take(&mut deletes))?;
            }
        }
        let mut from = Some(Vec::new());
        while let Some(start) = from {
            let open = self.open.as_mut().ok_or_else(not_begun)?;
            from = self.outlet.visit_page(target, &start, |key, _| {
                target.write(key, None, &mut open.changes);
                open.rows += 1;
                open.bytes += key.len();
            })?;
            self.spill().await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

fn checkpoint(progress: &impl Serialize, complete_through: Option<Time>) -> Result<Checkpoint> {
    let progress = serde_json::value::to_raw_value(progress)
        .map_err(|error| Problem::unavailable(format!("cannot encode progress: {error}")))?;
    Ok(Checkpoint { progress: Some(progress), complete_through, compared: Vec::new() })
}

fn not_begun() -> Problem {
    Problem::unavailable("the source sent a change outside any transaction")
}
