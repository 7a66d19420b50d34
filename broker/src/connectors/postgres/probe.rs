//! A look at the server from outside the stream: how far its log goes, and what its tables are.

use erstwhile_schemas::Time;

use super::catalog;
use super::connection::Connection;
use super::error::malformed;
use super::progress::{Basis, Copied};
use super::publication::Publication;
use super::slot::Lsn;
use crate::sources::sink::Sink;
use crate::sources::{Failure, Link};

/// The stream has only what is flushed. An asynchronous commit is visible before that, by at most
/// three rounds of the log's writer, so those are allowed for while anything waits to be flushed.
/// At the start of an empty page, the insert position is past a header of up to 40 bytes.
const LOG_END: &str = "
    SELECT flushed, CASE WHEN pg_current_wal_insert_lsn() - flushed
      <= 40 * ((flushed - '0/0') % current_setting('wal_block_size')::int = 0)::int THEN 0 ELSE
      3 * extract(epoch FROM current_setting('wal_writer_delay')::interval) * 1e6 END::int8
    FROM pg_current_wal_flush_lsn() flushed";

pub struct Probe {
    /// Every commit that was visible at `time` lies before `lsn`.
    pub time: Time,
    pub lsn: Lsn,
    publication: Option<String>,
    /// For each of the source's tables.
    tables: Vec<Option<Copied>>,
}

impl Probe {
    pub async fn take(
        link: &Link,
        connection: &mut Connection,
        publication: &str,
    ) -> Result<Self, Failure> {
        let now = link.broker().store.clock.now();
        let [lsn, doubt] = connection.one(LOG_END).await?;
        let doubt_micros: u32 =
            doubt.parse().map_err(|_| malformed("a delay that is no number"))?;
        let publication = Publication::find(connection, publication).await?;
        let relations = catalog::look_up(connection, link.tables()).await?;
        let copied =
            |relation: &Option<_>| Some(Copied::of(relation.as_ref()?, publication.as_ref()?));
        Ok(Self {
            time: Time::from_unix_micros(now.unix_micros() - i64::from(doubt_micros)),
            lsn: Lsn::parse(&lsn)?,
            tables: relations.iter().map(copied).collect(),
            publication: publication.map(|publication| publication.version),
        })
    }

    pub fn has_publication_of(&self, basis: &Basis) -> bool {
        self.publication.as_ref() == Some(&basis.publication)
    }

    /// The places of the tables that only reading them whole can make equal to the source's.
    pub fn stale_tables(&self, link: &Link, sink: &Sink, basis: &Basis) -> Vec<usize> {
        let is_stale = |&place: &usize| {
            let to = &link.tables()[place].to;
            basis.tables.get(to).is_none_or(|then| self.tables[place].as_ref() != Some(then))
                || !sink.target(to).is_ok_and(|target| !sink.needs_diff(&target))
        };
        (0..self.tables.len()).filter(is_stale).collect()
    }
}
