//! Replays a log on a model of the tables, and holds each transaction against its request.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::model::{Held, Model};
use super::{
    Before, Commit, Condition, Event, Findings, History, JANITOR, Key, Kind, Log, Outcome, Read,
    Request, Stored, Transaction, Value,
};

/// What a request should leave in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Put(Key, Value),
    Delete(Key),
    Expiry(Key),
}

impl Change {
    fn of(event: &Event) -> Self {
        match event.after {
            Some(value) => Self::Put(event.key, value),
            None if event.is_expiry => Self::Expiry(event.key),
            None => Self::Delete(event.key),
        }
    }
}

pub(super) fn check(history: &History, log: &Log, findings: &mut Findings) {
    let events: Vec<Event> = log.values().copied().collect();
    let (mut model, mut applied) = (Model::default(), HashMap::new());
    history.inherited.iter().for_each(|event| model.apply(event));
    let mut last_time = history.inherited.last().map(|event| event.committed_at);
    for transaction in events.chunk_by(|a, b| a.tx.id == b.tx.id) {
        let [first, ..] = transaction else { continue };
        let request = match request_of(transaction) {
            JANITOR => deleter_of(history, transaction, &model, &applied).unwrap_or(JANITOR),
            request => request,
        };
        let (first, changes) = (&Event { request, ..*first }, transaction.len() as u64);
        let commit = Commit { position: first.position + changes - 1, changes };
        if first.request != JANITOR
            && let Some(Commit { position, .. }) = applied.insert(first.request, commit)
        {
            findings.add_at(Kind::Duplicate, first, format_args!("was applied at {position} too"));
        }
        if last_time.replace(first.committed_at) >= Some(first.committed_at) {
            findings.add_at(Kind::Clock, first, "is no later than the commit before it");
        }
        match history.requests.get(&first.request) {
            Some(request) => check_request(history, request, transaction, &model, findings),
            None if first.request == JANITOR => {
                check_expiries(history, transaction, &model, findings)
            }
            None => findings.add_at(Kind::Unsent, first, "was never sent"),
        }
        for event in transaction {
            check_before(event, model.now(event.key), findings);
            model.apply(event);
        }
    }
    check_acknowledged(history, log, &applied, &model, findings);
    check_gaps(history, log, findings);
    check_rows(history, &model, findings);
}

/// A put that finds an expired row deletes it, so a request's events may begin with the janitor's.
fn request_of(events: &[Event]) -> u64 {
    events.iter().map(|event| event.request).find(|request| *request != JANITOR).unwrap_or(JANITOR)
}

/// Under a clock that is ahead, a delete of hidden rows leaves events that look like the janitor's.
/// This finds the request that accounts for them, if there is one.
fn deleter_of(
    history: &History,
    events: &[Event],
    model: &Model,
    applied: &HashMap<u64, Commit>,
) -> Option<u64> {
    let last =
        events.last().filter(|last| history.true_time(last.committed_at) < last.committed_at)?;
    let commit = Commit { position: last.position, changes: events.len() as u64 };
    let requests = || history.requests.iter().rev().filter(|(id, _)| !applied.contains_key(id));
    let fits = |request: &Request| {
        let mut findings = Findings::default();
        check_request(history, request, events, model, &mut findings);
        findings.anomalies.is_empty()
    };
    let acknowledged = requests().find(|(_, r)| r.outcome == Outcome::Acknowledged(commit));
    let unknown = || requests().find(|(_, r)| r.outcome == Outcome::Unknown && fits(r));
    acknowledged.or_else(unknown).map(|(id, _)| *id)
}

fn check_request(
    history: &History,
    request: &Request,
    events: &[Event],
    model: &Model,
    findings: &mut Findings,
) {
    let [first, ..] = events else { return };
    if request.outcome == Outcome::Refused {
        findings.add_at(Kind::RefusedSeen, first, "was refused");
    }
    if first.position <= request.sent_after {
        let detail = format_args!("was sent after {} was acknowledged", request.sent_after);
        findings.add_at(Kind::Order, first, detail);
    }
    let (earliest, latest) = history.present(first.position, first.committed_at).into_inner();
    let true_time = history.true_time(first.committed_at);
    let (mut staged, mut expected, mut mistimed) = (HashMap::new(), Vec::new(), None);
    for step in &request.steps {
        let key = step.key;
        let held = *staged.entry(key).or_insert_with(|| model.now(key));
        // If the row expires between the bounds, the next event shows on which side the write fell.
        let has_lived = events.get(expected.len()).is_some_and(|e| e.key == key && !e.is_expiry);
        let old = held.filter(|held| !held.has_expired(if has_lived { earliest } else { latest }));
        let holds = step.condition.is_none_or(|condition| match condition {
            Condition::Absent => old.is_none(),
            Condition::Version(version) => old.is_some_and(|old| old.row.version == version),
        });
        if !holds {
            let detail = format_args!("asked {:?} of {key}, which was {old:?}", step.condition);
            findings.add_at(Kind::Condition, first, detail);
        }
        if let Some(value) = step.value {
            expected.extend(held.filter(|_| old.is_none()).map(|_| Change::Expiry(key)));
            let row = Stored { value, version: first.tx.id + expected.len() as u64 };
            let event = events.get(expected.len());
            let expires_at = event.and_then(|event| event.expires_at);
            let is_timed = match step.ttl {
                Some(ttl) if ttl.is_zero() => expires_at.is_none(),
                Some(ttl) => expires_at.is_some_and(|at| (earliest..=latest).contains(&(at - ttl))),
                None => expires_at == old.and_then(|old| old.expires_at),
            };
            mistimed = mistimed.or(event.filter(|_| !is_timed).map(|event| (event, step.ttl, old)));
            staged.insert(key, Some(Held { row, expires_at }));
            expected.push(Change::Put(key, value));
        } else if old.is_some() {
            staged.insert(key, None);
            expected.push(Change::Delete(key));
        } else if let Some(held) = held.filter(|_| true_time < latest) {
            // A row that only a wrong clock hides must be removed, or it would come back.
            let is_removed =
                events.get(expected.len()).map(Change::of) == Some(Change::Expiry(key));
            if is_removed || !held.has_expired(true_time) {
                staged.insert(key, None);
                expected.push(Change::Expiry(key));
            }
        }
    }
    if check_whole(&expected, events, findings)
        && let Some((event, ttl, old)) = mistimed
    {
        let at = event.expires_at;
        let detail = format_args!("expires at {at:?}, with the TTL {ttl:?} and after {old:?}");
        findings.add_at(Kind::RowExpiry, event, detail);
    }
}

fn check_whole(expected: &[Change], events: &[Event], findings: &mut Findings) -> bool {
    let [first, ..] = events else { return false };
    let (id, size, request) = (first.position, expected.len() as u64, request_of(events));
    let is_in_place = |(index, event): (u64, &Event)| {
        event.tx == Transaction { id, index, size }
            && event.position == id + index
            && event.request == if event.is_expiry { JANITOR } else { request }
            && event.committed_at == first.committed_at
    };
    let is_whole = events.iter().map(Change::of).eq(expected.iter().copied())
        && (0..).zip(events).all(is_in_place);
    if !is_whole {
        let detail = format_args!("should give {expected:?}, and gave {events:?}");
        findings.add_at(Kind::Torn, first, detail);
    }
    is_whole
}

/// The janitor may go only by the true time, whatever the broker's clock says.
fn check_expiries(history: &History, events: &[Event], model: &Model, findings: &mut Findings) {
    for event in events {
        let (old, now) = (model.now(event.key), history.true_time(event.committed_at));
        if !old.is_some_and(|old| old.has_expired(now)) {
            findings.add_at(Kind::RowExpiry, event, format_args!("deletes {old:?} by {now}"));
        }
    }
    let expected: Vec<_> = events.iter().map(|event| Change::Expiry(event.key)).collect();
    check_whole(&expected, events, findings);
}

fn check_before(event: &Event, old: Option<Held>, findings: &mut Findings) {
    let is_chained = match event.before {
        Before::None => old.is_none(),
        Before::Disabled | Before::Expired => old.is_some(),
        Before::Present(value) => old.is_some_and(|old| old.row.value == value),
    };
    if !is_chained {
        let detail = format_args!("has the before {:?}, and follows {old:?}", event.before);
        findings.add_at(Kind::Chain, event, detail);
    }
}

fn check_acknowledged(
    history: &History,
    log: &Log,
    applied: &HashMap<u64, Commit>,
    model: &Model,
    findings: &mut Findings,
) {
    for (id, request) in &history.requests {
        let Outcome::Acknowledged(commit) = request.outcome else { continue };
        let found = applied.get(id);
        let is_kept = if commit.changes == 0 {
            // Only deletes of rows that were missing or had expired at that position change nothing.
            let next = log.range(commit.position + 1..).next();
            let by = next.map_or(Timestamp::MAX, |(_, event)| event.committed_at);
            let by = history.true_time(by);
            let is_gone =
                |key| model.at(key, commit.position).is_none_or(|row| row.has_expired(by));
            let mut steps = request.steps.iter();
            found.is_none() && steps.all(|s| s.value.is_none() && is_gone(s.key))
        } else {
            found == Some(&commit)
        };
        if !is_kept {
            let steps = &request.steps;
            let detail =
                format!("request {id} got {commit:?}, and the feed has {found:?}: {steps:?}");
            findings.add(Kind::Lost, detail);
        }
    }
}

fn check_gaps(history: &History, log: &Log, findings: &mut Findings) {
    let events = log.keys().map(|&position| Commit { position, changes: 1 });
    let silent = history.silent.iter().copied().filter(|commit| commit.changes > 0);
    let mut commits: Vec<_> = events.chain(silent).collect();
    commits.sort_by_key(|commit| commit.position);
    let mut last = history.fork;
    for Commit { position, changes } in commits {
        if last + changes != position {
            let detail = format!("position {last} is followed by {changes} that end at {position}");
            findings.add(Kind::Gap, detail);
        }
        last = position;
    }
}

fn check_rows(history: &History, model: &Model, findings: &mut Findings) {
    for &Read { key, row, asked_after } in &history.reads {
        match model.at(key, row.version).filter(|held| held.row == row) {
            None => findings.add(Kind::Read, format!("{key} was read as {row:?}")),
            Some(held)
                if held.has_expired(asked_after)
                    && history.true_time(asked_after) == asked_after =>
            {
                let detail = format!("{key} was read as {held:?} after {asked_after}");
                findings.add(Kind::RowExpiry, detail);
            }
            Some(_) => {}
        }
    }
    for key in model.keys().chain(history.rows.keys().copied()).collect::<BTreeSet<_>>() {
        let (folded, row) = (model.now(key).map(|held| held.row), history.rows.get(&key).copied());
        if folded != row {
            findings
                .add(Kind::Fold, format!("{key} folds to {folded:?}, and the table has {row:?}"));
        }
    }
}
