//! Drives a source: one attempt after another, on a thread of its own.
//!
//! - A source has at most one runner. Once `stop` has returned, the source writes nothing, and has
//!   left no transaction half applied.
//! - Each attempt has its own runtime, so its connections and tasks end with it.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use erstwhile_schemas::{ErrorCode, Problem, SourceKind, SourcePhase, SourceSettings};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::sink::Sink;
use super::source::Source;
use super::{Failure, Link, postgres, replica, scan, secrets};
use crate::Result;
use crate::app::Broker;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// For a check or a removal.
const VISIT_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Runner {
    stop: CancellationToken,
    /// Closes when the thread ends.
    ended: Option<oneshot::Receiver<Infallible>>,
    /// The source is gone, and nothing may start it.
    pub is_deleted: bool,
}

impl Runner {
    /// Starts the source, unless it is paused or failed. Any earlier thread must have been stopped.
    pub fn start(&mut self, broker: &Arc<Broker>, source: &Arc<Source>) -> Result<()> {
        let record = source.record();
        if record.paused || record.failure.is_some() {
            return Ok(());
        }
        self.stop = broker.stopping.child_token();
        source.report(|live| (live.is_active, live.retry) = (true, None));
        let (alive, ended) = oneshot::channel();
        let (tracked, stop) = (broker.sources.threads.token(), self.stop.clone());
        let (shared_broker, shared_source) = (broker.clone(), source.clone());
        let started = spawn(&source.name, move || {
            let _until_the_end = (alive, tracked);
            drive(&shared_broker, &shared_source, &stop);
        });
        match &started {
            Ok(()) => self.ended = Some(ended),
            Err(problem) => source.report(|live| {
                (live.is_active, live.retry) = (false, Some(problem.clone()));
                live.end_attempt();
            }),
        }
        started
    }

    pub async fn stop(&mut self) {
        self.stop.cancel();
        if let Some(ended) = self.ended.take() {
            _ = ended.await;
        }
    }
}

fn spawn(source: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(format!("source-{source}")).spawn(work);
    thread
        .map(drop)
        .map_err(|error| Problem::unavailable(format!("cannot start a thread: {error}")))
}

/// Runs `work` on a new runtime, and drops whatever tasks it leaves.
fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::retry(format!("cannot start: {error}")))?;
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(work)));
    // A stuck name look-up is not waited for.
    runtime.shutdown_background();
    outcome.unwrap_or_else(|_| {
        let detail = "the source met a bug, which the broker's log shows; resume it to try again";
        Err(Failure::Fatal(Problem::unavailable(detail)))
    })
}

fn drive(broker: &Arc<Broker>, source: &Arc<Source>, stop: &CancellationToken) {
    let mut wait = FIRST_WAIT;
    loop {
        source.report(|live| live.phase = Some(SourcePhase::Connecting));
        let failure = match block_on(attempt(broker, source, stop)) {
            Err(failure) if !stop.is_cancelled() => failure,
            _ => break,
        };
        source.report(|live| live.errors += 1);
        let problem = match failure {
            Failure::Retry(problem) => problem,
            Failure::Fatal(problem) => {
                fail(broker, source, problem);
                break;
            }
        };
        let previous = source.live().retry.clone();
        if previous.as_ref() != Some(&problem) {
            tracing::warn!(source = source.name, "retrying: {problem}");
        }
        wait = previous.map_or(FIRST_WAIT, |_| LONGEST_WAIT.min(wait * 2));
        source.report(|live| {
            live.retry = Some(problem);
            live.end_attempt();
        });
        _ = block_on(async {
            let jittered = wait.mul_f64(0.5 + fastrand::f64() / 2.0);
            Ok(timeout(jittered, stop.run_until_cancelled(source.scan_is_wanted())).await)
        });
    }
    source.report(|live| {
        live.is_active = false;
        live.end_attempt();
    });
}

fn fail(broker: &Broker, source: &Source, problem: Problem) {
    tracing::error!(source = source.name, "failed: {problem}");
    if source.save(&broker.store, |record| record.failure = Some(problem.clone())).is_err() {
        // The store takes no more writes, so the broker is about to stop.
        source.report(|live| live.retry = Some(problem));
    }
}

/// It succeeds only by being stopped.
async fn attempt(
    broker: &Arc<Broker>,
    source: &Arc<Source>,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    if stop.is_cancelled() {
        return Ok(());
    }
    let link = Link::new(broker.clone(), source.clone(), source.settings())?.with_secret()?;
    let open = || Sink::open(broker.clone(), source.id, &source.name);
    let Some(sink) = broker.stopping.run_until_cancelled(open()).await else { return Ok(()) };
    let run = async {
        let mut sink = sink?;
        match link.settings().kind {
            SourceKind::Postgres => Box::pin(postgres::run(&link, &mut sink)).await,
            SourceKind::Scan => Box::pin(scan::run(&link, &mut sink)).await,
            _ => Box::pin(replica::run(&link, &mut sink)).await,
        }
    };
    let outcome = stop.run_until_cancelled(run).await;
    // Opening a sink settles what the last one left. If this cannot, the next attempt does.
    broker.stopping.run_until_cancelled(open()).await;
    outcome.transpose().map(drop).map_err(|failure| scrubbed(failure, &link))
}

fn scrubbed(mut failure: Failure, link: &Link) -> Failure {
    let (Failure::Retry(problem) | Failure::Fatal(problem)) = &mut failure;
    if let Some(secret) = link.secret() {
        secrets::scrub(problem, secret, link.url().as_str());
    }
    failure
}

/// A short call on a source's server.
#[derive(Clone, Copy)]
pub enum Visit {
    Check,
    Remove,
}

impl Visit {
    pub async fn make(
        self,
        broker: &Arc<Broker>,
        source: &Arc<Source>,
        settings: SourceSettings,
    ) -> Result<()> {
        let (reply, replied) = oneshot::channel();
        let (shared_broker, shared_source) = (broker.clone(), source.clone());
        spawn(&source.name, move || {
            _ = reply.send(block_on(async {
                let link = Link::new(shared_broker, shared_source, settings)?.with_secret()?;
                let outcome = timeout(VISIT_WAIT, Box::pin(self.call(&link))).await;
                let silent = |_| Failure::retry(no_answer(link.url().as_str()));
                outcome.map_err(silent)?.map_err(|failure| scrubbed(failure, &link))
            }));
        })?;
        // The second limit is for a thread that is stuck in a call that blocks.
        let replied = timeout(VISIT_WAIT + Duration::from_secs(1), replied);
        match broker.stopping.run_until_cancelled(replied).await {
            Some(Ok(Ok(outcome))) => outcome.map_err(|failure| as_reply(failure.problem())),
            Some(_) => Err(Problem::unavailable(no_answer("the source"))),
            None => Err(Problem::unavailable("the broker is stopping")),
        }
    }

    async fn call(self, link: &Link) -> Result<(), Failure> {
        match (self, link.settings().kind) {
            (Self::Check, SourceKind::Postgres) => postgres::check(link).await,
            (Self::Check, SourceKind::Scan) => scan::check(link).await,
            (Self::Check, _) => replica::check(link).await,
            (Self::Remove, SourceKind::Postgres) => postgres::remove(link).await,
            (Self::Remove, SourceKind::Scan) => scan::remove(link).await,
            (Self::Remove, _) => replica::remove(link).await,
        }
    }
}

/// As a reply, a 401 or a 403 would speak of the caller's own token, and not of the source's.
fn as_reply(problem: &Problem) -> Problem {
    match problem.code {
        ErrorCode::Unauthorized | ErrorCode::Forbidden => Problem::invalid(&problem.detail),
        _ => problem.clone(),
    }
}

fn no_answer(who: &str) -> String {
    format!("{who} did not answer within {VISIT_WAIT:?}; check the address, and any firewall")
}
