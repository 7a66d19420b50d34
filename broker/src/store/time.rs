//! What the store keeps of its clock, and what counts as expired.
//!
//! - Nothing is removed unless its expiry is at or before the **settled** time, which is trusted and
//!   durable. So it stays expired, also after a restart with the wall clock set back.
//! - The head's time is settled too, unless the clock's [`Doubt`] is on record. That is written
//!   before anything can be committed by a time that is not trusted.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use erstwhile_schemas::{Span, Time};
use rocksdb::WriteBatch;

use super::database::Database;
use super::keys::Key;
use super::{Mark, Result, Store};
use crate::clock::{Clock, Doubt, TimeSource};

/// An idle broker records the time this often, so that its next start can tell an outage's length.
const IDLE_EVERY: Span = Span::from_seconds(60);
const DOUBT_EVERY: Span = Span::from_seconds(5);

/// The clock of a store that is being opened, and whether its doubt is on record.
pub(super) fn start_clock(
    db: &Database,
    head: Mark,
    source: Arc<dyn TimeSource>,
) -> Result<(Clock, AtomicBool)> {
    let recorded: Option<Doubt> = db.get_json(Key::Doubt)?;
    // A store that has never committed anything has no time to keep.
    let (stored, is_blank) = (settled(db, head)?, head == Mark::default());
    let settled = if is_blank { Time::default() } else { stored };
    db.settled_time.raise(settled.unix_micros().cast_unsigned());
    let clock = Clock::new(source, settled, head.time, recorded.unwrap_or_default());
    let doubt = clock.doubt();
    if doubt != recorded || settled != stored {
        record(db, &clock, doubt)?;
    }
    Ok((clock, doubt.is_some().into()))
}

pub(super) fn settled(db: &Database, head: Mark) -> Result<Time> {
    let settled = Time::from_unix_micros(db.get_json(Key::SettledTime)?.unwrap_or(0));
    Ok(if db.get(Key::Doubt)?.is_some() { settled } else { settled.max(head.time) })
}

fn record(db: &Database, clock: &Clock, doubt: Option<Doubt>) -> Result<()> {
    let (mut batch, trusted) = (WriteBatch::default(), clock.trusted().unix_micros());
    db.put_json(&mut batch, Key::SettledTime, &trusted)?;
    match doubt {
        Some(doubt) => db.put_json(&mut batch, Key::Doubt, &doubt)?,
        None => db.delete(&mut batch, Key::Doubt),
    }
    db.write(batch)?;
    db.settled_time.raise(trusted.cast_unsigned());
    Ok(())
}

impl Store {
    /// Whether the trusted time has reached `time`. A yes is durable before it is given.
    pub fn has_passed(&self, time: Time) -> Result<bool> {
        if time <= self.settled_time() {
            return Ok(true);
        }
        let trusted = self.clock.trusted();
        if time <= trusted {
            self.settle(trusted)?;
        }
        Ok(time <= trusted)
    }

    /// Reads hide the rows that expire by this time, and count `RETAIN` back from it. `head` is the
    /// time of the head that they see. With a sound clock it is that, so no later commit disagrees.
    pub fn expired_through(&self, head: Time) -> Time {
        if !self.is_in_doubt.load(Ordering::Acquire) {
            return head;
        }
        self.clock.on_trial().unwrap_or_else(|| head.min(self.clock.present()))
    }

    pub(super) fn settled_time(&self) -> Time {
        Time::from_unix_micros(self.db.settled_time.get().cast_signed())
    }

    /// Records that the trusted time has reached `time`.
    pub(super) fn settle(&self, time: Time) -> Result<()> {
        let _one_at_a_time = self.counters.lock();
        if time > self.settled_time() {
            self.db.save_json(Key::SettledTime, &time.unix_micros())?;
            self.db.settled_time.raise(time.unix_micros().cast_unsigned());
        }
        Ok(())
    }

    /// Takes note of a head that has been synced.
    pub(super) fn settle_head(&self, head: Mark) {
        if !self.is_in_doubt.load(Ordering::Acquire) {
            self.db.settled_time.raise(head.time.unix_micros().cast_unsigned());
        }
    }

    /// Records the time and how far a trial has come, if that is due.
    pub fn keep_time(&self) -> Result<()> {
        let _one_at_a_time = self.counters.lock();
        let doubt = self.clock.doubt();
        let every = if doubt.is_some() { DOUBT_EVERY } else { IDLE_EVERY };
        if self.settled_time() + every <= self.clock.trusted()
            || doubt.is_some() != self.is_in_doubt.load(Ordering::Acquire)
        {
            record(&self.db, &self.clock, doubt)?;
            self.is_in_doubt.store(doubt.is_some(), Ordering::Release);
        }
        Ok(())
    }
}
