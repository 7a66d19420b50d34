//! One row's changes, newest first, a page at a time.
//!
//! - A page token names a row and a time, so later writes neither shift a page nor lead it to
//!   another row. Each page begins with a seek, wherever in the row's life it lies.
//! - Versions are compared in the table's current columns, so DDL never shows as a change.

use std::collections::HashMap;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use erstwhile_engine::{Key, Schema};
use erstwhile_schemas::{
    Changed, ErrorCode, HistoryOp, Problem, RowChange, RowHistory, Time, ValueChange,
};
use serde::de::DeserializeOwned;

use crate::Result;
use crate::store::{Author, Decoder, Encode, History, RowId, Store, Table, TableId, Version};

pub const DEFAULT_PAGE_CHANGES: u64 = 100;
const MAX_PAGE_CHANGES: u64 = 1000;
/// A page ends once its values pass this size,
const PAGE_BYTES: usize = 1 << 20;
/// or the versions that were compared for it pass this one.
const READ_BYTES: usize = 16 << 20;
const MAX_EARLIER_ROWS: usize = 100;

pub enum Subject {
    /// The latest row that had this key.
    Key(Key),
    Row(RowId),
}

/// Where the next page begins: at the row's changes before a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageToken {
    table: TableId,
    row: RowId,
    before: Time,
}

impl PageToken {
    const VERSION: u8 = 1;

    fn encode(self) -> String {
        let mut bytes = vec![Self::VERSION];
        bytes.put_varint(self.table.into());
        bytes.put_u64(self.row.epoch);
        bytes.put_varint(self.row.position);
        bytes.put_time(self.before);
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        URL_SAFE_NO_PAD.encode(bytes)
    }
}

impl FromStr for PageToken {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let decode = || {
            let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
            let mut from = Decoder(bytes.get(1..)?);
            let table = from.varint32()?;
            let row = RowId { epoch: from.u64()?, position: from.varint()? };
            // Writing it again checks its version and its sum.
            Some(Self { table, row, before: from.time()? }).filter(|token| token.encode() == text)
        };
        decode()
            .ok_or_else(|| Problem::invalid("this is no page; copy a reply's `next_page` whole"))
    }
}

pub fn read(
    store: &Store,
    history: &History,
    subject: &Subject,
    token: Option<PageToken>,
    limit: u64,
) -> Result<RowHistory> {
    let table = &*history.table;
    let (key, last) = match token {
        Some(token) => resume(store, history, subject, token)?,
        None => find(store, history, subject)?.ok_or_else(|| not_found(history, subject))?,
    };
    let (id, key_json) = (last.row.row_id, table.schema().key_of(&last.row.json)?.json);
    let mut reply = RowHistory::new(id.to_string(), parse(&key_json)?, last.inserted_at);
    reply.discovered = history.discovers(last.inserted_at);
    reply.changed_at = last.ended_at.unwrap_or(last.started_at);
    (reply.deleted_at, reply.versions) = (last.ended_at, last.ordinal);
    let earlier = store.earlier_row_ids(history, &key, last.inserted_at, MAX_EARLIER_ROWS)?;
    reply.earlier_row_ids = earlier.iter().map(RowId::to_string).collect();

    let mut page = Page::new(table, limit);
    if token.is_none() {
        page.add_delete(&last)?;
    }
    let ended_by = token.map(|token| token.before).or(last.ended_at);
    store.visit_versions(history, &key, ended_by, |version| page.take(version))?;
    let before;
    (reply.changes, before) = page.finish()?;
    reply.next_page = before.map(|before| PageToken { table: table.id, row: id, before }.encode());
    Ok(reply)
}

/// The row's key, and its last version.
fn find(store: &Store, history: &History, subject: &Subject) -> Result<Option<(Vec<u8>, Version)>> {
    let (key, deleted_at) = match subject {
        Subject::Key(key) => (key.bytes.clone(), None),
        Subject::Row(id) => match store.find_row(history, *id)? {
            Some(row) => (row.key, row.deleted_at),
            None => return Ok(None),
        },
    };
    Ok(store.newest_version(history, &key, deleted_at)?.map(|last| (key, last)))
}

/// As [`find`], for the row that `token` is of.
fn resume(
    store: &Store,
    history: &History,
    subject: &Subject,
    token: PageToken,
) -> Result<(Vec<u8>, Version)> {
    let misplaced = || {
        Problem::invalid(
            "`page` is of another row; send it with the table, and the key or row_id, that gave it",
        )
    };
    if token.table != history.table.id || token.before > history.complete_through {
        return Err(misplaced());
    }
    if token.before <= history.retained_from {
        let (name, earliest) = (history.table.name(), history.retained_from);
        let detail = format!(
            "the history of {name} is now retained from {earliest}, and this page's changes are \
             older; begin again without `page`"
        );
        return Err(Problem::new(ErrorCode::HistoryExpired, detail));
    }
    let is_subject = |(key, _): &(Vec<u8>, Version)| match subject {
        Subject::Key(wanted) => wanted.bytes == *key,
        Subject::Row(wanted) => *wanted == token.row,
    };
    find(store, history, &Subject::Row(token.row))?.filter(is_subject).ok_or_else(misplaced)
}

fn not_found(history: &History, subject: &Subject) -> Problem {
    let row = match subject {
        Subject::Key(key) => key.json.clone(),
        Subject::Row(id) => format!("with the row_id {id}"),
    };
    let (name, since) = (history.table.name(), history.retained_from);
    Problem::not_found(match history.table.time_source() {
        None => {
            format!("{name} has had no row {row} since {since}, from when its history is retained")
        }
        Some(_) => format!(
            "{name} had no row {row} from {since} to {}, which it is complete through; its source \
             may have one since",
            history.complete_through
        ),
    })
}

/// Turns a row's versions, newest first, into changes.
struct Page<'a> {
    table: &'a Table,
    limit: usize,
    changes: Vec<RowChange>,
    /// The last version taken, whose change is known once the one before it comes.
    newer: Option<Version>,
    has_more: bool,
    value_bytes: usize,
    read_bytes: usize,
}

impl<'a> Page<'a> {
    fn new(table: &'a Table, limit: u64) -> Self {
        let (limit, changes) = (limit.min(MAX_PAGE_CHANGES) as usize, Vec::new());
        Self { table, limit, changes, newer: None, has_more: false, value_bytes: 0, read_bytes: 0 }
    }

    fn add_delete(&mut self, last: &Version) -> Result<()> {
        let (Some(deletion), Some(at)) = (&last.deletion, last.ended_at) else { return Ok(()) };
        let mut change = change(at, HistoryOp::Delete, deletion.position, &deletion.author);
        change.cause = deletion.cause;
        self.add(change, Some(last), None)
    }

    /// Tells whether the version before this one is wanted too.
    fn take(&mut self, version: Version) -> Result<bool> {
        self.read_bytes += version.row.json.len();
        if let Some(newer) = self.newer.take() {
            self.add(making_of(&newer), Some(&version), Some(&newer))?;
        }
        let is_large = self.value_bytes >= PAGE_BYTES || self.read_bytes >= READ_BYTES;
        self.has_more = self.changes.len() >= self.limit || (is_large && !self.changes.is_empty());
        if !self.has_more {
            match version.ordinal {
                1 => self.add(making_of(&version), None, Some(&version))?,
                _ => self.newer = Some(version),
            }
        }
        Ok(self.newer.is_some())
    }

    fn add(
        &mut self,
        mut change: RowChange,
        old: Option<&Version>,
        new: Option<&Version>,
    ) -> Result<()> {
        let [old, new] = [old, new].map(|side| side.map(|version| version.row.json.as_str()));
        let changed = compare(self.table, old, new)?;
        let size = |(name, values): (&str, &ValueChange)| {
            name.len()
                + values.from.get().len()
                + values.to.get().len()
                + r#""":{"from":,"to":},"#.len()
        };
        self.value_bytes += changed.iter().map(size).sum::<usize>();
        change.changed = Some(changed);
        self.changes.push(change);
        Ok(())
    }

    /// The changes, and the time of the last if there are older ones.
    fn finish(mut self) -> Result<(Vec<RowChange>, Option<Time>)> {
        if let Some(oldest) = self.newer {
            let mut change = making_of(&oldest);
            (change.previous_pruned, change.row) = (true, Some(parse(&oldest.row.json)?));
            self.changes.push(change);
        }
        let before = self.changes.last().filter(|_| self.has_more).map(|last| last.at);
        Ok((self.changes, before))
    }
}

/// The change that began `version`.
fn making_of(version: &Version) -> RowChange {
    let op = match version.ordinal {
        1 if version.discovered => HistoryOp::Discover,
        1 => HistoryOp::Insert,
        _ => HistoryOp::Update,
    };
    change(version.started_at, op, version.position, &version.author)
}

fn change(at: Time, op: HistoryOp, position: u64, author: &Author) -> RowChange {
    let mut change = RowChange::new(at, op, position);
    (change.origin.ip, change.origin.application) = (author.address, author.application.clone());
    change
}

/// The values that differ between two rows in the current columns. What is absent counts as null.
fn compare(table: &Table, old: Option<&str>, new: Option<&str>) -> Result<Changed> {
    let schema = table.schema();
    let is_whole_row = old.is_none() || new.is_none();
    let values = |row: Option<_>| row.map_or(Ok(Vec::new()), |row| schema.split(row));
    let (old, new) = (values(old)?, values(new)?);
    let mut unmatched: HashMap<_, _> = old.iter().map(|(name, json)| (&**name, *json)).collect();
    let mut pairs = Vec::with_capacity(new.len());
    for (name, to) in &new {
        pairs.push((&**name, unmatched.remove(&**name).unwrap_or("null"), *to));
    }
    let gone = old.iter().filter(|(name, _)| unmatched.contains_key(&**name));
    pairs.extend(gone.map(|(name, from)| (&**name, *from, "null")));
    pairs.retain(|&(name, from, to)| {
        let is_filler = |json| is_default_of_added_column(table, name, json);
        from != to && !(is_whole_row && (is_filler(from) || is_filler(to)))
    });
    let change = |(name, from, to): (&str, &str, &str)| {
        Ok((name.to_owned(), ValueChange::new(parse(from)?, parse(to)?)))
    };
    pairs.into_iter().map(change).collect()
}

/// Every version from before a column was added reads as its default, which nobody wrote.
fn is_default_of_added_column(table: &Table, name: &str, json: &str) -> bool {
    let schema = table.schema();
    let first_columns = table.schema_at(1).map_or(&[][..], Schema::column_ids);
    schema.find(name).is_some_and(|index| {
        schema.columns()[index].default.as_deref() == Some(json)
            && !first_columns.contains(&schema.column_ids()[index])
    })
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Problem::unavailable(format!("a stored row is not JSON: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_token_survives_and_a_cut_or_mistyped_one_is_refused() {
        let row = RowId { epoch: u64::MAX, position: 300 };
        let token = PageToken { table: 7, row, before: Time::from_unix_micros(1 << 50) };
        let text = token.encode();
        assert_eq!(text.parse(), Ok(token));
        for index in 0..text.len() {
            assert!(text[..index].parse::<PageToken>().is_err());
            for letter in ('a'..='z').filter(|letter| !text[index..].starts_with(*letter)) {
                let typo = format!("{}{letter}{}", &text[..index], &text[index + 1..]);
                assert!(typo.parse::<PageToken>().is_err(), "{typo}");
            }
        }
    }
}
