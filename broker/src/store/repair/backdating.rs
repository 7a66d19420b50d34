//! Moves the times that a wrong clock gave back, so that the latest of them is the present.
//!
//! They all move by the same amount. The broker's clock never ran faster than time itself, so they
//! then fit between the last time that was right and now, in their order.

use erstwhile_schemas::Time;
use foldhash::HashSet;

use crate::store::history::Redate;

pub struct Backdating {
    now: Time,
    by_micros: i64,
    /// The expiries that were counted from a commit time which moves.
    expiries: HashSet<i64>,
    last_right: Time,
    first_moved: Option<Time>,
}

impl Backdating {
    /// Moves `latest` to `now`, and nothing if it is no later.
    pub fn new(latest: Time, now: Time) -> Self {
        let by_micros = (latest.unix_micros() - now.unix_micros()).max(0);
        let (expiries, last_right, first_moved) = Default::default();
        Self { now, by_micros, expiries, last_right, first_moved }
    }

    /// Takes note of the expiry of a row that was written at `committed_at`. A TTL is whole seconds,
    /// which tells one that this commit set from one that it kept.
    pub fn note_expiry(&mut self, committed_at: Time, expiry: Time) {
        let ttl_micros = expiry.unix_micros() - committed_at.unix_micros();
        if committed_at > self.now && ttl_micros > 0 && ttl_micros % 1_000_000 == 0 {
            self.expiries.insert(expiry.unix_micros());
        }
    }

    /// False if the times that were moved now fall among those that were not.
    pub fn has_kept_order(&self) -> bool {
        self.first_moved.is_none_or(|first| first > self.last_right)
    }

    fn moved(&self, time: Time) -> Time {
        Time::from_unix_micros(time.unix_micros() - self.by_micros)
    }
}

impl Redate for Backdating {
    fn commit_time(&mut self, time: Time) -> Time {
        let moved = self.bound(time);
        match moved == time {
            true => self.last_right = self.last_right.max(time),
            false => self.first_moved = Some(self.first_moved.map_or(moved, |it| it.min(moved))),
        }
        moved
    }

    fn bound(&self, time: Time) -> Time {
        if time > self.now { self.moved(time) } else { time }
    }

    fn expiry(&self, time: Time) -> Time {
        if self.expiries.contains(&time.unix_micros()) { self.moved(time) } else { time }
    }
}
