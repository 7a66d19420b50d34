//! Applies the stream's transactions.
//!
//! - The slot is confirmed only as far as the sink has synced.
//! - `complete_through` is the time of a probe that the stream has passed, and that found the
//!   tables as they were last read. So it also moves while they are idle.

use std::collections::HashSet;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::Instant;

use super::catalog;
use super::changes::{Buffers, Followed};
use super::connection::Connection;
use super::layout::Layout;
use super::overlaps::Overlaps;
use super::pgoutput::{Message, SentColumn};
use super::prerequisites::Checked;
use super::probe::Probe;
use super::progress::{Basis, Progress};
use super::slot::Lsn;
use super::stream::Stream;
use crate::sources::sink::{Change, Sink, TxInfo};
use crate::sources::{Failure, Link};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// However many tables there are, probes take no more than one part in so many of the time.
const PROBE_SHARE: u32 = 20;
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Follower<'a> {
    link: &'a Link,
    sink: &'a mut Sink,
    checked: &'a Checked,
    control: Connection,
    stream: Stream,
    began_at: Lsn,
    lsn: Lsn,
    basis: Basis,
    basis_json: Box<RawValue>,
    /// By oid. Changes of other tables are dropped.
    tables: HashMap<u32, Followed>,
    buffers: Buffers,
    overlaps: Overlaps,
    /// A partitioned table that was just announced, with its partitions. The one that changed comes
    /// next, unless this was for a `TRUNCATE`, which calls for a comparison anyway.
    root: Option<(u32, &'a HashSet<u32>)>,
    /// Within a transaction, whether it has changed our tables.
    open: Option<bool>,
    /// The oldest probe that the stream has yet to pass.
    awaited: Option<Probe>,
    next_probe: Instant,
}

impl<'a> Follower<'a> {
    pub fn new(
        link: &'a Link,
        sink: &'a mut Sink,
        checked: &'a Checked,
        (control, stream): (Connection, Stream),
        Progress { lsn, basis }: Progress,
    ) -> Result<Self, Failure> {
        Ok(Self {
            link,
            sink,
            checked,
            control,
            stream,
            began_at: lsn,
            lsn,
            basis_json: json(&basis)?,
            basis,
            tables: HashMap::default(),
            buffers: Buffers::default(),
            overlaps: Overlaps::default(),
            root: None,
            open: None,
            awaited: None,
            next_probe: Instant::now(),
        })
    }

    /// Follows until the stream is no longer enough. Returns the places of the tables to read
    /// again, or `None` if the publication has changed.
    pub async fn follow(&mut self) -> Result<Option<Vec<usize>>, Failure> {
        loop {
            let lsn = self.lsn;
            if let Some(probe) =
                self.awaited.take_if(|probe| self.open.is_none() && probe.lsn <= lsn)
            {
                if !probe.has_publication_of(&self.basis) {
                    return Ok(None);
                }
                let stale = probe.stale_tables(self.link, self.sink, &self.basis);
                if !stale.is_empty() {
                    return Ok(Some(stale));
                }
                let progress = Progress { lsn, basis: &*self.basis_json };
                self.sink.advance(&progress, Some(probe.time)).await?;
                self.link.healthy();
            }
            match self.stream.buffered()? {
                Some(data) => self.apply(Message::parse(&data)?).await?,
                None => self.wait().await?,
            }
        }
    }

    /// Applies what committed before `end`, and nothing later.
    pub async fn finish_at(mut self, end: Lsn) -> Result<Basis, Failure> {
        while self.open.is_some() || self.lsn < end {
            let Some(data) = self.stream.buffered()? else {
                self.wait().await?;
                continue;
            };
            match Message::parse(&data)? {
                Message::Begin { commit, .. } if commit >= end => break,
                message => self.apply(message).await?,
            }
        }
        self.control.close().await;
        Ok(self.basis)
    }

    async fn wait(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        if began < self.next_probe {
            return self.stream.wait(self.next_probe).await;
        }
        let probe = Probe::take(self.link, &mut self.control, &self.checked.publication).await?;
        let pause = (began.elapsed() * PROBE_SHARE).clamp(PROBE_INTERVAL, MAX_PROBE_INTERVAL);
        self.next_probe = Instant::now() + pause;
        if let Some(Progress { lsn: synced, .. }) = self.sink.progress::<Progress>()? {
            self.stream.confirm(synced);
            self.link.set_lag_bytes(probe.lsn.0.saturating_sub(synced.0));
            // A long backlog passes no probe, and is no fault.
            if synced > self.began_at
                && probe.stale_tables(self.link, self.sink, &self.basis).is_empty()
            {
                self.link.healthy();
            }
        }
        self.awaited.get_or_insert(probe);
        Ok(())
    }

    async fn apply(&mut self, message: Message<'_>) -> Result<(), Failure> {
        match message {
            Message::Passed(lsn) if self.open.is_none() => self.lsn = self.lsn.max(lsn),
            Message::Passed(_) | Message::Other => {}
            Message::Begin { committed_at, .. } => {
                self.open = Some(false);
                self.overlaps.begin();
                self.sink
                    .begin(TxInfo { source_committed_at: Some(committed_at), ..TxInfo::default() });
            }
            Message::Commit { end } => {
                self.lsn = end;
                if self.open.take() == Some(true) {
                    self.sink
                        .commit(&Progress { lsn: end, basis: &*self.basis_json }, None)
                        .await?;
                }
            }
            Message::Relation { oid, columns } => {
                // It may be gone again before any probe sees it, and its rows with it.
                if let Some((root, partitions)) = self.root.take()
                    && oid != root
                    && !partitions.contains(&oid)
                {
                    self.doubt(root)?;
                }
                self.announce(oid, &columns).await?;
            }
            Message::Row { oid, old, new } => {
                let Some(table) = self.tables.get_mut(&oid) else { return Ok(()) };
                self.open = Some(true);
                let (old, new) = (old.as_deref(), new.as_deref());
                if !table.push(self.sink, &mut self.buffers, old, new).await? {
                    self.give_up(oid)?;
                } else if !table.is_key_enforced && self.overlaps.note(oid, table.key(), old, new) {
                    self.doubt(oid)?;
                }
            }
            Message::Truncate(oids) => {
                for table in oids.iter().filter_map(|oid| self.tables.get(oid)) {
                    self.open = Some(true);
                    self.sink.push(&table.target, Change::Truncate).await?;
                }
            }
        }
        Ok(())
    }

    async fn announce(&mut self, oid: u32, columns: &[SentColumn<'_>]) -> Result<(), Failure> {
        let (link, checked) = (self.link, self.checked);
        let mut tables = link.tables().iter().zip(&checked.tables);
        let is_it = |to: &str| self.basis.tables.get(to).is_some_and(|copied| copied.oid == oid);
        let Some((table, checked)) = tables.find(|(table, _)| is_it(&table.to)) else {
            return Ok(());
        };
        self.root = checked.partitions.as_ref().map(|partitions| (oid, partitions));
        let (names, oids): (Vec<_>, Vec<_>) =
            columns.iter().map(|column| (column.name, column.type_oid)).unzip();
        let forms = catalog::forms(&mut self.control, &oids).await?;
        // A partitioned table's own identity is not the one that its partitions log by.
        let identifies = |layout: &Layout| {
            layout.key.iter().all(|&place| columns[place].identifies)
                || columns.iter().all(|column| !column.identifies)
        };
        match Layout::new(self.link, &table.to, &names, &forms, &checked.key).filter(identifies) {
            Some(layout) => {
                let followed =
                    Followed::new(self.sink, table.into(), layout, checked.is_key_enforced).await?;
                self.tables.insert(oid, followed);
                Ok(())
            }
            None => self.give_up(oid),
        }
    }

    /// The log does not give the table's key, so its changes are left for a comparison to find.
    fn give_up(&mut self, oid: u32) -> Result<(), Failure> {
        self.tables.remove(&oid);
        self.doubt(oid)
    }

    /// Has the table compared, once the stream passes the next probe.
    fn doubt(&mut self, oid: u32) -> Result<(), Failure> {
        let mut tables = self.basis.tables.values_mut();
        if let Some(copied) = tables.find(|copied| copied.oid == oid && !copied.digest.is_empty()) {
            copied.digest.clear();
            self.basis_json = json(&self.basis)?;
        }
        Ok(())
    }
}

fn json(basis: &Basis) -> Result<Box<RawValue>, Failure> {
    to_raw_value(basis).map_err(|error| Failure::retry(format!("cannot encode progress: {error}")))
}
