//! The chores that time brings, whether or not anyone writes. Each has its own loop, so that a long
//! compaction holds up no expiry.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::Result;
use crate::app::Broker;
use crate::store::Reclaimer;

const ROW_EXPIRY_EVERY: Duration = Duration::from_millis(250);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const INDEX_EVERY: Duration = Duration::from_secs(1);
const RECLAIM_EVERY: Duration = Duration::from_secs(5);

/// Starts the loops, which end once the broker is stopping.
pub fn start(broker: &Arc<Broker>, tasks: &TaskTracker) {
    tasks.spawn(repeat(broker.clone(), "expire rows", ROW_EXPIRY_EVERY, |broker| async move {
        while broker.writer.expire_rows().await? && !broker.stopping.is_cancelled() {}
        Ok(())
    }));
    tasks.spawn(repeat(broker.clone(), "trim the log", PROGRESS_EVERY, |broker| async move {
        broker.telemetry.upkeep();
        broker.blocking(save_progress_and_trim).await
    }));
    tasks.spawn(repeat(broker.clone(), "index rows by id", INDEX_EVERY, |broker| async move {
        while broker.writer.index_rows().await? && !broker.stopping.is_cancelled() {}
        Ok(())
    }));
    let reclaimer = Arc::new(Mutex::new(Reclaimer::default()));
    // Not tracked: shutdown cuts a compaction short rather than wait for it.
    tokio::spawn(repeat(broker.clone(), "free disk space", RECLAIM_EVERY, move |broker| {
        let reclaimer = reclaimer.clone();
        async move { broker.blocking(move |broker| Ok(reclaimer.lock().run(&broker.store)?)).await }
    }));
    tokio::spawn(repeat(broker.clone(), "prune history", RECLAIM_EVERY, prune_history));
}

pub async fn prune_history(broker: Arc<Broker>) -> Result<()> {
    if broker.store.history_awaits_time() {
        broker.writer.pass_time().await?;
    }
    broker.blocking(|broker| Ok(broker.store.free_history()?)).await
}

pub fn save_progress_and_trim(broker: &Broker) -> Result<()> {
    broker.subscriptions.save_progress()?;
    broker.subscriptions.trim_log(broker.config.log_retention, broker.config.log_max_bytes.0)
}

async fn repeat<F: Future<Output = Result<()>>>(
    broker: Arc<Broker>,
    chore: &'static str,
    every: Duration,
    run: impl Fn(Arc<Broker>) -> F,
) {
    let mut last_problem = None;
    while broker.stopping.run_until_cancelled(tokio::time::sleep(every)).await.is_some() {
        let problem = run(broker.clone()).await.err();
        if let Some(new) =
            problem.as_ref().filter(|_| problem != last_problem && !broker.stopping.is_cancelled())
        {
            tracing::warn!(problem = %new, "cannot {chore}; trying again");
        }
        last_problem = problem;
    }
}
