//! A full disk. For the length of the fault, the broker's folder is moved to a small tmpfs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};

use anyhow::{Result, bail, ensure};
use erstwhile_load_tests::wait_until;
use fastrand::Rng;

use super::mount::{Mount, size_bytes};
use crate::chaos::rig::{Config, EXACTLY_ONCE, FLOOR_BYTES, Rig};
use crate::chaos::workload::every_key;

const ROOM_BYTES: u64 = 96 << 20;
/// Enough for the broker to admit a write of filler, and too little to flush several.
const SCRAP_BYTES: u64 = 1_280 << 10;

/// A tmpfs.
struct SmallDisk(Mount);

impl SmallDisk {
    async fn mount(bytes: u64) -> Result<Self> {
        Mount::new("tmpfs", &format!("size={bytes}"), "tmpfs".as_ref()).await.map(Self)
    }

    /// Restarts the broker on a new one.
    async fn under(rig: &mut Rig, min_free_bytes: u64) -> Result<Self> {
        rig.broker.kill();
        let disk = Self::mount(size_bytes(&rig.broker.data_dir())? + ROOM_BYTES).await?;
        rig.broker.move_data(Some(disk.0.path.join("data")))?;
        rig.configure(Config { min_free_bytes, ..Config::USUAL });
        rig.broker.restart().await?;
        rig.settle().await?;
        Ok(disk)
    }

    async fn leave(self, rig: &mut Rig) -> Result<()> {
        rig.broker.kill();
        rig.broker.move_data(None)?;
        rig.configure(Config::USUAL);
        rig.broker.restart().await
    }

    /// Grows or shrinks the ballast until this much is free.
    fn fill(&self, free_bytes: u64) -> Result<()> {
        let disk = rustix::fs::statvfs(&self.0.path)?;
        let free_now = disk.f_bavail * disk.f_frsize;
        let mut ballast =
            File::options().create(true).append(true).open(self.0.path.join("ballast"))?;
        let lacking = free_bytes.saturating_sub(free_now);
        ballast.set_len(ballast.metadata()?.len().saturating_sub(lacking))?;
        match io::copy(&mut io::repeat(0).take(free_now.saturating_sub(free_bytes)), &mut ballast) {
            Err(error) if error.kind() != ErrorKind::StorageFull => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn empty(&self) -> Result<()> {
        Ok(fs::remove_file(self.0.path.join("ballast"))?)
    }
}

pub async fn can_mount() -> Result<()> {
    SmallDisk::mount(1 << 20).await.map(drop)
}

/// Writes are refused, reads and delivery go on, and writes resume with no restart.
pub async fn fill_to_floor(rig: &mut Rig) -> Result<Option<&'static str>> {
    if can_mount().await.is_err() {
        rig.configure(Config { min_free_bytes: i64::MAX.cast_unsigned(), ..Config::USUAL });
        rig.broker.restart().await?;
        see_refusals(rig, || Ok(())).await?;
        rig.configure(Config::USUAL);
        rig.broker.restart().await?;
        return Ok(Some("no tmpfs could be mounted, so `min_free_bytes` was raised instead"));
    }
    let disk = SmallDisk::under(rig, FLOOR_BYTES).await?;
    // The pause leaves a backlog, so that there is something to deliver once the disk is full.
    rig.api.act(EXACTLY_ONCE, "pause").await?;
    rig.workload.progress(20).await?;
    see_refusals(rig, || disk.fill(FLOOR_BYTES - (4 << 20))).await?;
    disk.empty()?;
    rig.settle().await?;
    disk.leave(rig).await.map(|()| None)
}

/// `fill` is called again and again, since the broker frees space as it compacts.
async fn see_refusals(rig: &Rig, fill: impl Fn() -> Result<()>) -> Result<()> {
    let refused = rig.workload.refused_for_space();
    wait_until("writes get storage_full", async || match fill() {
        Ok(()) => (rig.workload.refused_for_space() >= refused + 10).then_some(Ok(())),
        failed => Some(failed),
    })
    .await??;
    for key in every_key().take(10) {
        wait_until("a row is read from the full disk", async || rig.api.row(key).await.ok())
            .await?;
    }
    rig.api.act(EXACTLY_ONCE, "resume").await?;
    rig.api.wait_for_delivery(EXACTLY_ONCE, rig.workload.acknowledged()).await
}

/// With no floor, RocksDB itself runs out of space. The broker must stop, and later recover.
pub async fn fill_to_zero(rig: &mut Rig, rng: &mut Rng) -> Result<()> {
    let disk = SmallDisk::under(rig, 0).await?;
    let earlier = rig.broker.logs().len();
    // The broker refuses a write that does not fit, so it is a flush that must meet the end.
    let (workload, mut rng) = (rig.workload.clone(), rng.fork());
    let (enough, wanted) = tokio::sync::watch::channel(());
    disk.fill(SCRAP_BYTES)?;
    let filling = tokio::spawn(async move {
        while wanted.has_changed().is_ok() {
            workload.write_filler(&mut rng).await?;
        }
        anyhow::Ok(())
    });
    let process = rig.broker.process()?;
    let status =
        wait_until("the broker stops for lack of space", async || match disk.fill(SCRAP_BYTES) {
            Ok(()) => process.exit_status().map(Ok),
            Err(error) => Some(Err(error)),
        })
        .await??;
    drop(enough);
    ensure!(status.code().is_some_and(|code| code != 0), "the broker ended with {status}");
    if !rig.broker.logs().get(earlier..).is_some_and(|log| log.contains("No space left")) {
        bail!("the broker stopped without naming the lack of space");
    }
    // A supervisor would try at once. That may fail, but must do no harm.
    disk.fill(0)?;
    _ = rig.broker.restart().await;
    rig.broker.kill();
    disk.empty()?;
    disk.leave(rig).await?;
    filling.await?
}
