//! A session with PostgreSQL, in its simple query protocol.
//!
//! tokio-postgres can neither open a replication session nor read its `CopyBoth` stream, so this
//! is written on postgres-protocol, which that crate uses too. Ordinary sessions take the same
//! path, so that a URL, TLS and an error mean the same for all of them.

use postgres_protocol::escape::escape_literal;
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::error::{Error, malformed};
use super::frames::{Body, Incoming, Outgoing, silent};
use super::login::log_in;
use super::server::Server;
use crate::sources::{Failure, Link};

/// Whatever the server, the database or the role would set. The first five decide how values are
/// spelled; the others keep a read whole, and its waits bounded.
const PINNED: [(&str, &str); 11] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "iso_8601"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("lock_timeout", "30s"),
    ("jit", "off"),
];

/// A row on the wire may be its old and new values, in hex and with escapes.
const WIRE_BYTES_PER_ROW_BYTE: usize = 8;
const MIN_MESSAGE_LIMIT_BYTES: usize = 16 << 20;

/// A row of a result. Null is empty.
pub type Row = Vec<String>;

pub struct Connection {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
}

impl Connection {
    /// A session with nothing set yet. One that `replicates` takes replication commands too.
    pub async fn open(link: &Link, replicates: bool) -> Result<Self, Error> {
        let server = Server::parse(link.url())?;
        let row_bytes = link.broker().config.limits.row_bytes;
        let limit = row_bytes.saturating_mul(WIRE_BYTES_PER_ROW_BYTE).max(MIN_MESSAGE_LIMIT_BYTES);
        let login =
            timeout(server.connect_timeout, log_in(&server, link.secret(), replicates, limit));
        let (incoming, outgoing) = login.await.map_err(|_| silent(server.connect_timeout))??;
        Ok(Self { incoming, outgoing })
    }

    /// A session with the pinned settings.
    pub async fn pinned(link: &Link, replicates: bool) -> Result<Self, Error> {
        let mut connection = Self::open(link, replicates).await?;
        connection.query(&pin("SESSION")).await?;
        Ok(connection)
    }

    pub async fn send(&mut self, sql: &str) -> Result<(), Failure> {
        self.outgoing.send(|out| frontend::query(sql, out)).await
    }

    /// The rows of all the statements in `sql`. The session can go on after the server's refusal.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.send(sql).await?;
        let mut rows = Vec::new();
        loop {
            match self.incoming.next().await {
                Ok((b'D', body)) => rows.push(row(&body)?),
                Ok((b'Z', _)) => return Ok(rows),
                Ok(_) => {}
                Err(error) => return Err(self.recover(error).await),
            }
        }
    }

    /// Reads on to the end of a statement that has failed.
    pub async fn recover(&mut self, error: Error) -> Error {
        if !error.is("") {
            while self.incoming.next().await.is_ok_and(|(tag, _)| tag != b'Z') {}
        }
        error
    }

    /// The first columns of the first row, which must be there.
    pub async fn one<const N: usize>(&mut self, sql: &str) -> Result<[String; N], Error> {
        let mut row = self.query(sql).await?.into_iter().next().unwrap_or_default();
        row.truncate(N);
        row.try_into().map_err(|_| malformed("too short an answer").into())
    }

    /// The rows of one `SELECT`, read by the names of its columns.
    pub async fn select<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>, Failure> {
        let rows = self.query(&format!("SELECT pg_catalog.to_json(r) FROM ({sql}) r")).await?;
        let read = |row: Row| serde_json::from_str(&row.concat());
        let rows: Result<_, _> = rows.into_iter().map(read).collect();
        rows.map_err(|error| malformed(&format!("a catalog that cannot be read ({error})")))
    }

    /// Says goodbye, which keeps a complaint out of the server's log.
    pub async fn close(mut self) {
        let goodbye = self.outgoing.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
        // It ends either way.
        let _ = goodbye.await;
    }
}

/// The statements that pin the settings for the `SESSION`, or `LOCAL` to a transaction.
pub fn pin(scope: &str) -> String {
    PINNED.map(|(name, value)| format!("SET {scope} {name} = {};", escape_literal(value))).concat()
}

fn row(body: &[u8]) -> Result<Row, Failure> {
    let mut body = Body(body);
    (0..body.u16()?).map(|_| Ok(body.value()?.unwrap_or_default().to_owned())).collect()
}
