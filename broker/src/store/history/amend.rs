//! What a repair does to history: it moves its times, or gives it up.

use erstwhile_schemas::Time;

use super::series::Micros;
use super::{Closed, END_OF_TIME, Series, row_ids};
use crate::store::codec::damaged;
use crate::store::keys::Key;
use crate::store::{Result, RowRecord, Table};

/// Moves the times in stored records, and keeps their order.
pub trait Redate {
    fn commit_time(&mut self, time: Time) -> Time;
    /// A time that no commit had, such as the start of what is retained.
    fn bound(&self, time: Time) -> Time;
    fn expiry(&self, time: Time) -> Time;

    fn row(&mut self, row: &mut RowRecord) {
        row.expires_at = row.expires_at.map(|time| self.expiry(time));
        if let Some(stamp) = &mut row.stamp {
            stamp.started_at = self.commit_time(stamp.started_at);
            stamp.inserted_at = self.commit_time(stamp.inserted_at);
        }
    }

    /// A record of the `history` family.
    fn history(&mut self, key: &[u8], value: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
        let series = Series::of_key(key).ok_or_else(|| damaged("a series has no table"))?;
        let mut redated = Vec::with_capacity(value.len());
        if key.first() != Some(&Key::Versions(series, &[]).tag()) {
            let entry = row_ids::decode(value);
            let (deleted_at, row) = entry.ok_or_else(|| damaged("a row's id cannot be decoded"))?;
            row_ids::encode(deleted_at.map(|time| self.commit_time(time)), row, &mut redated);
            return Ok((key.to_vec(), redated));
        }
        let (row, ended_at) = Series::split_version_key(key)?;
        let mut closed = Closed::decode(ended_at, value)?;
        self.row(&mut closed.row);
        closed.encode(&mut redated);
        Ok((series.version_key(row, self.commit_time(ended_at)), redated))
    }

    /// What had ended by `RETAIN` before `settled` may have been pruned, and stays gone.
    fn table(&mut self, table: &mut Table, settled: Time) {
        table.created_at = self.commit_time(table.created_at);
        for change in &mut table.schema_changes {
            change.committed_at = self.commit_time(change.committed_at);
        }
        let Some(mut tracking) = table.tracking else { return };
        tracking.floor = self.bound(tracking.retained_from(table, settled));
        tracking.since = self.commit_time(tracking.since);
        let until =
            |Micros(time)| Micros(if time == END_OF_TIME { time } else { self.bound(time) });
        tracking.discovered_until = tracking.discovered_until.map(until);
        table.tracking = Some(tracking);
    }
}

impl Table {
    /// Has its history answer for no time before `time`, since versions may be missing.
    pub(in crate::store) fn give_up_history(&mut self, time: Time) {
        if let Some(tracking) = &mut self.tracking {
            tracking.floor = tracking.floor.max(time);
        }
    }
}
