//! What the disk has room for.
//!
//! Rows are refused at the floor, `min_free_bytes`, well before RocksDB runs out of space. Deletes may
//! go on to half of it, since their space comes back only after their own has been taken.

use super::{Error, Result};
use crate::store::{FLOOR_BYTES, Store, Table};

/// What a change is stored with, besides its key and rows.
const CHANGE_BYTES: usize = 64;

/// The disk as it was when a group began.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    store: &'a Store,
    free_bytes: u64,
    min_free_bytes: u64,
}

impl<'a> Room<'a> {
    pub fn new(store: &'a Store, min_free_bytes: u64) -> Self {
        Self { store, free_bytes: store.free_bytes().unwrap_or(u64::MAX), min_free_bytes }
    }

    /// Refuses to write so many bytes, and then has the store make room for them.
    pub fn admit(self, bytes: usize) -> Result<()> {
        self.admit_above(self.min_free_bytes, bytes, false)
    }

    /// As [`Self::admit`], for what adds no row.
    pub(super) fn admit_deletes(self, bytes: usize) -> Result<()> {
        self.admit_above(self.last_reserve_bytes(), bytes, true)
    }

    /// What one of a series of deleting transactions may write: half of what would be admitted.
    pub(super) fn part_bytes(self) -> usize {
        let bytes = self.free_bytes.saturating_sub(self.last_reserve_bytes()) / 4;
        usize::try_from(bytes).unwrap_or(usize::MAX)
    }

    fn last_reserve_bytes(self) -> u64 {
        self.min_free_bytes.min(FLOOR_BYTES) / 2
    }

    fn admit_above(self, reserve_bytes: u64, bytes: usize, is_last_reserve: bool) -> Result<()> {
        // Each byte is in the write-ahead log until after it is in a file.
        let wanted_bytes = reserve_bytes.saturating_add(2 * bytes as u64);
        if self.free_bytes >= wanted_bytes {
            return Ok(());
        }
        let Self { store, free_bytes, min_free_bytes } = self;
        store.want_space(free_bytes, wanted_bytes, min_free_bytes);
        Err(Error::DiskFull { free_bytes, wanted_bytes, is_last_reserve })
    }
}

/// About what a change writes. The new row is also in the log, and the old one may be an image and an
/// ended version.
pub fn change_bytes(table: &Table, key_bytes: usize, old_bytes: usize, new_bytes: usize) -> usize {
    let kept = [table.definition.image_ttl.is_some(), table.tracking.is_some()];
    let old_copies = kept.into_iter().filter(|is_kept| *is_kept).count();
    CHANGE_BYTES + 2 * (key_bytes + new_bytes) + old_copies * old_bytes
}
