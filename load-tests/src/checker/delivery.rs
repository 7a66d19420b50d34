//! Checks the order and the repeats of a feed as it arrived.

use std::collections::HashMap;

use super::{Contract, Feed, Findings, Kind, Log};

pub(super) fn check(feed: &Feed, findings: &mut Findings) -> Log {
    let mut log = Log::new();
    let (mut last_of_key, mut last_of_reader) = (HashMap::new(), HashMap::new());
    for (reader, event) in &feed.deliveries {
        let position = event.position;
        let saved = feed.saved.get(*reader).and_then(|saved| saved.get(&event.key));
        if saved.is_some_and(|saved| position <= *saved) {
            let detail = format_args!("went to reader {reader} though it was acknowledged");
            findings.add_at(Kind::Redelivered, event, detail);
        }
        if feed.contract == Contract::Direct
            && let Some(last) = last_of_reader.insert(reader, position)
            && position <= last
        {
            findings.add_at(Kind::Order, event, format_args!("follows {last} in one stream"));
        }
        match log.get(&position) {
            Some(first) if !first.is_same_change(event) => {
                findings.add_at(Kind::Diverged, event, format_args!("first came as {first:?}"));
            }
            Some(_) if feed.contract == Contract::ExactlyOnce => {
                findings.add_at(Kind::Duplicate, event, "came twice");
            }
            Some(_) => {}
            None => {
                log.insert(position, *event);
                if let Some(last) = last_of_key.insert(event.key, position)
                    && position < last
                {
                    findings.add_at(Kind::Order, event, format_args!("came after {last}"));
                }
            }
        }
    }
    log
}
