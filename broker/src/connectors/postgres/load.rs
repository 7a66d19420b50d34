//! Makes tables equal to a snapshot that has a place in the log: the first copy, and each resync.

use erstwhile_schemas::{Cause, SourceTable, Time};

use super::progress::{Basis, Copied, Progress};
use super::publication::Publication;
use super::slot::{Export, Lsn};
use super::snapshot::Snapshot;
use crate::sources::sink::{Sink, TxInfo};
use crate::sources::{Failure, Link};

pub struct Load {
    /// The snapshot holds the commits before this.
    pub lsn: Lsn,
    snapshot: Snapshot,
    tables: Vec<SourceTable>,
    publication: Publication,
}

impl Load {
    pub async fn open(
        link: &Link,
        export: Export,
        tables: Vec<SourceTable>,
        publication: &str,
    ) -> Result<Self, Failure> {
        let mut snapshot = Snapshot::import(link, &tables, &export.snapshot).await?;
        export.connection.close().await;
        let found = Publication::find(&mut snapshot.connection, publication).await?;
        let gone = || Failure::retry(format!("the publication {publication} was dropped"));
        Ok(Self { lsn: export.lsn, snapshot, tables, publication: found.ok_or_else(gone)? })
    }

    pub fn publication_version(&self) -> &str {
        &self.publication.version
    }

    /// Applies the differences as one transaction, with the progress from which the stream goes on.
    /// The source's other tables must stand at the same place.
    pub async fn apply(
        mut self,
        link: &Link,
        sink: &mut Sink,
        mut basis: Basis,
        complete_through: Option<Time>,
    ) -> Result<(), Failure> {
        let (mut targets, mut is_resync) = (Vec::new(), false);
        for (table, shape) in self.tables.iter().zip(self.snapshot.shapes()) {
            let target = sink.shape(&table.into(), &shape).await?;
            // An earlier source may have left it.
            let has_rows = link.broker().store.has_rows(&target.table)?;
            is_resync |= has_rows || basis.tables.contains_key(&table.to);
            targets.push(target);
        }
        for (table, relation) in self.tables.iter().zip(&self.snapshot.relations) {
            basis.tables.insert(table.to.clone(), Copied::of(relation, &self.publication));
        }
        let info = TxInfo { cause: is_resync.then_some(Cause::Resync), ..TxInfo::default() };
        let mut reconcile = sink.reconcile(info).await?;
        for (place, target) in targets.iter().enumerate() {
            reconcile.table(target)?;
            self.snapshot.read(place).await?;
            while let Some(row) = self.snapshot.next_row().await? {
                reconcile.row(row)?;
            }
        }
        self.snapshot.close().await;
        let progress = Progress { lsn: self.lsn, basis };
        Ok(reconcile.finish().await?.apply(&progress, complete_through).await?)
    }
}
