//! Keeps the disk from filling, and gets it off its floor, `min_free_bytes`.
//!
//! Near the floor the store gives up what nobody can read: the write-ahead log, what has been trimmed
//! from the log with its images, and deleted rows. At the floor it also drops overwritten rows, and
//! then trims the oldest of the log ahead of its retention.
//!
//! - It trims nothing that a subscription has yet to read.
//! - It trims only if the log is large enough for that to help.
//! - A rewrite needs room before it frees any, so files are rewritten one at a time.

use std::path::Path;
use std::time::Instant;

use parking_lot::Mutex;
use rocksdb::LiveFile;

use super::codec::Decoder;
use super::database::Family;
use super::{Error, Result, Store};

/// The default floor on a large disk. More is never needed to work in.
pub const FLOOR_BYTES: u64 = 256 << 20;
/// After a pass that freed nothing, it rests this many times as long as that took.
const IDLE_REST: u32 = 4;
/// Above the floor, deleted rows are worth a rewrite once this is one in so many records.
const RECORDS_PER_DELETE: u64 = 8;

/// The size of the disk that holds `path`, or will. It is boundless if the system does not tell.
pub fn disk_bytes(path: &Path) -> u64 {
    let mut folders = path.ancestors().chain([Path::new(".")]);
    let disk = folders.find_map(|folder| rustix::fs::statvfs(folder).ok());
    let bytes = disk.map(|disk| disk.f_blocks.saturating_mul(disk.f_frsize));
    bytes.filter(|bytes| *bytes > 0).unwrap_or(u64::MAX)
}

/// How far above the floor the disk counts as near it.
fn margin_bytes(min_free_bytes: u64) -> u64 {
    min_free_bytes.min(FLOOR_BYTES)
}

/// With this much free the disk has left the floor. Writes are refused a little above it.
fn clear_of(floor_bytes: u64) -> u64 {
    floor_bytes.saturating_add(margin_bytes(floor_bytes) / 8)
}

#[derive(Default)]
pub(super) struct Shortage(Mutex<State>);

#[derive(Default)]
struct State {
    is_at_floor: bool,
    /// The most free space that a write was refused for want of, since the last pass.
    wanted_bytes: u64,
}

impl Store {
    /// Has the next [`Mender::run`] try to bring the free space up to `wanted_bytes`.
    pub fn want_space(&self, free_bytes: u64, wanted_bytes: u64, min_free_bytes: u64) {
        let mut state = self.shortage.0.lock();
        state.wanted_bytes = state.wanted_bytes.max(wanted_bytes);
        if free_bytes < clear_of(min_free_bytes) && !std::mem::replace(&mut state.is_at_floor, true)
        {
            tracing::warn!(
                free_bytes,
                min_free_bytes,
                "the disk has reached its floor; only writes that delete are taken until space is freed"
            );
        }
    }

    /// After a compaction has run out of space, RocksDB flushes nothing until there is some, and holds
    /// every write back with no error.
    pub fn is_starved(&self) -> bool {
        let health = self.health();
        health.writes_stopped && health.background_errors > 0 && self.room_bytes() < FLOOR_BYTES
    }

    fn room_bytes(&self) -> u64 {
        self.free_bytes().unwrap_or(u64::MAX)
    }

    /// A flush that runs out of space stops the store, and every rewrite begins with one.
    fn can_flush(&self) -> bool {
        let unflushed: u64 = self.health().families.iter().map(|it| it.memtable_bytes).sum();
        self.room_bytes() > unflushed
    }

    /// Rewrites those of a family's files that are `worth` it, while less than `goal_bytes` is free.
    fn rewrite_files(
        &self,
        family: Family,
        goal_bytes: u64,
        worth: impl Fn(&LiveFile) -> bool,
    ) -> Result<()> {
        let mut files = self.db.files(family)?;
        files.retain(worth);
        files.sort_unstable_by(|a, b| b.start_key.cmp(&a.start_key));
        while let Some(file) = files.pop()
            && self.room_bytes() < goal_bytes
            && self.can_flush()
        {
            self.db.compact_file(family, &file);
            let live = self.db.files(family)?;
            let is_live = |file: &LiveFile| live.iter().any(|it| it.name == file.name);
            // RocksDB has no room for it, or is stopping.
            if is_live(&file) {
                break;
            }
            files.retain(is_live);
        }
        Ok(())
    }

    /// Frees what has been trimmed from the log, and its images, which no reader can reach.
    fn free_trimmed(&self) -> Result<()> {
        let floor = self.floor().position;
        // A block's position follows its tag. That of images follows their expiry too.
        for (family, offset) in [(Family::Log, 1), (Family::Images, 9)] {
            let position = |key: &Vec<u8>| Decoder(key.get(offset..)?).u64();
            self.rewrite_files(family, u64::MAX, |file| {
                let ends = file.start_key.iter().chain(&file.end_key);
                ends.filter_map(position).any(|position| position <= floor)
            })?;
        }
        Ok(())
    }

    /// Frees deleted records, and `at_floor` overwritten ones too.
    fn free_replaced(&self, goal_bytes: u64, at_floor: bool) -> Result<()> {
        for family in [Family::Rows, Family::RowExpiry, Family::Idempotency, Family::Staging] {
            // These files are never merged, so one rewrite can take in all of them.
            if family == Family::Staging
                && self.db.size_bytes(family) > self.room_bytes() / 2
                && !self.db.is_empty(family)
            {
                continue;
            }
            let files = self.db.files(family)?;
            let sum = |count: fn(&LiveFile) -> u64| files.iter().map(count).sum::<u64>();
            if at_floor
                || sum(|it| it.num_deletions) * RECORDS_PER_DELETE >= sum(|it| it.num_entries)
            {
                self.rewrite_files(family, goal_bytes, |file| file.num_deletions > 0)?;
            }
            if at_floor {
                let last_level = files.iter().map(|file| file.level).fold(1, i32::max);
                self.rewrite_files(family, goal_bytes, |file| file.level < last_level)?;
            }
        }
        Ok(())
    }
}

/// Frees space while the disk is near its floor.
#[derive(Default)]
pub struct Mender {
    rests_until: Option<Instant>,
}

impl Mender {
    /// It blocks. `trim` calls [`Store::trim_log`] with what the subscriptions need.
    pub fn run<E: From<Error>>(
        &mut self,
        store: &Store,
        min_free_bytes: u64,
        trim: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let (free_bytes, began) = (store.room_bytes(), Instant::now());
        if free_bytes < min_free_bytes {
            store.want_space(free_bytes, min_free_bytes, min_free_bytes);
        }
        if self.rests_until.is_none_or(|until| until <= began) {
            mend(store, min_free_bytes, trim)?;
            let is_idle = store.room_bytes() <= free_bytes;
            self.rests_until = is_idle.then(|| Instant::now() + began.elapsed() * IDLE_REST);
        }
        let (free_bytes, mut state) = (store.room_bytes(), store.shortage.0.lock());
        if free_bytes >= clear_of(min_free_bytes) && std::mem::take(&mut state.is_at_floor) {
            tracing::info!(free_bytes, min_free_bytes, "the disk has left its floor; writes go on");
        }
        Ok(())
    }
}

fn mend<E: From<Error>>(
    store: &Store,
    min_free_bytes: u64,
    trim: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let (is_at_floor, refused_bytes) = {
        let mut state = store.shortage.0.lock();
        (state.is_at_floor, std::mem::take(&mut state.wanted_bytes))
    };
    let wanted_bytes = refused_bytes.max(min_free_bytes);
    let goal = |bytes: u64| bytes.saturating_add(margin_bytes(min_free_bytes));
    if store.room_bytes() >= goal(wanted_bytes) {
        return Ok(());
    }
    if store.can_flush() {
        store.db.flush()?;
    }
    store.free_trimmed()?;
    let is_short = is_at_floor || refused_bytes > 0;
    store.free_replaced(goal(wanted_bytes), is_short)?;

    let free_bytes = store.room_bytes();
    let log_bytes = store.db.size_bytes(Family::Log) + store.db.size_bytes(Family::Images);
    let in_reach = |bytes: &u64| free_bytes.saturating_add(log_bytes) >= *bytes;
    if let Some(bytes) = [wanted_bytes, min_free_bytes].into_iter().find(in_reach)
        && is_short
        && free_bytes < clear_of(bytes)
    {
        store.shed_log(goal(bytes).saturating_sub(free_bytes) as f64 / log_bytes.max(1) as f64);
        trim()?;
        store.drop_trimmed_files()?;
        store.free_trimmed()?;
    }
    Ok(())
}
