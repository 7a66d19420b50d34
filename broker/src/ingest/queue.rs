//! Hands committed transactions to the writer, in order: all that wait, whenever the last are synced.

use std::sync::Arc;

use erstwhile_schemas::Problem;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, yield_now};

use super::Destination;
use super::commit::SourceTransaction;
use crate::Result;

/// With this much waiting, the source waits too.
const MAX_WAITING_BYTES: usize = 2 << 20;
/// The task shares the source's thread, so a source that never waits lets it run this often.
const YIELD_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Waiting {
    waiting: Vec<SourceTransaction>,
    waiting_bytes: usize,
    is_delivering: bool,
    /// Nothing is delivered after it.
    failure: Option<Problem>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Waiting>,
    filled: Notify,
    moved: Notify,
}

pub(super) struct Queue {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl Queue {
    pub fn start(destination: Destination) -> Self {
        let shared = Arc::<Shared>::default();
        Self { task: tokio::spawn(run(destination, shared.clone())), shared }
    }

    pub async fn send(&mut self, transaction: SourceTransaction) -> Result<()> {
        let bytes = transaction.size_bytes();
        let should_yield = {
            let mut queue = self.shared.queue.lock();
            queue.waiting.push(transaction);
            queue.waiting_bytes += bytes;
            queue.waiting_bytes % YIELD_BYTES < bytes
        };
        self.shared.filled.notify_one();
        if should_yield {
            yield_now().await;
        }
        self.until(|queue| queue.waiting_bytes < MAX_WAITING_BYTES).await
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.until(|queue| queue.waiting.is_empty() && !queue.is_delivering).await
    }

    async fn until(&mut self, is_so: impl Fn(&Waiting) -> bool) -> Result<()> {
        loop {
            {
                let queue = self.shared.queue.lock();
                queue.failure.clone().map_or(Ok(()), Err)?;
                if is_so(&queue) {
                    return Ok(());
                }
            }
            self.shared.moved.notified().await;
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(destination: Destination, shared: Arc<Shared>) {
    loop {
        let transactions = {
            let mut queue = shared.queue.lock();
            (queue.waiting_bytes, queue.is_delivering) = (0, !queue.waiting.is_empty());
            std::mem::take(&mut queue.waiting)
        };
        shared.moved.notify_one();
        if transactions.is_empty() {
            shared.filled.notified().await;
            continue;
        }
        if let Err(problem) = destination.apply(transactions).await {
            shared.queue.lock().failure = Some(problem);
            return shared.moved.notify_one();
        }
    }
}
