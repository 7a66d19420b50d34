//! An open replication stream. A task of its own keeps it alive however long the reader is busy.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use postgres_protocol::message::frontend::CopyData;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::frames::{Incoming, Outgoing, PATIENCE, silent};
use super::slot::{self, Lsn};
use crate::ingest::{Context, Failure};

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
        context: &Context,
        mut connection: Connection,
        publication: &str,
        from: Lsn,
    ) -> Result<Self, Failure> {
        connection.query(BOUND_SILENCE).await?;
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} \
             (proto_version '1', publication_names '{publication}')",
            slot::name(context)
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

    /// Has the server say at once how far it has sent.
    pub fn ask_position(&self) {
        self.confirmed.send_modify(|_| {});
    }

    /// The next message, if it has arrived, with its whole size if it was cut short.
    pub fn buffered(&mut self) -> Result<Option<(Bytes, Option<usize>)>, Failure> {
        match self.incoming.buffered()? {
            Some((b'd', data)) => Ok(Some((data, self.incoming.cut_bytes))),
            Some(_) => Err(Failure::retry("PostgreSQL ended the stream, as it does to shut down")),
            None => Ok(None),
        }
    }

    /// Waits for more, but not past `deadline`, or once `woken`.
    pub async fn wait(&mut self, deadline: Instant, woken: &Notify) -> Result<(), Failure> {
        if self.was_small && deadline > Instant::now() {
            sleep(GATHER).await;
        } else {
            tokio::task::yield_now().await;
        }
        let began = Instant::now();
        tokio::select! {
            biased;
            read = self.incoming.fill() => (self.was_small, self.silence) = (read? < SMALL_READ_BYTES, Duration::ZERO),
            _ = timeout_at(deadline, woken.notified()) => (self.was_small, self.silence) = (false, self.silence + began.elapsed()),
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
