//! PostgreSQL: logical replication through pgoutput, and scans.
//!
//! - The copies stand at one place in the server's log, which is stored with their rows.
//! - The log has no DDL. The stream's `Relation` messages and a look at the catalog each second tell
//!   what has become of a table (`tables`), and whether its rows may have changed unlogged (`note`).
//! - First copies and comparisons are read in chunks beside the stream (`reads`), on ordinary sessions.
//! - When the slot cannot go on from our place, a new one is made and every table is compared.

mod align;
mod catalog;
mod connection;
mod error;
mod follower;
mod frames;
mod keys;
mod login;
mod note;
mod pgoutput;
mod prerequisites;
mod probe;
mod publication;
mod reader;
mod reads;
mod scan;
mod server;
mod slot;
mod stream;
mod tables;
mod types;
mod values;
mod visibility;

use std::convert::Infallible;

use erstwhile_schemas::SourceKind;
use serde::{Deserialize, Serialize};

use self::connection::{Connection, Dialer};
use self::error::INSUFFICIENT_PRIVILEGE;
use self::follower::{Follower, PublicationReplaced};
use self::probe::Prober;
use self::publication::Publication;
pub use self::scan::SCAN;
use self::slot::{Lsn, Slot};
use self::stream::Stream;
use crate::ingest::{Cleanup, Connector, Context, Doubt, Failure, Ingest, Login};

pub const STREAM: Connector = Connector {
    kind: SourceKind::Postgres,
    schemes: &["postgres", "postgresql"],
    login: Login::Password,
    has_schemas: true,
    check: |context| Box::pin(check(context)),
    run: |context, ingest| Box::pin(run(context, ingest)),
    cleanup: Some(Cleanup { run: |context| Box::pin(remove(context)), by_hand }),
};

/// Its JSON is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Position {
    /// Every transaction that committed before this is applied, and no other.
    lsn: Lsn,
    /// The last of them, which queries may not see yet.
    xid: Option<u32>,
    /// The cluster and timeline whose log `lsn` is in. It is empty while we have no place there.
    log: String,
    /// The publication's oid, up to any `/`.
    publication: String,
    /// How often the log has been another one, in which oids and column numbers mean other things.
    generation: u32,
}

impl Position {
    /// What is added to an oid to make a table's id.
    fn id_base(&self) -> u64 {
        u64::from(self.generation) << 32
    }

    fn is_of(&self, publication: &Publication) -> bool {
        self.publication.split('/').next() == Some(&publication.oid.to_string())
    }
}

async fn check(context: &Context) -> Result<(), Failure> {
    let dialer = Dialer::new(context)?;
    let mut control = dialer.pinned(false).await?;
    prerequisites::check(context, &mut control, true).await?;
    slot::check_room(context, &mut control).await?;
    control.close().await;
    dialer.open(true).await?.close().await;
    Ok(())
}

async fn run(context: &Context, ingest: &mut Ingest) -> Result<Infallible, Failure> {
    ingest.select(&catalog::naming()).await?;
    let dialer = Dialer::new(context)?;
    loop {
        let mut control = dialer.pinned(false).await?;
        let publication = publish(context, &mut control).await?;
        let position = find_place(context, ingest, &dialer, &mut control, &publication).await?;
        let session = dialer.pinned(true).await?;
        let stream = Stream::start(context, session, &publication.name, position.lsn).await?;
        context.took_over()?;
        let prober = Prober::new(control, position.id_base());
        let follower =
            Follower::new(context, ingest, dialer.clone(), prober, stream, position).await?;
        let PublicationReplaced = follower.follow().await?;
        ingest.flush().await?;
    }
}

/// Drops the slot, and the publication if the broker made it.
async fn remove(context: &Context) -> Result<(), Failure> {
    let mut control = Dialer::new(context)?.pinned(false).await?;
    slot::remove(context, &mut control).await?;
    if let Some(own) = Publication::find(context, &mut control).await?.filter(|it| it.is_own) {
        control.query(&format!("DROP PUBLICATION {}", own.name)).await?;
    }
    control.close().await;
    Ok(())
}

fn by_hand(context: &Context) -> String {
    let name = slot::name(context);
    format!("SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION IF EXISTS {name};")
}

/// Checks the server, and makes our publication if there is none. Its tables are added as they are found.
async fn publish(context: &Context, control: &mut Connection) -> Result<Publication, Failure> {
    let publication = prerequisites::check(context, control, false).await?;
    let statement = if publication.oid == 0 {
        Some(publication.create([]))
    } else {
        publication.send_generated()
    };
    let Some(statement) = statement.filter(|_| publication.is_own) else { return Ok(publication) };
    control.query(&statement).await.map_err(|error| match error.is(INSUFFICIENT_PRIVILEGE) {
        true => Failure::fixable(format!(
            "the tables must be published; as a superuser, run: {statement}"
        )),
        false => error.into(),
    })?;
    let found = Publication::find(context, control).await?;
    found.ok_or_else(|| Failure::retry(format!("the publication {} was dropped", publication.name)))
}

/// The place from which the stream can go on: the stored one, or else that of a new slot.
async fn find_place(
    context: &Context,
    ingest: &mut Ingest,
    dialer: &Dialer,
    control: &mut Connection,
    publication: &Publication,
) -> Result<Position, Failure> {
    let mut session = dialer.open(true).await?;
    let [system, timeline, log_end] = session.one("IDENTIFY_SYSTEM").await?;
    session.close().await;
    let (log, stored) =
        (format!("{system}/{timeline}"), ingest.position::<Position>()?.unwrap_or_default());
    let is_same_log = stored.log == log && stored.lsn <= Lsn::parse(&log_end)?;
    let gap = match () {
        () if context.wants_resync() => Some("an operator asked for a resync"),
        () if !is_same_log => Some("the server is another one, or was restored or promoted"),
        () if !stored.is_of(publication) => Some("the publication was replaced"),
        () => match Slot::find(context, control).await? {
            Some(slot) => slot.gap(stored.lsn)?,
            None => Some("the slot is gone"),
        },
    };
    let Some(gap) = gap else { return Ok(stored) };
    if !stored.log.is_empty() {
        tracing::warn!(source = context.name(), "{gap}, so every table will be compared");
    }
    for copy in ingest.copies().map(|(id, _)| id).collect::<Vec<_>>() {
        ingest.doubt(copy, Doubt::Everything).await?;
    }
    context.set_phase(ingest.phase());
    // After a crash from here on, the new slot must not pass for the old one.
    let generation = stored.generation + u32::from(!is_same_log && !stored.log.is_empty());
    let placeless = Position { generation, ..Position::default() };
    ingest.advance(&placeless, None).await?;
    ingest.flush().await?;
    slot::remove(context, control).await?;
    slot::check_room(context, control).await?;
    let (lsn, publication) = (slot::create(context, dialer).await?, publication.oid.to_string());
    let position = Position { lsn, log, publication, ..placeless };
    ingest.advance(&position, None).await?;
    ingest.flush().await?;
    if context.wants_resync() {
        context.resynced()?;
    }
    Ok(position)
}
