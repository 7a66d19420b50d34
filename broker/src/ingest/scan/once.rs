//! One scan.
//!
//! Dropping a column, or changing its type, takes its values from our copy, and cannot wait for the
//! scan's own transaction. So a scan that would change columns is rehearsed first: it is read to
//! its end and held to every rule, with the tables left as they are.

use erstwhile_engine::TableDef;
use erstwhile_schemas::{Cause, ScanReport, SourceTable};

use super::hold;
use super::reader::Reader;
use crate::Result;
use crate::clock::seconds_between;
use crate::sources::sink::{Counts, Reconcile, Shape, Sink, Target, TxInfo};
use crate::sources::{Failure, Link};

/// The inner error is why the scan is held.
pub async fn scan(
    link: &Link,
    sink: &mut Sink,
    accept_deletes: bool,
) -> Result<Result<ScanReport>, Failure> {
    let clock = &link.broker().store.clock;
    let held = |counts: &[Counts]| hold::reason(link.name(), counts).filter(|_| !accept_deletes);
    // The snapshot is taken after this, so it has all that was committed by now.
    let started_at = clock.now();
    let mut reader = Reader::open(link).await?;
    survey_new_tables(link, &mut reader).await?;
    // A column only ever widens, so this ends.
    let compared = loop {
        if changes_columns(link, &reader)? {
            let Some(counts) = rehearse(link, sink, &mut reader).await? else { continue };
            if let Some(why) = held(&counts) {
                return Ok(Err(why));
            }
        }
        let mut targets = Vec::new();
        for (index, table) in link.tables().iter().enumerate() {
            targets.push(sink.shape(&table.into(), &reader.shape(index)).await?);
        }
        let mut compared = sink.reconcile(origin()).await?;
        if compare(&mut reader, &targets, &mut compared).await? {
            break compared;
        }
    };
    // The database need not keep its snapshot while we write.
    reader.close().await;
    let diff = compared.finish().await?;
    if let Some(why) = held(diff.counts()) {
        return Ok(Err(why));
    }
    let mut report = ScanReport::default();
    for table in diff.counts() {
        report.rows += table.inserted + table.updated + table.unchanged;
        report.inserted += table.inserted;
        report.updated += table.updated;
        report.deleted += table.deleted;
    }
    diff.apply(&(), Some(started_at)).await?;
    (report.started_at, report.seconds) = (started_at, seconds_between(started_at, clock.now()));
    Ok(Ok(report))
}

/// The table that `shape` asks for, if there can be one.
pub fn definition(link: &Link, table: &SourceTable, shape: &Shape) -> Result<TableDef> {
    let limits = &link.broker().config.limits;
    TableDef::plain(&shape.source_columns(), &shape.key, limits).map_err(|mut problem| {
        problem.detail = format!("{} cannot be copied: {}", table.from, problem.detail);
        problem
    })
}

/// Finds the types that a new table's values need, since a key's type can never change.
async fn survey_new_tables(link: &Link, reader: &mut Reader) -> Result<(), Failure> {
    for (index, table) in link.tables().iter().enumerate() {
        if link.broker().store.catalog().find(&table.to).is_none() && reader.may_widen(index) {
            while !reader.read(index, |_| Ok(())).await? {}
        }
    }
    Ok(())
}

fn changes_columns(link: &Link, reader: &Reader) -> Result<bool> {
    let (catalog, mut changes) = (link.broker().store.catalog(), false);
    for (index, table) in link.tables().iter().enumerate() {
        if let Some(ours) = catalog.find(&table.to) {
            let wanted = definition(link, table, &reader.shape(index))?;
            changes |= ours.definition.follow(&wanted.copied_as(&table.to, None))?.is_some();
        }
    }
    Ok(changes)
}

/// Whether every table kept its shape. If not, the comparison is incomplete.
async fn compare(
    reader: &mut Reader,
    targets: &[Target],
    compared: &mut Reconcile<'_>,
) -> Result<bool, Failure> {
    for (index, target) in targets.iter().enumerate() {
        compared.table(target)?;
        if !reader.read(index, |row| compared.row(row)).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Checks each row against the columns to come, and compares only its key with ours. It gives
/// nothing if a table widened meanwhile.
async fn rehearse(
    link: &Link,
    sink: &mut Sink,
    reader: &mut Reader,
) -> Result<Option<Vec<Counts>>, Failure> {
    let (catalog, limits) = (link.broker().store.catalog(), &link.broker().config.limits);
    let mut targets = Vec::new();
    for (index, table) in link.tables().iter().enumerate() {
        let wanted = definition(link, table, &reader.shape(index))?;
        let ours = catalog.find(&table.to).map(|ours| &ours.definition);
        let present = ours.filter(|ours| takes_bare_keys(ours)).unwrap_or(&wanted);
        targets.push((sink.define(&table.into(), present).await?, wanted));
    }
    let mut compared = sink.reconcile(origin()).await?;
    for (index, (target, wanted)) in targets.iter().enumerate() {
        compared.table(target)?;
        let each = |row: &str| {
            let row = wanted.schema.encode_copied_row(row, limits).map_err(|mut problem| {
                problem.detail = format!("a row for {}: {}", target.name(), problem.detail);
                problem
            })?;
            compared.row(&row.key.json)
        };
        if !reader.read(index, each).await? {
            return Ok(None);
        }
    }
    Ok(Some(compared.finish().await?.counts().to_vec()))
}

/// Every table that a scan has shaped does. One that is being taken over may have NOT NULL columns.
fn takes_bare_keys(table: &TableDef) -> bool {
    let key = table.schema.key_names();
    table.schema.columns().iter().all(|column| !column.not_null || key.contains(&column.name))
}

fn origin() -> TxInfo {
    TxInfo { cause: Some(Cause::Scan), ..TxInfo::default() }
}
