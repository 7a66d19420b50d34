//! The keys that a file has had so far, so that no row replaces another unnoticed.
//!
//! A key is computed by the broker's own codec, and so is equal exactly where the table's would be.
//! Beside it is kept how the file wrote it. `1.10` after `1.1` is then told from `1.1` again.
//! The keys are in a temporary SQLite database, which spills to disk past a small cache.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use erstwhile_engine::{Ddl, Generator, Limits, Schema, Statement, TableDef, parse};
use erstwhile_sdk::{Client, TableInfo};
use foldhash::quality::RandomState;
use rusqlite::Connection;

use super::input::Place;

const SETUP: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -16384;
    CREATE TABLE seen (key BLOB PRIMARY KEY, spelling, digest, line, item) WITHOUT ROWID;
    BEGIN";
const NO_ROOM: &str = "cannot keep the file's keys in a temporary file; set TMPDIR to a folder \
                       that has room";

/// How a row wrote each column of its key: quoted and escaped if it is text, so on one line.
pub type Spelling = Vec<String>;

/// What a row's key means for the rows before it.
pub enum Verdict {
    New,
    /// It replaces the row there, which wrote the key in the same way.
    Repeats(Place),
    Refused(Clash),
}

/// Why a row must not be loaded after an earlier one.
pub enum Clash {
    /// The file keeps their keys apart, and the table would not.
    Merges { earlier: Place, theirs: Spelling, ours: Spelling },
    /// The key that was chosen for a new table does not tell them apart.
    NotUnique { earlier: Place, key: Spelling },
    /// The earlier one left its key to a sequence, which may have given it this row's.
    MayBeTaken { earlier: Place },
}

impl fmt::Display for Clash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Merges { earlier, theirs, ours } => write!(
                f,
                "the key {:.200} would replace the row of {earlier}, since the table takes it and \
                 {:.200} for one key; write them alike if they are one row, or else load a table \
                 whose key is a STRING, with --verbatim if spaces matter",
                ours.join(", "),
                theirs.join(", ")
            ),
            Self::NotUnique { earlier, key } => write!(
                f,
                "{earlier} has the key {:.200} too, and other values; add a column to --key, or \
                 create the table first to keep the last row for each key",
                key.join(", ")
            ),
            Self::MayBeTaken { earlier } => write!(
                f,
                "this row's key may have been generated for {earlier}, which gives none; move the \
                 rows without a key to the end"
            ),
        }
    }
}

/// The table that `ddl` creates, as the broker would define it.
pub fn define(ddl: &str, parent: Option<&TableDef>) -> Result<TableDef> {
    let Statement::Ddl(Ddl::Create(create)) = parse(ddl, &Limits::NONE)? else {
        bail!("expected CREATE TABLE, found {ddl:?}");
    };
    Ok(TableDef::create_under(parent, &create, &Limits::NONE)?)
}

/// The definition of an existing table. A child's key begins with its parent's.
pub async fn definition(client: &Client, table: &TableInfo) -> Result<TableDef> {
    let parent = match TableDef::parent_of(&table.name) {
        Some(name) => Some(Box::pin(definition(client, &client.table(name).await?)).await?),
        None => None,
    };
    define(&table.ddl, parent.as_ref())
        .context("cannot read the table's definition; use the broker's version of this command")
}

pub struct Keys {
    schema: Arc<Schema>,
    seen: Connection,
    digests: RandomState,
    /// Whether only an identical row may repeat a key.
    must_be_unique: bool,
    /// The first row that left its key to a sequence.
    first_generated: Option<Place>,
}

impl Keys {
    pub fn new(schema: Arc<Schema>, must_be_unique: bool) -> Result<Self> {
        // An empty name gives a file that is deleted as soon as it is open.
        let seen = Connection::open("").context(NO_ROOM)?;
        seen.execute_batch(SETUP).context(NO_ROOM)?;
        let digests = RandomState::default();
        Ok(Self { schema, seen, digests, must_be_unique, first_generated: None })
    }

    /// Takes note of `row`, the JSON that would be sent for the record at `place`.
    pub fn note(&mut self, place: Place, row: &[u8], spelling: &Spelling) -> Result<Verdict> {
        let row = str::from_utf8(row)?;
        let Ok(key) = self.schema.key_of(row) else {
            // The broker either generates the key or refuses the row.
            if self.leaves_key_to_sequence(row) {
                self.first_generated.get_or_insert(place);
            }
            return Ok(Verdict::New);
        };
        if let Some(earlier) = self.first_generated {
            return Ok(Verdict::Refused(Clash::MayBeTaken { earlier }));
        }
        let digest = if self.must_be_unique { self.digests.hash_one(row).cast_signed() } else { 0 };
        let ours = spelling.join("\n");
        let found = self.first_with(&key.bytes, &ours, digest, place).context(NO_ROOM)?;
        Ok(match found {
            None => Verdict::New,
            Some((theirs, _, earlier)) if theirs != ours => {
                let theirs = theirs.split('\n').map(str::to_owned).collect();
                Verdict::Refused(Clash::Merges { earlier, theirs, ours: spelling.clone() })
            }
            Some((_, theirs, earlier)) if theirs != digest => {
                Verdict::Refused(Clash::NotUnique { earlier, key: spelling.clone() })
            }
            Some((.., earlier)) => Verdict::Repeats(earlier),
        })
    }

    fn leaves_key_to_sequence(&self, row: &str) -> bool {
        let Ok(values) = self.schema.column_values(row) else { return false };
        self.schema.key_indexes().iter().any(|&index| {
            matches!(self.schema.columns()[index].generator, Some(Generator::Identity(_)))
                && matches!(values[index], None | Some("null"))
        })
    }

    /// The spelling, digest and place of the first row with `key`. If there is none, this one is it.
    fn first_with(
        &self,
        key: &[u8],
        spelling: &str,
        digest: i64,
        place: Place,
    ) -> rusqlite::Result<Option<(String, i64, Place)>> {
        let (line, item) = (place.line.cast_signed(), place.item.map(u64::cast_signed));
        let mut insert =
            self.seen.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?, ?)")?;
        if insert.execute((key, spelling, digest, line, item))? == 1 {
            return Ok(None);
        }
        let mut select = self
            .seen
            .prepare_cached("SELECT spelling, digest, line, item FROM seen WHERE key = ?")?;
        select.query_row([key], |row| {
            let (line, item): (i64, Option<i64>) = (row.get(2)?, row.get(3)?);
            let place = Place { line: line.cast_unsigned(), item: item.map(i64::cast_unsigned) };
            Ok(Some((row.get(0)?, row.get(1)?, place)))
        })
    }
}
