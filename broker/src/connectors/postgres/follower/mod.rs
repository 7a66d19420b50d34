//! Applies the stream's transactions, and between them all that goes on beside it.
//!
//! - The slot is confirmed only as far as the pipeline has synced.
//! - `complete_through` is the time of a probe that the stream has passed. So it also moves while
//!   the tables are idle, and never passes DDL that has not been taken in.

mod messages;
mod upkeep;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Position;
use super::connection::Dialer;
use super::pgoutput::{Announcement, Message};
use super::probe::{Probe, Prober};
use super::reads::{RETRY_SOON, Reads, Streamed};
use super::slot::Lsn;
use super::stream::Stream;
use super::tables::Tables;
use crate::ingest::{Context, Failure, Ingest, Row};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// However large the catalog is, probes take no more than one part in so many of the time.
const PROBE_SHARE: u32 = 20;
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Follower<'a> {
    context: &'a Context,
    ingest: &'a mut Ingest,
    stream: Stream,
    prober: Prober,
    position: Position,
    began_at: Lsn,
    streamed: Streamed,
    tables: Tables,
    reads: Reads,
    /// The last `Relation` message of each table, and the table of the last message if it was one.
    announcements: HashMap<u32, Announcement>,
    just_announced: Option<u32>,
    /// The transaction that is open.
    xid: Option<u32>,
    /// The highest id of the transactions that were streamed.
    newest_xid: Option<u32>,
    old: Row,
    new: Row,
    latest: Probe,
    /// The oldest probe that the stream has yet to pass.
    awaited: Option<Probe>,
    next_probe: Instant,
    /// When there is next something to do between transactions, if nothing comes before.
    next_turn: Instant,
    is_turn_due: bool,
    /// The server has reported its position. It does so after each transaction, so one turn answers
    /// all the reports that have arrived.
    has_moved: bool,
    has_caught_up: bool,
    /// Alters our publication, and tells whether any statement succeeded.
    upkeep: Option<AbortOnDropHandle<bool>>,
}

/// Why the follower has stopped, when nothing has gone wrong with the connection.
pub struct PublicationReplaced;

impl<'a> Follower<'a> {
    pub async fn new(
        context: &'a Context,
        ingest: &'a mut Ingest,
        dialer: Dialer,
        mut prober: Prober,
        stream: Stream,
        position: Position,
    ) -> Result<Self, Failure> {
        let latest = prober.take(context, ingest).await?;
        Ok(Self {
            tables: Tables::load(ingest, position.id_base()),
            streamed: Streamed::new(position.lsn, position.xid),
            began_at: position.lsn,
            reads: Reads::new(dialer),
            announcements: HashMap::default(),
            just_announced: None,
            xid: None,
            newest_xid: position.xid,
            old: Row::default(),
            new: Row::default(),
            awaited: Some(latest.clone()),
            next_probe: Instant::now() + PROBE_INTERVAL,
            next_turn: Instant::now(),
            is_turn_due: true,
            has_moved: false,
            has_caught_up: false,
            upkeep: None,
            context,
            ingest,
            stream,
            prober,
            position,
            latest,
        })
    }

    pub async fn follow(mut self) -> Result<PublicationReplaced, Failure> {
        let Err(stop) = self.run().await;
        match stop {
            Stop::Replaced => Ok(PublicationReplaced),
            Stop::Failed(failure) => Err(failure),
        }
    }

    async fn run(&mut self) -> Result<Infallible, Stop> {
        loop {
            if self.is_turn_due && self.xid.is_none() {
                self.take_turn().await?;
            }
            if let Some((data, cut_bytes)) = self.stream.buffered()? {
                self.apply(Message::parse(&data, cut_bytes.is_some())?, cut_bytes).await?;
                continue;
            }
            if std::mem::take(&mut self.has_moved) {
                self.is_turn_due = true;
                continue;
            }
            let narrows_at = self.awaited.as_ref().and_then(|it| it.moment.narrows_at());
            let next_probe = [narrows_at, self.reads.narrows_at()]
                .into_iter()
                .flatten()
                .fold(self.next_probe, Instant::min);
            if Instant::now() >= next_probe {
                self.probe().await?;
                self.confirm()?;
            } else {
                let deadline =
                    if self.xid.is_some() { next_probe } else { next_probe.min(self.next_turn) };
                self.stream.wait(deadline, &self.reads.sessions.reported).await?;
            }
            self.is_turn_due = true;
        }
    }

    /// Does a short step of everything that is not the stream.
    async fn take_turn(&mut self) -> Result<(), Stop> {
        self.is_turn_due = false;
        self.position.lsn = self.streamed.lsn;
        if let Some(probe) = self.awaited.take_if(|probe| self.streamed.has_passed(&probe.moment)) {
            self.catch_up(probe).await?;
        }
        if let Some(upkeep) = self.upkeep.take_if(|task| task.is_finished())
            && upkeep.await.unwrap_or(false)
        {
            self.next_probe = Instant::now();
        }
        if !self.ingest.is_comparing()
            && !self.ingest.has_work()
            && self.upkeep.is_none()
            && self.has_caught_up
        {
            self.next_turn = self.next_probe;
            return Ok(());
        }
        self.ingest.pass(&self.position)?;
        let has_applied = self.reads.collect(self.ingest, &mut self.streamed).await?;
        let has_worked = self.ingest.work().await?;
        let is_waiting = self.reads.start(
            self.ingest,
            &self.tables,
            &self.prober,
            &self.latest.catalog.publication,
        );
        if has_worked && !self.ingest.has_work() && !self.ingest.is_comparing() {
            // So that `complete_through` moves at once.
            self.next_probe = Instant::now();
        }
        self.next_turn = match () {
            () if has_applied || has_worked => Instant::now(),
            () if is_waiting || self.upkeep.is_some() => Instant::now() + RETRY_SOON / 4,
            () => self.next_probe,
        };
        self.report().await?;
        Ok(())
    }

    async fn report(&mut self) -> Result<(), Failure> {
        self.context.set_phase(self.ingest.phase());
        if self.has_caught_up && !self.context.is_settled() && self.ingest.is_settled() {
            self.ingest.flush().await?;
            self.context.settled();
        }
        Ok(())
    }

    /// Takes in the catalog of a probe that the stream has passed.
    async fn catch_up(&mut self, probe: Probe) -> Result<(), Stop> {
        let publication = &probe.catalog.publication;
        if !self.position.is_of(publication) || publication.fault().is_some() {
            return Err(Stop::Replaced);
        }
        self.ingest.pass(&self.position)?;
        self.ingest.caught_up(self.context).await?;
        let is_whole = self
            .tables
            .review(self.ingest, &mut self.prober, &probe.catalog, &self.latest.catalog)
            .await?;
        self.ingest.advance(&self.position, is_whole.then_some(probe.time)).await?;
        self.has_caught_up |= is_whole;
        self.context.healthy();
        if self.latest.began > probe.began {
            self.awaited = Some(self.latest.clone());
            self.is_turn_due = true;
        }
        if self.upkeep.is_none() && !self.tables.upkeep.is_empty() {
            let (sessions, statements) = (self.reads.sessions.clone(), self.tables.upkeep.clone());
            self.upkeep = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                upkeep::keep_up(&sessions.dialer, statements).await
            })));
        }
        if !self.ingest.is_comparing() {
            self.reads.rest().await;
        }
        Ok(self.report().await?)
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        let probe = self.prober.take(self.context, self.ingest).await?;
        let is_same = Rc::ptr_eq(&probe.catalog, &self.latest.catalog);
        let pause = if is_same { probe.began.elapsed() * PROBE_SHARE } else { Duration::ZERO };
        self.next_probe = Instant::now() + pause.clamp(PROBE_INTERVAL, MAX_PROBE_INTERVAL);
        self.streamed.recent.retain(|xid| !probe.moment.snapshot.sees(*xid));
        for moment in self.reads.moments().chain(self.awaited.as_mut().map(|it| &mut it.moment)) {
            moment.narrow(probe.moment.flushed, probe.began);
        }
        self.awaited.get_or_insert_with(|| probe.clone());
        self.latest = probe;
        self.stream.ask_position();
        Ok(())
    }

    fn confirm(&mut self) -> Result<(), Failure> {
        if let Some(Position { lsn: synced, .. }) = self.ingest.position()? {
            self.stream.confirm(synced);
            self.context.set_lag_bytes(self.latest.moment.flushed.0.saturating_sub(synced.0));
            // A long backlog passes no probe, and is no fault.
            if synced > self.began_at {
                self.context.healthy();
            }
        }
        Ok(())
    }
}

enum Stop {
    Replaced,
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
