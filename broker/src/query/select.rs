//! A `SELECT` under way.
//!
//! - It reads one view, so its rows are those of one moment, in the schema of that moment.
//! - A row that had expired when it began is hidden, and for good: a write that would keep the row
//!   alive, and is still on its way to the disk, is waited for.
//! - `FOR SYSTEM_TIME` reads history instead, in which a row lasts until its delete.
//! - Its text is `{"rows":[…]}`, and the closing brackets are written only after the last row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use erstwhile_engine::{Candidate, Dml, KeyRange, Plan};
use erstwhile_schemas::Time;

use super::versions::Versions;
use super::{Database, blocking};
use crate::Result;
use crate::store::{RowView, Table};

/// A part of the text ends with the row that takes it past this size.
pub const PART_BYTES: usize = 256 << 10;
/// How long one read goes on, so that others get their turn at the disk.
const READ_TIME: Duration = Duration::from_millis(50);

pub struct Select {
    plan: Plan,
    table: Arc<Table>,
    view: RowView,
    expired_through: Time,
    /// The plan's range that is being read, and what is left of it once it has been begun.
    range: usize,
    rest: Option<KeyRange>,
    /// Set for `FOR SYSTEM_TIME`.
    versions: Option<Versions>,
    matched: u64,
    /// The text that has not been taken.
    pub text: String,
    pub finished: bool,
}

impl Select {
    pub async fn open(db: &Arc<Database>, dml: Arc<Dml>) -> Result<Self> {
        let mut now = db.store.clock.present();
        loop {
            // It goes back if a clock on trial is set right.
            now = now.min(db.store.clock.present());
            let dml = dml.clone();
            let planned = blocking(db, move |db| Self::as_of(db, &dml, now)).await?;
            let Some(mut select) = planned else {
                // The next view is complete through `now`.
                db.writer.pass_time().await?;
                continue;
            };
            let Some(clause) = select.plan.system_time() else { return Ok(select) };
            select.versions = Versions::open(db, &select.table, &select.plan, clause).await?;
            if select.versions.is_some() {
                return Ok(select);
            }
        }
    }

    /// `None` if it is not yet settled which rows had expired by `now`.
    fn as_of(db: &Database, dml: &Arc<Dml>, now: Time) -> Result<Option<Self>> {
        let store = &db.store;
        let (expired_through, view) =
            (store.expired_through(store.head().time), store.synced_rows());
        let table = store.catalog().named(&dml.table)?.clone();
        let plan = Plan::with_schemas(dml, &table.definition, table.schemas(), &db.limits)?;
        let is_settled =
            plan.system_time().is_some() || !store.has_rows_due(&view, expired_through, now)?;
        Ok(is_settled.then(|| Self {
            plan,
            table,
            view,
            expired_through,
            range: 0,
            rest: None,
            versions: None,
            matched: 0,
            text: r#"{"rows":["#.into(),
            finished: false,
        }))
    }

    /// Adds to the text, for a short while or until it is long enough to send. It blocks.
    pub fn read(&mut self, db: &Database) -> Result<()> {
        let Self { plan, table, view, expired_through, matched, text, .. } = self;
        let (deadline, mut examined) = (Instant::now() + READ_TIME, 0);
        // `count(*)` is one row, to which LIMIT and OFFSET apply.
        let enough = if plan.counts() { u64::MAX } else { plan.offset.saturating_add(plan.limit) };
        let mut outcome = Ok(true);
        if let Some(versions) = self.versions.as_mut().filter(|_| *matched < enough) {
            outcome = versions.read(&db.store, plan, deadline, |row| {
                examined += 1;
                take(plan, row, matched, text)?;
                Ok(text.len() < PART_BYTES && *matched < enough)
            });
        }
        let ranges = if self.versions.is_some() { &[] } else { plan.ranges() };
        while let Some(whole) = ranges.get(self.range).filter(|_| *matched < enough) {
            let (range, mut next_key) = (self.rest.take().unwrap_or_else(|| whole.clone()), None);
            outcome = db.store.visit_rows(view, table, &range, |key, row| {
                examined += 1;
                if row.expires_at.is_none_or(|expiry| expiry > *expired_through) {
                    let mut candidate = plan.candidate(&row.json, &row.row_id);
                    if let Some(start) = row.started_at(table) {
                        candidate = candidate.during(start, None);
                    }
                    take(plan, &candidate, matched, text)?;
                }
                let pauses = text.len() >= PART_BYTES || Instant::now() >= deadline;
                next_key = (pauses || *matched >= enough).then(|| [key, &[0]].concat());
                Ok(next_key.is_none())
            });
            match next_key.filter(|_| !range.is_one_key) {
                Some(from) => self.rest = Some(KeyRange { from, ..range }),
                None => self.range += 1,
            }
            if outcome != Ok(true) || Instant::now() >= deadline {
                break;
            }
        }
        db.telemetry.record_rows_examined(examined);
        let has_ended = outcome?;
        let has_ended =
            if self.versions.is_some() { has_ended } else { self.range >= ranges.len() };
        self.finished = has_ended || *matched >= enough;
        if self.finished {
            if plan.counts() && plan.offset == 0 && plan.limit > 0 {
                plan.write_count(*matched, text);
            }
            text.push_str("]}\n");
        }
        Ok(())
    }
}

/// Counts `row` if it matches, and writes it if it is past the offset.
fn take(plan: &Plan, row: &Candidate<'_>, matched: &mut u64, text: &mut String) -> Result<()> {
    if !plan.matches(row)? {
        return Ok(());
    }
    *matched += 1;
    if plan.counts() || *matched <= plan.offset {
        return Ok(());
    }
    if *matched - plan.offset > 1 {
        text.push(',');
    }
    Ok(plan.write_output(row, text)?)
}
