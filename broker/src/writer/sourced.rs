//! What a source asks of the writer.
//!
//! - Each delivery leaves the source's state in its own batch, true to what it has applied.
//! - A source has one delivery in a group at a time, since it waits for each.
//! - Its rows are as its upstream has them, so nothing is generated, expired or checked for overlaps.

use std::sync::Arc;

use erstwhile_engine::{Ddl, Versioning};
use erstwhile_schemas::{Commit, Problem};

use super::ddl;
use super::group::Group;
use super::request::SharedReport;
use crate::Result;
use crate::store::{
    Applying, Author, Batch, Checkpoint, Owner, SourceId, SourceState, Table, TableId, TxInfo,
};

/// A part, or a run of transactions, ends once its rows and those that they replace pass this.
const TURN_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct SourceTransaction {
    pub info: TxInfo,
    /// Encoded [`crate::store::StagedChange`]s.
    pub changes: Vec<u8>,
    pub checkpoint: Checkpoint,
}

impl SourceTransaction {
    /// In memory. The progress of a source with many tables can outweigh its changes.
    pub fn size_bytes(&self) -> usize {
        let progress = self.checkpoint.progress.as_ref().map_or(0, |json| json.get().len());
        size_of::<Self>() + self.changes.len() + progress
    }
}

pub struct Reshape {
    pub table: String,
    pub statement: Option<Ddl>,
    pub owner: Option<Owner>,
    /// Given if the statement is the source's own, so that the rows stay equal to its.
    pub checkpoint: Option<Checkpoint>,
}

type Edit = Box<dyn FnOnce(&mut Batch<'_>, &mut Table) -> Result<()> + Send>;

pub enum Delivery {
    /// Applies the first of them, or more, unless it is too large to be whole.
    Transactions(Vec<SourceTransaction>),
    /// Applies the first part of a staged transaction, or with `None` its next.
    Part(Option<Box<Applying>>),
    Reshape(Box<Reshape>),
    Edit {
        table: TableId,
        checkpoint: Checkpoint,
        edit: Edit,
    },
    /// Frees the source's tables but those kept. With `None` it is forgotten altogether.
    Release {
        keep: Option<Vec<TableId>>,
    },
}

pub(super) struct Sourced {
    pub source: SourceId,
    pub name: Arc<str>,
    pub delivery: Delivery,
    pub report: SharedReport,
}

impl Delivery {
    pub(super) fn size_bytes(&self) -> usize {
        let Self::Transactions(transactions) = self else { return 0 };
        transactions.iter().map(SourceTransaction::size_bytes).sum()
    }

    /// The others may change the catalog.
    pub(super) fn shares_a_sync(&self) -> bool {
        matches!(self, Self::Transactions(all) if all.iter().all(|it| it.checkpoint.compared.is_empty()))
    }
}

/// One delivery's turn.
pub(super) struct Turn<'t, 'g> {
    pub group: &'t mut Group<'g>,
    pub source: SourceId,
    pub name: &'t str,
    pub state: SourceState,
}

impl Group<'_> {
    pub(super) fn stage_sourced(
        &mut self,
        Sourced { source, name, delivery, report }: Sourced,
        admit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Commit> {
        let state = self.store.latest_source_state(source)?;
        let mut turn = Turn { group: self, source, name: &name, state };
        let mut outcome = Ok(());
        match delivery {
            Delivery::Transactions(all) if all.is_empty() => return Ok(self.no_change()),
            Delivery::Transactions(all) => {
                if all.iter().any(|it| !it.changes.is_empty()) {
                    admit(0)?;
                }
                // Those before a failure stand, and the state has to say so.
                outcome = turn.transactions(all).map(|rest| report.lock().unapplied = rest);
            }
            Delivery::Part(first) => {
                admit(TURN_BYTES)?;
                turn.part(first)?;
            }
            Delivery::Reshape(reshape) => turn.reshape(*reshape)?,
            Delivery::Edit { table, checkpoint, edit } => {
                admit(TURN_BYTES)?;
                let mut table = Table::clone(&*turn.table(table)?);
                edit(&mut turn.group.batch, &mut table)?;
                turn.group.batch.set_table(table);
                turn.reach(checkpoint)?;
            }
            Delivery::Release { keep } => {
                turn.release(keep.as_deref().unwrap_or_default());
                if keep.is_none() {
                    self.batch.set_source_state(source, None);
                    return Ok(self.no_change());
                }
            }
        }
        let state = turn.state;
        self.batch.set_source_state(source, Some(state));
        outcome.map(|()| self.no_change())
    }
}

impl Turn<'_, '_> {
    /// One of the source's own tables.
    pub fn table(&self, id: TableId) -> Result<Arc<Table>> {
        let table = self.group.catalog.by_id(id)?;
        if table.owner.as_ref().is_none_or(|owner| owner.id != self.source) {
            let (name, table) = (self.name, table.name());
            return Err(Problem::conflict(format!("{table} no longer follows the source {name}")));
        }
        Ok(table.clone())
    }

    /// Gives back those that it has not applied.
    fn transactions(&mut self, all: Vec<SourceTransaction>) -> Result<Vec<SourceTransaction>> {
        let (mut all, began_with) = (all.into_iter(), self.group.made_bytes);
        while let Some(next) = all.as_slice().first()
            && self.group.made_bytes - began_with < TURN_BYTES
            && (next.changes.is_empty() || self.apply_whole(&next.info, &next.changes)?)
            && let Some(applied) = all.next()
        {
            self.reach(applied.checkpoint)?;
        }
        Ok(all.collect())
    }

    fn part(&mut self, first: Option<Box<Applying>>) -> Result<()> {
        let Some(mut applying) = first.map(|it| *it).or_else(|| self.state.applying.take()) else {
            return Ok(());
        };
        let chunk = self.group.store.staged(self.source, applying.chunk)?;
        let most = TURN_BYTES.min(self.group.limits.transaction_bytes);
        let changes = chunk.get(applying.offset..).unwrap_or_default();
        applying.offset += self.apply_part(&applying.info, changes, most)?;
        if applying.offset >= chunk.len() {
            (applying.chunk, applying.offset) = (applying.chunk + 1, 0);
        }
        if applying.chunk < applying.chunks {
            self.state.applying = Some(applying);
            return Ok(());
        }
        self.reach(applying.checkpoint)
    }

    fn reach(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let (state, Checkpoint { progress, complete_through, compared }) =
            (&mut self.state, checkpoint);
        state.progress = progress.or(state.progress.take());
        if complete_through > state.complete_through {
            state.complete_through = complete_through;
            // No restart may take our clock back before a time that a copied history answers for.
            self.group.batch.pass_time(self.group.store.clock.now());
        }
        for id in compared {
            self.state.stale.remove(&id);
            let mut table = Table::clone(&*self.table(id)?);
            let Some(owner) = table.owner.as_mut().filter(|it| it.awaits_history) else { continue };
            owner.awaits_history = false;
            // An operator may have switched it on meanwhile.
            let statement = table.definition.versioning.is_none().then(|| {
                table.definition.versioning = Some(Versioning { retain: None });
                Ddl::switch_versioning(table.name().to_owned(), table.definition.versioning)
            });
            self.set_table(table, statement.as_ref())?;
        }
        Ok(())
    }

    fn reshape(&mut self, Reshape { table, statement, owner, checkpoint }: Reshape) -> Result<()> {
        let (catalog, group) = (self.group.catalog.clone(), &mut *self.group);
        let earlier = catalog.find(&table);
        if let Some(earlier) = earlier {
            earlier.check_adoption(Some(self.source), || group.store.has_rows(earlier))?;
        }
        let position = group.batch.next_position();
        let applied = statement.as_ref().map(|it| ddl::apply(&catalog, it, position, group.limits));
        let mut table = match applied.transpose()?.flatten() {
            Some(table) => table,
            None => Table::clone(catalog.named(&table)?),
        };
        if let Some(owner) = owner {
            (table.last_history, table.owner) = (Some(owner.history), Some(owner));
        }
        // The source may have given its rows values for a column that is new, or has a new type.
        let has_new_columns = |earlier: &Table| {
            let (old, new) = (earlier.schema(), table.schema());
            new.column_ids().iter().zip(new.columns()).any(|(id, column)| {
                let place = old.column_ids().binary_search(id);
                !place.is_ok_and(|place| old.columns()[place].ty == column.ty)
            })
        };
        let is_stale = earlier.is_none_or(|earlier| {
            earlier.owner.is_none() || (checkpoint.is_none() && has_new_columns(earlier))
        });
        if is_stale {
            self.state.stale.insert(table.id);
        }
        self.set_table(table, statement.as_ref())?;
        checkpoint.map_or(Ok(()), |checkpoint| self.reach(checkpoint))
    }

    fn set_table(&mut self, table: Table, statement: Option<&Ddl>) -> Result<()> {
        let Some(statement) = statement else {
            self.group.batch.set_table(table);
            return Ok(());
        };
        let author = Author { application: Some(self.name.to_owned()), address: None };
        self.group.log_ddl(Some(table), statement, &author).map(drop)
    }

    fn release(&mut self, keep: &[TableId]) {
        // No restart may then take our clock back before a time that a copied history holds.
        self.group.batch.pass_time(self.group.store.clock.now());
        for table in self.group.catalog.tables().filter(|table| !keep.contains(&table.id)) {
            if table.owner.as_ref().is_some_and(|owner| owner.id == self.source) {
                let mut table = Table::clone(table);
                table.owner = None;
                self.state.stale.remove(&table.id);
                self.group.batch.set_table(table);
            }
        }
    }
}
