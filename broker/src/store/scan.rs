//! Reads a table in key order, a page at a time. Nothing is held between pages.

use super::keys::Key;
use super::{Result, RowRecord, Store, TableId};

/// A page ends with the row that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;

/// Rows that were all stored at one moment, in the current schema, expired or not.
pub struct Page {
    pub rows: Vec<RowRecord>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<Vec<u8>>,
}

impl Store {
    /// The rows of `table` from the key `from` on.
    pub fn page(&self, table: TableId, from: &[u8]) -> Result<Page> {
        let prefix = Key::Row(table, &[]).encode();
        let (mut page, mut bytes) = (Page { rows: Vec::new(), next: None }, 0);
        let mut catalog = None;
        self.db.scan(Key::Row(table, from), |key, value| {
            let Some(key) = key.strip_prefix(&*prefix) else { return Ok(false) };
            let mut row = RowRecord::decode(value)?;
            // Taken once the scan has begun, so that no row is newer than it.
            row.upgrade(catalog.get_or_insert_with(|| self.catalog()).by_id(table)?)?;
            bytes += size_of::<RowRecord>() + row.json.len();
            page.rows.push(row);
            if bytes >= PAGE_BYTES {
                page.next = Some([key, &[0]].concat());
            }
            Ok(page.next.is_none())
        })?;
        Ok(page)
    }
}
