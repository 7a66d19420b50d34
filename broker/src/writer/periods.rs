//! Keeps the periods of a `WITHOUT OVERLAPS` key apart.
//!
//! - The check is at a transaction's end, so its rows may overlap on the way.
//! - No rows overlapped before it, so each row that it wrote is compared only with the rows on either
//!   side. Those are staged in the group, or else one seek away in the store.
//! - An expired row that is in the way is deleted there and then. Left to the janitor, it would
//!   overlap in the feed, and in history for good.
//! - A seek stops at the nearest staged row. So a stored row that is deleted is passed over at most
//!   twice, however large the transaction is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use erstwhile_engine::{KeyRange, Period};
use foldhash::HashSet;

use super::group::Group;
use super::row_set::RowIndex;
use super::transaction::Transaction;
use super::{Error, Result};
use crate::store::{RowKey, RowRecord, RowView, Store, Table, TableId};

/// Refuses a transaction that leaves two rows of one series overlapping.
pub(super) fn check(group: &mut Group, transaction: &mut Transaction) -> Result<()> {
    let mut written: BTreeMap<TableId, Vec<RowIndex>> = BTreeMap::new();
    let mut without_period = None;
    for (id, index) in transaction.written() {
        if without_period == Some(id) {
            continue;
        }
        if !group.catalog.by_id(id)?.schema().period().is_some_and(Period::without_overlaps) {
            without_period = Some(id);
        } else if group.rows.get(index).is_some() {
            written.entry(id).or_default().push(index);
        }
    }
    for (id, indexes) in written {
        let table = &*group.catalog.by_id(id)?.clone();
        let Some(period) = table.schema().period() else { continue };
        let mut keys: Vec<_> = indexes.iter().map(|index| group.rows.key(*index).bytes()).collect();
        keys.sort_unstable();
        keys.dedup();
        let series: HashSet<_> = keys.iter().map(|key| period.series(key)).collect();
        let staged = group.rows.changed().filter(|(key, _)| {
            key.table() == Some(id) && series.contains(period.series(key.bytes()))
        });
        let staged = staged.map(|(key, row)| (key.bytes(), row)).collect();
        let rows = Rows { store: group.store, table, period, staged };
        let (mut expired, mut size_bytes) = (BTreeSet::new(), transaction.size_bytes);
        for key in keys {
            rows.visit_overlaps(key, |row, other_key, other| {
                if !transaction.has_expired(other) {
                    return Err(rows.conflict(row, other)?);
                }
                if expired.insert(RowKey::new(id, other_key)) {
                    size_bytes += other_key.len() + other.json.len();
                }
                if size_bytes > group.limits.transaction_bytes {
                    return Err(Error::ExpiryBehind(format!(
                        "expired rows of {} are in the way, and are still being deleted; nothing \
                         was written. Try again shortly",
                        table.name()
                    )));
                }
                Ok(())
            })?;
        }
        for key in expired {
            let index = group.fetch_one(key)?;
            transaction.expire(&mut group.rows, index, table)?;
        }
    }
    Ok(())
}

/// A table's rows, expired or not, as the transaction leaves them.
struct Rows<'a> {
    store: &'a Store,
    table: &'a Table,
    period: &'a Period,
    /// What the group has changed in the series that are checked. `None` is no row.
    staged: BTreeMap<&'a [u8], Option<&'a RowRecord>>,
}

impl Rows<'_> {
    /// Gives `visit` the row at `key`, with the key and the row of each neighbour that it overlaps.
    fn visit_overlaps(
        &self,
        key: &[u8],
        mut visit: impl FnMut(&RowRecord, &[u8], &RowRecord) -> Result<()>,
    ) -> Result<()> {
        let Some(&Some(row)) = self.staged.get(key) else { return Ok(()) };
        let key_after =
            |row: &RowRecord| self.table.schema().key_after(self.period, key, &row.json);
        if let Some((its_key, earlier)) = self.last_before(key)?
            && *key_after(&earlier)? > *key
        {
            visit(row, &its_key, &earlier)?;
        }
        let end = key_after(row)?;
        let later = self.staged.range::<[u8], _>((Excluded(key), Unbounded));
        for (its_key, later) in later.take_while(|staged| **staged.0 < *end) {
            later.map_or(Ok(()), |later| visit(row, its_key, later))?;
        }
        self.store.visit_rows::<Error>(
            &RowView::LATEST,
            self.table,
            &between(key, &end),
            |its_key, later| {
                if !self.staged.contains_key(its_key) {
                    visit(row, its_key, &later)?;
                }
                Ok(true)
            },
        )?;
        Ok(())
    }

    /// The row of its series that starts last before `key`, and its key.
    fn last_before(&self, key: &[u8]) -> Result<Option<(Vec<u8>, RowRecord)>> {
        let series = self.period.series(key);
        let staged = self.staged.range::<[u8], _>((Included(series), Excluded(key)));
        let staged = staged.rev().find_map(|(key, row)| row.map(|row| (*key, row)));
        let range = between(staged.map_or(series, |staged| staged.0), key);
        let mut stored = None;
        self.store.visit_rows_back::<Error>(&RowView::LATEST, self.table, &range, |key, row| {
            stored = (!self.staged.contains_key(key)).then(|| (key.to_vec(), row));
            Ok(stored.is_none())
        })?;
        Ok(stored.or_else(|| staged.map(|(key, row)| (key.to_vec(), row.clone()))))
    }

    fn conflict(&self, row: &RowRecord, other: &RowRecord) -> Result<Error> {
        let (schema, name) = (self.table.schema(), self.period.name());
        let show = |row: &RowRecord| -> Result<String> {
            let [_, end] = schema.period_of(self.period, &row.json)?;
            Ok(format!("{}, which ends at {end}", schema.key_of(&row.json)?.json))
        };
        Ok(Error::conflict(format!(
            "the row {}, would overlap the row {}, and the period {name} of {} is WITHOUT \
             OVERLAPS; nothing was written. Make room first, or use UPDATE ... FOR PORTION OF {name}",
            show(row)?,
            show(other)?,
            self.table.name()
        )))
    }
}

/// The keys after `after`, and before `before`.
fn between(after: &[u8], before: &[u8]) -> KeyRange {
    KeyRange { from: [after, &[0]].concat(), to: Some(before.to_vec()), is_one_key: false }
}
