//! Tables whose upstream does not keep keys unique at every moment.
//!
//! We hold one row for a key. Under a deferred key, as in `SET id = id + 1`, a row may arrive at a
//! key before the row that has it leaves. The arrival is then held back until the key is free.
//!
//! With no key at all, equal rows are numbered from 0, and a delete takes the highest.

use erstwhile_schemas::Problem;
use foldhash::HashMap;

use super::changes::{Encoded, Taken};
use super::layout::{Cells, row_key};
use super::record::Status;
use super::{CopyId, Ingest, Row};
use crate::Result;
use crate::store::RowKey;

/// Past this within a transaction, keys are no longer tracked, and the table is compared.
const MAX_BYTES: usize = 96 << 20;
/// Past this between transactions, the store is asked again.
const KEPT_BYTES: usize = 1 << 20;
const ENTRY_BYTES: usize = 64;

/// What has changed since the store was last known to have every change.
#[derive(Default)]
pub(super) struct Occupancy {
    is_taken: HashMap<Vec<u8>, bool>,
    /// The rows that wait for each key.
    arrivals: HashMap<Vec<u8>, Vec<Encoded>>,
    /// How many equal rows there are, by their hash.
    counts: HashMap<u128, u64>,
    /// What the store has no longer counts.
    is_truncated: bool,
    size_bytes: usize,
}

impl Occupancy {
    fn is_full(&self) -> bool {
        self.size_bytes > MAX_BYTES
    }

    fn set_taken(&mut self, key: &[u8], is_taken: bool) {
        if !self.is_full() {
            self.size_bytes += key.len() + ENTRY_BYTES;
            self.is_taken.insert(key.to_vec(), is_taken);
        }
    }
}

fn row_of(arrival: &Encoded) -> Option<&str> {
    arrival.new.as_ref().map(|(row, _)| &*row.json)
}

impl Ingest {
    pub(super) fn take_unenforced(
        &mut self,
        id: CopyId,
        old: Option<&Row>,
        new: Option<&Row>,
    ) -> Result<Taken> {
        let mut change = match self.encode(
            id,
            old.map(Cells::of),
            new.map(|new| Cells { old, ..Cells::of(new) }),
        ) {
            Ok(change) => change,
            Err(problem) => return Ok(Err(problem)),
        };
        self.note_crowded(id)?;
        let mut is_arrival = old.is_none() || change.old_key.is_some();
        if let Some(old) = old.filter(|_| !self.copy(id).occupancy.arrivals.is_empty())
            && let Ok(Encoded { new: Some((old, _)), .. }) =
                self.encode(id, None, Some(Cells::of(old)))
            && let Some(waiting) = self.copies[id.0].occupancy.arrivals.get_mut(&old.key.bytes)
            && let Some(place) = waiting.iter().position(|it| row_of(it) == Some(&old.json))
        {
            // It is a row that has yet to get its key here, so it leaves none.
            waiting.remove(place);
            (change.old_key, change.old_row, is_arrival) = (None, None, true);
        }
        let left = change.old_key.clone();
        match change.new.as_ref().map(|(row, _)| row.key.bytes.clone()).filter(|_| is_arrival) {
            Some(key) if !self.copy(id).occupancy.is_full() && self.is_taken(id, &key)? => {
                let arrival = Encoded { new: change.new.take(), old_key: None, old_row: None };
                let occupancy = &mut self.copies[id.0].occupancy;
                occupancy.size_bytes += row_of(&arrival).map_or(0, str::len) + 4 * ENTRY_BYTES;
                occupancy.arrivals.entry(key).or_default().push(arrival);
            }
            Some(key) => self.copies[id.0].occupancy.set_taken(&key, true),
            None => {}
        }
        self.stage(id, &change)?;
        if let Some(key) = left {
            let occupancy = &mut self.copies[id.0].occupancy;
            let next = occupancy.arrivals.get_mut(&key).and_then(Vec::pop);
            occupancy.set_taken(&key, next.is_some());
            next.map_or(Ok(()), |next| self.stage(id, &next))?;
        }
        Ok(Ok(()))
    }

    pub(super) fn take_unkeyed(
        &mut self,
        id: CopyId,
        old: Option<&Row>,
        new: Option<&Row>,
    ) -> Result<Taken> {
        self.note_crowded(id)?;
        let (table, layout) = self.copy(id).shaped()?;
        let sides = [old.map(Cells::of), new.map(|new| Cells { old, ..Cells::of(new) })];
        let [left, arrived] = sides.map(|side| Some(layout.content_hash(table.schema(), side?)));
        let count = |hash: Option<u128>| {
            hash.map(|hash| self.count(id, hash).map(|count| (hash, count))).transpose()
        };
        let left = count(left)?.and_then(|(hash, count)| Some((hash, count.checked_sub(1)?)));
        let arrived = match left.filter(|(hash, _)| Some(*hash) == arrived) {
            Some(same) => Some(same),
            None => count(arrived)?,
        };
        let [old_key, new_key] =
            [left, arrived].map(|it| it.map(|(hash, place)| row_key(hash, place)));
        let [old, new] = [(sides[0], &old_key), (sides[1], &new_key)]
            .map(|(side, key)| Some(Cells { row_key: Some(key.as_deref()?), ..side? }));
        let change = match self.encode(id, old, new) {
            Ok(change) => change,
            Err(problem) => return Ok(Err(problem)),
        };
        let occupancy = &mut self.copies[id.0].occupancy;
        if !occupancy.is_full() {
            occupancy.size_bytes += ENTRY_BYTES;
            occupancy
                .counts
                .extend(left.into_iter().chain(arrived.map(|(hash, place)| (hash, place + 1))));
        }
        self.stage(id, &change).map(Ok)
    }

    pub(super) fn note_truncate(&mut self, id: CopyId) -> Result<()> {
        self.copies[id.0].occupancy =
            Occupancy { is_truncated: true, size_bytes: KEPT_BYTES, ..Occupancy::default() };
        self.note_crowded(id)
    }

    fn note_crowded(&mut self, id: CopyId) -> Result<()> {
        let crowded = &mut self.open_mut()?.crowded;
        if !crowded.contains(&id) {
            crowded.push(id);
        }
        Ok(())
    }

    /// At the end of a transaction: a row that still waits shares its key with another.
    pub(super) fn settle_keys(&mut self, id: CopyId) -> Result<()> {
        let copy = &mut self.copies[id.0];
        let is_unsure = copy.record.comparison.is_some() || copy.occupancy.is_full();
        for arrival in std::mem::take(&mut copy.occupancy.arrivals).into_values().flatten() {
            let Some((row, _)) = arrival.new.as_ref().filter(|_| !is_unsure) else {
                // The row in its way may be one that the upstream no longer has.
                self.stage(id, &arrival)?;
                continue;
            };
            let problem = self.duplicate(id, &row.key.json);
            self.stop(id, Status::Failed(problem));
            break;
        }
        Ok(())
    }

    pub(super) fn duplicate(&self, id: CopyId, key: &str) -> Problem {
        Problem::conflict(format!(
            "{} has two rows with the key {key}. Give the table a key that is unique, if it has \
             none by now, or remove one of them; then run: {} --resync",
            self.copy(id).from(),
            self.resume_command(id),
        ))
    }

    /// After a transaction: forgets what the store can tell, once that is worth a wait.
    pub(super) async fn trim_occupancy(&mut self, id: CopyId) -> Result<()> {
        if self.copy(id).occupancy.size_bytes >= KEPT_BYTES {
            self.queue.flush().await?;
            if std::mem::take(&mut self.copies[id.0].occupancy).is_full() {
                self.begin_comparison(id, Vec::new()).await?;
            }
        }
        Ok(())
    }

    fn is_taken(&self, id: CopyId, key: &[u8]) -> Result<bool> {
        let copy = self.copy(id);
        match copy.occupancy.is_taken.get(key) {
            Some(is_taken) => Ok(*is_taken),
            None if copy.occupancy.is_truncated => Ok(false),
            None => {
                let key = RowKey::new(copy.table()?.id, key);
                Ok(self
                    .destination
                    .store
                    .stored_rows([&key])
                    .next()
                    .transpose()?
                    .flatten()
                    .is_some())
            }
        }
    }

    /// How many rows have `hash`. Their numbers have no gaps, so the end is found by halving.
    fn count(&self, id: CopyId, hash: u128) -> Result<u64> {
        if let Some(count) = self.copy(id).occupancy.counts.get(&hash) {
            return Ok(*count);
        }
        let (schema, limits) = (self.copy(id).table()?.schema(), &self.destination.limits);
        let has = |place| {
            let key = schema.key_from_values([&*row_key(hash, place)].into_iter(), limits)?;
            self.is_taken(id, &key.bytes)
        };
        let (mut least, mut most) = (0, 0);
        while has(most)? {
            (least, most) = (most + 1, most * 2 + 1);
        }
        while least < most {
            let middle = u64::midpoint(least, most);
            if has(middle)? { least = middle + 1 } else { most = middle }
        }
        Ok(least)
    }
}
