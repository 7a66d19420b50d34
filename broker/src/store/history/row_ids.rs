//! The index from a row's id to its key.
//!
//! - A row is entered when it is inserted, and marked when it is deleted, so that it is pruned with
//!   its last version.
//! - Rows that were there before versioning are entered by the writer, a few at a time. How far it
//!   has come is stored with them.

use std::time::{Duration, Instant};

use erstwhile_engine::KeyRange;
use erstwhile_schemas::Time;

use super::{History, Series, VersionKey};
use crate::store::codec::{Decoder, Encode, VERSION, damaged};
use crate::store::keys::Key;
use crate::store::{Batch, Error, Result, RowId, RowView, Store};

/// One turn of the writer looks at this many rows, or this much of them.
const TURN_ROWS: u64 = 2048;
const TURN_BYTES: usize = 4 << 20;
/// How long a look-up searches the rows that have yet to be entered.
const SEARCH_TIME: Duration = Duration::from_secs(2);

const DELETED: u8 = 1;

/// Where a row's versions are.
pub struct IndexedRow {
    pub key: VersionKey,
    /// The end of its last version, unless it lives.
    pub deleted_at: Option<Time>,
}

pub(super) fn encode(deleted_at: Option<Time>, key: &[u8], out: &mut Vec<u8>) {
    out.extend([VERSION, if deleted_at.is_some() { DELETED } else { 0 }]);
    deleted_at.into_iter().for_each(|time| out.put_time(time));
    out.extend_from_slice(key);
}

/// An entry's time of deletion and key.
pub(super) fn decode(value: &[u8]) -> Option<(Option<Time>, &[u8])> {
    let mut from = Decoder::versioned(value)?;
    let flags = from.u8()?;
    Some((from.when(flags & DELETED != 0, Decoder::time)?, from.0))
}

/// The keys that the record of a [`Key::Discovery`] leaves to be entered.
fn undiscovered(value: &[u8]) -> Result<KeyRange> {
    let from = Decoder::versioned(value).ok_or_else(|| damaged("a key cannot be decoded"))?;
    Ok(KeyRange { from: from.0.to_vec(), ..KeyRange::default() })
}

impl Batch<'_> {
    pub fn index_row(&mut self, series: Series, id: RowId, key: &[u8], deleted_at: Option<Time>) {
        self.scratch.clear();
        encode(deleted_at, key, &mut self.scratch);
        self.store.db.put(&mut self.writes, Key::RowId(series, id), &self.scratch);
    }

    pub(super) fn discover_from(&mut self, series: Series, key: &[u8]) {
        self.store.db.put(&mut self.writes, Key::Discovery(series), &[&[VERSION], key].concat());
    }

    /// Enters some more of the rows that were there before versioning. Nothing else may be staged.
    pub fn index_discovered_rows(&mut self) -> Result<()> {
        let store = self.store;
        let Some((series, range)) = store.next_discovery()? else { return Ok(()) };
        let (catalog, mut rows, mut bytes, mut rest) = (store.catalog(), 0, 0, None);
        let table = catalog.by_id(series.table)?;
        store.visit_rows::<Error>(&RowView::LATEST, table, &range, |key, row| {
            if row.is_as_discovered(series) || table.tracking.is_some_and(|it| it.imported) {
                self.index_row(series, row.row_id, key, None);
            }
            (rows, bytes) = (rows + 1, bytes + row.json.len());
            rest = (rows >= TURN_ROWS || bytes >= TURN_BYTES).then(|| [key, &[0]].concat());
            Ok(rest.is_none())
        })?;
        match rest {
            Some(key) => self.discover_from(series, &key),
            None => store.db.delete(&mut self.writes, Key::Discovery(series)),
        }
        Ok(())
    }
}

impl Store {
    /// Whether [`Batch::index_discovered_rows`] has work left.
    pub fn is_discovering(&self) -> Result<bool> {
        Ok(self.next_discovery()?.is_some())
    }

    fn next_discovery(&self) -> Result<Option<(Series, KeyRange)>> {
        let mut next = None;
        self.db.scan(Key::Discovery(Series::default()), |key, value| {
            next = Series::of_key(key).zip(Some(undiscovered(value)?));
            Ok(false)
        })?;
        Ok(next)
    }

    /// `None` if the table has no retained version of such a row.
    pub fn find_row(&self, history: &History, id: RowId) -> Result<Option<IndexedRow>> {
        let view = history.view.inner();
        for series in history.generations.iter().rev().map(|generation| generation.series) {
            let Some(value) = self.db.get_in(view, Key::RowId(series, id))? else { continue };
            let entry = decode(&value).ok_or_else(|| damaged("a row's id cannot be decoded"))?;
            let is_retained = entry.0.is_none_or(|time| time > history.retained_from);
            let key = VersionKey { series, bytes: entry.1.to_vec() };
            return Ok(is_retained.then_some(IndexedRow { key, deleted_at: entry.0 }));
        }
        let series = history.series;
        let Some(rest) = self.db.get_in(view, Key::Discovery(series))? else { return Ok(None) };
        let (deadline, mut found) = (Instant::now() + SEARCH_TIME, None);
        let ended = self.visit_rows::<Error>(
            &history.view,
            &history.table,
            &undiscovered(&rest)?,
            |key, row| {
                found = (row.row_id == id).then(|| VersionKey { series, bytes: key.to_vec() });
                Ok(found.is_none() && Instant::now() < deadline)
            },
        )?;
        if found.is_none() && !ended {
            return Err(Error::StillIndexing(format!(
                "the rows that {} had before its history began are still being indexed by row_id; \
                 ask by key, or try again shortly",
                history.table.name()
            )));
        }
        Ok(found.map(|key| IndexedRow { key, deleted_at: None }))
    }
}
