//! What a kind of source is told, and how it reports back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use erstwhile_schemas::{Problem, ScanReport, SourcePhase, SourceSettings, SourceTable};
use tokio::sync::oneshot;
use url::Url;

use super::Failure;
use super::address::{self, Address, Remote};
use super::secrets;
use super::settings::DEFAULT_EVERY;
use super::source::Source;
use crate::Result;
use crate::app::Broker;

/// One check, attempt or removal of a source. Its settings do not change while it lasts.
pub struct Link {
    broker: Arc<Broker>,
    source: Arc<Source>,
    settings: SourceSettings,
    address: Address,
    secret: Option<String>,
}

/// A `POST …/scan` that waits. If it is dropped, its caller gets the failure that ends the attempt.
pub struct ScanRequest {
    /// The scan is applied however much it deletes.
    pub accept_deletes: bool,
    pub(super) reply: oneshot::Sender<Result<ScanReport>>,
}

impl ScanRequest {
    /// Answers with what was given to [`Link::scanned`], or to [`Link::hold`].
    pub fn reply(self, outcome: Result<ScanReport>) {
        // The caller may have left.
        let _ = self.reply.send(outcome);
    }
}

/// What to do.
impl Link {
    /// One that has no secret yet.
    pub(super) fn new(
        broker: Arc<Broker>,
        source: Arc<Source>,
        settings: SourceSettings,
    ) -> Result<Self> {
        let address = Address::parse(settings.kind, &settings.url)?;
        Ok(Self { broker, source, settings, address, secret: None })
    }

    /// Reads a named secret anew, so that the next attempt follows a changed file.
    pub(super) fn with_secret(self) -> Result<Self> {
        let secret = secrets::resolve(&self.settings, &self.address, &self.broker.config)?;
        Ok(Self { secret, ..self })
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// Unique in this store to this creation of the source. It is the same in `check` and `run`.
    pub fn id(&self) -> u64 {
        self.source.id
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub(super) fn settings(&self) -> &SourceSettings {
        &self.settings
    }

    /// Each has its `to` filled in. A later `PUT` may add tables, and never alters or removes one.
    pub fn tables(&self) -> &[SourceTable] {
        &self.settings.tables
    }

    /// In `check`, whether this `PUT` adds tables to a source that exists. A kind that cannot load
    /// them answers `conflict`.
    pub fn adds_tables(&self) -> bool {
        self.source.settings().tables.len() < self.settings.tables.len()
    }

    /// The time from the end of one scan to the next.
    pub fn every(&self) -> Duration {
        self.settings.every.unwrap_or(DEFAULT_EVERY).into()
    }

    pub fn remote(&self) -> Remote {
        self.address.remote
    }

    /// The URL with its user and its options, and without its password, so it may be shown. Its
    /// scheme is `postgres`, `postgresql`, `mysql`, `sqlite`, `http` or `https`.
    pub fn url(&self) -> &Url {
        &self.address.url
    }

    /// The password or token, decoded, wherever it was given.
    pub fn secret(&self) -> Option<&str> {
        self.secret.as_deref()
    }

    /// The real path of a SQLite file that exists and lies under `--sqlite-dir`. Links can change,
    /// so ask before each opening.
    pub fn sqlite_path(&self) -> Result<PathBuf, Failure> {
        address::sqlite_path(&self.settings.url, self.broker.config.sqlite_dir.as_deref())
    }

    /// Whether an operator resumed with `resync`. It stays so, across restarts, until
    /// [`Self::resynced`].
    pub fn wants_resync(&self) -> bool {
        self.source.record().resync
    }

    /// Waits for a `POST …/scan`, which a scan that begins afterwards must answer. It is safe to
    /// cancel.
    pub async fn scan_request(&self) -> ScanRequest {
        self.source.next_scan_request().await
    }

    /// A `POST …/scan` that is waiting already.
    pub fn waiting_scan_request(&self) -> Option<ScanRequest> {
        self.source.take_scan_request()
    }
}

/// How it is going. `complete_through`, and the lag in seconds, come from the sink.
impl Link {
    /// The attempt is doing its work: `retrying` ends, and the back-off starts over. Call it once
    /// past whatever could fail each time, not on connecting.
    pub fn healthy(&self) {
        self.source.report(|live| live.retry = None);
    }

    pub fn set_phase(&self, phase: SourcePhase) {
        self.source.report(|live| live.phase = Some(phase));
    }

    /// How much of the server's log is not yet confirmed.
    pub fn set_lag_bytes(&self, bytes: u64) {
        self.source.report(|live| live.lag_bytes = Some(bytes));
    }

    /// A scan is applied and synced. That is healthy, and ends a hold.
    pub fn scanned(&self, report: ScanReport) {
        self.source.report(|live| {
            (live.last_scan, live.hold, live.retry) = (Some(report), None, None);
            live.scans += 1;
        });
    }

    /// A scan was not applied, for the `conflict` given. The source is `held` until one is.
    pub fn hold(&self, why: Problem) {
        tracing::warn!(source = self.name(), "{}", why.detail);
        self.source.report(|live| (live.hold, live.retry) = (Some(why), None));
    }

    /// The resync that was asked for is applied and synced.
    pub fn resynced(&self) -> Result<()> {
        self.source.save(&self.broker.store, |record| record.resync = false)
    }
}

impl From<&SourceTable> for super::sink::Mapping {
    fn from(table: &SourceTable) -> Self {
        use erstwhile_schemas::SourceHistory;

        use super::sink::HistoryMode;
        let history = match table.history {
            SourceHistory::Target => HistoryMode::Target,
            SourceHistory::Source => HistoryMode::Source,
            _ => HistoryMode::None,
        };
        Self { to: table.to.clone(), before_images: table.before_images, history }
    }
}
