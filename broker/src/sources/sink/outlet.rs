//! A source's line to the writer.

use std::sync::Arc;

use super::Target;
use super::stage::Stage;
use crate::Result;
use crate::app::Broker;
use crate::store::{SourceId, SourceState};
use crate::writer::{Delivery, SourceTransaction};

const PAGE_ROWS: usize = 8192;

#[derive(Clone)]
pub(super) struct Outlet {
    pub broker: Arc<Broker>,
    pub source: SourceId,
    pub name: Arc<str>,
}

impl Outlet {
    pub fn state(&self) -> Arc<SourceState> {
        self.broker.store.source_state(self.source)
    }

    /// Returns once it is synced.
    pub async fn deliver(&self, delivery: Delivery) -> Result<()> {
        self.broker.writer.deliver(self.source, &self.name, delivery).await.map(drop)
    }

    /// Settles what an earlier sink has left, with the writer or on disk.
    pub async fn recover(&self) -> Result<()> {
        // The writer answers in order.
        self.deliver(Delivery::Transactions(Vec::new())).await?;
        self.finish_parts().await
    }

    pub async fn finish_parts(&self) -> Result<()> {
        while self.state().applying.is_some() {
            self.deliver(Delivery::Part(None)).await?;
        }
        self.broker.store.clear_staging(self.source)
    }

    /// Applies each whole, unless the rows that it replaces take it past the limit.
    pub async fn apply(&self, mut transactions: Vec<SourceTransaction>) -> Result<()> {
        while !transactions.is_empty() {
            let (count, delivery) = (transactions.len(), Delivery::Transactions(transactions));
            transactions = self.broker.writer.deliver(self.source, &self.name, delivery).await?;
            if transactions.len() == count {
                let SourceTransaction { info, changes, checkpoint } = transactions.remove(0);
                let mut stage = Stage::new(self.clone());
                stage.append(&changes)?;
                drop(changes);
                stage.apply(info, checkpoint).await?;
            }
        }
        Ok(())
    }

    /// Visits some of a table's keys, each with its row's version, and tells where to go on.
    pub fn visit_page(
        &self,
        target: &Target,
        from: &[u8],
        mut visit: impl FnMut(&[u8], u64),
    ) -> Result<Option<Vec<u8>>> {
        let (mut rows, mut next) = (0, None);
        self.broker.store.visit_keys(&target.table, from, |key, version| {
            visit(key, version);
            rows += 1;
            next = (rows == PAGE_ROWS).then(|| [key, &[0]].concat());
            next.is_none()
        })?;
        Ok(next)
    }
}
