//! One source: what is stored of it, and what its runner has reported.

use std::collections::VecDeque;
use std::time::Duration;

use erstwhile_schemas::{
    ErrorCode, Problem, ScanReport, SourceKind, SourcePhase, SourceSettings, SourceState,
    TableState, TableStatus,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};

use super::runner::Runner;
use super::{ScanRequest, secrets};
use crate::Result;
use crate::clock::seconds_between;
use crate::store::{SourceRecord, Store};

const MAX_SCAN_REQUESTS: usize = 16;
const SCAN_WAIT: Duration = Duration::from_hours(6);

pub struct Source {
    pub name: String,
    pub id: u64,
    record: RwLock<SourceRecord>,
    /// Held while the record is written, so that readers do not wait for the disk.
    saving: Mutex<()>,
    live: watch::Sender<Live>,
    /// Whoever holds this may start, stop, change or delete the source.
    pub(super) runner: tokio::sync::Mutex<Runner>,
}

/// What is known only while the broker runs.
#[derive(Default)]
pub(super) struct Live {
    /// It has a runner, which will see a request for a scan.
    pub is_active: bool,
    pub phase: Option<SourcePhase>,
    /// Why the last attempt ended, until another is healthy.
    pub retry: Option<Problem>,
    pub hold: Option<Problem>,
    pub lag_bytes: Option<u64>,
    pub last_scan: Option<ScanReport>,
    pub scans: u64,
    pub errors: u64,
    attempts_ended: u64,
    scan_requests: VecDeque<ScanRequest>,
}

impl Live {
    /// Lets go of those who wait for a scan. They are told how the source then stands.
    pub fn end_attempt(&mut self) {
        (self.phase, self.lag_bytes) = (None, None);
        self.attempts_ended += 1;
        self.scan_requests.clear();
    }
}

impl Source {
    pub(super) fn new(record: SourceRecord) -> Self {
        Self {
            name: record.name.clone(),
            id: record.id,
            record: RwLock::new(record),
            saving: Mutex::default(),
            live: watch::Sender::default(),
            runner: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn record(&self) -> SourceRecord {
        self.record.read().clone()
    }

    pub(super) fn settings(&self) -> SourceSettings {
        self.record.read().settings()
    }

    /// Changes the record, on disk first.
    pub(super) fn save(&self, store: &Store, change: impl FnOnce(&mut SourceRecord)) -> Result<()> {
        let _one_at_a_time = self.saving.lock();
        let mut record = self.record();
        change(&mut record);
        store.save_source(&record)?;
        *self.record.write() = record;
        Ok(())
    }

    pub(super) fn report(&self, change: impl FnOnce(&mut Live)) {
        self.live.send_modify(change);
    }

    pub(super) fn live(&self) -> watch::Ref<'_, Live> {
        self.live.borrow()
    }

    async fn until(&self, holds: impl FnMut(&Live) -> bool) {
        // The sender is in `self`, so this cannot fail.
        _ = self.live.subscribe().wait_for(holds).await;
    }

    /// The attempts that have failed, and the scans that were applied, since the broker started.
    pub fn errors_and_scans(&self) -> (u64, u64) {
        let live = self.live();
        (live.errors, live.scans)
    }

    fn state(&self) -> (SourceState, Option<Problem>) {
        let SourceRecord { paused, failure, .. } = self.record();
        let live = self.live();
        match (failure, &live.retry, &live.hold) {
            (Some(problem), ..) => (SourceState::Failed, Some(problem)),
            _ if paused => (SourceState::Paused, None),
            (_, Some(problem), _) => (SourceState::Retrying, Some(problem.clone())),
            (.., Some(problem)) => (SourceState::Held, Some(problem.clone())),
            _ => (SourceState::Running, None),
        }
    }

    /// Whether it has a runner that has met no error.
    pub(super) fn is_at_work(&self) -> bool {
        let is_active = self.live().is_active;
        is_active && matches!(self.state().0, SourceState::Running | SourceState::Held)
    }

    /// As the API shows it.
    pub fn status(&self, store: &Store) -> erstwhile_schemas::Source {
        let (state, error) = self.state();
        let settings = secrets::masked(self.settings());
        let mut status = erstwhile_schemas::Source::new(self.name.clone(), settings, state);
        status.error = error;
        status.complete_through = store.source_state(self.id).complete_through;
        status.lag_seconds =
            status.complete_through.map(|time| seconds_between(time, store.clock.now()).max(0.0));
        let live = self.live();
        (status.phase, status.lag_bytes) = (live.phase, live.lag_bytes);
        status.last_scan = live.last_scan;
        let catalog = store.catalog();
        let copies = status.settings.tables.iter().filter(|it| catalog.find(&it.to).is_some());
        let is_whole = status.complete_through.is_some();
        let state = if is_whole { TableState::Running } else { TableState::Copying };
        status.table_states =
            copies.map(|it| TableStatus::new(it.to.clone(), it.from.clone(), state)).collect();
        status
    }
}

/// Scans that an operator asks for.
impl Source {
    /// Waits for a scan that begins after this call.
    pub async fn scan(&self, accept_deletes: bool) -> Result<ScanReport> {
        let kind = self.settings().kind;
        if kind != SourceKind::Scan {
            return Err(Problem::conflict(format!(
                "the source {} is of the kind `{kind}`, which does not scan; to compare whole \
                 tables, resume it with `resync`",
                self.name
            )));
        }
        let (reply, replied) = oneshot::channel();
        let (mut attempt, mut is_full) = (None, false);
        self.report(|live| {
            live.scan_requests.retain(|request| !request.reply.is_closed());
            is_full = live.scan_requests.len() >= MAX_SCAN_REQUESTS;
            if live.is_active && !is_full {
                live.scan_requests.push_back(ScanRequest { accept_deletes, reply });
                attempt = Some(live.attempts_ended);
            }
        });
        if is_full {
            let detail = format!("{MAX_SCAN_REQUESTS} scans are waiting already; try again later");
            return Err(Problem::new(ErrorCode::Overloaded, detail));
        }
        let attempt = attempt.ok_or_else(|| self.why_no_scan())?;
        let outcome = async {
            if let Ok(outcome) = replied.await {
                return outcome;
            }
            self.until(|live| live.attempts_ended > attempt).await;
            Err(self.state().1.unwrap_or_else(|| self.why_no_scan()))
        };
        tokio::time::timeout(SCAN_WAIT, outcome).await.unwrap_or_else(|_| {
            let detail = "the scan has not ended in 6 hours; `last_scan` will show when it has";
            Err(Problem::new(ErrorCode::OutcomeUnknown, detail))
        })
    }

    fn why_no_scan(&self) -> Problem {
        let name = &self.name;
        match self.state() {
            (SourceState::Paused, _) => {
                Problem::conflict(format!("the source {name} is paused; resume it first"))
            }
            (SourceState::Failed, Some(Problem { detail, .. })) => Problem::conflict(format!(
                "the source {name} has failed ({detail}); mend that and resume it first"
            )),
            _ => Problem::unavailable(format!("the source {name} was stopped before it scanned")),
        }
    }

    /// One whose caller has left is void, so that no forgotten `accept_deletes` is acted on.
    pub(super) fn take_scan_request(&self) -> Option<ScanRequest> {
        let mut taken = None;
        self.live.send_if_modified(|live| {
            live.scan_requests.retain(|request| !request.reply.is_closed());
            taken = live.scan_requests.pop_front();
            false
        });
        taken
    }

    pub(super) async fn scan_is_wanted(&self) {
        self.until(|live| !live.scan_requests.is_empty()).await;
    }

    pub(super) async fn next_scan_request(&self) -> ScanRequest {
        loop {
            self.scan_is_wanted().await;
            if let Some(request) = self.take_scan_request() {
                return request;
            }
        }
    }
}
