//! The tables that a log implies.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Event, Key, Stored};

/// A row that has not been deleted, though it may have expired.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub row: Stored,
    pub expires_at: Option<Timestamp>,
}

impl Held {
    pub fn has_expired(&self, by: Timestamp) -> bool {
        self.expires_at.is_some_and(|time| time <= by)
    }
}

/// Every state of every key, by the position that gave it.
#[derive(Default)]
pub(super) struct Model(BTreeMap<(Key, u64), Option<Held>>);

impl Model {
    pub fn apply(&mut self, event: &Event) {
        let row = event.after.map(|value| Stored { value, version: event.position });
        let held = row.map(|row| Held { row, expires_at: event.expires_at });
        self.0.insert((event.key, event.position), held);
    }

    pub fn at(&self, key: Key, position: u64) -> Option<Held> {
        *self.0.range((key, 0)..=(key, position)).next_back()?.1
    }

    pub fn now(&self, key: Key) -> Option<Held> {
        self.at(key, u64::MAX)
    }

    /// With repeats.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.keys().map(|(key, _)| *key)
    }
}
