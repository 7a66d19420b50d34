//! A column family's files, one by one.

use rocksdb::LiveFile;

use super::{Database, Family, reclaim_error};
use crate::store::Result;

impl Database {
    pub fn all_files(&self) -> Result<Vec<LiveFile>> {
        self.db.live_files().map_err(reclaim_error)
    }

    pub fn files(&self, family: Family) -> Result<Vec<LiveFile>> {
        let mut files = self.all_files()?;
        files.retain(|file| file.column_family_name == family.name());
        Ok(files)
    }

    #[cfg(test)]
    pub fn flush_one(&self, family: Family) {
        self.db.flush_cf(self.handle(family)).unwrap();
    }

    /// Rewrites `file`, with those that overlap it, and waits for that.
    pub fn compact_file(&self, family: Family, file: &LiveFile) {
        self.compact_keys(family, file.start_key.as_deref(), file.end_key.as_deref());
    }

    /// Whether it is known to have no record, though its files may hold deleted ones.
    pub fn is_empty(&self, family: Family) -> bool {
        let mut records = self.db.raw_iterator_cf(self.handle(family));
        records.seek_to_first();
        !records.valid() && records.status().is_ok()
    }
}
