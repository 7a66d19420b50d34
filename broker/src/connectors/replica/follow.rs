//! Applies the source's transactions and schema changes, in its order.

use std::convert::Infallible;
use std::time::Duration;

use erstwhile_engine::{Ddl, Statement, parse};
use erstwhile_schemas::{Cause, SourceTable, Time};
use tokio::time::Instant;

use super::upstream::{Lines, not_a_broker};
use super::{Progress, let_go, nth, out_of_place, reach, row_id};
use crate::feed::replication::{Begin, Line, Mark, Schema};
use crate::sources::sink::{Change, Put, Sink, Target, TxInfo};
use crate::sources::{Failure, Link};

/// Each mark that is stored alone costs a sync, and a source whose other tables are busy sends
/// many. It is a little under the second after which an idle source sends its next.
const IDLE_SYNC_EVERY: Duration = Duration::from_millis(900);

pub struct Follower<'a> {
    link: &'a Link,
    sink: &'a mut Sink,
    tables: Vec<&'a SourceTable>,
    targets: Vec<Target>,
    progress: Progress,
    /// A mark that comes alone before this is passed over.
    next_idle_sync: Instant,
}

impl<'a> Follower<'a> {
    pub fn new(
        link: &'a Link,
        sink: &'a mut Sink,
        tables: Vec<&'a SourceTable>,
        targets: Vec<Target>,
        progress: Progress,
    ) -> Self {
        Self { link, sink, tables, targets, progress, next_idle_sync: Instant::now() }
    }

    pub async fn run(mut self, lines: &mut Lines) -> Result<Infallible, Failure> {
        loop {
            match lines.next().await? {
                Line::Begin(begin) => self.transaction(begin, lines).await?,
                Line::Schema(schema) => {
                    let Line::Mark(mark) = lines.next().await? else { return Err(out_of_place()) };
                    self.schema(schema, mark).await?;
                }
                Line::Mark(mark) => self.idle(mark).await?,
                _ => return Err(out_of_place()),
            }
            self.link.healthy();
        }
    }

    async fn transaction(&mut self, begin: Begin, lines: &mut Lines) -> Result<(), Failure> {
        reach(self.link, begin.committed_at).await?;
        self.sink.begin(TxInfo {
            source_committed_at: Some(begin.system_time),
            system_time: Some(begin.system_time),
            // No name is an empty one, where `None` would be the source's.
            application: Some(begin.origin.application.unwrap_or_default()),
            address: begin.origin.ip,
            is_partial: begin.partial,
            ..TxInfo::default()
        });
        loop {
            let (table, change) = match lines.next().await? {
                Line::Put(row) => {
                    let put = Put::replica(row.row.get(), row_id(&row.row_id)?, row.expires_at);
                    (row.table, Change::Put(put))
                }
                Line::Delete(delete) if delete.cause == Some(Cause::Ttl) => {
                    (delete.table, Change::Expire(delete.key.get()))
                }
                Line::Delete(delete) => (delete.table, Change::Delete(delete.key.get())),
                Line::Mark(mark) => {
                    let through = self.pass(mark);
                    return Ok(self.sink.commit(&self.progress, through).await?);
                }
                _ => return Err(out_of_place()),
            };
            self.sink.push(nth(&self.targets, table)?, change).await?;
        }
    }

    async fn idle(&mut self, mark: Mark) -> Result<(), Failure> {
        // A source that is itself a copy tells its time only in marks that come alone.
        let is_owed = self.progress.mark.as_ref().is_some_and(|it| it.complete_through.is_none());
        if !is_owed && Instant::now() < self.next_idle_sync {
            return Ok(());
        }
        self.next_idle_sync = Instant::now() + IDLE_SYNC_EVERY;
        reach(self.link, mark.at).await?;
        let through = self.pass(mark);
        Ok(self.sink.advance(&self.progress, through).await?)
    }

    /// Moves the progress to `mark`, and gives the time that it is then complete through.
    fn pass(&mut self, mark: Mark) -> Option<Time> {
        self.progress.mark.insert(mark).complete_through
    }

    async fn schema(&mut self, schema: Schema, mark: Mark) -> Result<(), Failure> {
        reach(self.link, mark.at).await?;
        let (table, limits) = (nth(&self.tables, schema.table)?, &self.link.broker().config.limits);
        let Statement::Ddl(statement) = parse(&schema.ddl, limits)? else {
            return Err(not_a_broker("a schema change that is no DDL"));
        };
        let through = mark.complete_through;
        let mut passed = Progress { mark: Some(mark), ..self.progress.clone() };
        let counted = match &statement {
            Ddl::Drop { .. } => return Err(let_go(self.link, self.sink, table, &mut passed).await?),
            // It takes several writes, and does no harm if a crash has it repeated. Its time comes
            // first, since the old `RETAIN` holds until then.
            Ddl::Alter { alteration, .. } if alteration.changes_versioning() => {
                self.sink.advance(&self.progress, through).await?;
                &self.progress
            }
            _ => &passed,
        };
        let target = &mut self.targets[schema.table];
        *target = self.sink.alter(target, &statement, counted).await?;
        // A history whose start is unknown stays closed, until the statement that has ended it.
        if target.table.tracking.is_some_and(|tracking| tracking.is_copying())
            && let Some(since) = schema.system_time
        {
            let none = None::<&()>;
            self.sink.edit(target, none, move |batch, it| batch.follow_history(it, since)).await?;
            *target = self.sink.target(&table.to)?;
        }
        self.progress = passed;
        Ok(self.sink.advance(&self.progress, through).await?)
    }
}
