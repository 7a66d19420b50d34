//! How far each identity column has counted.
//!
//! - A value is taken on any thread, and before the batch that holds its row is written.
//! - Every batch stores the counters that have moved, so no crash brings back a value that a row
//!   was given. One that a failed write took is a gap.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use rocksdb::WriteBatch;

use super::codec::{Decoder, damaged, from_json};
use super::database::Database;
use super::keys::Key;
use super::{Result, TableId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SequenceId {
    pub table: TableId,
    /// The column's id.
    pub column: u32,
    /// A sequence that is started afresh is another one, so that this commits with its DDL.
    pub series: u32,
}

/// One store's counters.
#[derive(Default)]
pub struct Sequences(Mutex<Counters>);

#[derive(Default)]
struct Counters {
    last: BTreeMap<SequenceId, i64>,
    unsaved: BTreeSet<SequenceId>,
}

impl Sequences {
    pub(super) fn load(db: &Database) -> Result<Self> {
        let mut counters = Counters::default();
        db.scan(Key::Sequence(SequenceId { table: 0, column: 0, series: 0 }), |key, value| {
            let mut key = Decoder(key.get(1..).unwrap_or_default());
            let mut field = || {
                let bytes = key.array().ok_or_else(|| damaged("a sequence cannot be decoded"));
                bytes.map(u32::from_be_bytes)
            };
            let id = SequenceId { table: field()?, column: field()?, series: field()? };
            counters.last.insert(id, from_json(value)?);
            Ok(true)
        })?;
        Ok(Self(Mutex::new(counters)))
    }

    /// Moves a sequence to what `step` makes of its last value, if anything, and returns that.
    pub fn advance(
        &self,
        id: SequenceId,
        step: impl FnOnce(Option<i64>) -> Option<i64>,
    ) -> Option<i64> {
        let mut counters = self.0.lock();
        let value = step(counters.last.get(&id).copied())?;
        counters.last.insert(id, value);
        counters.unsaved.insert(id);
        Some(value)
    }

    /// `batch` must then be written, or else the store fail.
    pub(super) fn save(&self, db: &Database, batch: &mut WriteBatch) -> Result<()> {
        let mut counters = self.0.lock();
        for id in &counters.unsaved {
            db.put_json(batch, Key::Sequence(*id), &counters.last.get(id))?;
        }
        counters.unsaved.clear();
        Ok(())
    }
}
