//! Power loss. The broker's folder is moved to ext4 on a loop device, whose backing file has only
//! what the file system has written out. A copy of that file, made just after a kill, is the disk
//! as a power cut would have left it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use erstwhile_load_tests::{Broker, Catch, Scratch};
use fastrand::Rng;

use super::damage::REMEDY;
use super::is_write;
use super::kills::kill_soon;
use super::mount::{Mount, size_bytes};
use crate::chaos::api::Api;
use crate::chaos::rig::{FLOOR_BYTES, Rig};
use crate::chaos::sync;
use crate::chaos::workload::Workload;
use crate::checker::{self, Contract, Feed, Kind};

const ROOM_BYTES: u64 = 256 << 20;
const ATTEMPTS: usize = 5;
/// A file that is never synced, and so must not survive.
const CANARY: &str = "canary";

struct LoopDisk {
    mount: Mount,
    scratch: Scratch,
}

impl LoopDisk {
    async fn format(bytes: u64) -> Result<Self> {
        let scratch = Scratch::new("erstwhile-power.")?;
        File::create(image(&scratch))?.set_len(bytes)?;
        // The file is all zeros already, and nothing is left for the kernel to write later.
        let extended = "nodiscard,lazy_itable_init=0,lazy_journal_init=1";
        let options = ["-q", "-b", "4096", "-N", "1024", "-E", extended];
        run(Command::new("mkfs.ext4").args(options).arg(image(&scratch)))?;
        Self::mount(scratch).await
    }

    /// Left alone, ext4 would commit its journal every 5 s.
    async fn mount(scratch: Scratch) -> Result<Self> {
        Ok(Self { mount: Mount::new("ext4", "loop,commit=600", &image(&scratch)).await?, scratch })
    }

    /// Moves the folder of a stopped broker to a new one, and syncs it there.
    async fn under(broker: &mut Broker) -> Result<Self> {
        let disk = Self::format(size_bytes(&broker.data_dir())? + ROOM_BYTES).await?;
        broker.move_data(Some(disk.mount.path.join("data")))?;
        run(Command::new("sync").arg("--file-system").arg(&disk.mount.path))?;
        Ok(disk)
    }

    /// Gives a dead broker a new disk, with what had reached this one.
    async fn cut_power(self, broker: &mut Broker) -> Result<Self> {
        fs::write(self.mount.path.join(CANARY), CANARY)?;
        let (old, copy) = (image(&self.scratch), Scratch::new("erstwhile-power.")?);
        // A copy that the kernel's writing overlaps is of no one moment.
        loop {
            let written = old.metadata()?.modified()?;
            run(Command::new("cp").arg("--sparse=always").arg(&old).arg(image(&copy)))?;
            if old.metadata()?.modified()? == written {
                break;
            }
        }
        drop(self);
        let disk = Self::mount(copy).await?;
        broker.set_data_dir(disk.mount.path.join("data"));
        Ok(disk)
    }

    /// It has, unless something else on the machine synced every file system just before the cut.
    fn has_lost_its_cache(&self) -> bool {
        fs::read(self.mount.path.join(CANARY)).unwrap_or_default().is_empty()
    }
}

fn image(scratch: &Scratch) -> PathBuf {
    scratch.path().join("image")
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

pub async fn is_possible() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "a loop device needs root");
    if let Some(obstacle) = sync::obstacle() {
        bail!("its control needs strace: {obstacle}");
    }
    LoopDisk::format(16 << 20).await.map(drop)
}

/// The power fails in a write, at times with a flush or a compaction under way.
pub async fn lose(rig: &mut Rig, rng: &mut Rng) -> Result<()> {
    for _ in 0..ATTEMPTS {
        rig.broker.kill();
        let disk = LoopDisk::under(&mut rig.broker).await?;
        rig.broker.restart().await?;
        rig.workload.progress(rng.u64(1..100)).await?;
        for _ in 0..if rng.u8(..3) == 0 { rng.u8(4..24) } else { 0 } {
            rig.workload.write_filler(rng).await?;
        }
        rig.to_broker.trap(Catch::Reply, is_write).await?;
        kill_soon(rig, rng);
        let disk = disk.cut_power(&mut rig.broker).await?;
        // It recovers where it lies, since a folder that is moved begins a new epoch.
        rig.broker.restart().await?;
        rig.workload.progress(20).await?;
        rig.broker.kill();
        rig.broker.move_data(None)?;
        rig.broker.restart().await?;
        if disk.has_lost_its_cache() {
            return Ok(());
        }
    }
    bail!("a file that was never synced survived {ATTEMPTS} power cuts")
}

/// Shows that the fault has teeth: a broker whose syncs do nothing must be caught losing rows.
pub async fn control(binary: &Path) -> Result<()> {
    let config = format!("min_free_bytes = {FLOOR_BYTES}");
    let mut broker = Broker::builder(binary).config(config).start().await?;
    let api = Api::new(broker.address())?;
    let workload = Workload::create(api.clone()).await?;
    broker.terminate().await?;
    let disk = LoopDisk::under(&mut broker).await?;
    broker.set_wrapper(sync::strace("retval=0"));
    broker.restart().await?;
    let writers = workload.start(&mut Rng::with_seed(0));
    workload.progress(100).await?;
    workload.stop();
    writers.join_all().await.into_iter().collect::<Result<()>>()?;
    broker.kill();
    let _disk = disk.cut_power(&mut broker).await?;

    broker.set_wrapper(Vec::new());
    if broker.try_restart().await?.is_err() {
        // Enough reached the disk for the broker to see the loss by itself.
        ensure!(broker.logs().contains(REMEDY), "the broker did not start:\n{}", broker.logs());
        return Ok(());
    }
    let deliveries = api.changes(1).await?.into_iter().map(|event| (0, event)).collect();
    let feed = Feed { name: "control", contract: Contract::Direct, deliveries, saved: Vec::new() };
    let anomalies = checker::check(&workload.history(), &[feed]);
    ensure!(anomalies.iter().any(|anomaly| anomaly.kind == Kind::Lost), "no write was found lost");
    Ok(())
}
