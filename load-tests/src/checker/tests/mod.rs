//! Each test plants one anomaly in a sound run, and names everything that the checker must find.

mod expiry;
mod restore;
mod seeks;

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::Kind::{
    Chain, Clock, Diverged, Duplicate, Fold, Gap, Image, Lost, Order, Redelivered, RefusedSeen,
    Torn, Unsent,
};
use super::*;

const A: Key = Key { table: TABLES[0], id: 1 };
const B: Key = Key { table: TABLES[1], id: 1 };
const C: Key = Key { table: TABLES[1], id: 2 };

struct Run {
    history: History,
    feeds: Vec<Feed>,
}

fn put(key: Key, value: u64) -> Step {
    Step { key, value: Some(Value(value)), condition: None, ttl: None }
}

fn delete(key: Key) -> Step {
    Step { key, value: None, condition: None, ttl: None }
}

fn acknowledged(position: u64, changes: u64) -> Outcome {
    Outcome::Acknowledged(Commit { position, changes })
}

fn stored(value: u64, version: u64) -> Stored {
    Stored { value: Value(value), version }
}

fn at(second: u64) -> Timestamp {
    Timestamp::from_second(second.cast_signed()).unwrap()
}

fn read(key: Key, row: Stored) -> Read {
    Read { key, row, asked_after: at(row.version) }
}

/// Positions 1 and 2 switch images on, and 7 switches them off for `A`.
fn sound(contract: Contract) -> Run {
    let on_version = |version, step| Step { condition: Some(Condition::Version(version)), ..step };
    let requests = [
        (1, vec![put(A, 10)], acknowledged(3, 1)),
        (2, vec![on_version(3, put(A, 20)), delete(C), put(B, 21), put(B, 22)], acknowledged(6, 3)),
        (3, vec![on_version(3, put(A, 30))], Outcome::Refused),
        (4, vec![put(A, 40)], Outcome::Unknown),
        (5, vec![put(A, 50)], Outcome::Unknown),
        (6, vec![put(A, 60)], acknowledged(9, 1)),
        (7, vec![delete(B)], acknowledged(10, 1)),
        (8, vec![delete(B)], acknowledged(10, 0)),
    ];
    let present = |value| Before::Present(Value(value));
    let events = [
        (3, A, Before::None, Some(10), 1, (3, 1)),
        (4, A, present(10), Some(20), 2, (4, 3)),
        (5, B, Before::None, Some(21), 2, (4, 3)),
        (6, B, present(21), Some(22), 2, (4, 3)),
        (8, A, Before::Disabled, Some(40), 4, (8, 1)),
        (9, A, Before::Disabled, Some(60), 6, (9, 1)),
        (10, B, present(22), None, 7, (10, 1)),
    ];
    let deliveries = events.map(|(position, key, before, after, request, (id, size))| {
        let tx = Transaction { id, index: position - id, size };
        let event = Event {
            position,
            key,
            before,
            after: after.map(Value),
            row_id: RowId(0),
            request,
            tx,
            committed_at: at(id),
            expires_at: None,
            is_expiry: false,
        };
        (0, event)
    });
    let switches = [(A.table, 1, true), (B.table, 2, true), (A.table, 7, false)];
    let history = History {
        requests: requests
            .map(|(id, steps, outcome)| (id, Request { steps, sent_after: 2, outcome }))
            .into(),
        reads: vec![read(A, stored(10, 3))],
        switches: switches
            .map(|(table, position, is_on)| Switch {
                table,
                position,
                ttl: is_on.then_some(LASTING),
            })
            .into(),
        silent: [1, 2, 7].map(|position| Commit { position, changes: 1 }).into(),
        rows: [(A, stored(60, 9))].into(),
        ..History::default()
    };
    let feed = Feed { name: "test", contract, deliveries: deliveries.into(), saved: Vec::new() };
    Run { history, feeds: vec![feed] }
}

impl Run {
    fn deliveries(&mut self) -> &mut Vec<(usize, Event)> {
        &mut self.feeds[0].deliveries
    }

    fn event(&mut self, position: u64) -> &mut Event {
        &mut self.deliveries().iter_mut().find(|(_, event)| event.position == position).unwrap().1
    }

    fn request(&mut self, id: u64) -> &mut Request {
        self.history.requests.get_mut(&id).unwrap()
    }

    fn remove(&mut self, position: u64) {
        self.deliveries().retain(|(_, event)| event.position != position);
    }

    fn repeat(&mut self, reader: usize, position: u64) {
        let event = *self.event(position);
        self.deliveries().push((reader, event));
    }
}

#[track_caller]
fn assert_finds(contract: Contract, expected: &[Kind], plant: impl FnOnce(&mut Run)) {
    let mut run = sound(contract);
    plant(&mut run);
    let anomalies = check(&run.history, &run.feeds);
    let found: BTreeSet<_> = anomalies.iter().map(|anomaly| anomaly.kind).collect();
    assert_eq!(found, expected.iter().copied().collect(), "{anomalies:#?}");
}

/// For what no contract allows.
#[track_caller]
fn assert_caught(expected: &[Kind], plant: impl Fn(&mut Run)) {
    for contract in [Contract::ExactlyOnce, Contract::AtLeastOnce, Contract::Direct] {
        assert_finds(contract, expected, &plant);
    }
}

#[test]
fn sound_run_passes_whether_or_not_its_unknown_writes_happened() {
    assert_caught(&[], |_| {});
}

#[test]
fn lost_acknowledged_write_is_caught_though_it_left_no_other_trace() {
    assert_caught(&[Lost], |run| run.request(5).outcome = acknowledged(9, 1));
}

#[test]
fn write_that_is_not_where_its_reply_said_is_caught() {
    assert_caught(&[Lost], |run| run.request(6).outcome = acknowledged(8, 1));
}

#[test]
fn delete_that_passed_over_a_row_is_caught() {
    assert_caught(&[Lost], |run| run.request(8).outcome = acknowledged(9, 0));
}

#[test]
fn event_dropped_from_the_end_is_caught() {
    assert_caught(&[Lost, Fold], |run| run.remove(10));
}

#[test]
fn dropped_unknown_write_is_caught_with_images_off() {
    assert_caught(&[Gap], |run| run.remove(8));
}

#[test]
fn statement_whose_position_was_given_out_again_is_caught() {
    assert_caught(&[Gap], |run| run.history.silent.push(Commit { position: 8, changes: 1 }));
}

#[test]
fn refused_write_that_is_seen_is_caught() {
    assert_caught(&[RefusedSeen], |run| run.request(4).outcome = Outcome::Refused);
}

#[test]
fn write_that_nobody_sent_is_caught() {
    assert_caught(&[Unsent], |run| run.event(8).request = 99);
}

#[test]
fn repeat_is_caught_only_under_exactly_once() {
    assert_finds(Contract::ExactlyOnce, &[Duplicate], |run| run.repeat(0, 9));
    assert_finds(Contract::AtLeastOnce, &[], |run| run.repeat(0, 9));
}

#[test]
fn request_applied_twice_is_caught() {
    assert_caught(&[Duplicate], |run| {
        (run.event(8).request, run.event(8).after) = (6, Some(Value(60)));
    });
}

#[test]
fn redelivery_is_caught_once_the_acknowledgement_is_saved() {
    for (saved, expected) in [(8, &[][..]), (9, &[Redelivered])] {
        for contract in [Contract::AtLeastOnce, Contract::Direct] {
            assert_finds(contract, expected, |run| {
                run.feeds[0].saved = vec![HashMap::new(), [(A, saved)].into()];
                run.repeat(1, 9);
            });
        }
    }
}

#[test]
fn repeat_that_differs_is_caught() {
    assert_caught(&[Diverged], |run| {
        run.repeat(1, 9);
        run.deliveries().last_mut().unwrap().1.after = None;
    });
}

#[test]
fn changes_to_one_key_out_of_order_are_caught() {
    assert_caught(&[Order], |run| run.deliveries().swap(4, 5));
}

#[test]
fn order_across_keys_is_required_only_of_a_direct_stream() {
    assert_finds(Contract::ExactlyOnce, &[], |run| run.deliveries().swap(5, 6));
    assert_finds(Contract::Direct, &[Order], |run| run.deliveries().swap(5, 6));
}

#[test]
fn write_placed_before_an_earlier_acknowledgement_is_caught() {
    assert_caught(&[Order], |run| run.request(4).sent_after = 9);
}

#[test]
fn before_that_is_not_the_previous_after_is_caught() {
    assert_caught(&[Chain], |run| run.event(10).before = Before::Present(Value(21)));
    assert_caught(&[Chain], |run| run.event(9).before = Before::None);
}

#[test]
fn image_on_the_wrong_side_of_the_switch_is_caught() {
    assert_caught(&[Image], |run| run.event(4).before = Before::Disabled);
    assert_caught(&[Image], |run| run.event(8).before = Before::Present(Value(20)));
}

#[test]
fn transaction_without_one_of_its_events_is_caught() {
    assert_caught(&[Torn, Lost, Gap, Chain], |run| run.remove(5));
}

#[test]
fn half_of_an_unknown_transaction_is_caught_though_it_claims_to_be_whole() {
    assert_caught(&[Torn], |run| run.request(4).steps.push(put(C, 41)));
}

#[test]
fn wrong_row_or_count_in_a_transaction_is_caught() {
    assert_caught(&[Torn], |run| run.event(8).after = Some(Value(41)));
    assert_caught(&[Torn], |run| run.event(5).tx.size = 2);
}

#[test]
fn condition_that_did_not_hold_is_caught() {
    for condition in [Condition::Absent, Condition::Version(4)] {
        assert_caught(&[Kind::Condition], |run| {
            run.request(6).steps[0].condition = Some(condition)
        });
    }
}

#[test]
fn commit_time_that_does_not_advance_is_caught() {
    assert_caught(&[Clock], |run| run.event(9).committed_at = run.event(8).committed_at);
}

#[test]
fn read_of_a_write_that_vanished_is_caught() {
    assert_caught(&[Kind::Read], |run| run.history.reads.push(read(A, stored(50, 9))));
}

#[test]
fn table_that_differs_from_the_fold_is_caught() {
    for (key, row) in [(A, stored(40, 8)), (B, stored(22, 6)), (C, stored(70, 11))] {
        assert_caught(&[Fold], |run| _ = run.history.rows.insert(key, row));
    }
    assert_caught(&[Fold], |run| run.history.rows.clear());
}

#[test]
fn feeds_that_disagree_on_an_unknown_write_are_caught() {
    assert_caught(&[Diverged], |run| {
        run.feeds.push(run.feeds[0].clone());
        (run.event(8).request, run.event(8).after) = (5, Some(Value(50)));
    });
}

#[test]
fn history_that_lacks_the_feeds_versions_is_caught() {
    assert_caught(&[Kind::Version], |run| run.history.pasts.push(Past::new(A.table, at(0))));
}

#[test]
fn event_that_contradicts_itself_does_not_parse() {
    let event = r#"{"position":4,"table":"orders","op":"update","key":{"id":1},
        "before":{"id":1,"v":"a"},"before_state":"present","after":{"v":"a","id":1,"extra":null},
        "committed_at":"2026-01-01T00:00:00Z","tx":{"id":4,"index":0,"size":1},
        "row_id":"r","origin":{"application":"7"}}"#;
    let parsed = Event::parse(event).unwrap();
    assert_eq!((parsed.key, parsed.request), (B, 7));
    assert_eq!(Some(parsed.before), parsed.after.map(Before::Present));
    for (sound, planted) in [("update", "insert"), ("update", "delete"), ("present", "disabled")] {
        assert!(Event::parse(&event.replace(sound, planted)).is_err(), "{planted}");
    }
}
