//! A connection to MySQL or MariaDB, on which no wait is endless.

use std::path::PathBuf;
use std::time::Duration;

use erstwhile_schemas::Problem;
use futures::FutureExt;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, Error, IoError, OptsBuilder, Params, Row, SslOpts};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use url::Url;

use crate::ingest::scan::{Fault, LOCK_PATIENCE, ROW_PATIENCE};
use crate::ingest::{Context, Failure};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
const DEFAULT_PORT: u16 = 3306;
const MAX_ROOTS_BYTES: u64 = 4 << 20;
/// A character of one byte in its column can take three on the wire.
const PACKET_BYTES_PER_ROW_BYTE: usize = 4;
const MAX_PACKET_BYTES: usize = 1 << 30;
const UNKNOWN_DATABASE: u16 = 1049;
const TABLE_DENIED: u16 = 1142;
const COLUMN_DENIED: u16 = 1143;
const NO_SUCH_TABLE: u16 = 1146;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
/// A view whose tables, functions or definer are gone or may not be used.
const BROKEN_VIEW: [u16; 2] = [1356, 1449];
/// The warnings, and no errors, with which a view loses rows, or part of a value.
const CUT_SHORT: [u16; 3] = [1260, 1301, 1931];

/// The MySQL client's `ssl-mode`, from the laxest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

pub struct Connection {
    /// Empty only while it is dropped.
    inner: Option<Conn>,
    /// The one in the URL.
    pub database: Option<String>,
}

impl Connection {
    pub async fn open(context: &Context) -> Result<Self, Failure> {
        let url = context.url();
        let packet_bytes = context.most_wire_bytes().saturating_mul(PACKET_BYTES_PER_ROW_BYTE);
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (Some(host), false) = (url.host_str(), url.username().is_empty()) else {
            return Err(Failure::fatal(
                "the URL needs a user and a host; write mysql://USER@HOST:PORT/DATABASE",
            ));
        };
        let database = url.path().strip_prefix('/').filter(|name| !name.is_empty()).map(decoded);
        let port = url.port().unwrap_or(DEFAULT_PORT);
        let (mode, tls) = tls_of(url)?;
        let options = OptsBuilder::default()
            .ip_or_hostname(host.trim_matches(['[', ']']))
            .tcp_port(port)
            .prefer_socket(false)
            .user(Some(decoded(url.username())))
            .pass(context.secret())
            .db_name(database.clone())
            .tcp_keepalive(Some(KEEPALIVE))
            .max_allowed_packet(Some(packet_bytes.min(MAX_PACKET_BYTES)));
        let connect = async {
            match Conn::new(options.clone().ssl_opts(tls)).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if mode == SslMode::Preferred =>
                {
                    Conn::new(options).await
                }
                outcome => outcome,
            }
        };
        let inner = timeout(CONNECT_PATIENCE, connect).await.map_err(|_| {
            Failure::retry(format!("{host}:{port} did not answer within {CONNECT_PATIENCE:?}"))
        })?;
        let mut connection = Self { inner: Some(inner.map_err(explain)?), database };
        connection.run(&session_settings()).await?;
        Ok(connection)
    }

    fn inner(&mut self) -> Result<&mut Conn, Fault> {
        self.inner.as_mut().ok_or_else(|| explain(DriverError::ConnectionClosed.into()))
    }

    pub async fn run(&mut self, statement: &str) -> Result<(), Fault> {
        bounded(self.inner()?.query_drop(statement)).await
    }

    /// Keeps DDL off a table until the transaction ends, and tells whether there is such a table.
    pub async fn lock(&mut self, table: &str) -> Result<bool, Fault> {
        // The `*` fails if a column may not be read, which would look like a dropped one.
        let query = format!("SELECT * FROM {table} LIMIT 0");
        let Err(error) = patiently(self.inner()?.query_drop(query)).await? else { return Ok(true) };
        match if let Error::Server(error) = &error { error.code } else { 0 } {
            UNKNOWN_DATABASE | NO_SUCH_TABLE => return Ok(false),
            LOCK_WAIT_TIMEOUT => self.run("SET lock_wait_timeout = 0").await?,
            _ => {}
        }
        Err(explain(error))
    }

    /// The rows of a small result.
    pub async fn ask<T: FromRow>(
        &mut self,
        query: &str,
        params: impl Into<Params> + Send,
    ) -> Result<Vec<T>, Fault> {
        let rows: Vec<Row> = bounded(self.inner()?.exec(query, params)).await?;
        let rows = rows.into_iter().map(T::from_row_opt).collect::<Result<_, _>>();
        let unlike = |_| Failure::retry("the server describes its tables unlike MySQL or MariaDB");
        Ok(rows.map_err(unlike)?)
    }

    /// Streams a result in the binary protocol, which alone has every digit of a FLOAT.
    pub async fn stream(
        &mut self,
        table: &str,
        query: &str,
        mut each: impl FnMut(Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (mut rows, mut fault) = (bounded(self.inner()?.exec_iter(query, ())).await?, None);
        // The next query can only be sent after the last row, even if the table has failed.
        while let Some(row) = bounded(rows.next()).await? {
            if fault.is_none() {
                fault = Fault::split(each(row))?.err();
            }
        }
        match fault {
            Some(problem) => Err(Fault::Table(problem)),
            None => self.check_whole(table).await,
        }
    }

    /// Fails if the server only warned that the last result is incomplete.
    async fn check_whole(&mut self, table: &str) -> Result<(), Fault> {
        if self.inner()?.get_warnings() == 0 {
            return Ok(());
        }
        let rows: Vec<Row> = bounded(self.inner()?.query("SHOW WARNINGS")).await?;
        let mut warnings = rows.into_iter().flat_map(<(String, u16, Vec<u8>)>::from_row_opt);
        warnings.find(|(_, code, _)| CUT_SHORT.contains(code)).map_or(Ok(()), |(_, code, said)| {
            Err(Fault::Table(Problem::invalid(format!(
                "MySQL gave only part of {table}, and said: {} (warning {code}); raise that limit \
                 on the server",
                String::from_utf8_lossy(&said)
            ))))
        })
    }
}

impl Drop for Connection {
    /// Left to itself, the client would read the rest of a result first, for as long as that takes.
    fn drop(&mut self) {
        _ = self.inner.take().and_then(|inner| inner.disconnect().now_or_never());
    }
}

/// Overrides each server setting that changes a value, or cuts a result short without an error.
fn session_settings() -> String {
    format!(
        "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', sql_select_limit = {}, \
         sql_big_selects = 1, sql_quote_show_create = 1, max_error_count = 1024, \
         lock_wait_timeout = {}, net_write_timeout = {patience}, wait_timeout = {patience}",
        u64::MAX,
        LOCK_PATIENCE.as_secs(),
        patience = ROW_PATIENCE.as_secs(),
    )
}

/// An option that is not known is refused: to ignore it could weaken the connection.
fn tls_of(url: &Url) -> Result<(SslMode, Option<SslOpts>), Failure> {
    let (mut mode, mut roots) = (SslMode::Preferred, None);
    for (name, value) in url.query_pairs() {
        match (&*name, &*value.to_ascii_uppercase()) {
            ("ssl-mode", "DISABLED") => mode = SslMode::Disabled,
            ("ssl-mode", "PREFERRED") => mode = SslMode::Preferred,
            ("ssl-mode", "REQUIRED") => mode = SslMode::Required,
            ("ssl-mode", "VERIFY_CA") => mode = SslMode::VerifyCa,
            ("ssl-mode", "VERIFY_IDENTITY") => mode = SslMode::VerifyIdentity,
            ("ssl-ca", _) => roots = Some(PathBuf::from(&*value)),
            _ => {
                return Err(Failure::fatal(format!(
                    "the URL's option {name:?} is not understood; a MySQL URL takes ssl-ca, and \
                     ssl-mode as DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY"
                )));
            }
        }
    }
    let mode = match (&roots, mode) {
        (_, SslMode::Disabled) => return Ok((mode, None)),
        (Some(_), _) => mode.max(SslMode::VerifyCa),
        // Anybody can get some certificate from a public authority, so the name must match.
        (None, SslMode::VerifyCa) => SslMode::VerifyIdentity,
        (None, _) => mode,
    };
    let mut tls = SslOpts::default()
        .with_danger_accept_invalid_certs(mode < SslMode::VerifyCa)
        .with_danger_skip_domain_validation(mode < SslMode::VerifyIdentity);
    if let Some(path) = roots {
        if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_ROOTS_BYTES) {
            return Err(Failure::fixable(format!(
                "ssl-ca {path:?} is not a file of certificates; give its path on the broker's machine"
            )));
        }
        tls = tls.with_root_certs(vec![path.into()]).with_disable_built_in_roots(true);
    }
    Ok((mode, Some(tls)))
}

async fn bounded<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Fault> {
    patiently(work).await?.map_err(explain)
}

async fn patiently<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    let silent = |_| Failure::retry(format!("MySQL sent nothing for {ROW_PATIENCE:?}"));
    timeout(ROW_PATIENCE, work).await.map_err(silent)
}

fn explain(error: Error) -> Fault {
    Fault::from(match error {
        Error::Server(error) => {
            let said = format!("MySQL said: {} (error {})", error.message, error.code);
            let problem = match (error.code, error.state.get(..2)) {
                (TABLE_DENIED | COLUMN_DENIED, _) => Problem::invalid(format!(
                    "{said}; the table must exist, with a GRANT SELECT on all of it"
                )),
                (LOCK_WAIT_TIMEOUT, _) => Problem::unavailable(format!(
                    "{said}; another session has locked the table, which SHOW PROCESSLIST shows"
                )),
                // These end one statement, and leave the transaction as it was.
                (code, _) if BROKEN_VIEW.contains(&code) => Problem::invalid(said),
                (_, Some("21" | "22" | "42")) => Problem::invalid(said),
                // These classes are about who asks and for what. The others tend to pass.
                (_, Some("28" | "3D")) => return Failure::fixable(said).into(),
                _ => return Failure::retry(said).into(),
            };
            return Fault::Table(problem);
        }
        Error::Io(IoError::Tls(error)) => Failure::fixable(format!(
            "TLS with MySQL failed: {error}; name the server's certificate authority as ssl-ca"
        )),
        Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Failure::fixable("the URL asks for TLS, and the server offers none; turn it on there")
        }
        Error::Io(IoError::Io(error)) => {
            Failure::retry(format!("the connection to MySQL failed: {error}"))
        }
        other => Failure::retry(format!("the connection to MySQL failed: {other}")),
    })
}
