//! Decides which entries are events for a reader, and what is known of their images.

use erstwhile_engine::{BoundFilter, Image};
use erstwhile_schemas::{BeforeState, ErrorCode, ImageMode, Op, Problem, Time};
use foldhash::HashMap;

use super::Selection;
use super::change::text;
use crate::Result;
use crate::store::{Catalog, Header, RowChange, Table, TableId};

/// The reader's filter, made ready for each table and schema version that it has met.
pub(super) type Filters = HashMap<(TableId, u32), BoundFilter>;

pub(super) struct Sieve<'a> {
    catalog: &'a Catalog,
    pub selection: &'a Selection,
    filters: &'a mut Filters,
    /// The answer for the last table asked about, which is most often the next too.
    last: Option<(TableId, Option<&'a Table>)>,
}

impl<'a> Sieve<'a> {
    pub fn new(catalog: &'a Catalog, selection: &'a Selection, filters: &'a mut Filters) -> Self {
        Self { catalog, selection, filters, last: None }
    }

    /// The table, if the reader follows it.
    pub fn selected(&mut self, id: TableId) -> Result<Option<&'a Table>> {
        if let Some((last, table)) = self.last
            && last == id
        {
            return Ok(table);
        }
        let table = Some(&**self.catalog.by_id(id)?).filter(|table| self.selection.includes(table));
        self.last = Some((id, table));
        Ok(table)
    }

    /// Whether the filter lets a change through. `fetch` gives its image, if that lasts as long as
    /// the TTL that it is given.
    pub fn passes<'i>(
        &mut self,
        table: &Table,
        row: &RowChange<'_>,
        committed_at: Time,
        fetch: impl FnOnce(Time) -> Result<Option<&'i [u8]>>,
    ) -> Result<bool> {
        let Some(filter) = &self.selection.filter else { return Ok(true) };
        let Some(schema) = table.shared_schema_at(row.schema_version) else { return Ok(true) };
        let is_wanted = self.selection.images != ImageMode::Off
            && (row.op == Op::Delete || filter.names_before());
        let before = match (row.op, row.image_ttl) {
            (Op::Insert | Op::Snapshot, _) => Image::Absent,
            (_, Some(ttl)) if is_wanted => {
                fetch(committed_at + ttl)?.map(text).transpose()?.map_or(Image::Missing, Image::Row)
            }
            _ => Image::Missing,
        };
        let bound = self
            .filters
            .entry((table.id, row.schema_version))
            .or_insert_with(|| filter.bind(schema));
        Ok(bound.matches(row.op, text(row.key)?, before, row.after.map(text).transpose()?))
    }

    /// Decides a change's image state. `fetch` is given the image's expiry, and gives nothing if
    /// that has passed.
    pub fn image<T>(
        &self,
        table: &Table,
        row: &RowChange<'_>,
        position: u64,
        header: &Header,
        fetch: impl FnOnce(Time) -> Result<Option<T>>,
    ) -> Result<(BeforeState, Option<T>)> {
        let (mode, expiry) =
            (self.selection.images, row.image_ttl.map(|ttl| header.committed_at + ttl));
        let state = match (mode, row.op, expiry) {
            (ImageMode::Off, ..) => return Ok((BeforeState::NotRequested, None)),
            (_, Op::Insert, _) => return Ok((BeforeState::None, None)),
            (_, _, None) => BeforeState::Disabled,
            (_, _, Some(expiry)) => match fetch(expiry)? {
                Some(image) => return Ok((BeforeState::Present, Some(image))),
                None => BeforeState::Expired,
            },
        };
        if mode != ImageMode::Required {
            return Ok((state, None));
        }
        let why = match expiry {
            Some(expiry) => format!("it expired at {expiry}"),
            None => "the table had images off".to_owned(),
        };
        let detail = format!(
            "the {} of {} at position {position} has no before-image: {why}; ask for \
             `when_available` and resume, or seek to position {}, past its transaction",
            row.op,
            table.name(),
            header.tx_last + 1
        );
        Err(Problem::new(ErrorCode::BeforeImageMissing, detail).at_position(position))
    }
}
