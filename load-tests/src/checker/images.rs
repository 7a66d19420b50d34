//! Holds the state of each delivered image against its table's switch and TTL.

use std::ops::Range;

use jiff::Timestamp;

use super::{Before, Event, Findings, History, Kind, LASTING};

/// For an event that the broker may have read at any time.
pub(super) fn check(history: &History, event: &Event, findings: &mut Findings) {
    check_read(history, event, &(Timestamp::MIN..Timestamp::MAX), findings);
}

/// For an event that the broker read within a span of its own clock.
pub(super) fn check_read(
    history: &History,
    event: &Event,
    read: &Range<Timestamp>,
    findings: &mut Findings,
) {
    let ttl = history.image_ttl(event);
    let expiry = ttl.filter(|ttl| *ttl < LASTING).map(|ttl| event.committed_at + ttl);
    match (event.before, ttl) {
        (Before::Disabled, Some(_)) => findings.add_at(Kind::Image, event, "lacks its image"),
        (Before::Present(_) | Before::Expired, None) => {
            findings.add_at(Kind::Image, event, "should be disabled");
        }
        (Before::Expired, _) if expiry.is_none_or(|expiry| read.end < expiry) => {
            findings.add_at(Kind::ImageExpiry, event, "lost its image before its TTL had ended");
        }
        (Before::Present(_), _) if expiry.is_some_and(|expiry| expiry <= read.start) => {
            findings.add_at(Kind::ImageExpiry, event, "has its image after its TTL had ended");
        }
        _ => {}
    }
}
