//! The kind `scan`: reads whole tables again and again, and writes how they differ from ours.
//!
//! - A scan is one snapshot of all the source's tables, and one transaction here.
//! - One that fails, or is held, applies nothing.
//! - It keeps no state but the tables themselves. So a hold cannot be lost: each scan finds it anew.

mod hold;
mod layout;
mod mysql;
mod once;
mod reader;
mod sqlite;

use std::convert::Infallible;
use std::time::Duration;

use erstwhile_schemas::SourcePhase;

use self::reader::Reader;
use super::sink::Sink;
use super::{Failure, Link, Remote, postgres};

/// How long a scan waits for a table or a file that is locked.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// How long a database may be silent. A view can take long to give its first row.
const ROW_PATIENCE: Duration = Duration::from_mins(10);

pub async fn check(link: &Link) -> Result<(), Failure> {
    if link.remote() == Remote::Postgres {
        // To open its snapshot can take a pass over the tables.
        return postgres::Snapshot::check(link).await;
    }
    let reader = Reader::open(link).await?;
    for (index, table) in link.tables().iter().enumerate() {
        once::definition(link, table, &reader.shape(index))?;
    }
    Ok(())
}

pub async fn run(link: &Link, sink: &mut Sink) -> Result<Infallible, Failure> {
    let mut first_request = None;
    loop {
        let waiting = std::iter::from_fn(|| link.waiting_scan_request());
        let requests: Vec<_> = first_request.into_iter().chain(waiting).collect();
        let accept_deletes = requests.iter().any(|request| request.accept_deletes);
        link.set_phase(SourcePhase::Scanning);
        let outcome = once::scan(link, sink, accept_deletes).await?;
        match &outcome {
            Ok(report) => link.scanned(*report),
            Err(why) => link.hold(why.clone()),
        }
        link.set_phase(SourcePhase::Waiting);
        for request in requests {
            request.reply(outcome.clone());
        }
        first_request = tokio::time::timeout(link.every(), link.scan_request()).await.ok();
    }
}

/// Scans leave nothing in the database.
pub async fn remove(_: &Link) -> Result<(), Failure> {
    Ok(())
}
