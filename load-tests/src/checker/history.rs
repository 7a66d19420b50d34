//! What the writers did and what the readers saw. These types share no code with the broker.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Excerpt, Past};

pub const TABLES: [&str; 2] = ["accounts", "orders"];

/// A lifetime that no round outlasts, so nothing that has it may expire, whatever a clock says.
pub const LASTING: SignedDuration = SignedDuration::from_hours(1);
/// Stands for the request in the delete of an expired row, which names no application.
pub const JANITOR: u64 = 0;

pub type Row = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub table: &'static str,
    pub id: u32,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.table, self.id)
    }
}

/// A hash of a whole row. No two writes have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(pub u64);

impl Value {
    /// Nulls are left out, so that adding or dropping an unused column changes no value.
    pub fn of(row: &Row) -> Self {
        let mut hasher = DefaultHasher::new();
        row.iter().filter(|(_, value)| !value.is_null()).for_each(|field| field.hash(&mut hasher));
        Self(hasher.finish())
    }
}

/// A hash of a `row_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId(pub u64);

impl RowId {
    pub fn of(text: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// A row, and the position of the change that made it so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub value: Value,
    pub version: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Absent,
    Version(u64),
}

/// A put, or with no value a delete.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub key: Key,
    pub value: Option<Value>,
    pub condition: Option<Condition>,
    /// Zero is for ever. With none, the row expires when it would have anyway.
    pub ttl: Option<SignedDuration>,
}

/// A row that was read by key during the run.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub key: Key,
    pub row: Stored,
    /// The latest commit time that any writer had been told of when it was asked for.
    pub asked_after: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Commit {
    /// The last position that it took, or the head of the log if it took none.
    pub position: u64,
    pub changes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged(Commit),
    Refused,
    Unknown,
}

/// One transaction, as its writer knows it.
#[derive(Clone, Debug)]
pub struct Request {
    pub steps: Vec<Step>,
    /// The highest position that any writer had been told of when this was sent.
    pub sent_after: u64,
    pub outcome: Outcome,
}

/// A table's images were on or off from this position.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    pub table: &'static str,
    pub position: u64,
    /// The images' TTL, if they were on.
    pub ttl: Option<SignedDuration>,
}

/// A start with the right time, after commits by a clock that was ahead. Commit times stay ahead,
/// and rows expire by the true time.
#[derive(Clone, Copy, Debug)]
pub struct RightStart {
    /// The last position before it.
    pub position: u64,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// By the number that each sent as its application's name.
    pub requests: BTreeMap<u64, Request>,
    pub reads: Vec<Read>,
    pub switches: Vec<Switch>,
    /// Commits that take positions and give no event: DDL, and writes to other tables.
    pub silent: Vec<Commit>,
    /// The tables at the end.
    pub rows: BTreeMap<Key, Stored>,
    /// One for each table that is system-versioned.
    pub pasts: Vec<Past>,
    pub excerpts: Vec<Excerpt>,
    /// The true time when the last commit had been made. Any later commit time is a wrong clock's.
    pub ended_at: Option<Timestamp>,
    pub right_start: Option<RightStart>,
    /// If the store was restored, the last position of its backup.
    pub fork: u64,
    /// The events through the fork, which no feed has again.
    pub inherited: Vec<Event>,
}

impl History {
    /// The TTL that an event's image was given, if one was captured.
    pub fn image_ttl(&self, event: &Event) -> Option<SignedDuration> {
        let switches = self.switches.iter();
        let earlier =
            switches.filter(|s| s.table == event.key.table && s.position < event.position);
        earlier.max_by_key(|switch| switch.position)?.ttl
    }

    /// Bounds on the time that rows expired by, for the commit at this position and time.
    pub fn present(&self, position: u64, committed_at: Timestamp) -> RangeInclusive<Timestamp> {
        match self.right_start.zip(self.ended_at) {
            Some((start, end)) if position > start.position => start.at..=end,
            _ => committed_at..=committed_at,
        }
    }

    /// The latest that the true time can have been at this commit time.
    pub fn true_time(&self, committed_at: Timestamp) -> Timestamp {
        self.ended_at.map_or(committed_at, |end| end.min(committed_at))
    }

    /// What is left of this history, which `feed` has in full, in a store restored to `fork`.
    pub fn restored(&self, feed: &Feed, fork: u64) -> Self {
        let events = feed.deliveries.iter().map(|(_, event)| event).chain(&self.inherited);
        let kept = events.filter(|event| event.position <= fork);
        let log: BTreeMap<_, _> = kept.map(|event| (event.position, *event)).collect();
        let pasts = self.pasts.iter().map(|past| Past::new(past.table, past.since));
        Self {
            switches: self.switches.iter().filter(|s| s.position <= fork).copied().collect(),
            pasts: pasts.collect(),
            fork,
            inherited: log.into_values().collect(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Before {
    None,
    Disabled,
    Expired,
    Present(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Transaction {
    pub id: u64,
    pub index: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub position: u64,
    pub key: Key,
    pub before: Before,
    pub after: Option<Value>,
    pub row_id: RowId,
    pub request: u64,
    pub tx: Transaction,
    pub committed_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whether it is the delete of a row whose TTL had ended.
    pub is_expiry: bool,
}

impl Event {
    /// Whether two deliveries are of one change. Its image may have expired between them.
    pub fn is_same_change(&self, other: &Self) -> bool {
        match (self.before, other.before) {
            (Before::Expired, Before::Present(_)) | (Before::Present(_), Before::Expired) => {
                *self == Self { before: self.before, ..*other }
            }
            _ => self == other,
        }
    }

    /// Fails on an event whose `op`, `before_state` and rows contradict each other.
    pub fn parse(json: &str) -> Result<Self> {
        Self::parse_with(json, |application| application?.parse().ok())
    }

    /// `request` tells the request's number from the name of its application.
    pub fn parse_with(json: &str, request: fn(Option<String>) -> Option<u64>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Wire<'a> {
            position: u64,
            table: &'a str,
            op: &'a str,
            key: WireKey,
            before: Option<Row>,
            before_state: &'a str,
            after: Option<Row>,
            row_id: &'a str,
            committed_at: Timestamp,
            expires_at: Option<Timestamp>,
            cause: Option<&'a str>,
            tx: Transaction,
            origin: WireOrigin,
        }
        #[derive(Deserialize)]
        struct WireKey {
            id: u32,
        }
        #[derive(Deserialize)]
        struct WireOrigin {
            application: Option<String>,
        }

        let malformed = || format!("no write can have caused this event: {json}");
        let wire: Wire<'_> = serde_json::from_str(json).with_context(malformed)?;
        let table = TABLES.into_iter().find(|name| *name == wire.table).with_context(malformed)?;
        let before = match (wire.op, wire.before_state, &wire.before) {
            ("insert", "none", None) => Before::None,
            ("update" | "delete", "disabled", None) => Before::Disabled,
            ("update" | "delete", "expired", None) => Before::Expired,
            ("update" | "delete", "present", Some(row)) => Before::Present(Value::of(row)),
            _ => bail!(malformed()),
        };
        anyhow::ensure!(wire.after.is_none() == (wire.op == "delete"), malformed());
        let is_expiry = wire.cause == Some("ttl");
        anyhow::ensure!(!is_expiry || wire.op == "delete", malformed());
        let request = match wire.origin.application {
            None if is_expiry => JANITOR,
            application => request(application).with_context(malformed)?,
        };
        Ok(Self {
            position: wire.position,
            key: Key { table, id: wire.key.id },
            before,
            after: wire.after.as_ref().map(Value::of),
            row_id: RowId::of(wire.row_id),
            request,
            tx: wire.tx,
            committed_at: wire.committed_at,
            expires_at: wire.expires_at,
            is_expiry,
        })
    }
}

/// Which repeats a feed may have, and what order it keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    /// No repeats; order for each key.
    ExactlyOnce,
    /// Repeats of whatever has no saved acknowledgement; first deliveries in order for each key.
    AtLeastOnce,
    /// As `AtLeastOnce`, and each reader gets rising positions.
    Direct,
}

#[derive(Clone, Debug)]
pub struct Feed {
    pub name: &'static str,
    pub contract: Contract,
    /// Each event and the number of its reader, in the order of their handling.
    pub deliveries: Vec<(usize, Event)>,
    /// By reader: for each key, the position through which acknowledgements were known to be saved
    /// before that reader started.
    pub saved: Vec<HashMap<Key, u64>>,
}
