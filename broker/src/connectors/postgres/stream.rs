//! An open replication stream. A task of its own keeps it alive however long the reader is busy.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use postgres_protocol::message::frontend::CopyData;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::frames::{Incoming, Outgoing, PATIENCE, silent};
use super::slot::{self, Lsn};
use crate::sources::{Failure, Link};

const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// The server writes each message by itself. Waking for each costs both sides more than the
/// message does, so after a read of less than this, some are left to gather.
const SMALL_READ_BYTES: usize = 32 << 10;
const GATHER: Duration = Duration::from_millis(1);

/// A server that is busy decoding answers within half of this setting, so it must be on and short.
const BOUND_SILENCE: &str = "SELECT set_config(name, '60s', false) FROM pg_settings
    WHERE name = 'wal_sender_timeout' AND setting::int NOT BETWEEN 1 AND 60000";

pub struct Stream {
    incoming: Incoming,
    confirmed: watch::Sender<Lsn>,
    was_small: bool,
    silence: Duration,
    _status: AbortOnDropHandle<Result<(), Failure>>,
}

impl Stream {
    /// Asks for the transactions that commit at or after `from`, which must be synced here.
    pub async fn start(
        link: &Link,
        mut connection: Connection,
        publication: &str,
        from: Lsn,
    ) -> Result<Self, Failure> {
        connection.query(BOUND_SILENCE).await?;
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} \
             (proto_version '1', publication_names '{publication}')",
            slot::name(link)
        );
        connection.send(&command).await?;
        while connection.incoming.next().await?.0 != b'W' {}
        let (confirmed, watched) = watch::channel(from);
        let status =
            AbortOnDropHandle::new(tokio::spawn(send_status(connection.outgoing, watched)));
        let (incoming, silence) = (connection.incoming, Duration::ZERO);
        Ok(Self { incoming, confirmed, was_small: false, silence, _status: status })
    }

    /// Lets the server forget its log before `synced`.
    pub fn confirm(&self, synced: Lsn) {
        self.confirmed.send_replace(synced);
    }

    /// The next message, if it has arrived.
    pub fn buffered(&mut self) -> Result<Option<Bytes>, Failure> {
        match self.incoming.buffered()? {
            Some((b'd', data)) => Ok(Some(data)),
            Some(_) => Err(Failure::retry("PostgreSQL ended the stream, as it does to shut down")),
            None => Ok(None),
        }
    }

    /// Waits for more, but not past `deadline`.
    pub async fn wait(&mut self, deadline: Instant) -> Result<(), Failure> {
        if self.was_small {
            sleep(GATHER).await;
        } else {
            tokio::task::yield_now().await;
        }
        let began = Instant::now();
        match timeout_at(deadline, self.incoming.fill()).await {
            Ok(read) => (self.was_small, self.silence) = (read? < SMALL_READ_BYTES, Duration::ZERO),
            Err(_) => self.silence += began.elapsed(),
        }
        if self.silence < PATIENCE { Ok(()) } else { Err(silent(PATIENCE)) }
    }
}

/// If it fails, so does the reader: the connection is broken, or the server soon ends it.
async fn send_status(
    mut outgoing: Outgoing,
    mut confirmed: watch::Receiver<Lsn>,
) -> Result<(), Failure> {
    loop {
        let mut status = vec![b'r'];
        let Lsn(lsn) = *confirmed.borrow_and_update();
        // Written, flushed and applied; then no clock, and a request for the server's position.
        for field in [lsn, lsn, lsn, 0] {
            status.put_u64(field);
        }
        status.put_u8(1);
        outgoing.send(|out| CopyData::new(&status[..]).map(|data| data.write(out))).await?;
        if let Ok(Err(_)) = timeout(STATUS_INTERVAL, confirmed.changed()).await {
            return Ok(());
        }
    }
}
