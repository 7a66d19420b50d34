//! The messages of a replication stream, in version 1 of pgoutput's protocol.

use erstwhile_schemas::Time;

use super::error::malformed;
use super::frames::Body;
use super::slot::Lsn;
use crate::sources::Failure;

/// PostgreSQL counts from the year 2000.
const EPOCH_UNIX_MICROS: i64 = 946_684_800_000_000;

pub enum Message<'a> {
    /// The server has sent every transaction that committed before this.
    Passed(Lsn),
    Begin {
        commit: Lsn,
        committed_at: Time,
    },
    Commit {
        end: Lsn,
    },
    /// It comes before a table's first change, and again whenever its columns may have changed.
    Relation {
        oid: u32,
        columns: Vec<SentColumn<'a>>,
    },
    /// An insert has no `old`, a delete no `new`, and an update `old` only if its key changed or
    /// the table logs whole rows.
    Row {
        oid: u32,
        old: Option<Tuple<'a>>,
        new: Option<Tuple<'a>>,
    },
    Truncate(Vec<u32>),
    /// It says nothing about rows.
    Other,
}

pub struct SentColumn<'a> {
    pub name: &'a str,
    pub type_oid: u32,
    /// It is in the replica identity.
    pub identifies: bool,
}

pub type Tuple<'a> = Vec<Value<'a>>;

#[derive(Clone, Copy, Hash)]
pub enum Value<'a> {
    Null,
    /// A large value that an update left alone, and that the log therefore lacks.
    Unchanged,
    Text(&'a str),
}

impl<'a> Message<'a> {
    /// Reads the body of a `CopyData`.
    pub fn parse(data: &'a [u8]) -> Result<Self, Failure> {
        let body = &mut Body(data);
        match body.u8()? {
            b'k' => return Ok(Self::Passed(Lsn(body.u64()?))),
            // Two log positions and a time, which say nothing that the commits do not.
            b'w' => body.take(24)?,
            _ => return Err(malformed("an unknown kind of replication message")),
        };
        Ok(match body.u8()? {
            b'B' => {
                let (commit, micros) = (Lsn(body.u64()?), body.u64()?.cast_signed());
                let committed_at = Time::from_unix_micros(micros.saturating_add(EPOCH_UNIX_MICROS));
                Self::Begin { commit, committed_at }
            }
            b'C' => {
                let (_flags, _start) = (body.u8()?, body.u64()?);
                Self::Commit { end: Lsn(body.u64()?) }
            }
            b'R' => {
                let oid = body.u32()?;
                let (_schema, _name, _identity) = (body.name()?, body.name()?, body.u8()?);
                let columns = (0..body.u16()?).map(|_| column(body)).collect::<Result<_, _>>()?;
                Self::Relation { oid, columns }
            }
            b'I' | b'U' | b'D' => {
                let (oid, mut old, mut new) = (body.u32()?, None, None);
                while !body.0.is_empty() {
                    let side = if body.u8()? == b'N' { &mut new } else { &mut old };
                    *side = Some(tuple(body)?);
                }
                Self::Row { oid, old, new }
            }
            b'T' => {
                let (count, _options) = (body.u32()?, body.u8()?);
                Self::Truncate((0..count).map(|_| body.u32()).collect::<Result<_, _>>()?)
            }
            b'O' | b'Y' | b'M' => Self::Other,
            _ => return Err(malformed("an unknown kind of change")),
        })
    }
}

fn column<'a>(body: &mut Body<'a>) -> Result<SentColumn<'a>, Failure> {
    let (flags, name, type_oid, _modifier) = (body.u8()?, body.name()?, body.u32()?, body.u32()?);
    Ok(SentColumn { name, type_oid, identifies: flags & 1 == 1 })
}

fn tuple<'a>(body: &mut Body<'a>) -> Result<Tuple<'a>, Failure> {
    let count = body.u16()?;
    let mut values = Vec::with_capacity(count.into());
    for _ in 0..count {
        values.push(match body.u8()? {
            b'n' => Value::Null,
            b'u' => Value::Unchanged,
            b't' => body.value()?.map_or(Value::Null, Value::Text),
            _ => return Err(malformed("a value that is not text")),
        });
    }
    Ok(values)
}
