//! The kind `postgres`: logical replication, through pgoutput.
//!
//! - Our tables always stand at one place in the server's log, which is stored with their rows.
//!   Each snapshot comes from a slot, which tells its place exactly, so nothing is missed or repeated.
//! - When the slot cannot go on from that place, a new one is made and every table is compared.
//! - When rows change with nothing in the stream, as by `ALTER TABLE`, the stream is applied up to a
//!   new snapshot, and only those tables are compared. No logged change is lost to that.

mod catalog;
mod changes;
mod connection;
mod error;
mod follower;
mod frames;
mod layout;
mod load;
mod login;
mod overlaps;
mod pgoutput;
mod prerequisites;
mod probe;
mod progress;
mod publication;
mod server;
mod slot;
mod snapshot;
mod stream;
mod values;

use std::convert::Infallible;

use erstwhile_schemas::SourcePhase;

use self::connection::Connection;
use self::error::INSUFFICIENT_PRIVILEGE;
use self::follower::Follower;
use self::load::Load;
use self::prerequisites::Checked;
use self::progress::{Basis, Progress};
use self::publication::Publication;
pub use self::slot::name as slot_name;
use self::slot::{Export, Lsn, Slot};
pub use self::snapshot::Snapshot;
use self::stream::Stream;
use super::sink::Sink;
use super::{Failure, Link};

pub async fn check(link: &Link) -> Result<(), Failure> {
    let mut control = Connection::pinned(link, false).await?;
    prerequisites::check(link, &mut control).await?;
    slot::check_room(link, &mut control).await?;
    control.close().await;
    Connection::open(link, true).await?.close().await;
    Ok(())
}

pub async fn run(link: &Link, sink: &mut Sink) -> Result<Infallible, Failure> {
    loop {
        round(link, sink).await?;
        sink.flush().await?;
    }
}

/// Drops the slot, and the publication if the broker made it.
pub async fn remove(link: &Link) -> Result<(), Failure> {
    let name = slot::name(link);
    let dropped = async {
        let mut control = Connection::pinned(link, false).await?;
        slot::remove(link, &mut control).await?;
        if Publication::find(&mut control, &name).await?.is_some() {
            control.query(&format!("DROP PUBLICATION {name}")).await?;
        }
        control.close().await;
        Ok(())
    };
    dropped.await.map_err(|failure: Failure| {
        Failure::retry(format!(
            "{}. To clean up by hand, run: SELECT pg_drop_replication_slot('{name}'); \
             DROP PUBLICATION IF EXISTS {name};",
            failure.problem().detail
        ))
    })
}

/// Streams until tables must be read whole, and reads them.
async fn round(link: &Link, sink: &mut Sink) -> Result<(), Failure> {
    let (mut control, checked) = prepare(link).await?;
    let mut session = Connection::pinned(link, true).await?;
    let [system, timeline, log_end] = session.one("IDENTIFY_SYSTEM").await?;
    let log = format!("{system}/{timeline}");
    let progress = sink.progress::<Progress>()?.unwrap_or_default();
    let is_same_log = progress.basis.log == log && progress.lsn <= Lsn::parse(&log_end)?;
    if let Some(gap) = gap(link, &mut control, &checked, &progress, is_same_log).await? {
        session.close().await;
        if !progress.basis.log.is_empty() {
            tracing::warn!(source = link.name(), "{gap}, so every table will be compared");
        }
        return start_over(link, sink, control, &checked, progress.basis, log).await;
    }

    let stream = Stream::start(link, session, &checked.publication, progress.lsn).await?;
    link.set_phase(SourcePhase::Streaming);
    let mut follower = Follower::new(link, sink, &checked, (control, stream), progress)?;
    let Some(stale) = follower.follow().await? else { return Ok(()) };

    link.set_phase(SourcePhase::Resync);
    let tables: Vec<_> = stale.into_iter().map(|place| link.tables()[place].clone()).collect();
    let names: Vec<_> = tables.iter().map(|table| &table.from).collect();
    tracing::info!(source = link.name(), ?names, "tables are new or altered, and will be compared");
    // A table that took another's name has yet to be checked and published.
    prepare(link).await?.0.close().await;
    let load = Load::open(link, Export::passing(link).await?, tables, &checked.publication).await?;
    let basis = follower.finish_at(load.lsn).await?;
    load.apply(link, sink, basis, None).await
}

/// Checks the server, and only then publishes the tables.
async fn prepare(link: &Link) -> Result<(Connection, Checked), Failure> {
    let mut control = Connection::pinned(link, false).await?;
    let checked = prerequisites::check(link, &mut control).await?;
    if let Some(statement) = &checked.statement {
        control.query(statement).await.map_err(|error| match error.is(INSUFFICIENT_PRIVILEGE) {
            true => Failure::fixable(format!(
                "the tables must be published; as a superuser, run: {statement}"
            )),
            false => error.into(),
        })?;
    }
    Ok((control, checked))
}

/// Why the stream cannot go on from `progress`, if so.
async fn gap(
    link: &Link,
    control: &mut Connection,
    checked: &Checked,
    progress: &Progress,
    is_same_log: bool,
) -> Result<Option<&'static str>, Failure> {
    if link.wants_resync() {
        return Ok(Some("an operator asked for a resync"));
    }
    if !is_same_log {
        return Ok(Some("the server is another one, or was restored or promoted"));
    }
    let publication = Publication::find(control, &checked.publication).await?;
    if publication.is_none_or(|found| found.version != progress.basis.publication) {
        return Ok(Some("the publication was replaced or altered"));
    }
    match Slot::find(link, control).await? {
        Some(slot) => slot.gap(progress.lsn),
        None => Ok(Some("the slot is gone")),
    }
}

/// Makes a new slot, and compares every table with its snapshot.
async fn start_over(
    link: &Link,
    sink: &mut Sink,
    mut control: Connection,
    checked: &Checked,
    earlier: Basis,
    log: String,
) -> Result<(), Failure> {
    let is_first = earlier.tables.is_empty();
    link.set_phase(if is_first { SourcePhase::Snapshot } else { SourcePhase::Resync });
    // After a crash from here on, the new slot must not pass for the old one.
    let placeless = Basis { tables: earlier.tables, ..Basis::default() };
    sink.advance(&Progress { lsn: Lsn::default(), basis: &placeless }, None).await?;
    sink.flush().await?;
    slot::remove(link, &mut control).await?;
    slot::check_room(link, &mut control).await?;
    control.close().await;

    let began = link.broker().store.clock.now();
    let export = Export::with_slot(link).await?;
    let load = Load::open(link, export, link.tables().to_vec(), &checked.publication).await?;
    let basis = Basis { log, publication: load.publication_version().to_owned(), ..placeless };
    load.apply(link, sink, basis, Some(began)).await?;
    if link.wants_resync() {
        link.resynced()?;
    }
    link.healthy();
    Ok(())
}
