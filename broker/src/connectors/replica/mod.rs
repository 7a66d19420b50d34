//! The kind `erstwhile`: tables that follow another broker's.
//!
//! - Its progress is the last mark of the source's stream that is applied, and is stored with the
//!   rows. So a crash on either side repeats and skips nothing.
//! - It has no mark while a copy is under way, and a copy that is cut short begins again.
//! - With `history: source` it stores no time that our own clock has yet to reach.

mod copy;
mod follow;
mod upstream;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use erstwhile_schemas::{Problem, SourceHistory, SourcePhase, SourceTable, Time};
use serde::{Deserialize, Serialize};

use self::follow::Follower;
use self::upstream::{Upstream, not_a_broker};
use super::sink::Sink;
use super::{Failure, Link};
use crate::clock::seconds_between;
use crate::feed::replication::Mark;
use crate::store::RowId;

/// A source's clock that is no further ahead of ours is waited for.
const MAX_SKEW_SECONDS: f64 = 10.0;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Progress {
    mark: Option<Mark>,
    /// Our names for the tables that the source has dropped, and that are no longer followed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    dropped: BTreeSet<String>,
}

impl Progress {
    fn tables<'a>(&self, link: &'a Link) -> Vec<&'a SourceTable> {
        link.tables().iter().filter(|table| !self.dropped.contains(&table.to)).collect()
    }
}

pub async fn check(link: &Link) -> Result<(), Failure> {
    if link.adds_tables() {
        return Err(Failure::Fatal(Problem::conflict(
            "the tables of an `erstwhile` source share one place in its log, so none can be \
             added; create another source for them",
        )));
    }
    let (upstream, catalog) = (Upstream::new(link)?, link.broker().store.catalog());
    let is_copied = link.broker().store.source_state(link.id()).complete_through.is_some();
    for (place, table) in link.tables().iter().enumerate() {
        let from = &table.from;
        if link.tables()[..place].iter().any(|other| other.from.eq_ignore_ascii_case(from)) {
            return Err(Failure::fatal(format!("{from} is listed twice; list it once")));
        }
        let info = upstream.table(from).await?;
        // A new token must be taken whatever has become of the tables, which the stream will tell.
        if is_copied {
            continue;
        }
        let Some(info) = info else {
            let detail = format!("the source has no table {from:?}; SHOW TABLES there lists them");
            return Err(Failure::Fatal(Problem::not_found(detail)));
        };
        let is_filled = link.tables().iter().any(|other| other.to.eq_ignore_ascii_case(from));
        if is_filled && catalog.find(from).is_some() && upstream.is_this_broker().await? {
            return Err(Failure::Fatal(Problem::conflict(format!(
                "the URL is this broker's, so {from} would be copied onto itself; set another `to`"
            ))));
        }
        if table.history == SourceHistory::Source && !info.system_versioning.enabled {
            return Err(not_versioned(from));
        }
    }
    Ok(())
}

pub async fn run(link: &Link, sink: &mut Sink) -> Result<Infallible, Failure> {
    let upstream = Upstream::new(link)?;
    let mut progress: Progress = sink.progress()?.unwrap_or_default();
    let copies = progress.mark.is_none() || link.wants_resync();
    if copies {
        let is_first = sink.complete_through().is_none();
        link.set_phase(if is_first { SourcePhase::Snapshot } else { SourcePhase::Resync });
        if !is_first {
            review_drops(link, sink, &upstream, &mut progress).await?;
        }
    }
    let tables = progress.tables(link);
    if !progress.dropped.is_empty() {
        sink.keep_only(&tables.iter().map(|table| &table.to).collect::<Vec<_>>()).await?;
    }
    if tables.is_empty() {
        return Err(Failure::Fatal(Problem::not_found(
            "the source has dropped all of its tables; delete this source, which keeps the copies",
        )));
    }
    let mut lines;
    if copies {
        for table in tables.iter().filter(|table| table.history == SourceHistory::Source) {
            if upstream.table(&table.from).await?.is_some_and(|it| !it.system_versioning.enabled) {
                return Err(not_versioned(&table.from));
            }
        }
        lines = upstream.stream(&tables, None).await?;
        copy::take(link, sink, &tables, &mut lines, &mut progress).await?;
    } else {
        // A crash may have come just after the copy, and this needs no source.
        copy::open(sink, &tables, &progress).await?;
        lines = upstream.stream(&tables, progress.mark.as_ref()).await?;
    }
    let targets = tables.iter().map(|table| sink.target(&table.to)).collect::<Result<_, _>>()?;
    link.set_phase(SourcePhase::Streaming);
    Follower::new(link, sink, tables, targets, progress).run(&mut lines).await
}

/// Nothing is kept on the other broker.
pub async fn remove(_: &Link) -> Result<(), Failure> {
    Ok(())
}

/// Before a resync: takes up the dropped tables that the source has again, once their old copies
/// are gone, and lets go of one that it has dropped meanwhile.
async fn review_drops(
    link: &Link,
    sink: &mut Sink,
    upstream: &Upstream<'_>,
    progress: &mut Progress,
) -> Result<(), Failure> {
    for table in link.tables() {
        let is_there = upstream.table(&table.from).await?.is_some();
        if is_there && link.broker().store.catalog().find(&table.to).is_none() {
            progress.dropped.remove(&table.to);
        } else if !is_there && !progress.dropped.contains(&table.to) {
            return Err(let_go(link, sink, table, progress).await?);
        }
    }
    Ok(())
}

/// Frees the copy of a table that the source has dropped, and gives the failure that says so.
async fn let_go(
    link: &Link,
    sink: &mut Sink,
    SourceTable { from, to, .. }: &SourceTable,
    progress: &mut Progress,
) -> Result<Failure, Failure> {
    progress.dropped.insert(to.clone());
    sink.advance(progress, None).await?;
    sink.keep_only(&progress.tables(link).iter().map(|it| &it.to).collect::<Vec<_>>()).await?;
    Ok(Failure::Fatal(Problem::not_found(format!(
        "the source has dropped {from}, so {to} keeps its rows and is now a local table; resume \
         the source to go on with its other tables"
    ))))
}

fn not_versioned(from: &str) -> Failure {
    Failure::Fatal(Problem::conflict(format!(
        "`history: source` needs a system-versioned table, and the source's {from} is not one; run \
         ALTER TABLE {from} ADD SYSTEM VERSIONING there, or choose `history: target`"
    )))
}

/// Waits until our clock has reached the source's `time`, if any table keeps the source's history.
async fn reach(link: &Link, time: Time) -> Result<(), Failure> {
    loop {
        let ahead = seconds_between(link.broker().store.clock.now(), time);
        if ahead <= 0.0 || link.tables().iter().all(|it| it.history != SourceHistory::Source) {
            return Ok(());
        }
        if ahead > MAX_SKEW_SECONDS {
            return Err(Failure::retry(format!(
                "the source's clock is {ahead:.0} s ahead of this broker's, and `history: source` \
                 allows {MAX_SKEW_SECONDS} s; set both clocks right"
            )));
        }
        tokio::time::sleep(Duration::from_secs_f64(ahead)).await;
    }
}

fn nth<T>(tables: &[T], place: usize) -> Result<&T, Failure> {
    tables.get(place).ok_or_else(|| not_a_broker("a table that was not asked for"))
}

fn row_id(text: &str) -> Result<RowId, Failure> {
    RowId::parse(text).ok_or_else(|| not_a_broker("a malformed row_id"))
}

fn out_of_place() -> Failure {
    not_a_broker("a line that is out of place")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_replica_progress_keeps_its_form() {
        let stored = concat!(
            r#"{"mark":{"cursor":"AQ","at":"1970-01-01T00:00:01.000002Z","complete_through":null},"#,
            r#""dropped":["t"]}"#
        );
        let progress: Progress = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&progress).unwrap(), stored);
    }
}
