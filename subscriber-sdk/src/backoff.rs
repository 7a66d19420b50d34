//! The waits between attempts.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Doubling waits with jitter. It is public for the broker, and no part of the SDK's interface.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    ceiling: Duration,
}

impl Backoff {
    /// Waits that begin at up to `first`, and double until they are up to `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, ceiling: first }
    }

    /// How long to wait before the next attempt: between half of the ceiling and all of it.
    pub fn next_wait(&mut self) -> Duration {
        let wait = self.ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.ceiling = self.longest.min(self.ceiling.saturating_mul(2));
        wait
    }

    /// Starts afresh, after a success.
    pub fn reset(&mut self) {
        self.ceiling = self.first;
    }
}

/// A back-off that runs out a set time after its first wait.
pub(crate) struct Retries {
    backoff: Backoff,
    patience: Duration,
    failing_since: Option<Instant>,
}

impl Retries {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { backoff: Backoff::new(FIRST_WAIT, LONGEST_WAIT), patience, failing_since: None }
    }

    /// Waits for the next attempt, or returns false if there should be none.
    pub(crate) async fn wait(&mut self) -> bool {
        let spent = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let left = self.patience.saturating_sub(spent);
        if left.is_zero() {
            return false;
        }
        tokio::time::sleep(self.backoff.next_wait().min(left)).await;
        true
    }

    /// Starts afresh, after a success.
    pub(crate) fn reset(&mut self) {
        *self = Self::new(self.patience);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(10));
        for _ in 0..2 {
            for ceiling in [2, 4, 8, 10, 10].map(Duration::from_secs) {
                let wait = backoff.next_wait();
                assert!((ceiling / 2..=ceiling).contains(&wait), "{wait:?} under {ceiling:?}");
            }
            backoff.reset();
        }
    }
}
