use jiff::SignedDuration;

use super::*;
use crate::checker::Kind::{ImageExpiry, RowExpiry};

const BRIEF: SignedDuration = SignedDuration::from_secs(5);
const A_YEAR_ON: u64 = 365 * 86_400;

/// Gives a TTL to `A`'s last row, which is written at 9.
fn give_ttl(run: &mut Run, ttl: SignedDuration) {
    run.request(6).steps[0].ttl = Some(ttl);
    run.event(9).expires_at = Some(at(9) + ttl);
}

/// Adds a last transaction on `A`. Each event is its `before`, its `after`, and `is_expiry`.
fn append(run: &mut Run, second: u64, step: Option<Step>, events: &[(Before, Option<u64>, bool)]) {
    let (last, size) = (*run.event(9), events.len() as u64);
    if let Some(step) = step {
        let request = Request { steps: vec![step], sent_after: 10, outcome: Outcome::Unknown };
        run.history.requests.insert(9, request);
    }
    for (index, &(before, after, is_expiry)) in (0..).zip(events) {
        let event = Event {
            position: 11 + index,
            before,
            after: after.map(Value),
            request: if is_expiry { JANITOR } else { 9 },
            tx: Transaction { id: 11, index, size },
            committed_at: at(second),
            expires_at: last.expires_at.filter(|_| before != Before::None),
            is_expiry,
            ..last
        };
        run.deliveries().push((0, event));
        run.history.rows = after.map(|value| (A, stored(value, 11 + index))).into_iter().collect();
    }
}

const EXPIRY: (Before, Option<u64>, bool) = (Before::Disabled, None, true);

#[test]
fn row_that_is_deleted_before_its_ttl_has_ended_is_caught() {
    for (second, expected) in [(14, &[][..]), (13, &[RowExpiry])] {
        assert_caught(expected, |run| {
            give_ttl(run, BRIEF);
            append(run, second, None, &[EXPIRY]);
        });
    }
    assert_caught(&[RowExpiry], |run| append(run, 14, None, &[EXPIRY]));
}

#[test]
fn lasting_row_that_a_wrong_clock_deletes_is_caught() {
    assert_caught(&[RowExpiry], |run| {
        give_ttl(run, LASTING);
        run.history.ended_at = Some(at(20));
        append(run, A_YEAR_ON, None, &[EXPIRY]);
    });
}

#[test]
fn expired_row_that_is_never_deleted_is_caught() {
    assert_caught(&[Fold], |run| {
        give_ttl(run, BRIEF);
        run.history.rows.clear();
    });
}

#[test]
fn wrong_expiry_time_is_caught() {
    assert_caught(&[RowExpiry], |run| run.request(6).steps[0].ttl = Some(BRIEF));
    assert_caught(&[RowExpiry], |run| {
        give_ttl(run, BRIEF);
        append(run, 12, Some(put(A, 70)), &[(Before::Disabled, Some(70), false)]);
        run.event(11).expires_at = None;
    });
}

const UPDATE: &[(Before, Option<u64>, bool)] = &[(Before::Disabled, Some(70), false)];
const REPLACEMENT: &[(Before, Option<u64>, bool)] = &[EXPIRY, (Before::None, Some(70), false)];

#[test]
fn put_must_delete_a_row_first_exactly_if_it_has_expired() {
    for (second, sound, planted) in [(14, REPLACEMENT, UPDATE), (13, UPDATE, REPLACEMENT)] {
        for (events, expected) in [(sound, &[][..]), (planted, &[Torn])] {
            assert_caught(expected, |run| {
                give_ttl(run, BRIEF);
                append(run, second, Some(put(A, 70)), events);
            });
        }
    }
}

#[test]
fn row_that_is_still_hidden_after_a_right_start_is_caught() {
    for (events, expected) in [(UPDATE, &[][..]), (REPLACEMENT, &[Torn])] {
        assert_caught(expected, |run| {
            give_ttl(run, LASTING);
            run.history.right_start = Some(RightStart { position: 10, at: at(15) });
            run.history.ended_at = Some(at(20));
            append(run, A_YEAR_ON, Some(put(A, 70)), events);
        });
    }
}

#[test]
fn delete_that_passes_over_a_row_that_a_wrong_clock_hides_is_caught() {
    let hide = |run: &mut Run| {
        give_ttl(run, LASTING);
        run.history.ended_at = Some(at(20));
    };
    for outcome in [acknowledged(11, 1), Outcome::Unknown] {
        assert_caught(&[], |run| {
            hide(run);
            append(run, A_YEAR_ON, Some(delete(A)), &[EXPIRY]);
            run.request(9).outcome = outcome;
        });
    }
    assert_caught(&[Lost], |run| {
        hide(run);
        run.request(8).steps.push(delete(A));
    });
}

#[test]
fn read_of_an_expired_row_is_caught() {
    for (second, expected) in [(13, &[][..]), (14, &[RowExpiry])] {
        assert_caught(expected, |run| {
            give_ttl(run, BRIEF);
            run.history.reads.push(Read { asked_after: at(second), ..read(A, stored(60, 9)) });
        });
    }
}

#[test]
fn only_a_brief_image_may_expire_and_feeds_may_then_differ() {
    for (ttl, expected) in [(BRIEF, &[][..]), (LASTING, &[ImageExpiry])] {
        assert_caught(expected, |run| {
            run.history.switches[0].ttl = Some(ttl);
            run.feeds.push(run.feeds[0].clone());
            run.event(4).before = Before::Expired;
        });
    }
}

#[test]
fn lasting_image_that_is_gone_only_in_a_repeat_is_caught() {
    assert_finds(Contract::AtLeastOnce, &[ImageExpiry], |run| {
        run.repeat(1, 4);
        run.deliveries().last_mut().unwrap().1.before = Before::Expired;
    });
}
