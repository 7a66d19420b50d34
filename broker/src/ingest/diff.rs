//! Compares whole tables of a source, given in any order, with ours.
//!
//! - Nothing is applied until the caller has seen the counts. Dropping it leaves no trace.
//! - An unchanged row is not written, and costs at most two bytes of memory: no two stored rows
//!   have the same version, so the rows that were seen are a set of numbers.

use erstwhile_engine::EncodedRow;
use erstwhile_schemas::{Problem, Time};
use roaring::RoaringTreemap;
use serde::Serialize;

use super::new_keys::NewKeys;
use super::stage::Stage;
use super::{Replicated, Sink, Target, TxInfo, checkpoint};
use crate::Result;
use crate::store::{RowKey, RowRecord, StagedChange};

/// Our rows are looked up this many at a time, or fewer if they are large.
const LOOKUP_ROWS: usize = 2048;
const LOOKUP_BYTES: usize = 4 << 20;
const FIRST_LOOKUP_ROWS: usize = 16;

pub struct Reconcile<'a> {
    sink: &'a mut Sink,
    info: TxInfo,
    stage: Stage,
    tables: Vec<Compared>,
    /// The place in `tables` of the one whose rows are coming.
    current: usize,
    waiting: Vec<(EncodedRow, Option<Replicated>)>,
    waiting_bytes: usize,
    lookup_rows: usize,
    new_keys: NewKeys,
}

struct Compared {
    target: Target,
    was_empty: bool,
    /// The versions of our rows that the source has too.
    seen: RoaringTreemap,
    counts: Counts,
}

/// How one of the source's tables differs from ours, in rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Our name for it.
    pub table: String,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub unchanged: u64,
}

impl Counts {
    /// How many rows our table has before the diff is applied.
    pub fn rows_before(&self) -> u64 {
        self.updated + self.deleted + self.unchanged
    }
}

/// Differences that are known, and not yet applied.
pub struct Diff<'a> {
    /// Nothing else may be written through it meanwhile.
    _sink: &'a mut Sink,
    info: TxInfo,
    stage: Stage,
    tables: Vec<Target>,
    counts: Vec<Counts>,
}

impl<'a> Reconcile<'a> {
    pub(super) fn new(sink: &'a mut Sink, info: TxInfo) -> Self {
        Self {
            stage: Stage::new(sink.outlet.clone()),
            sink,
            info,
            tables: Vec::new(),
            current: 0,
            waiting: Vec::new(),
            waiting_bytes: 0,
            lookup_rows: FIRST_LOOKUP_ROWS,
            new_keys: NewKeys::default(),
        }
    }

    /// Names the table of the rows that follow. One may be named again. Ours loses the rows that
    /// were not given, so one that is named and given none is emptied.
    pub fn table(&mut self, target: &Target) -> Result<()> {
        let is_it = |table: &Compared| table.target.table.id == target.table.id;
        if self.tables.get(self.current).is_some_and(is_it) {
            return Ok(());
        }
        self.compare()?;
        self.lookup_rows = FIRST_LOOKUP_ROWS;
        self.current = self.tables.iter().position(is_it).unwrap_or(self.tables.len());
        if self.current == self.tables.len() {
            let target = self.sink.target(target.name())?;
            self.tables.push(Compared {
                was_empty: !self.sink.outlet.broker.store.has_rows(&target.table)?,
                seen: RoaringTreemap::new(),
                counts: Counts { table: target.name().to_owned(), ..Counts::default() },
                target,
            });
        }
        Ok(())
    }

    /// Takes one row, as a JSON object by column name. It does not yield, so a caller that never
    /// waits should, now and then.
    pub fn row(&mut self, json: &str) -> Result<()> {
        self.take(json, None)
    }

    /// Takes a replica's row, which also differs from ours if anything in `replicated` does.
    pub fn replica_row(&mut self, json: &str, replicated: Replicated) -> Result<()> {
        self.take(json, Some(replicated))
    }

    /// Finds the rows that the source no longer has. A key that came twice is a `conflict`, here or
    /// at its row.
    pub async fn finish(mut self) -> Result<Diff<'a>> {
        self.compare()?;
        self.check_new_keys().await?;
        let Self { sink, info, mut stage, mut tables, .. } = self;
        let mut deletes = Vec::new();
        for Compared { target, seen, counts, .. } in &mut tables {
            let mut from = Some(Vec::new());
            while let Some(start) = from {
                from = sink.outlet.visit_page(target, &start, |key, version| {
                    if !seen.contains(version) {
                        target.write(key, None, &mut deletes);
                        counts.deleted += 1;
                    }
                })?;
                stage.append(&deletes)?;
                deletes.clear();
                tokio::task::yield_now().await;
            }
        }
        let (tables, counts) = tables.into_iter().map(|table| (table.target, table.counts)).unzip();
        Ok(Diff { _sink: sink, info, stage, tables, counts })
    }

    fn take(&mut self, json: &str, replicated: Option<Replicated>) -> Result<()> {
        let table = self.tables.get(self.current);
        let table = table.ok_or_else(|| Problem::unavailable("a row came before its table"))?;
        let row = table.target.encode_row(json, &self.sink.outlet.broker.config.limits)?;
        self.waiting_bytes += row.json.len();
        self.waiting.push((row, replicated));
        if self.waiting.len() >= self.lookup_rows || self.waiting_bytes >= LOOKUP_BYTES {
            self.compare()?;
        }
        Ok(())
    }

    /// Compares the waiting rows with ours, and stages those that differ.
    fn compare(&mut self) -> Result<()> {
        let Some(Compared { target, was_empty, seen, counts }) = self.tables.get_mut(self.current)
        else {
            return Ok(());
        };
        let (rows, id) = (self.waiting.len(), target.table.id);
        let mut ours = Vec::new();
        if !*was_empty {
            let keys = self.waiting.iter().map(|(row, _)| RowKey::new(id, &row.key.bytes));
            let keys: Vec<_> = keys.collect();
            ours = self.sink.outlet.broker.store.stored_rows(&keys).collect::<Result<_>>()?;
        }
        let our_bytes: usize = ours.iter().flatten().map(|row| row.json.len()).sum();
        let fitting = LOOKUP_BYTES / (our_bytes / rows.max(1) + 1);
        self.lookup_rows = fitting.clamp(1, LOOKUP_ROWS.min(self.lookup_rows * 8));
        self.waiting_bytes = 0;
        let (mut ours, mut changes) = (ours.into_iter(), Vec::new());
        for (row, replicated) in self.waiting.drain(..) {
            match ours.next().flatten() {
                None => {
                    self.new_keys.add(id, &row.key.bytes, &mut self.stage)?;
                    counts.inserted += 1;
                }
                Some(ours) if !seen.insert(ours.version) => {
                    return Err(duplicate(target, &row.key.json));
                }
                Some(mut ours) => {
                    ours.upgrade(&target.table)?;
                    if is_same(&ours, &row, replicated.as_ref()) {
                        counts.unchanged += 1;
                        continue;
                    }
                    counts.updated += 1;
                }
            }
            target.write(&row.key.bytes, Some(target.staged_put(&row, replicated)), &mut changes);
        }
        self.stage.append(&changes)
    }

    /// Looks among the staged rows for the keys whose hashes came twice.
    async fn check_new_keys(&mut self) -> Result<()> {
        let Some(mut suspects) = self.new_keys.suspects(&self.stage)? else { return Ok(()) };
        for chunk in 0..self.stage.seal()? {
            for change in StagedChange::all(&self.stage.read(chunk)?) {
                let (StagedChange { table, key, put, .. }, _) = change?;
                if let Some(put) = put
                    && suspects.is_repeat(table, key)
                    && let Some(of) = self.tables.iter().find(|of| of.target.table.id == table)
                {
                    return Err(duplicate(&of.target, put.key_json));
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

impl Diff<'_> {
    /// For each table, in the order in which they were first named.
    pub fn counts(&self) -> &[Counts] {
        &self.counts
    }

    /// Applies it as one transaction, in parts if it is more than some thousand rows, and returns
    /// once all is synced. A table's first diff begins its [`super::HistoryMode::Target`] history.
    pub async fn apply(
        self,
        progress: &impl Serialize,
        complete_through: Option<Time>,
    ) -> Result<()> {
        let mut checkpoint = checkpoint(progress, complete_through)?;
        checkpoint.compared = self.tables.iter().map(|target| target.table.id).collect();
        self.stage.apply_whole_if_small(self.info, checkpoint).await
    }
}

fn is_same(ours: &RowRecord, theirs: &EncodedRow, replicated: Option<&Replicated>) -> bool {
    ours.json == theirs.json
        && ours.expires_at.is_none()
        && replicated.is_none_or(|Replicated { row_id, expires_at, stamp }| {
            (ours.row_id, ours.source_expiry) == (*row_id, *expires_at)
                && (stamp.is_none() || *stamp == ours.stamp)
        })
}

fn duplicate(target: &Target, key_json: &str) -> Problem {
    Problem::conflict(format!(
        "the source has two rows for {} with the key {key_json}, and nothing was applied; remove \
         one, or name a key that is unique",
        target.name()
    ))
}
