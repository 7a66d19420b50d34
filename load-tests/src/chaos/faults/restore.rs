//! A backup under load, and a restore that loses the writes after it.
//!
//! The feeds are drained before the restore, so the checker judges two runs: the lost store's, and
//! the restored one's, which begins with the events through the backup's position.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use erstwhile_load_tests::Scratch;
use fastrand::Rng;
use serde_json::Value as Json;

use crate::chaos::rig::{AT_LEAST_ONCE, EXACTLY_ONCE, Rig, SUBSCRIPTIONS};

pub async fn go_back(rig: &mut Rig, rng: &mut Rng) -> Result<()> {
    let scratch = Scratch::new("erstwhile-backup.")?;
    let (archive, data_dir) = (scratch.path().join("backup.tar"), rig.broker.data_dir());
    let acknowledged = rig.workload.acknowledged();
    let mut backup = Command::new(&rig.binary);
    let fork = position(backup.args(["backup", "--url", rig.broker.url()]).arg(&archive))?;
    ensure!(
        fork >= acknowledged,
        "a backup ends at {fork}, before the acknowledged {acknowledged}"
    );
    rig.workload.reach(fork + 100).await?;
    let lost = rig.drain(rng).await.context("the feeds did not drain before the restore")?;
    let history = lost.history.restored(&lost.feeds[0], fork);

    rig.broker.kill();
    fs::remove_dir_all(&data_dir)?;
    let mut restore = Command::new(&rig.binary);
    let restored = position(restore.arg("restore").arg(&archive).arg("--data-dir").arg(&data_dir))?;
    ensure!(restored == fork, "a backup that ends at {fork} was restored to {restored}");
    rig.workload.go_back_to(history);
    rig.broker.restart().await?;
    rig.start_writers(rng);
    rig.workload.progress(100).await?;

    for name in SUBSCRIPTIONS {
        let state = rig.api.subscription(name).await?["state"].take();
        ensure!(state == "paused" || state == "failed", "{name} is {state} after a restore");
    }
    for name in [EXACTLY_ONCE, AT_LEAST_ONCE] {
        let published = rig.published(name).await?.deliveries()?;
        ensure!(published.is_empty(), "{name} published before it was resumed");
    }
    // It had published past the fork, so `resume` alone must not do.
    rig.api.act(EXACTLY_ONCE, "resume").await?;
    rig.api.wait_for_conflict(EXACTLY_ONCE).await?;
    for name in SUBSCRIPTIONS {
        rig.api.seek(name, fork + 1).await?;
        rig.api.act(name, "resume").await?;
    }
    rig.start_readers().await
}

/// Runs `backup` or `restore`, and gives the position that it prints.
fn position(command: &mut Command) -> Result<u64> {
    let output = command.arg("--json").env_remove("ERSTWHILE_TOKEN").output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    let summary: Json = serde_json::from_slice(&output.stdout)?;
    summary["position"].as_u64().with_context(|| format!("no position in {summary}"))
}
