//! Reads what can be read of a damaged database.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Context;

use super::CACHE_BYTES;
use crate::store::backup::link_all;
use crate::store::database::{Database, Family, has_file};
use crate::store::witness::Synced;
use crate::store::{Result, options};

/// Keys that cannot be read. It lies between two that can, unless it reaches an end of its family.
pub struct Hole {
    pub after: Option<Vec<u8>>,
    pub before: Option<Vec<u8>>,
}

/// Opens a copy at `copy` of the database at `path`, which stays as it is. Tells whether RocksDB
/// found it to stand as it did after some one write.
pub fn open(path: &Path, copy: &Path, synced: Option<Synced>) -> anyhow::Result<(Database, bool)> {
    let link = || {
        _ = fs::remove_dir_all(copy);
        link_all(path, copy).with_context(|| format!("cannot read {}", path.display()))
    };
    let flushed = synced.filter(|synced| synced.is_flushed);
    for finds_manifest in [false, true] {
        link()?;
        if finds_manifest {
            name_newest_manifest(copy)?;
        }
        // After a flush, only a cut manifest hides writes, and the files still have them.
        if let Ok(db) = Database::open_to_salvage(copy, CACHE_BYTES)
            && flushed.is_none_or(|synced| db.batches() >= synced.batches)
        {
            return Ok((db, flushed.is_some() || has_file(path, "log")));
        }
    }
    if !has_file(path, "sst") {
        // Nothing has been flushed, so the logs are all that any new database lacks.
        _ = fs::remove_dir_all(copy);
        drop(Database::open(copy, CACHE_BYTES)?);
        logs(copy)?.iter().try_for_each(|name| fs::remove_file(copy.join(name)))?;
        logs(path)?.iter().try_for_each(|name| fs::hard_link(path.join(name), copy.join(name)))?;
        return Ok((Database::open_to_salvage(copy, CACHE_BYTES)?, true));
    }
    link()?;
    rocksdb::DB::repair(&options::plain()?, copy)?;
    Ok((Database::open_to_salvage(copy, CACHE_BYTES)?, false))
}

fn names(path: &Path) -> std::io::Result<impl Iterator<Item = String>> {
    Ok(fs::read_dir(path)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok()))
}

fn logs(path: &Path) -> std::io::Result<Vec<String>> {
    Ok(names(path)?.filter(|name| name.ends_with(".log")).collect())
}

fn name_newest_manifest(path: &Path) -> std::io::Result<()> {
    let names = names(path)?;
    let newest =
        names.filter(|name| name.starts_with("MANIFEST-")).max_by_key(|it| (it.len(), it.clone()));
    // It is a link to the damaged folder's.
    _ = fs::remove_file(path.join("CURRENT"));
    fs::write(path.join("CURRENT"), newest.unwrap_or_default() + "\n")
}

/// Visits a family's records in order, and gives the places where it could not. A hole takes the
/// older values of its keys with it, so none of those is taken for the latest.
pub fn visit(
    db: &Database,
    family: Family,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<Vec<Hole>> {
    let (mut holes, mut from) = (Vec::<Hole>::new(), Some(Vec::new()));
    while let Some(start) = from {
        let (mut records, mut last) = (db.every_record(family), Vec::new());
        records.seek(&start);
        while let Some((key, value)) = records.item() {
            visit(key, value)?;
            key.clone_into(&mut last);
            records.next();
        }
        if records.status().is_ok() {
            break;
        }
        from = readable_after(db, family, last.as_slice().max(&start))?;
        match holes.last_mut().filter(|_| last.is_empty()) {
            Some(hole) => hole.before = from.clone(),
            None => {
                let after = Some(last).filter(|key| !key.is_empty());
                holes.push(Hole { after, before: from.clone() });
            }
        }
    }
    Ok(holes)
}

/// The first key past the damage that follows `key`. It reads back from the end of the damaged file.
fn readable_after(db: &Database, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
    let ends: BTreeSet<_> = db.files(family)?.into_iter().filter_map(|file| file.end_key).collect();
    for end in ends.into_iter().filter(|end| **end >= *key) {
        let mut records = db.every_record(family);
        records.seek([&end[..], &[0]].concat());
        if records.status().is_err() {
            continue;
        }
        let mut first = records.key().map(<[u8]>::to_vec);
        records.seek_for_prev(&end);
        while let Some(earlier) = records.key().filter(|earlier| *earlier > key) {
            first = Some(earlier.to_vec());
            records.prev();
        }
        return Ok(first);
    }
    Ok(None)
}
