use super::*;
use crate::checker::Kind::Seek;

/// Adds a reader that was sent along these legs, and got these positions.
fn excerpt<'a>(run: &'a mut Run, legs: &[(u64, u64)], positions: &[u64]) -> &'a mut Excerpt {
    let legs = legs.iter().map(|&(from, through)| Leg { from, through }).collect();
    let events = positions.iter().map(|&position| *run.event(position)).collect();
    run.history.excerpts = vec![Excerpt { reader: "test", legs, events, read: at(0)..at(99) }];
    &mut run.history.excerpts[0]
}

#[test]
fn reader_may_have_come_further_than_was_known_before_a_seek() {
    assert_caught(&[], |run| _ = excerpt(run, &[(4, 5), (3, 4)], &[4, 5, 6, 8, 3, 4, 5]));
    assert_caught(&[], |run| _ = excerpt(run, &[(3, 3), (7, 9)], &[3, 4, 8, 9]));
    assert_caught(&[], |run| _ = excerpt(run, &[(3, 3), (7, 9)], &[3, 4, 5, 6, 8, 9]));
}

#[test]
fn seek_that_is_ignored_or_lands_beside_its_place_is_caught() {
    for positions in [&[4, 5, 6, 8][..], &[4, 5, 6, 6], &[4, 5, 6, 4, 5, 6]] {
        assert_caught(&[Seek], |run| _ = excerpt(run, &[(4, 6), (5, 6)], positions));
    }
}

#[test]
fn excerpt_with_a_hole_or_a_repeat_is_caught() {
    for positions in [&[3, 5, 6][..], &[3, 4], &[3, 4, 5, 8], &[3, 4, 5, 5]] {
        assert_caught(&[Seek], |run| _ = excerpt(run, &[(3, 5)], positions));
    }
}

#[test]
fn event_that_is_different_after_a_seek_is_caught() {
    assert_caught(&[Seek], |run| {
        excerpt(run, &[(4, 4), (4, 4)], &[4, 4]).events[1].before = Before::Present(Value(11));
    });
}

/// The image of position 4 is captured at 4, and lasts 2 seconds.
fn read_brief_image(run: &mut Run, before: Before, from: u64, to: u64) {
    run.history.switches[0].ttl = Some(jiff::SignedDuration::from_secs(2));
    let excerpt = excerpt(run, &[(4, 4)], &[4]);
    (excerpt.events[0].before, excerpt.read) = (before, at(from)..at(to));
}

#[test]
fn image_that_expires_early_is_caught() {
    assert_caught(&[], |run| read_brief_image(run, Before::Expired, 5, 6));
    assert_caught(&[Kind::ImageExpiry], |run| read_brief_image(run, Before::Expired, 4, 5));
}

#[test]
fn image_that_outlives_its_ttl_is_caught() {
    let image = Before::Present(Value(10));
    assert_caught(&[], |run| read_brief_image(run, image, 5, 7));
    assert_caught(&[Kind::ImageExpiry], |run| read_brief_image(run, image, 6, 7));
}
