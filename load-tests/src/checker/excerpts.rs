//! Checks readers that were started or moved during the run, and so have only parts of the log.

use std::ops::Range;

use jiff::Timestamp;

use super::{Event, Findings, History, Kind, Log, images};

/// What the findings here are put down to, in place of a feed.
pub const EXCERPTS: &str = "the excerpts";

/// What a reader must get between one start or seek and the next.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    /// The position that it was sent to.
    pub from: u64,
    /// It is known to have come this far, and may have come further.
    pub through: u64,
}

/// All that one reader got, in order.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub reader: &'static str,
    pub legs: Vec<Leg>,
    pub events: Vec<Event>,
    /// When it was read, by the broker's clock.
    pub read: Range<Timestamp>,
}

pub(super) fn check(history: &History, excerpt: &Excerpt, log: &Log, findings: &mut Findings) {
    let Excerpt { reader, legs, events, read } = excerpt;
    events.iter().for_each(|event| images::check_read(history, event, read, findings));

    let mut events = events.iter().peekable();
    for (index, leg) in legs.iter().enumerate() {
        let next_leg = legs.get(index + 1).and_then(|next| log.range(next.from..).next());
        for (&position, expected) in log.range(leg.from..) {
            let is_owed = position <= leg.through;
            if !is_owed && next_leg.is_some_and(|(first, _)| *first == position) {
                break;
            }
            if events.next_if(|event| event.is_same_change(expected)).is_some() {
                continue;
            }
            if is_owed {
                let detail = format_args!("is not in {leg:?} of {reader}: {:?} is", events.peek());
                return findings.add_at(Kind::Seek, expected, detail);
            }
            break;
        }
    }
    if let Some(event) = events.next() {
        findings.add_at(Kind::Seek, event, format_args!("has no place in {legs:?} of {reader}"));
    }
}
