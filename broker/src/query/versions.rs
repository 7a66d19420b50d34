//! What `FOR SYSTEM_TIME` reads.

use std::sync::Arc;
use std::time::Instant;

use erstwhile_engine::{Candidate, Plan, SystemTime};
use erstwhile_schemas::{Problem, Time};

use super::Database;
use crate::Result;
use crate::store::{History, Remaining, Store, Table, Window};

pub(super) struct Versions {
    history: History,
    window: Window,
    /// What is left to read, last first.
    rest: Vec<Remaining>,
}

/// The times that a clause asks about. `ALL` names none.
pub(super) fn window(clause: SystemTime) -> Option<Window> {
    let (from, through) = match clause {
        SystemTime::AsOf(time) => (time, time),
        SystemTime::FromTo(from, to) => {
            (from, Time::from_unix_micros(to.unix_micros().saturating_sub(1)))
        }
        SystemTime::Between(from, through) => (from, through),
        SystemTime::All => return None,
    };
    Some(Window { from, through })
}

impl Versions {
    /// `None` if DDL has changed `table` since the query was planned.
    pub async fn open(
        db: &Database,
        table: &Arc<Table>,
        plan: &Plan,
        clause: SystemTime,
    ) -> Result<Option<Self>> {
        let window = window(clause);
        let wanted = window.map(|window| window.through).unwrap_or_default();
        let history = db.history_through(table.name(), wanted).await?;
        if !Arc::ptr_eq(&history.table, table) {
            return Ok(None);
        }
        window.map_or(Ok(()), |window| history.check(window))?;
        let window = window.unwrap_or(history.everything());
        let (order, mut rest) = (plan.order_columns(), Vec::new());
        // The plan's ranges are in the bytes of the present key, so earlier ones are read whole.
        for generation in history.generations() {
            let Some(until) = generation.until.filter(|until| *until > window.from) else {
                continue;
            };
            let (schema, name) = (&generation.schema, table.name());
            let key: Vec<_> =
                schema.key_indexes().iter().map(|&it| schema.column_ids()[it]).collect();
            // At one moment, all rows are under one key.
            let keeps_order = window.from >= window.through && key.starts_with(&order);
            if !order.is_empty() && !keeps_order {
                return Err(Problem::invalid(format!(
                    "{name} had the key ({}) until {until}, and its earlier rows come first, in \
                     the order of that key; leave out ORDER BY, or ask only about later times",
                    schema.key_names().join(", ")
                )));
            }
            rest.push(Remaining::earlier(generation.series));
        }
        rest.extend(plan.ranges().iter().cloned().map(Remaining::from));
        rest.reverse();
        Ok(Some(Self { history, window, rest }))
    }

    /// Goes on while `visit` gives true, or until `deadline`. Tells whether it came to the end.
    pub fn read(
        &mut self,
        store: &Store,
        plan: &Plan,
        deadline: Instant,
        mut visit: impl FnMut(&Candidate<'_>) -> Result<bool>,
    ) -> Result<bool> {
        let (history, mut goes_on) = (&self.history, true);
        while goes_on && let Some(part) = self.rest.pop() {
            let left = store.scan_versions::<Problem>(
                history,
                self.window,
                part,
                deadline,
                |row, start, end| {
                    let recalled = plan.recall(&row.json, history.schema_of(row)?)?;
                    goes_on = visit(&plan.version(&recalled, &row.row_id).during(start, end))?;
                    Ok(goes_on)
                },
            )?;
            self.rest.extend(left);
            goes_on &= Instant::now() < deadline;
        }
        Ok(self.rest.is_empty())
    }
}
