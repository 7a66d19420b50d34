//! The parts of the broker that a source writes through. No connector sees them.

use std::sync::Arc;

use erstwhile_engine::Limits;

use super::commit::{self, Delivery, SourceTransaction};
use super::stage::Stage;
use crate::Result;
use crate::store::{SourceId, SourceState, Spool, Store, Table, TableId};
use crate::writer::{Room, Writer};

const PAGE_ROWS: usize = 8192;

#[derive(Clone)]
pub struct Destination {
    pub store: Arc<Store>,
    pub writer: Arc<Writer>,
    pub limits: Limits,
    pub min_free_bytes: u64,
    pub source: SourceId,
    pub name: Arc<str>,
}

/// What a source sets aside for a table. The numbers are stored.
#[derive(Clone, Copy)]
pub(super) enum Aside {
    /// The changes of a table that cannot take them yet, in order.
    Backlog = 1,
    /// For each chunk of a comparison, the versions of the rows that it found unchanged.
    Seen = 2,
    /// By a row's version, its changes that wait for a value.
    Waiting = 3,
}

impl Aside {
    pub const ALL: [Self; 3] = [Self::Backlog, Self::Seen, Self::Waiting];

    pub fn of(self, source: SourceId, table: TableId) -> Spool {
        Spool { source, table, kind: self as u8 }
    }
}

impl Destination {
    /// Frees the source's tables, which keep their rows, and forgets all else of it. Call it once
    /// the source has stopped. It may be repeated.
    pub async fn release(&self) -> Result<()> {
        for table in self.store.catalog().tables().filter(|table| self.owns(table)) {
            self.clear_aside(table.id, &Aside::ALL)?;
        }
        self.deliver(Delivery::Forget).await?;
        Ok(self.store.clear_staging(self.source)?)
    }

    pub(super) fn owns(&self, table: &Table) -> bool {
        table.owner.as_ref().is_some_and(|owner| owner.id == self.source)
    }

    pub(super) fn state(&self) -> Arc<SourceState> {
        self.store.source_state(self.source)
    }

    /// Returns once it is synced, with the transactions that the writer has left for later.
    pub(super) async fn deliver(&self, delivery: Delivery) -> Result<Vec<SourceTransaction>> {
        let (source, name) = (self.source, self.name.clone());
        let (size_bytes, shares_a_sync) = (delivery.size_bytes(), delivery.shares_a_sync());
        self.writer
            .stage(size_bytes, shares_a_sync, move |group, admit| {
                commit::stage(group, admit, source, &name, delivery)
            })
            .await
    }

    /// Settles what an earlier attempt has left, with the writer or on disk.
    pub async fn recover(&self) -> Result<()> {
        // The writer answers in order.
        self.deliver(Delivery::Transactions(Vec::new())).await?;
        self.finish_parts().await
    }

    pub(super) async fn finish_parts(&self) -> Result<()> {
        while self.state().applying.is_some() {
            self.deliver(Delivery::NextPart).await?;
        }
        Ok(self.store.clear_staging(self.source)?)
    }

    /// Applies each whole, unless the rows that it replaces take it past the limit.
    pub(super) async fn apply(&self, mut transactions: Vec<SourceTransaction>) -> Result<()> {
        while !transactions.is_empty() {
            let count = transactions.len();
            transactions = self.deliver(Delivery::Transactions(transactions)).await?;
            if transactions.len() == count {
                let SourceTransaction { info, changes, checkpoint } = transactions.remove(0);
                let mut stage = Stage::new(self.clone());
                stage.append(&changes)?;
                drop(changes);
                stage.apply(Vec::new(), info, checkpoint).await?;
            }
        }
        Ok(())
    }

    /// Visits some of a table's keys, each with its row's version, and tells where to go on.
    pub(super) fn visit_page(
        &self,
        table: &Table,
        from: &[u8],
        mut visit: impl FnMut(&[u8], u64),
    ) -> Result<Option<Vec<u8>>> {
        let (mut rows, mut next) = (0, None);
        self.store.visit_keys(table, from, |key, version| {
            visit(key, version);
            rows += 1;
            next = (rows == PAGE_ROWS).then(|| [key, &[0]].concat());
            next.is_none()
        })?;
        Ok(next)
    }

    /// Refuses to set `bytes` aside on a disk that is nearly full.
    pub(super) fn check_space(&self, bytes: usize) -> Result<()> {
        Ok(Room::new(&self.store, self.min_free_bytes).admit(bytes)?)
    }

    pub(super) fn clear_aside(&self, table: TableId, kinds: &[Aside]) -> Result<()> {
        Ok(kinds.iter().try_for_each(|kind| self.store.clear_spool(kind.of(self.source, table)))?)
    }
}
