//! Records' timestamps.
//!
//! Kafka refuses a record that is stamped too far from its own clock, and counts retention from the
//! stamp. So a record has its commit time only if that leaves it half of what the topic allows.
//! Any other gets the present time. Both are judged by Kafka's clock, since ours may be wrong.

use std::time::Duration;

use erstwhile_schemas::Time;

use crate::clock::{SystemClocks, TimeSource};

/// Kafka's mark for a record without a timestamp, which it never refuses.
pub const NO_TIMESTAMP: i64 = -1;
/// A record that is stamped ahead outstays its retention, and holds back those behind it.
const MAX_AHEAD_MS: i64 = 60_000;

/// One reading of Kafka's clock, carried on by the steady clock.
#[derive(Clone, Copy)]
pub struct KafkaClock {
    read_ms: i64,
    read_at: Duration,
}

impl KafkaClock {
    pub fn reading(read_ms: i64) -> Self {
        Self { read_ms, read_at: SystemClocks.steady() }
    }

    /// For when Kafka's cannot be read. The commit clock comes first: it is never behind the wall
    /// clock for long, and a stamp that is too late is refused, where one too early is deleted.
    pub fn guess(commit_clock: Time, distrusts_commit_clock: bool) -> Self {
        let now = if distrusts_commit_clock { SystemClocks.wall() } else { commit_clock };
        Self::reading(now.unix_micros() / 1000)
    }

    pub fn now_ms(self) -> i64 {
        let passed = SystemClocks.steady().saturating_sub(self.read_at);
        self.read_ms.saturating_add(passed.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

/// How far from Kafka's clock a topic's records may keep their commit times.
#[derive(Clone, Copy)]
pub struct StampLimits {
    behind_ms: i64,
    ahead_ms: i64,
}

impl StampLimits {
    /// `setting` gives the value of one of the topic's settings.
    pub fn of<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Self {
        let half = |name| {
            let limit = setting(name).and_then(|value| value.parse::<i64>().ok());
            limit.filter(|limit| *limit >= 0).map_or(i64::MAX, |limit| limit / 2)
        };
        let deletes = setting("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
        let retention = if deletes { half("retention.ms") } else { i64::MAX };
        // Before Kafka 3.6 there was one limit for both directions.
        let either = half("message.timestamp.difference.max.ms");
        Self {
            behind_ms: half("message.timestamp.before.max.ms").min(either).min(retention),
            ahead_ms: half("message.timestamp.after.max.ms").min(either).min(MAX_AHEAD_MS),
        }
    }

    pub fn stamp(self, committed_at: Time, now_ms: i64) -> i64 {
        let committed_ms = committed_at.unix_micros() / 1000;
        // librdkafka takes 0 to mean the wall clock.
        let fits = committed_ms > 0
            && (-self.behind_ms..=self.ahead_ms).contains(&committed_ms.saturating_sub(now_ms));
        if fits { committed_ms } else { now_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000_000;

    fn keeps(settings: &[(&'static str, &'static str)], offset_ms: i64) -> bool {
        let limits = StampLimits::of(|name| Some(settings.iter().find(|it| it.0 == name)?.1));
        let stamp = limits.stamp(Time::from_unix_micros((NOW + offset_ms) * 1000), NOW);
        assert!(stamp == NOW || stamp == NOW + offset_ms);
        stamp != NOW
    }

    #[test]
    fn a_commit_time_is_kept_within_half_of_each_limit() {
        let short = [("cleanup.policy", "compact,delete"), ("retention.ms", "1000")];
        assert!(keeps(&short, -500) && !keeps(&short, -501));
        assert!(keeps(&[("cleanup.policy", "compact"), ("retention.ms", "1000")], -9_000));
        assert!(keeps(&[("cleanup.policy", "delete"), ("retention.ms", "-1")], -9_000));
        let old = [("message.timestamp.difference.max.ms", "1000")];
        assert!(keeps(&old, 500) && !keeps(&old, 501) && !keeps(&old, -501));
        assert!(keeps(&[], MAX_AHEAD_MS) && !keeps(&[], MAX_AHEAD_MS + 1) && !keeps(&[], -NOW));
    }
}
