//! What each table's unexpired images weigh, and when they expire.
//!
//! Images are summed in slots of expiry time, a few thousand to a TTL. A slot is written in the
//! same batch as its images, so the sums survive a crash and no start-up has to read an image.

use std::collections::BTreeMap;

use erstwhile_schemas::{Span, Time};
use serde::{Deserialize, Serialize};

use super::codec::{Decoder, damaged, from_json};
use super::database::Database;
use super::keys::Key;
use super::{Result, TableId};

const SLOTS_PER_TTL: u64 = 4096;

/// A table, and the end of a slot.
pub type SlotId = (TableId, Time);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub bytes: u64,
    #[serde(with = "super::micros")]
    pub first_expiry: Time,
    #[serde(with = "super::micros")]
    pub last_expiry: Time,
    pub last_position: u64,
}

impl Slot {
    pub fn id(table: TableId, expires_at: Time, ttl: Span) -> SlotId {
        let width = (ttl.seconds() / SLOTS_PER_TTL).max(1).cast_signed() * 1_000_000;
        (table, Time::from_unix_micros((expires_at.unix_micros() / width + 1) * width))
    }

    pub fn merged(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            first_expiry: self.first_expiry.min(other.first_expiry),
            last_expiry: self.last_expiry.max(other.last_expiry),
            last_position: self.last_position.max(other.last_position),
        }
    }
}

#[derive(Default)]
pub struct Ledger(pub(super) BTreeMap<SlotId, Slot>);

impl Ledger {
    pub(super) fn load(db: &Database) -> Result<Self> {
        let mut ledger = Self::default();
        db.scan(Key::ImageLedger(0, Time::default()), |key, value| {
            let mut key = Decoder(key.get(1..).unwrap_or_default());
            let id = key.array().map(TableId::from_be_bytes).zip(key.time());
            ledger.0.insert(id.ok_or_else(|| damaged("a ledger key is short"))?, from_json(value)?);
            Ok(true)
        })?;
        Ok(ledger)
    }

    fn unexpired(&self, table: TableId, now: Time) -> impl Iterator<Item = &Slot> {
        let slots = self.0.range((table, now)..=(table, Time::from_unix_micros(i64::MAX)));
        slots.map(|(_, slot)| slot).filter(move |slot| slot.last_expiry > now)
    }

    pub fn stored_bytes(&self, table: TableId, now: Time) -> u64 {
        self.unexpired(table, now).map(|slot| slot.bytes).sum()
    }

    /// When the first of a table's images past `position` expires, or up to a slot earlier.
    pub fn next_expiry(&self, table: TableId, position: u64, now: Time) -> Option<Time> {
        let unread = self.unexpired(table, now).filter(|slot| slot.last_position > position);
        unread.map(|slot| slot.first_expiry.max(now)).min()
    }
}
