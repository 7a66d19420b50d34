use super::*;

/// Goes back to position 6, after which one write takes position 7 anew.
fn restore(run: &mut Run) {
    let event = Event {
        position: 7,
        before: Before::Present(Value(20)),
        after: Some(Value(70)),
        request: 9,
        tx: Transaction { id: 7, index: 0, size: 1 },
        committed_at: at(20),
        ..*run.event(9)
    };
    run.history = run.history.restored(&run.feeds[0], 6);
    let request = Request { steps: vec![put(A, 70)], sent_after: 6, outcome: acknowledged(7, 1) };
    run.history.requests.insert(9, request);
    run.history.rows = [(A, stored(70, 7)), (B, stored(22, 6))].into();
    *run.deliveries() = vec![(0, event)];
}

#[track_caller]
fn assert_caught_after_restore(expected: &[Kind], plant: impl Fn(&mut Run)) {
    assert_caught(expected, |run| {
        restore(run);
        plant(run);
    });
}

#[test]
fn restored_store_may_give_out_the_positions_after_its_backup_again() {
    assert_caught_after_restore(&[], |_| {});
}

#[test]
fn row_that_the_backup_lacks_is_caught() {
    assert_caught_after_restore(&[Fold], |run| _ = run.history.rows.remove(&B));
}

#[test]
fn write_from_after_the_backup_that_survives_is_caught() {
    assert_caught_after_restore(&[Chain], |run| run.event(7).before = Before::Present(Value(60)));
}

#[test]
fn event_from_before_the_fork_that_is_published_again_is_caught() {
    assert_caught_after_restore(&[Unsent, Clock, Chain, Gap], |run| {
        let event = run.history.inherited[0];
        run.deliveries().insert(0, (0, event));
    });
}

#[test]
fn restored_history_that_lacks_the_backups_versions_is_caught() {
    let past = Past::new(B.table, at(0));
    assert_caught_after_restore(&[Kind::Version], |run| run.history.pasts.push(past.clone()));
}
