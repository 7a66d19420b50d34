//! What `FOR SYSTEM_TIME` reads.

use std::sync::Arc;
use std::time::Instant;

use erstwhile_engine::{KeyRange, SystemTime};
use erstwhile_schemas::Time;

use super::Database;
use crate::Result;
use crate::store::{History, Remaining, RowRecord, Store, Table, Window};

pub(super) struct Versions {
    history: History,
    window: Window,
    /// What is left of a range that has been begun.
    rest: Option<Remaining>,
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
        clause: SystemTime,
    ) -> Result<Option<Self>> {
        let window = window(clause);
        let wanted = window.map(|window| window.through).unwrap_or_default();
        let history = db.history_through(table.name(), wanted).await?;
        if !Arc::ptr_eq(&history.table, table) {
            return Ok(None);
        }
        window.map_or(Ok(()), |window| history.check(window))?;
        Ok(Some(Self { window: window.unwrap_or(history.everything()), history, rest: None }))
    }

    /// Goes on with `range` while `visit` gives true, or until `deadline`. Tells whether it came to
    /// the end.
    pub fn read(
        &mut self,
        store: &Store,
        range: &KeyRange,
        deadline: Instant,
        visit: impl FnMut(&RowRecord, Time, Option<Time>) -> Result<bool>,
    ) -> Result<bool> {
        let rest = self.rest.take().unwrap_or_else(|| range.clone().into());
        self.rest = store.scan_versions(&self.history, self.window, rest, deadline, visit)?;
        Ok(self.rest.is_none())
    }
}
