//! Notices when two rows may have shared a key for part of a transaction.
//!
//! Only a key that PostgreSQL does not enforce at once allows that, as in `SET id = id + 1`. We hold
//! one row for a key, so when either leaves it, both are gone here.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashSet;

use super::pgoutput::Value;

/// Past this, any key may be among them.
const MAX_KEYS: usize = 1 << 16;

/// Hashes of the keys that rows have taken in the open transaction.
#[derive(Default)]
pub struct Overlaps(HashSet<u64>);

impl Overlaps {
    pub fn begin(&mut self) {
        self.0.clear();
    }

    /// Notes a change, and tells whether its row leaves a key that one took in this transaction.
    pub fn note(
        &mut self,
        table: u32,
        key: &[usize],
        old: Option<&[Value]>,
        new: Option<&[Value]>,
    ) -> bool {
        let hash = |row: &[Value]| {
            let mut hasher = self.0.hasher().build_hasher();
            table.hash(&mut hasher);
            for &place in key {
                match (row[place], old) {
                    (Value::Unchanged, Some(old)) => old[place].hash(&mut hasher),
                    (value, _) => value.hash(&mut hasher),
                }
            }
            hasher.finish()
        };
        let (left, taken) = (old.map(hash), new.map(hash));
        if left == taken {
            return false;
        }
        let is_full = self.0.len() >= MAX_KEYS;
        self.0.extend(taken.filter(|_| !is_full));
        left.is_some_and(|left| is_full || self.0.contains(&left))
    }
}
