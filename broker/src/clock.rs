//! The broker's clock, which gives three times. They are one and the same unless the wall clock has
//! jumped.
//!
//! - The **trusted** time decides what is removed. It never goes back, and follows a large jump of
//!   the wall clock only once that has stood a trial of an hour or more.
//! - The **present** decides what is hidden. It believes the wall clock at a start, and takes that
//!   back if the wall clock does. It is never before the trusted time.
//! - **Commit times** follow the present, and never go back. Once something has been committed by a
//!   wall clock that was ahead, they advance slowly until the present has caught up.
//!
//! So whatever deletes asks [`Clock::trusted`], and whatever hides asks [`Clock::present`]. Whatever
//! promises that no earlier commit will come, as a watermark does, asks [`Clock::firm`].

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use erstwhile_schemas::Time;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

const SECOND_MICROS: i64 = 1_000_000;
const HOUR_MICROS: i64 = 3600 * SECOND_MICROS;
/// The largest step of the wall clock that is believed at once.
const MAX_LEAP_MICROS: i64 = 600 * SECOND_MICROS;
/// A trial takes an hour for each day of the gap, and from one to this many hours.
const MAX_TRIAL_HOURS: i64 = 24;
/// While the wall clock is behind and may itself be wrong, one microsecond in this many is dropped.
const SLEW: i64 = 64;
/// A time that is known to be ahead counts only one microsecond in this many.
const CATCH_UP: i64 = 16;

/// The machine's clocks.
pub trait TimeSource: Send + Sync {
    /// The time of day, which may jump.
    fn wall(&self) -> Time;
    /// The time since some fixed moment, which never jumps.
    fn steady(&self) -> Duration;
}

/// The real clocks.
pub struct SystemClocks;

impl TimeSource for SystemClocks {
    fn wall(&self) -> Time {
        SystemTime::now().into()
    }

    fn steady(&self) -> Duration {
        // These go on while the machine sleeps, so that waking is not taken for a leap.
        #[cfg(target_os = "linux")]
        let id = ClockId::Boottime;
        #[cfg(not(target_os = "linux"))]
        let id = ClockId::Monotonic;
        clock_gettime(id).try_into().unwrap_or_default()
    }
}

/// A time that the wall clock has jumped to, and that is trusted once the broker has run long enough
/// with no sign that it is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    /// That time, plus how long the broker has run since.
    micros: i64,
    left_micros: i64,
}

/// What a start needs to know of a clock whose three times differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    trial: Option<Trial>,
}

pub struct Clock {
    source: Arc<dyn TimeSource>,
    last: Mutex<Reading>,
}

/// All in microseconds.
#[derive(Clone, Copy)]
struct Reading {
    steady: i64,
    trusted: i64,
    present: i64,
    /// No later commit is at or before this.
    promised: i64,
    trial: Option<Trial>,
    /// For how long the wall clock has been behind the trusted time.
    behind_for: i64,
}

impl Clock {
    /// `trusted` and `committed` are the latest such times that the store has made durable.
    pub fn new(source: Arc<dyn TimeSource>, trusted: Time, committed: Time, doubt: Doubt) -> Self {
        let (wall, latest) = (source.wall(), trusted.max(committed));
        if wall < latest {
            tracing::warn!(%wall, store = %latest, "the wall clock is behind the store's, so commits go on from the store's time; set it right before any write; or, if it is right and the difference is large, stop the broker and run `erstwhile repair --clock`");
        }
        // A new store has nothing to lose.
        let trusted = if latest == Time::default() { wall } else { trusted };
        let last = Reading {
            steady: micros(source.steady()),
            trusted: trusted.unix_micros(),
            present: wall.max(trusted).unix_micros(),
            promised: committed.unix_micros(),
            trial: doubt.trial,
            behind_for: 0,
        };
        Self { source, last: Mutex::new(last) }
    }

    /// The time that a commit would get.
    pub fn now(&self) -> Time {
        self.read(|last| last.present.max(last.promised))
    }

    /// What has expired by this time is hidden.
    pub fn present(&self) -> Time {
        self.read(|last| last.present)
    }

    /// The present and the trusted time for the transaction that has just been given `committed_at`.
    /// Each is that time, unless the clock is in doubt.
    pub fn times_at(&self, committed_at: Time) -> [Time; 2] {
        let last = self.last.lock();
        [last.present, last.trusted].map(|time| {
            let is_earlier = committed_at.unix_micros() - time > SECOND_MICROS;
            if is_earlier { Time::from_unix_micros(time) } else { committed_at }
        })
    }

    /// What has expired by this time may be removed.
    pub fn trusted(&self) -> Time {
        self.read(|last| last.trusted)
    }

    /// The latest time that can be promised with no risk that a later start regrets it. It is
    /// [`Self::now`], unless that is on trial and nothing has been committed by it yet.
    pub fn firm(&self) -> Time {
        self.read(|last| last.firm())
    }

    /// The time for a commit, and [`Self::firm`]. The first binds the clock only once it is promised.
    pub fn tick(&self) -> (Time, Time) {
        let mut last = self.last.lock();
        last.advance(&*self.source);
        let next = last.present.max(last.promised) + 1;
        if !last.is_tentative() {
            last.promise(next);
        }
        (Time::from_unix_micros(next), Time::from_unix_micros(last.firm()))
    }

    /// No later commit is at or before `time`.
    pub fn promise(&self, time: Time) {
        self.last.lock().promise(time.unix_micros());
    }

    /// `None` while the three times are the same, and follow the wall clock.
    pub fn doubt(&self) -> Option<Doubt> {
        let mut last = self.last.lock();
        last.advance(&*self.source);
        let differ = last.present.max(last.promised) > last.trusted;
        (differ || last.trial.is_some()).then_some(Doubt { trial: last.trial })
    }

    /// The present, if it has yet to earn trust.
    pub fn on_trial(&self) -> Option<Time> {
        let mut last = self.last.lock();
        last.advance(&*self.source);
        (last.present > last.trusted).then(|| Time::from_unix_micros(last.present))
    }

    /// Whether `time` is too far ahead of the present for a clock that was right to have given it.
    pub fn disowns(&self, time: Time) -> bool {
        time.unix_micros() > self.present().unix_micros() + MAX_LEAP_MICROS
    }

    /// How far the wall clock is ahead of commit times; negative if it is behind.
    pub fn wall_offset_seconds(&self) -> f64 {
        seconds_between(self.now(), self.source.wall())
    }

    /// How long it is until the trusted time reaches `time`, if the wall clock is right.
    pub fn seconds_until_trusted(&self, time: Time) -> f64 {
        let (trial, time) = (self.doubt().and_then(|doubt| doubt.trial), time.unix_micros());
        let by_trial = trial.map_or(i64::MAX, |trial| trial.left_micros.max(time - trial.micros));
        by_trial.min(time - self.trusted().unix_micros()).max(0) as f64 / 1e6
    }

    /// How much longer the broker must run before it trusts the wall clock.
    pub fn trial_seconds(&self) -> f64 {
        let trial = self.doubt().and_then(|doubt| doubt.trial);
        trial.map_or(0.0, |trial| trial.left_micros as f64 / 1e6)
    }

    fn read(&self, pick: impl FnOnce(&Reading) -> i64) -> Time {
        let mut last = self.last.lock();
        last.advance(&*self.source);
        Time::from_unix_micros(pick(&last))
    }
}

impl Reading {
    fn is_tentative(&self) -> bool {
        self.present > self.trusted && self.promised <= self.trusted
    }

    fn firm(&self) -> i64 {
        if self.is_tentative() { self.trusted } else { self.present.max(self.promised) }
    }

    fn promise(&mut self, time: i64) {
        self.promised = self.promised.max(time);
        // Commits that come faster than the clock ticks are no reason for doubt.
        if self.promised - self.trusted <= SECOND_MICROS {
            self.trusted = self.trusted.max(self.promised);
            self.present = self.present.max(self.trusted);
        }
    }

    fn advance(&mut self, source: &dyn TimeSource) {
        let (steady, wall) = (micros(source.steady()), source.wall().unix_micros());
        let step = (steady - std::mem::replace(&mut self.steady, steady)).max(0);
        let is_ahead = self.promised > self.present;
        let lead = wall - (self.trusted + step);
        self.behind_for = if lead < -SECOND_MICROS { self.behind_for + step } else { 0 };
        if lead > MAX_LEAP_MICROS {
            self.trusted += step;
            self.try_wall(wall, step);
        } else {
            let is_proven = self.behind_for > HOUR_MICROS;
            let gained = if is_proven { step / CATCH_UP } else { step - step / SLEW };
            (self.trusted, self.trial) = (wall.max(self.trusted + gained), None);
        }
        // A leap while the broker runs cannot be an outage, so it is not believed before its trial.
        let has_leapt = wall - (self.present + step) > MAX_LEAP_MICROS;
        self.present = self.trusted.max(if has_leapt { self.present + step } else { wall });
        self.promise(self.promised + if is_ahead { step / CATCH_UP } else { 0 });
    }

    /// Goes on with the trial of a wall clock that is far ahead, or begins one.
    fn try_wall(&mut self, wall: i64, step: i64) {
        let going_on = self.trial.take().map(|Trial { micros, left_micros }| Trial {
            micros: micros + step,
            left_micros: left_micros - step,
        });
        match going_on.filter(|trial| wall + MAX_LEAP_MICROS >= trial.micros) {
            Some(trial) if trial.left_micros > 0 => self.trial = Some(trial),
            Some(trial) => {
                self.trusted = self.trusted.max(trial.micros.min(wall));
                tracing::info!("the wall clock has earned trust, and what has expired is removed");
            }
            None => {
                let hours = ((wall - self.trusted) / (24 * HOUR_MICROS)).clamp(1, MAX_TRIAL_HOURS);
                self.trial = Some(Trial { micros: wall, left_micros: hours * HOUR_MICROS });
                let [wall, store] = [wall, self.trusted].map(Time::from_unix_micros);
                tracing::warn!(%wall, %store, hours, "the wall clock is far ahead of the store's; what seems expired is kept until the broker has run for some hours, so if the clock is wrong, set it right");
            }
        }
    }
}

fn micros(length: Duration) -> i64 {
    i64::try_from(length.as_micros()).unwrap_or(i64::MAX)
}

pub fn seconds_between(earlier: Time, later: Time) -> f64 {
    (later.unix_micros() - earlier.unix_micros()) as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use erstwhile_schemas::Span;

    use super::*;
    use crate::testing::FakeClocks;

    const DAY: i64 = 86_400;

    /// A clock that starts with the wall clock `gap` seconds past the store's time, which it gives.
    fn after_gap(gap: i64) -> (Arc<FakeClocks>, Clock, Time) {
        let source = FakeClocks::new();
        let stopped_at = source.wall();
        source.step_wall(gap);
        let clock = Clock::new(source.clone(), stopped_at, stopped_at, Doubt::default());
        clock.now();
        (source, clock, stopped_at)
    }

    fn seconds(count: u64) -> Span {
        Span::from_seconds(count)
    }

    #[test]
    fn ticks_differ_under_a_frozen_clock() {
        let (_, clock, _) = after_gap(0);
        assert!(clock.tick() < clock.tick());
        assert_eq!((clock.trusted(), clock.doubt()), (clock.now(), None));
    }

    #[test]
    fn time_goes_on_while_the_wall_clock_is_behind_and_then_rejoins_it() {
        let (source, clock, start) = after_gap(-10);
        source.pass(64);
        assert_eq!(clock.now(), start + seconds(63));
        source.pass(640);
        assert_eq!(clock.now(), source.wall());
    }

    #[test]
    fn a_wall_clock_that_stays_far_behind_is_waited_for() {
        let (source, clock, _) = after_gap(-7200);
        for _minute in 0..190 {
            source.pass(60);
            clock.now();
        }
        assert_eq!(clock.now(), source.wall());
    }

    #[test]
    fn a_small_step_is_followed_at_once_and_a_leap_after_its_trial() {
        let (source, clock, _) = after_gap(60);
        let corrected = clock.trusted();
        assert_eq!(corrected, source.wall());
        source.step_wall(DAY);
        source.pass(1);
        assert_eq!(clock.now(), corrected + seconds(1));
        assert_eq!((clock.wall_offset_seconds(), clock.trial_seconds()), (86_400.0, 3600.0));
        source.pass(3600);
        assert_eq!((clock.trusted(), clock.now()), (source.wall(), source.wall()));
    }

    #[test]
    fn a_gap_at_a_start_is_believed_at_once_and_trusted_after_its_trial() {
        let (source, clock, stopped_at) = after_gap(30 * DAY);
        source.pass(86_399);
        assert_eq!(
            (clock.present(), clock.trusted()),
            (source.wall(), stopped_at + seconds(86_399))
        );
        assert_eq!(clock.seconds_until_trusted(stopped_at + seconds(2 * 86_400)), 1.0);
        assert_eq!(clock.seconds_until_trusted(source.wall() + seconds(60)), 60.0);
        source.pass(1);
        assert_eq!((clock.trusted(), clock.doubt()), (source.wall(), None));
    }

    #[test]
    fn a_trial_goes_on_over_restarts_and_further_outages() {
        let (source, mut clock, stopped_at) = after_gap(30 * DAY);
        for _working_day in 0..3 {
            assert!(clock.trusted() < stopped_at + seconds(86_400));
            source.pass(8 * 3600);
            let (trusted, doubt) = (clock.trusted(), clock.doubt().unwrap());
            source.step_wall(16 * 3600);
            clock = Clock::new(source.clone(), trusted, trusted, doubt);
        }
        assert_eq!(clock.trusted(), stopped_at + seconds(31 * 86_400));
    }

    #[test]
    fn a_wall_clock_that_is_set_right_before_any_commit_leaves_no_trace() {
        let (source, clock, stopped_at) = after_gap(365 * DAY);
        let (next, firm) = clock.tick();
        assert!(next > source.wall() && firm == stopped_at);
        source.step_wall(-365 * DAY);
        assert_eq!((clock.now(), clock.doubt()), (stopped_at, None));
    }

    #[test]
    fn commit_times_that_are_ahead_wait_for_the_present() {
        let (source, clock, stopped_at) = after_gap(7200);
        clock.promise(source.wall());
        source.step_wall(-7200);
        assert_eq!(clock.present(), stopped_at);
        source.pass(1600);
        assert_eq!((clock.now(), clock.trusted()), (stopped_at + seconds(7300), source.wall()));
        source.pass(6080);
        assert_eq!((clock.now(), clock.doubt()), (source.wall(), None));
    }
}
