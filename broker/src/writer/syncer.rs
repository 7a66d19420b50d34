//! Syncs the groups that the writer thread has written, shows them to readers, and replies.
//!
//! - Groups are finished in the order in which they were written.
//! - Under load a thread of its own syncs, while the writer stages the next group. A small group
//!   with none behind it is synced by the writer, which spares its client a hand-over.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::request::Outcome;
use super::{Error, Result};
use crate::store::{Store, Unsynced};
use crate::telemetry::{ChangeCounts, Telemetry};

const HAND_OVER_BYTES: usize = 64 << 10;
/// With this much waiting for the disk, the writer waits too.
const MAX_WAITING_BYTES: usize = 8 << 20;

pub struct Reply {
    pub to: oneshot::Sender<Outcome>,
    pub outcome: Outcome,
    /// The request's share of the queue, which it keeps until it is answered.
    pub _room: OwnedSemaphorePermit,
}

pub struct WrittenGroup {
    /// `None` if it had nothing to write. Its replies may still rest on earlier groups.
    pub batch: Option<Unsynced>,
    pub counts: ChangeCounts,
    pub replies: Vec<Reply>,
    pub started: Instant,
}

struct Shared {
    store: Arc<Store>,
    telemetry: Arc<Telemetry>,
    waiting: Mutex<Vec<WrittenGroup>>,
    /// Held while groups are finished.
    finishing: Mutex<()>,
}

pub struct Syncer {
    shared: Arc<Shared>,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl WrittenGroup {
    fn size_bytes(&self) -> usize {
        self.batch.as_ref().map_or(0, Unsynced::size_bytes)
    }
}

impl Syncer {
    pub fn start(store: Arc<Store>, telemetry: Arc<Telemetry>) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            store,
            telemetry,
            waiting: Mutex::default(),
            finishing: Mutex::default(),
        });
        let ((wake, woken), own) = (sync_channel(1), shared.clone());
        let thread = std::thread::Builder::new().name("syncer".to_owned()).spawn(move || {
            let _guard = FailOnPanic(&own.store);
            woken.iter().for_each(|()| own.finish_waiting());
        })?;
        Ok(Self { shared, thread: Some((wake, thread)) })
    }

    /// With `at_once`, the group is visible by the time that this returns.
    pub fn finish(&self, group: WrittenGroup, at_once: bool, more_queued: bool) {
        let is_busy = more_queued
            || group.size_bytes() >= HAND_OVER_BYTES
            || self.shared.finishing.is_locked();
        let mut waiting = self.shared.waiting.lock();
        waiting.push(group);
        let has_room =
            waiting.iter().map(WrittenGroup::size_bytes).sum::<usize>() <= MAX_WAITING_BYTES;
        drop(waiting);
        match &self.thread {
            // If the channel is full, the thread is about to look anyway.
            Some((wake, _)) if is_busy && has_room && !at_once => _ = wake.try_send(()),
            _ => self.shared.finish_waiting(),
        }
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.thread.take() {
            drop(wake);
            _ = thread.join();
        }
    }
}

impl Shared {
    fn finish_waiting(&self) {
        let _finishing = self.finishing.lock();
        let mut groups = std::mem::take(&mut *self.waiting.lock());
        let synced = self
            .store
            .commit(groups.iter_mut().filter_map(|group| group.batch.take()).collect())
            .map_err(Error::from);
        for group in groups {
            if synced.is_ok() && !group.counts.is_empty() {
                self.telemetry.record_commit(&group.counts, group.started.elapsed());
            }
            send(group.replies, &synced);
        }
    }
}

/// Gives each request its own outcome, or else the store's failure.
pub fn send(replies: Vec<Reply>, stored: &Result<()>) {
    for reply in replies {
        // The client may have gone; its write stands.
        _ = reply.to.send(stored.clone().and(reply.outcome));
    }
}

/// Stops the broker if the thread that holds it panics.
pub struct FailOnPanic<'a>(pub &'a Store);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail("a thread of the writer panicked".to_owned());
        }
    }
}
