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
use crate::ingest::{Context, Failure};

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

/// A row of a result. Null is empty.
pub type Row = Vec<String>;

/// All that it takes to open a session.
#[derive(Clone)]
pub struct Dialer {
    server: Server,
    password: Option<String>,
    max_message_bytes: usize,
}

pub struct Connection {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
    /// The server's major version.
    pub version: u32,
}

impl Dialer {
    pub fn new(context: &Context) -> Result<Self, Failure> {
        let (server, password) =
            (Server::parse(context.url())?, context.secret().map(str::to_owned));
        Ok(Self { server, password, max_message_bytes: context.most_wire_bytes() })
    }

    /// A session with nothing set yet. One that `replicates` takes replication commands too.
    pub async fn open(&self, replicates: bool) -> Result<Connection, Error> {
        let Self { server, password, max_message_bytes } = self;
        let login = timeout(
            server.connect_timeout,
            log_in(server, password.as_deref(), replicates, *max_message_bytes),
        );
        let (incoming, outgoing) = login.await.map_err(|_| silent(server.connect_timeout))??;
        Ok(Connection { version: incoming.version, incoming, outgoing })
    }

    /// A session with the pinned settings.
    pub async fn pinned(&self, replicates: bool) -> Result<Connection, Error> {
        let mut connection = self.open(replicates).await?;
        connection.query(&pin("SESSION")).await?;
        Ok(connection)
    }
}

impl Connection {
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
        if error.is_servers() {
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
        let rows = self.query(&format!("SELECT pg_catalog.to_json(r) FROM (\n{sql}\n) r")).await?;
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
