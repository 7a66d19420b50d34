//! Moves the times that a wrong clock gave back, so that the latest of them is the present.
//!
//! The broker's clock never ran faster than time itself, so after one wrong start they all move by the
//! same amount, and then fit between the last time that was right and now. After several, they fit
//! once the leaps between them are taken out.

use std::collections::BTreeMap;

use erstwhile_schemas::Time;
use foldhash::HashMap;

use crate::store::history::Redate;

/// A shorter span with no commit is only a pause.
const MIN_LEAP_MICROS: i64 = 600_000_000;

/// All times are in microseconds.
pub struct Backdating {
    now: i64,
    latest: i64,
    /// The spans with no commit in them that are taken out: the end of each, and its length.
    leaps: Vec<(i64, i64)>,
    /// Where each expiry goes that was counted from a commit time which moves.
    expiries: HashMap<i64, i64>,
    last_right: i64,
    /// The first and last commit time that it has moved, in each second that has one.
    seen: BTreeMap<i64, (i64, i64)>,
}

impl Backdating {
    /// Moves `latest` to `now`, which is no later.
    pub fn new(latest: Time, now: Time) -> Self {
        let (leaps, expiries, last_right, seen) = Default::default();
        let (now, latest) = (now.unix_micros(), latest.unix_micros());
        Self { now, latest, leaps, expiries, last_right, seen }
    }

    /// Takes note of the expiry of a row that was written at `committed_at`. A TTL is whole seconds,
    /// which tells one that this commit set from one that it kept.
    pub fn note_expiry(&mut self, committed_at: Time, expiry: Time) {
        let (committed_at, expiry) = (committed_at.unix_micros(), expiry.unix_micros());
        let ttl = expiry - committed_at;
        if committed_at > self.now && ttl > 0 && ttl % 1_000_000 == 0 {
            self.expiries.insert(expiry, self.moved(committed_at) + ttl);
        }
    }

    /// False if the times that it has moved now fall among those that it has not.
    pub fn has_kept_order(&self) -> bool {
        self.seen.values().next().is_none_or(|(first, _)| self.moved(*first) > self.last_right)
    }

    /// Takes out the longest span between the times that it has seen, and tells whether there was one.
    pub fn take_out_a_leap(&mut self) -> bool {
        let starts = self.seen.values().skip(1).map(|(first, _)| *first).chain([self.latest]);
        let spans = starts.zip(self.seen.values()).map(|(end, (_, last))| (end, end - last - 1));
        let leaps = spans.filter(|span| span.1 > MIN_LEAP_MICROS && !self.leaps.contains(span));
        leaps.max_by_key(|(_, length)| *length).map(|leap| self.leaps.push(leap)).is_some()
    }

    fn moved(&self, time: i64) -> i64 {
        let taken_out = self.leaps.iter().map(|(end, length)| (end - time).clamp(0, *length));
        self.now - (self.latest - time) + taken_out.sum::<i64>()
    }
}

impl Redate for Backdating {
    fn commit_time(&mut self, time: Time) -> Time {
        let micros = time.unix_micros();
        if micros > self.now {
            let second = self.seen.entry(micros / 1_000_000).or_insert((micros, micros));
            *second = (second.0.min(micros), second.1.max(micros));
        } else {
            self.last_right = self.last_right.max(micros);
        }
        self.bound(time)
    }

    fn bound(&self, time: Time) -> Time {
        let micros = time.unix_micros();
        if micros > self.now { Time::from_unix_micros(self.moved(micros)) } else { time }
    }

    fn expiry(&self, time: Time) -> Time {
        self.expiries.get(&time.unix_micros()).map_or(time, |to| Time::from_unix_micros(*to))
    }
}
