//! Takes the copy that the source's stream begins with.
//!
//! A table with `history: source` begins a new history at each attempt, and ends up with exactly
//! the source's. Its current rows are compared with ours, so only those that differ make events.

use erstwhile_engine::{Ddl, Statement, TableDef, parse};
use erstwhile_schemas::{Cause, SourceHistory, SourceTable, Time};

use super::upstream::{Lines, not_a_broker};
use super::{Progress, not_versioned, nth, out_of_place, reach, row_id};
use crate::feed::replication::{Definition, Ended, Line, Lineage, Mark, Origin, Row};
use crate::sources::sink::{Mapping, Reconcile, Replicated, Sink, Target, TxInfo};
use crate::sources::{Failure, Link};
use crate::store::{BlockBuilder, Closed, Deletion, RowKey, RowRecord, Signature, Stamp};

/// Ended versions are written about this much at a time.
const IMPORT_BYTES: usize = 4 << 20;

/// Reads `lines` up to their first mark, which becomes the progress.
pub async fn take(
    link: &Link,
    sink: &mut Sink,
    tables: &[&SourceTable],
    lines: &mut Lines,
    progress: &mut Progress,
) -> Result<(), Failure> {
    let targets = prepare(link, sink, tables, lines, progress).await?;
    let earlier = sink.complete_through();
    let mut import = Import::default();
    let mut line = loop {
        match lines.next().await? {
            Line::Ended(ended) => {
                import.add(link, sink, nth(&targets, ended.table)?, ended).await?
            }
            line => break line,
        }
    };
    import.write(sink).await?;

    let cause = earlier.map(|_| Cause::Resync);
    let info = TxInfo { cause, history_is_imported: true, ..TxInfo::default() };
    let mut reconcile = sink.reconcile(info).await?;
    targets.iter().try_for_each(|target| reconcile.table(target))?;
    let mark = loop {
        match line {
            Line::Row(row) => compare(&mut reconcile, nth(&targets, row.table)?, row)?,
            Line::Mark(mark) => break mark,
            _ => return Err(out_of_place()),
        }
        line = lines.next().await?;
    };
    check_times(link, &targets, &mark, earlier).await?;
    progress.mark = Some(mark);
    reconcile.finish().await?.apply(progress, None).await?;
    open(sink, tables, progress).await
}

/// Opens a whole copy's histories to readers, and only then says how far they are complete. It may
/// be repeated.
pub async fn open(
    sink: &mut Sink,
    tables: &[&SourceTable],
    progress: &Progress,
) -> Result<(), Failure> {
    for table in tables {
        let target = sink.target(&table.to)?;
        if target.table.tracking.is_some_and(|it| it.is_copying() && it.is_imported()) {
            sink.edit(&target, None::<&()>, |batch, table| batch.end_import(table)).await?;
        }
    }
    let through = progress.mark.as_ref().and_then(|mark| mark.complete_through);
    if through > sink.complete_through() {
        sink.advance(progress, through).await?;
        sink.flush().await?;
    }
    Ok(())
}

/// Gives up the old mark, and makes the tables ready.
async fn prepare(
    link: &Link,
    sink: &mut Sink,
    tables: &[&SourceTable],
    lines: &mut Lines,
    progress: &mut Progress,
) -> Result<Vec<Target>, Failure> {
    let (limits, mut wanted) = (&link.broker().config.limits, Vec::new());
    for table in tables {
        let Line::Table(Definition { ddl, history }) = lines.next().await? else {
            return Err(out_of_place());
        };
        let Statement::Ddl(Ddl::Create(create)) = parse(&ddl, limits)? else {
            return Err(not_a_broker("a definition that is no CREATE TABLE"));
        };
        let history = match table.history {
            SourceHistory::Source => Some(history.ok_or_else(|| not_versioned(&table.from))?),
            _ => None,
        };
        wanted.push((*table, TableDef::create(&create, limits)?, history));
    }
    progress.mark = None;
    sink.advance(progress, None).await?;
    sink.flush().await?;
    if link.wants_resync() {
        link.resynced()?;
    }
    // A parent comes before its children.
    wanted.sort_by_key(|(table, ..)| table.to.len());
    let head = || link.broker().store.head().position;
    let first = head() + 1;
    for (table, definition, _) in &wanted {
        sink.define(&Mapping::from(*table), definition).await?;
    }
    let defined = first..=head();
    // Only now that every table is known to fit is any history given up.
    for (table, definition, horizon) in wanted {
        let (Some(horizon), target) = (horizon, sink.target(&table.to)?) else { continue };
        let began_at = target.table.tracking.map(|it| it.series(&target.table).position);
        if !began_at.is_some_and(|position| defined.contains(&position))
            || target.table.definition.versioning != definition.versioning
        {
            sink.edit(&target, None::<&()>, |batch, it| batch.restart_history(it)).await?;
            let statement = Ddl::switch_versioning(table.to.clone(), definition.versioning);
            sink.alter(&target, &statement, progress).await?;
        }
        sink.edit(&target, None::<&()>, move |batch, it| batch.begin_import(it, horizon)).await?;
    }
    Ok(tables.iter().map(|table| sink.target(&table.to)).collect::<Result<_, _>>()?)
}

fn compare(reconcile: &mut Reconcile<'_>, target: &Target, row: Row<'_>) -> Result<(), Failure> {
    let stamp = match target.table.time_source() {
        Some(_) => Some(stamp(row.version.ok_or_else(|| not_a_broker("a row with no version"))?)),
        None => None,
    };
    let replicated = Replicated { row_id: row_id(&row.row_id)?, expires_at: row.expires_at, stamp };
    reconcile.table(target)?;
    Ok(reconcile.replica_row(row.row.get(), replicated)?)
}

/// A copied history must be known as far as the last one was said to be.
async fn check_times(
    link: &Link,
    targets: &[Target],
    mark: &Mark,
    earlier: Option<Time>,
) -> Result<(), Failure> {
    let has_history = targets.iter().any(|target| target.table.time_source().is_some());
    if let Some(earlier) = earlier.filter(|it| has_history && mark.complete_through < Some(*it)) {
        return Err(Failure::retry(format!(
            "the source is not yet complete through {earlier}, as it was before the resync"
        )));
    }
    reach(link, mark.at).await
}

/// The ended versions of one table that are yet to be written.
#[derive(Default)]
struct Import {
    target: Option<Target>,
    versions: Vec<(RowKey, Closed)>,
    bytes: usize,
}

impl Import {
    async fn add(
        &mut self,
        link: &Link,
        sink: &mut Sink,
        target: &Target,
        ended: Ended<'_>,
    ) -> Result<(), Failure> {
        let table = &target.table;
        let tracking = table.time_source().and(table.tracking).ok_or_else(out_of_place)?;
        let is_same_table = self.target.as_ref().is_some_and(|it| it.table.id == table.id);
        if !is_same_table || self.bytes >= IMPORT_BYTES {
            self.write(sink).await?;
            self.target = Some(target.clone());
        }
        let (schema, limits) = (table.schema(), &link.broker().config.limits);
        let encoded = schema.encode_recalled_row(ended.row.get(), limits)?;
        // The source's positions mean nothing here.
        let (position, cause) = (tracking.series(table).position, ended.cause);
        let deletion = |by| Deletion { position, author: signature(by), cause };
        self.bytes += size_of::<(RowKey, Closed)>() + encoded.key.bytes.len() + encoded.json.len();
        let row = RowRecord {
            schema_version: schema.version,
            row_id: row_id(&ended.row_id)?,
            version: position,
            expires_at: None,
            source_expiry: None,
            stamp: Some(stamp(ended.version)),
            json: encoded.json,
        };
        let deletion = ended.deleted_by.map(deletion);
        let closed = Closed { row, ended_at: ended.ended_at, deletion };
        self.versions.push((RowKey::new(table.id, &encoded.key.bytes), closed));
        Ok(())
    }

    async fn write(&mut self, sink: &mut Sink) -> Result<(), Failure> {
        let Self { target: Some(target), versions, .. } = std::mem::take(self) else {
            return Ok(());
        };
        let none = None::<&()>;
        Ok(sink.edit(&target, none, move |it, table| it.import_versions(table, &versions)).await?)
    }
}

fn stamp(Lineage { started_at, inserted_at, ordinal, origin }: Lineage) -> Box<Stamp> {
    Box::new(Stamp { started_at, inserted_at, ordinal, by: signature(origin) })
}

fn signature(origin: Origin) -> Signature {
    Signature::of(&BlockBuilder::new(0, Time::default(), &origin.into()))
}
