//! The copy that a replica begins with.

use erstwhile_engine::{KeyRange, TableDef};

use super::{Definition, Ended, Line, Lineage, Mark, Row, raw};
use crate::Result;
use crate::store::{Export, History, Store, Version};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct TableCopy {
    export: Export,
    part: Part,
    /// The table that is being read, and where its next page begins.
    table: usize,
    from: Vec<u8>,
}

enum Part {
    Definitions,
    Ended,
    Rows,
}

impl TableCopy {
    pub fn new(export: Export) -> Self {
        Self { export, part: Part::Definitions, table: 0, from: Vec::new() }
    }

    /// Appends a page, and tells whether there are more.
    pub fn read(&mut self, store: &Store, out: &mut Vec<u8>) -> Result<bool> {
        let next = match (&self.part, self.export.tables.get(self.table)) {
            (Part::Definitions, Some((table, history))) => {
                let (ddl, history) = (standalone(&table.definition), history.as_ref());
                Line::Table(Definition { ddl, history: history.map(History::horizon) }).write(out);
                None
            }
            (Part::Ended, Some((_, Some(history)))) => self.write_ended(store, history, out)?,
            (Part::Ended, Some((_, None))) => None,
            (Part::Rows, Some(_)) => self.write_rows(store, out)?,
            (Part::Definitions, None) => return Ok(self.begin(Part::Ended)),
            (Part::Ended, None) => return Ok(self.begin(Part::Rows)),
            (Part::Rows, None) => {
                let Export { head, tables, .. } = &self.export;
                let histories = tables.iter().filter_map(|(_, history)| history.as_ref());
                let through = histories.map(|history| history.complete_through).min();
                let through = through.unwrap_or(head.time);
                Line::Mark(Mark::new(store, head.position, head.time, Some(through))).write(out);
                return Ok(false);
            }
        };
        self.table += usize::from(next.is_none());
        self.from = next.unwrap_or_default();
        Ok(true)
    }

    fn begin(&mut self, part: Part) -> bool {
        (self.part, self.table) = (part, 0);
        true
    }

    fn write_ended(
        &self,
        store: &Store,
        history: &History,
        out: &mut Vec<u8>,
    ) -> Result<Option<Vec<u8>>> {
        let (versions, next) = store.ended_versions(history, &self.from)?;
        for version in versions {
            Line::Ended(Ended {
                table: self.table,
                row: raw(version.row.json.as_bytes())?,
                row_id: version.row.row_id.to_string(),
                version: lineage(&version),
                ended_at: version.ended_at.unwrap_or_default(),
                cause: version.deletion.as_ref().and_then(|deletion| deletion.cause),
                deleted_by: version.deletion.map(|deletion| deletion.author.into()),
            })
            .write(out);
        }
        Ok(next)
    }

    fn write_rows(&self, store: &Store, out: &mut Vec<u8>) -> Result<Option<Vec<u8>>> {
        let (table, history) = &self.export.tables[self.table];
        let (range, mut next) = (KeyRange { from: self.from.clone(), ..KeyRange::default() }, None);
        store.visit_rows(&self.export.view, table, &range, |key, row| {
            let (row, version) = match history {
                None => (row, None),
                Some(history) => {
                    let version = history.current_version(row)?;
                    let lineage = lineage(&version);
                    (version.row, Some(lineage))
                }
            };
            Line::Row(Row {
                table: self.table,
                row: raw(row.json.as_bytes())?,
                row_id: row.row_id.to_string(),
                expires_at: row.shown_expiry(),
                version,
            })
            .write(out);
            next = (out.len() >= CHUNK_BYTES).then(|| [key, &[0]].concat());
            Ok(next.is_none())
        })?;
        Ok(next)
    }
}

/// The statement that creates a table with these columns and this versioning, and no parent.
fn standalone(definition: &TableDef) -> String {
    let mut copy = definition.copied_as("copy", None);
    copy.versioning = definition.versioning;
    copy.ddl()
}

fn lineage(version: &Version) -> Lineage {
    let Version { started_at, inserted_at, ordinal, .. } = *version;
    Lineage { started_at, inserted_at, ordinal, origin: version.author.clone().into() }
}
