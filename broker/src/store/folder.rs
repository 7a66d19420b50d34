//! The data folder: its lock, and the format version that is checked before RocksDB is touched.

mod vacancy;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

pub use self::vacancy::Vacancy;

/// The format that this release writes.
pub const FORMAT: u32 = 2;
/// A file that is there while a restore is not finished.
const RESTORING: &str = "RESTORING";

/// A data folder, held by this process until it is dropped.
pub struct Folder {
    path: PathBuf,
    lock: File,
}

impl Folder {
    fn lock(path: &Path) -> anyhow::Result<Self> {
        let cannot_use = || cannot_use(path);
        create_private(path).with_context(cannot_use)?;
        let lock = File::create(path.join("LOCK")).with_context(cannot_use)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "another broker is using {}; stop it, or pass another --data-dir",
                path.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_use),
        }
        Ok(Self { path: path.to_owned(), lock })
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (folder, cannot_use) = (Self::lock(path)?, || cannot_use(path));
        ensure!(
            !path.join(RESTORING).exists(),
            "a restore into {} did not finish; run `erstwhile restore` again",
            path.display()
        );
        match fs::read_to_string(path.join("FORMAT")) {
            // The number is raised before any record is migrated, so that no older broker reads one.
            Ok(text) if folder.check_format(text.trim())? < FORMAT => {
                folder.write_format().with_context(cannot_use)?;
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.database().exists() => {
                folder.write_format().with_context(cannot_use)?;
            }
            Err(error) => {
                return Err(error).context("cannot read its FORMAT file").with_context(cannot_use);
            }
        }
        Ok(folder)
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("db")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.path.join("snapshots")
    }

    pub fn backup(&self) -> PathBuf {
        self.path.join("backup.unfinished")
    }

    /// The space left on the folder's disk, if the system tells.
    pub fn free_bytes(&self) -> Option<u64> {
        let disk = rustix::fs::fstatvfs(&self.lock).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn check_format(&self, text: &str) -> anyhow::Result<u32> {
        let path = self.path.display();
        let format: u32 =
            text.parse().ok().with_context(|| format!("{path}/FORMAT holds no format version"))?;
        ensure!(
            format <= FORMAT,
            "the store in {path} has format {format}, and this erstwhile reads up to format \
             {FORMAT}; run the newer erstwhile that wrote it"
        );
        Ok(format)
    }

    fn write_format(&self) -> std::io::Result<()> {
        let mut file = File::create(self.path.join("FORMAT.new"))?;
        writeln!(file, "{FORMAT}")?;
        file.sync_all()?;
        fs::rename(self.path.join("FORMAT.new"), self.path.join("FORMAT"))?;
        // The folders' own entries must be durable before any write in them is acknowledged.
        File::open(&self.path)?.sync_all()?;
        create_private(&self.database())?;
        File::open(&self.path)?.sync_all()?;
        File::open(self.path.join("..")).and_then(|parent| parent.sync_all()).or(Ok(()))
    }
}

fn cannot_use(path: &Path) -> String {
    format!("cannot use {} as the data folder", path.display())
}

/// Only its owner may enter it, since it holds rows and the passwords of sources.
pub fn create_private(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn other_users_cannot_read_a_store_even_in_an_open_folder() {
        let open = tempfile::tempdir().unwrap();
        fs::set_permissions(&open, fs::Permissions::from_mode(0o755)).unwrap();
        let database = Folder::open(open.path()).unwrap().database();
        assert_eq!(fs::metadata(database).unwrap().permissions().mode() & 0o077, 0);
    }
}
