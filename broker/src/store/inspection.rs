//! Decides whether a data folder has every write that was acknowledged.
//!
//! Opening RocksDB for writing discards what it takes for leftovers: the rest of a damaged
//! write-ahead log, and files that a damaged manifest does not name. So this looks first, read-only.

use anyhow::{Context, anyhow, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::Mark;
use super::database::{Database, Recovery, has_file};
use super::folder::Folder;
use super::keys::Key;
use super::witness::Synced;

const CACHE_BYTES: usize = 8 << 20;

/// Refuses the folder, with the way on, unless it is whole.
pub(super) fn require_whole(folder: &Folder) -> anyhow::Result<()> {
    let path = folder.path().display();
    inspect(folder, folder.damage_note().exists()).map_err(|cause| {
        let cause = format!("{cause:#}");
        let cause = cause.trim_end_matches('.');
        anyhow!(
            "the store in {path} is damaged: {cause}. Nothing in it was changed. Put back what is \
             missing, or restore a backup into a new folder; or run `erstwhile repair --data-dir \
             {path}`, which tells what it can save"
        )
    })
}

/// Fails with what is wrong. It reads the files' blocks only if it is to be `thorough`.
pub(super) fn inspect(folder: &Folder, thorough: bool) -> anyhow::Result<()> {
    let (path, synced) = (folder.database(), folder.synced()?);
    let format =
        folder.format().context("its FORMAT file is missing or holds no format version")?;
    let has_log = has_file(&path, "log");
    // Format 1 has no witness, so its write-ahead log must be sound up to its last record.
    let is_unwitnessed = match synced {
        None if format == 1 => true,
        None => {
            bail!("its SYNCED file is missing or altered, so nothing tells what it should have")
        }
        Some(Synced { batches: 0, .. }) if !has_file(&path, "sst") && format > 1 => return Ok(()),
        Some(_) => false,
    };
    let synced = synced.unwrap_or_default();
    ensure!(path.exists(), "db/ is missing");
    ensure!(path.join("CURRENT").exists(), "db/CURRENT is missing");
    ensure!(has_log || synced.is_flushed, "its write-ahead log, db/*.log, is missing");
    if is_unwitnessed {
        Database::open_to_inspect(&path, CACHE_BYTES, Recovery::Strict)?;
    }
    let db = Database::open_to_inspect(&path, CACHE_BYTES, Recovery::Prefix)?;
    // RocksDB opens only some of its tables at a start.
    for file in db.all_files()? {
        let name = file.name.trim_start_matches('/');
        let found = path.join(name).metadata().with_context(|| format!("cannot find db/{name}"))?;
        let (bytes, expected) = (found.len(), file.size as u64);
        ensure!(bytes == expected, "db/{name} has {bytes} bytes, and should have {expected}");
    }
    ensure!(db.get(Key::StoreId)?.is_some(), "its database is empty");
    if db.batches() < synced.batches {
        let head: Mark = db.get_json(Key::Head)?.unwrap_or_default();
        let log = match (head.position, synced.position) {
            (end, last) if end < last => {
                format!(": its log ends at position {end}, and had reached {last}")
            }
            _ => String::new(),
        };
        bail!(
            "its write-ahead log or manifest has been cut or altered, and lacks acknowledged writes{log}"
        );
    }
    if thorough {
        db.read_everything(&CancellationToken::new())?;
    }
    Ok(())
}
