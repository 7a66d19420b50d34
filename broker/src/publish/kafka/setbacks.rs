//! What a publisher does differently in its next session, after an error that would only repeat.
//!
//! Kafka aborts a transaction that stays open past its time-out, and a quota can make any
//! transaction that slow. The usual time-out is short, because a crashed publisher's transaction
//! holds consumers up for as long. So a transaction that times out is sent again with the longest
//! time-out that the cluster allows, and if that is too short as well, in parts.

use std::time::Duration;

use super::client::CALL_WAIT;

/// A Kafka transaction takes no further transaction of ours once it holds this much.
pub const TRANSACTION_BYTES: usize = 4 << 20;
/// Kafka's default for `transaction.max.timeout.ms`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// Another producer may have taken over.
    Fenced,
    /// A permission is missing.
    Denied,
    /// No record was confirmed for too long.
    Stalled,
    /// The transaction outlasted its time-out.
    TimedOut,
    /// Kafka refused a record's timestamp.
    Misdated,
}

/// The setbacks since a transaction of ours was last published to its end.
#[derive(Clone, Copy, Default)]
pub struct Setbacks {
    stalls: u32,
    timeouts: u32,
    distrusts_commit_clock: bool,
}

impl Setbacks {
    pub fn add(&mut self, setback: Setback) {
        match setback {
            Setback::Stalled => self.stalls += 1,
            Setback::TimedOut => self.timeouts += 1,
            Setback::Misdated => self.distrusts_commit_clock ^= true,
            Setback::Fenced | Setback::Denied => {}
        }
    }

    /// How long to wait for the next confirmation. Under a quota, Kafka is silent for a while.
    pub fn stall_wait(self) -> Duration {
        CALL_WAIT * (1 << self.stalls.min(7))
    }

    /// The time-out to ask for.
    pub fn transaction_timeout(self, usual: Duration) -> Duration {
        if self.timeouts == 0 { usual } else { usual.max(LONGEST_TIMEOUT) }
    }

    /// The size of the parts, if a transaction of ours has to be split.
    pub fn part_bytes(self) -> Option<usize> {
        let quarterings = self.timeouts.checked_sub(2)?.min(5);
        Some(TRANSACTION_BYTES >> (2 * quarterings))
    }

    pub fn distrusts_commit_clock(self) -> bool {
        self.distrusts_commit_clock
    }
}
