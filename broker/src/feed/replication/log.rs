//! The log as a replica reads it: whole transactions, each with its system time.
//!
//! The tables whose history is wanted all keep one clock: ours, or that of one of our sources.

use std::sync::Arc;

use erstwhile_schemas::{Cause, Problem, Time};

use super::{Begin, Delete, Line, Mark, Row, Schema, raw};
use crate::Result;
use crate::store::{self, Block, Catalog, Entry, HistoryMode, RowChange, Store, Table, TableId};

const READ_BYTES: usize = 256 << 10;

pub(super) struct Log {
    /// Each with whether its history is wanted.
    tables: Vec<(TableId, bool)>,
    /// The last position that has been dealt with.
    position: u64,
    /// The head that it is reading up to, and the system time of that head.
    goal: Option<(store::Mark, Time)>,
    /// Whether a line of the present transaction has been sent.
    is_open: bool,
    last_mark: Option<Mark>,
}

impl Log {
    /// Follows the tables that bore these names at `position`.
    pub fn new(store: &Store, wanted: &[(String, bool)], position: u64) -> Result<Self> {
        let (catalog, mut tables) = (store.catalog(), Vec::new());
        for (name, with_history) in wanted {
            let bore_it = |table: &&Arc<Table>| {
                table.name().eq_ignore_ascii_case(name)
                    && table.dropped_at.is_none_or(|dropped_at| dropped_at > position)
            };
            let table = catalog.every_table().find(bore_it).map_or_else(|| catalog.named(name), Ok);
            tables.push((table?.id, *with_history));
        }
        let log = Self { tables, position, goal: None, is_open: false, last_mark: None };
        log.clock_table(&catalog)?;
        Ok(log)
    }

    /// Appends a bounded number of lines, and tells whether there is more without a new commit.
    pub fn read(&mut self, store: &Store, out: &mut Vec<u8>) -> Result<bool> {
        let (goal, through) = match self.goal {
            Some(goal) => goal,
            None => {
                // In this order, so that a source's deletion never lends our time to an older view.
                let (catalog, (head, view)) = (store.catalog(), store.synced_head()?);
                let time = |table| store.system_time_in(&view, table, head.time);
                *self.goal.insert((head, self.clock_table(&catalog)?.map_or(Ok(head.time), time)?))
            }
        };
        let readable = goal.position.min(store.head().position);
        let blocks = store.blocks(self.position + 1, readable, READ_BYTES)?;
        let catalog = store.catalog();
        let clock_table = self.clock_table(&catalog)?;
        let copy = clock_table.filter(|table| keeps_copied_time(table));
        for block in blocks {
            self.read_block(store, &catalog, &block, copy, out)?;
        }
        if self.position < goal.position {
            return Ok(self.position < readable);
        }
        self.goal = None;
        self.mark(Mark::new(store, self.position, goal.time, Some(through)), out);
        Ok(store.head().position > goal.position || store.head().time > goal.time)
    }

    /// One of the tables whose history is wanted. It fails unless the log tells all of theirs.
    fn clock_table<'c>(&self, catalog: &'c Catalog) -> Result<Option<&'c Table>> {
        let mut found: Option<&Table> = None;
        for (id, _) in self.tables.iter().filter(|(_, with_history)| *with_history) {
            let table = &**catalog.by_id(*id)?;
            if let Some(tracking) = table.tracking {
                tracking.check_copied(table)?;
                if tracking.is_imported() && tracking.position() > self.position {
                    return Err(copied_afresh(table));
                }
            }
            if let Some(other) = found.filter(|other| other.time_source() != table.time_source()) {
                return Err(Problem::invalid(format!(
                    "the histories of {} and {} keep different brokers' time; copy each through \
                     a source of its own",
                    other.name(),
                    table.name()
                )));
            }
            found = found.filter(|other| keeps_copied_time(other)).or(Some(table));
        }
        Ok(found)
    }

    /// `copy` is one of the tables whose history is wanted, if that keeps a source's time.
    fn read_block(
        &mut self,
        store: &Store,
        catalog: &Catalog,
        block: &Block,
        copy: Option<&Table>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (header, committed_at) = (block.header, block.header.committed_at);
        for entry in block.entries() {
            let (position, entry) = entry?;
            if position <= self.position {
                continue;
            }
            self.position = position;
            let Some(place) = self.tables.iter().position(|(id, _)| *id == entry.table()) else {
                continue;
            };
            let (table, was_open) = (catalog.by_id(entry.table())?, self.is_open);
            self.is_open = true;
            match entry {
                Entry::Ddl { statement, .. } => {
                    let began_at = table.tracking.and_then(|it| it.began_at(position));
                    let ours = (!keeps_copied_time(table)).then_some(committed_at);
                    let (ddl, system_time) = (statement.to_owned(), began_at.or(ours));
                    Line::Schema(Schema { table: place, ddl, system_time }).write(out);
                }
                Entry::Row(change) => {
                    let with_history = self.tables[place].1;
                    let is_copied =
                        copy.is_some_and(|copy| may_share_time(table, with_history, copy));
                    let source_time = block.source_committed_at().filter(|_| is_copied);
                    if with_history && table.time_source().is_some() && source_time.is_none() {
                        return Err(copied_afresh(table));
                    }
                    if !was_open {
                        let system_time = source_time.unwrap_or(committed_at);
                        let (origin, partial) = (block.author().into(), block.is_partial());
                        Line::Begin(Begin { committed_at, system_time, partial, origin })
                            .write(out);
                    }
                    line(place, &change)?.write(out);
                }
            }
        }
        if header.last == header.tx_last && std::mem::take(&mut self.is_open) {
            // A copy may take one transaction in parts, so only its source's state tells its time.
            let through = copy.is_none().then_some(committed_at);
            self.mark(Mark::new(store, header.last, committed_at, through), out);
        }
        Ok(())
    }

    fn mark(&mut self, mark: Mark, out: &mut Vec<u8>) {
        if self.last_mark.as_ref() != Some(&mark) {
            Line::Mark(self.last_mark.insert(mark).clone()).write(out);
        }
    }
}

/// Whether its history keeps a source's time, or did until the source was deleted.
fn keeps_copied_time(table: &Table) -> bool {
    table.last_history == Some(HistoryMode::Source)
}

/// Whether a source's transaction on `table` may be one of the source whose time `copy` keeps.
fn may_share_time(table: &Table, with_history: bool, copy: &Table) -> bool {
    (keeps_copied_time(table) || !with_history)
        && table.owner.as_ref().is_none_or(|owner| Some(owner.id) == copy.time_source())
}

fn copied_afresh(table: &Table) -> Problem {
    Problem::conflict(format!(
        "the history of {} has been copied afresh from its own source",
        table.name()
    ))
}

fn line<'a>(table: usize, change: &RowChange<'a>) -> Result<Line<'a>> {
    Ok(match change.after {
        Some(row) => Line::Put(Row {
            table,
            row: raw(row)?,
            row_id: change.row_id.to_string(),
            expires_at: change.expires_at,
            version: None,
        }),
        None => {
            let cause = change.cause.filter(|cause| *cause == Cause::Ttl);
            Line::Delete(Delete { table, key: raw(change.key)?, cause })
        }
    })
}
