//! A file of a stopped broker is deleted, cut short, or has a bit flipped.
//!
//! The broker may start if it has every acknowledged write, which the checker then sees to.
//! Otherwise it must refuse, or say that it is damaged, and be whole once the file is put back.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use erstwhile_load_tests::{Scratch, wait_until};
use fastrand::Rng;
use rocksdb::{DB, Options};

use super::kills::stop_either_way;
use crate::chaos::rig::{Rig, SUBSCRIPTIONS};

/// What a refusal must name.
pub const REMEDY: &str = "erstwhile repair";
/// The end of a table, which has padding that no checksum covers.
const FOOTER_BYTES: usize = 53;

const REFUSED: &str = "refused";
const REPORTED: &str = "reported once started";
const STOPPED: &str = "stopped once started";
const HARMLESS: &str = "nothing acknowledged was hit";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Wal,
    Manifest,
    Current,
    Sst,
    Synced,
}

impl Part {
    fn files(self, data_dir: &Path) -> Result<Vec<PathBuf>> {
        let folder = if self == Self::Synced { data_dir.to_owned() } else { data_dir.join("db") };
        let is_wanted = |name: &str| match self {
            Self::Wal => name.ends_with(".log"),
            Self::Manifest => name.starts_with("MANIFEST-"),
            Self::Current => name == "CURRENT",
            Self::Sst => name.ends_with(".sst"),
            Self::Synced => name == "SYNCED",
        };
        let entries = fs::read_dir(folder)?.flatten();
        let wanted = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_wanted));
        let mut files: Vec<_> = wanted.map(|entry| entry.path()).collect();
        files.sort();
        Ok(files)
    }
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Deleted,
    Cut { length: usize },
    Flipped { byte: usize, bit: u8 },
}

impl Harm {
    /// Half of the cuts and flips are near the end, where the newest records lie.
    fn draw(length: usize, rng: &mut Rng) -> Self {
        let first = if rng.bool() { length.saturating_sub(200) } else { 0 };
        match rng.u8(..3) {
            1 if length > 0 => Self::Cut { length: rng.usize(first..length) },
            2 if length > 0 => Self::Flipped { byte: rng.usize(first..length), bit: rng.u8(..8) },
            _ => Self::Deleted,
        }
    }

    fn apply(self, file: &Path, mut bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Deleted => return Ok(fs::remove_file(file)?),
            Self::Cut { length } => bytes.truncate(length),
            Self::Flipped { byte, bit } => bytes[byte] ^= 1 << bit,
        }
        Ok(fs::write(file, bytes)?)
    }
}

pub async fn inject(rig: &mut Rig, rng: &mut Rng, part: Part) -> Result<Option<&'static str>> {
    if part == Part::Sst {
        // A store may have no whole table until a start has flushed its log.
        rig.broker.restart().await?;
        rig.workload.progress(20).await?;
    }
    stop_either_way(rig, rng).await?;
    let mut files = part.files(&rig.broker.data_dir())?;
    if part == Part::Sst {
        let live = live_tables(&rig.broker.data_dir().join("db"))?;
        files.retain(|file| live.contains(file));
    }
    let file = rng.choice(&files).with_context(|| format!("the folder has no {part:?} file"))?;
    let sound = fs::read(file)?;
    let footer = if part == Part::Sst { FOOTER_BYTES } else { 0 };
    let harm = Harm::draw(sound.len().saturating_sub(footer), rng);
    harm.apply(file, sound.clone())?;

    let outcome = async {
        if part != Part::Sst {
            return Ok(if is_refused(rig).await? { REFUSED } else { HARMLESS });
        }
        // A client that is told of the damage would stop, as it should.
        rig.to_broker.refuse();
        let earlier = rig.broker.logs().len();
        if is_refused(rig).await? {
            return Ok(REFUSED);
        }
        ensure!(matches!(harm, Harm::Flipped { .. }), "the broker started without all of a table");
        let outcome = see_damage_found(rig, file, earlier).await?;
        if outcome != HARMLESS {
            rig.broker.kill();
            // A table that was all dead may have been removed since, and the damage with it.
            ensure!(is_refused(rig).await? || !file.exists(), "it started again, still damaged");
        }
        Ok(outcome)
    };
    let what = || format!("{} of {} bytes was {harm:?}", file.display(), sound.len());
    let outcome = outcome.await.with_context(what)?;
    if outcome != HARMLESS {
        fs::write(file, &sound)?;
        rig.broker.restart().await.context("the file was put back").with_context(what)?;
    }
    rig.to_broker.release();
    if part == Part::Sst {
        for name in SUBSCRIPTIONS {
            if rig.api.subscription(name).await?["error"]["code"] == "store_damaged" {
                rig.api.act(name, "resume").await?;
            }
        }
    }
    rig.settle().await.with_context(what)?;
    Ok(Some(outcome))
}

/// `db/` is deleted, or emptied.
pub async fn lose_database(rig: &mut Rig, rng: &mut Rng) -> Result<Option<&'static str>> {
    stop_either_way(rig, rng).await?;
    let (database, scratch) = (rig.broker.data_dir().join("db"), Scratch::new("erstwhile-db.")?);
    fs::rename(&database, scratch.path().join("db"))?;
    if rng.bool() {
        fs::create_dir(&database)?;
    }
    ensure!(is_refused(rig).await?, "the broker started without its database");
    fs::rename(scratch.path().join("db"), &database)?;
    rig.broker.restart().await.map(|()| Some(REFUSED))
}

/// Starts the broker. A refusal must name the remedy, and leave `db/` as it was.
async fn is_refused(rig: &mut Rig) -> Result<bool> {
    let database = rig.broker.data_dir().join("db");
    let (before, earlier) = (fingerprint(&database)?, rig.broker.logs().len());
    let Err(status) = rig.broker.try_restart().await? else { return Ok(false) };
    check_exit(rig, status, earlier)?;
    let after = fingerprint(&database)?;
    ensure!(before == after, "a refused start changed db/ from {before:?} to {after:?}");
    Ok(true)
}

/// `earlier` is how long its log was before this start.
fn check_exit(rig: &Rig, status: ExitStatus, earlier: usize) -> Result<()> {
    ensure!(status.code().is_some_and(|code| code != 0), "the broker ended with {status}");
    let names_remedy = rig.broker.logs().get(earlier..).is_some_and(|log| log.contains(REMEDY));
    ensure!(names_remedy, "the broker exited without naming `{REMEDY}`");
    Ok(())
}

/// A table that the broker started with is either found to be damaged, or was dead and is removed.
/// If it is a compaction that finds it, RocksDB takes no more writes, and the broker exits.
async fn see_damage_found(rig: &mut Rig, file: &Path, earlier: usize) -> Result<&'static str> {
    let (http, health) = (rig.broker.http()?, format!("{}/healthz", rig.broker.url()));
    wait_until("health and the metric show the damage", async || {
        if let Some(status) = rig.broker.process().ok()?.exit_status() {
            return Some(check_exit(rig, status, earlier).map(|()| STOPPED));
        }
        let is_unhealthy = http.get(&health).send().await.ok()?.status() == 503;
        let damaged = rig.broker.metric("erstwhile_store_damaged", &[]).await.ok()?;
        if is_unhealthy && damaged == Some(1.0) {
            return Some(Ok(REPORTED));
        }
        (!file.exists()).then_some(Ok(HARMLESS))
    })
    .await?
}

/// The tables that the manifest names. A kill may leave others, which nobody needs.
fn live_tables(database: &Path) -> Result<Vec<PathBuf>> {
    let options = Options::default();
    let families = DB::list_cf(&options, database)?;
    let files = DB::open_cf_for_read_only(&options, database, families, false)?.live_files()?;
    Ok(files.iter().map(|file| database.join(file.name.trim_start_matches('/'))).collect())
}

/// A hash of each file, if the folder is there.
fn fingerprint(folder: &Path) -> Result<Option<BTreeMap<PathBuf, u64>>> {
    let Ok(entries) = fs::read_dir(folder) else { return Ok(None) };
    let mut hashes = BTreeMap::new();
    for entry in entries {
        let (entry, mut hasher) = (entry?, DefaultHasher::new());
        fs::read(entry.path())?.hash(&mut hasher);
        hashes.insert(entry.file_name().into(), hasher.finish());
    }
    Ok(Some(hashes))
}
