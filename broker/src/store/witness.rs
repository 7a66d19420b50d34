//! The file `SYNCED`: how much the database had when a write was last acknowledged.
//!
//! RocksDB cannot tell a write-ahead log that was cut from one that ends there. So each batch counts
//! itself in the database, and that count is copied here after each sync and before any reply.
//!
//! - It is never ahead of what is synced, so a database that is behind it has lost something.
//! - It is exact after a kill. After a power cut it may be as old as the last [`Witness::sync`].

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Synced {
    pub batches: u64,
    /// The head of the log.
    pub position: u64,
    /// The broker has stopped, and left nothing that only the write-ahead log has.
    pub is_flushed: bool,
    /// Tells the folder from a copy of it. It is 0 until a broker has started there.
    pub home: u64,
}

impl Synced {
    /// `None` if the file is missing or has been altered.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let parse = || {
            let mut numbers = str::from_utf8(&bytes).ok()?.split(' ').map(str::parse::<u64>);
            let mut next = || numbers.next()?.ok();
            let (batches, position) = (next()?, next()?);
            Some(Self { batches, position, is_flushed: next()? == 1, home: next()? })
        };
        Ok(parse().filter(|synced| synced.line().as_bytes() == bytes))
    }

    /// Always of one length, and within one sector, so it is overwritten whole.
    fn line(self) -> String {
        let Self { batches, position, is_flushed, home } = self;
        let fields = format!("{batches:020} {position:020} {} {home:020}", u8::from(is_flushed));
        format!("{fields} {:08x}\n", crc32fast::hash(fields.as_bytes()))
    }
}

pub struct Witness {
    file: File,
    /// What the file says, and what it said at its last sync.
    said: Mutex<[Synced; 2]>,
}

impl Witness {
    /// Replaces the file, durably.
    pub fn create(path: &Path, synced: Synced) -> io::Result<Self> {
        let draft = path.with_extension("new");
        let file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all_at(synced.line().as_bytes(), 0)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
        Ok(Self { file, said: Mutex::new([synced; 2]) })
    }

    /// Takes over a file that says `synced`. It needs no space on the disk.
    pub fn open(path: &Path, synced: Synced) -> io::Result<Self> {
        Ok(Self { file: OpenOptions::new().write(true).open(path)?, said: Mutex::new([synced; 2]) })
    }

    pub fn home(&self) -> u64 {
        self.said.lock()[0].home
    }

    pub fn record(&self, synced: Synced) -> io::Result<()> {
        let mut said = self.said.lock();
        if said[0] != synced {
            self.file.write_all_at(synced.line().as_bytes(), 0)?;
            said[0] = synced;
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        let [latest, durable] = *self.said.lock();
        if latest != durable {
            self.file.sync_data()?;
            self.said.lock()[1] = latest;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_is_that_of_format_2_and_no_altered_one_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let (path, synced) = (
            folder.path().join("SYNCED"),
            Synced { batches: 7, position: 12, is_flushed: true, home: 3 },
        );
        Witness::create(&path, Synced::default()).unwrap().record(synced).unwrap();
        let line = fs::read_to_string(&path).unwrap();
        assert_eq!(
            line,
            "00000000000000000007 00000000000000000012 1 00000000000000000003 9fa64095\n"
        );
        assert_eq!(Synced::read(&path).unwrap(), Some(synced));
        fs::write(&path, line.replace("07 ", "06 ")).unwrap();
        assert_eq!(Synced::read(&path).unwrap(), None);
    }
}
