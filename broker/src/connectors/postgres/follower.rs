//! Applies the stream's transactions, and between them all that goes on beside it.
//!
//! - The slot is confirmed only as far as the pipeline has synced.
//! - `complete_through` is the time of a probe that the stream has passed. So it also moves while
//!   the tables are idle, and never passes DDL that has not been taken in.

use std::collections::HashSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Position;
use super::connection::Dialer;
use super::error::malformed;
use super::note::checksum;
use super::pgoutput::{Announcement, Message, Value};
use super::probe::{Probe, Prober};
use super::reads::{RETRY_SOON, Reads, Streamed};
use super::slot::Lsn;
use super::stream::Stream;
use super::tables::{Decoding, Tables};
use super::visibility::precedes;
use crate::ingest::{Cell, Change, Context, Failure, Ingest, Row, TxInfo};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// However large the catalog is, probes take no more than one part in so many of the time.
const PROBE_SHARE: u32 = 20;
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// A transaction is streamed a moment before others see it, or until a synchronous standby has it.
const VISIBILITY_PATIENCE: Duration = Duration::from_secs(2);
const VISIBILITY_POLL: Duration = Duration::from_millis(2);
/// A statement on the publication gives way to the application's locks. Autovacuum gives way to it
/// after a second.
const UPKEEP_LOCK_TIMEOUTS: [&str; 2] = ["20ms", "1500ms"];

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
                keep_up(&sessions.dialer, statements).await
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

    /// Has the latest probe be one that sees the transaction `xid`.
    async fn see(&mut self, xid: u32) -> Result<(), Failure> {
        let (deadline, mut pause) = (Instant::now() + VISIBILITY_PATIENCE, Duration::ZERO);
        while !self.latest.moment.snapshot.sees(xid) && Instant::now() < deadline {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            pause = VISIBILITY_POLL.max(pause * 2);
            self.probe().await?;
            self.confirm()?;
        }
        Ok(())
    }

    async fn apply(
        &mut self,
        message: Message<'_>,
        cut_bytes: Option<usize>,
    ) -> Result<(), Failure> {
        let just_announced = self.just_announced.take();
        match message {
            Message::Passed(lsn) => {
                self.just_announced = just_announced;
                if self.xid.is_none() {
                    self.streamed.lsn = self.streamed.lsn.max(lsn);
                    self.is_turn_due = true;
                }
            }
            Message::Other => self.just_announced = just_announced,
            Message::Begin { xid, committed_at } => {
                self.xid = Some(xid);
                self.newest_xid = self.newest_xid.filter(|it| precedes(xid, *it)).or(self.xid);
                self.ingest
                    .begin(TxInfo { source_committed_at: Some(committed_at), ..TxInfo::default() });
            }
            Message::Commit { end } => {
                (self.position.lsn, self.position.xid, self.streamed.lsn) =
                    (end, self.xid.take(), end);
                self.streamed.recent.extend(self.position.xid);
                self.ingest.commit(&self.position, None).await?;
            }
            Message::Relation(announcement) => self.note_announcement(announcement, just_announced),
            Message::Row { oid, old, new, is_old_whole, is_update } => {
                if self.prepare(oid).await? {
                    self.decode(oid, old.as_deref(), new.as_deref(), is_old_whole, cut_bytes)
                        .await?;
                    let (has_old, has_new) = (old.is_some(), new.is_some());
                    self.push(oid, |old, new| match () {
                        () if is_update => Change::Update { old: has_old.then_some(old), new },
                        () if has_new => Change::Insert(new),
                        () => Change::Delete(old),
                    })
                    .await?;
                }
            }
            Message::Truncate(oids) => {
                for oid in oids {
                    if self.prepare(oid).await? {
                        self.push(oid, |_, _| Change::Truncate).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// A partition is announced right after the table that it is published as.
    fn note_announcement(&mut self, announcement: Announcement, after: Option<u32>) {
        let oid = announcement.oid;
        let is_partitioned =
            |root: &u32| self.latest.catalog.table(*root).is_some_and(|it| it.relation.kind == 'p');
        let root = after.filter(|root| {
            *root != oid && is_partitioned(root) && !self.tables.followed.contains_key(&oid)
        });
        if let Some(root) = root.and_then(|root| self.announcements.get_mut(&root)) {
            return root.partitions.push(oid);
        }
        self.tables.followed.entry(oid).and_modify(|table| {
            table.decoding = None;
            table.is_retired &= !std::mem::take(&mut table.lacks_key);
        });
        self.announcements.insert(oid, announcement);
        self.just_announced = Some(oid);
    }

    /// Whether a copy takes the table's changes, in the shape that they now have.
    async fn prepare(&mut self, oid: u32) -> Result<bool, Failure> {
        let Some(table) = self.tables.followed.get_mut(&oid).filter(|it| !it.is_retired) else {
            return Ok(false);
        };
        table.is_written = true;
        if table.decoding.is_some() {
            return Ok(true);
        }
        let xid = self.xid.ok_or_else(|| malformed("a change outside any transaction"))?;
        self.see(xid).await?;
        let message = self
            .announcements
            .get_mut(&oid)
            .ok_or_else(|| malformed("a row before its columns"))?;
        self.tables
            .announce(
                self.ingest,
                &mut self.prober,
                &self.latest.catalog,
                message,
                xid,
                self.newest_xid.unwrap_or(xid),
            )
            .await?;
        message.partitions.clear();
        Ok(self.tables.followed.get(&oid).is_some_and(|it| !it.is_retired))
    }

    /// Fills the old row and the new one.
    async fn decode(
        &mut self,
        oid: u32,
        old: Option<&[Value<'_>]>,
        new: Option<&[Value<'_>]>,
        is_old_whole: bool,
        cut_bytes: Option<usize>,
    ) -> Result<(), Failure> {
        let Some(decoding) = self.tables.followed.get(&oid).and_then(|it| it.decoding.as_ref())
        else {
            return Ok(());
        };
        let is_old_whole = decoding.has_whole_rows.unwrap_or(is_old_whole);
        old.iter()
            .try_for_each(|old| fill(&mut self.old, decoding, old, is_old_whole, cut_bytes))?;
        new.iter().try_for_each(|new| fill(&mut self.new, decoding, new, true, cut_bytes))?;
        let unmet = |(place, number, labels): &(usize, u16, HashSet<u32>)| match new?.get(*place)? {
            Value::Text(label) if !labels.contains(&checksum(label)) => Some((*number, *label)),
            _ => None,
        };
        for (number, label) in decoding.enums.iter().filter_map(unmet).collect::<Vec<_>>() {
            self.see(self.xid.unwrap_or_default()).await?;
            self.tables.meet_label(self.ingest, &self.latest.catalog, oid, number, label)?;
        }
        Ok(())
    }

    /// `change` is given the old row and the new one.
    async fn push(
        &mut self,
        oid: u32,
        change: impl for<'r> FnOnce(&'r Row, &'r Row) -> Change<&'r Row>,
    ) -> Result<(), Failure> {
        let Some(copy) = self.tables.followed.get(&oid).map(|table| table.copy) else {
            return Ok(());
        };
        let change = change(&self.old, &self.new);
        match self.xid.is_some_and(|xid| self.reads.has_read(oid, xid)) {
            true => Ok(self.ingest.push_ahead(copy, change).await?),
            false => Ok(self.ingest.push(copy, change).await?),
        }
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

/// A row that is not `whole` has only the columns of the replica identity.
fn fill(
    row: &mut Row,
    decoding: &Decoding,
    values: &[Value<'_>],
    is_whole: bool,
    cut_bytes: Option<usize>,
) -> Result<(), Failure> {
    if values.len() > decoding.forms.len()
        || (values.len() < decoding.forms.len() && cut_bytes.is_none())
    {
        return Err(malformed("a row with other columns than it announced"));
    }
    row.clear();
    // If the cut came before this row, nothing is known of its size.
    row.cut_bytes = cut_bytes.filter(|_| (1..decoding.forms.len()).contains(&values.len()));
    for (place, form) in decoding.forms.iter().enumerate() {
        match values.get(place).filter(|_| is_whole || decoding.identifies[place]) {
            Some(Value::Text(text)) => form.push(row, Some(text)),
            Some(Value::Null) => row.push(Cell::Null),
            Some(Value::Unchanged) => row.push(Cell::Unchanged),
            None => row.push(Cell::Unknown),
        }
    }
    Ok(())
}

/// Runs each of `statements`, and tells whether any succeeded. Those that fail are planned again.
async fn keep_up(dialer: &Dialer, mut statements: Vec<String>) -> bool {
    let Ok(mut connection) = dialer.pinned(false).await else { return false };
    let count = statements.len();
    for lock_timeout in UPKEEP_LOCK_TIMEOUTS {
        let mut failed = Vec::new();
        for statement in statements {
            if let Err(error) = connection
                .query(&format!("SET LOCAL lock_timeout = '{lock_timeout}'; {statement}"))
                .await
            {
                tracing::debug!(
                    statement,
                    "cannot alter the publication yet: {}",
                    Failure::from(error).problem()
                );
                failed.push(statement);
            }
        }
        statements = failed;
        // The tables that are published need not wait for those that are locked.
        if statements.len() < count {
            break;
        }
    }
    connection.close().await;
    statements.len() < count
}
