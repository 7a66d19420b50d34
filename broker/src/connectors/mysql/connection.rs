//! A connection to MySQL or MariaDB, on which no wait is endless.

use std::path::PathBuf;
use std::time::Duration;

use futures::FutureExt;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, Error, IoError, OptsBuilder, Params, Row, SslOpts};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use url::Url;

use crate::sources::scan::layout::{most_read_bytes, too_large};
use crate::sources::scan::{LOCK_PATIENCE, ROW_PATIENCE};
use crate::sources::{Failure, Link};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
const DEFAULT_PORT: u16 = 3306;
const MAX_ROOTS_BYTES: u64 = 4 << 20;
/// The client does not export this error's type.
const PACKET_TOO_LARGE: &str = "larger than max_allowed_packet";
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
    pub async fn open(link: &Link) -> Result<Self, Failure> {
        let url = link.url();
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
            .pass(link.secret())
            .db_name(database.clone())
            .tcp_keepalive(Some(KEEPALIVE))
            .max_allowed_packet(Some(most_read_bytes(link)));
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

    fn inner(&mut self) -> Result<&mut Conn, Failure> {
        self.inner.as_mut().ok_or_else(|| explain(DriverError::ConnectionClosed.into()))
    }

    pub async fn run(&mut self, statement: &str) -> Result<(), Failure> {
        bounded(self.inner()?.query_drop(statement)).await
    }

    /// The rows of a small result.
    pub async fn ask<T: FromRow>(
        &mut self,
        query: &str,
        params: impl Into<Params> + Send,
    ) -> Result<Vec<T>, Failure> {
        let rows: Vec<Row> = bounded(self.inner()?.exec(query, params)).await?;
        let rows = rows.into_iter().map(T::from_row_opt).collect::<Result<_, _>>();
        rows.map_err(|_| Failure::retry("the server describes its tables unlike MySQL or MariaDB"))
    }

    /// Streams a result in the binary protocol, which alone has every digit of a FLOAT.
    pub async fn stream(
        &mut self,
        table: &str,
        query: &str,
        mut each: impl FnMut(Row) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut rows = bounded(self.inner()?.exec_iter(query, ())).await?;
        loop {
            match patiently(rows.next()).await? {
                Ok(Some(row)) => each(row)?,
                Ok(None) => break,
                Err(Error::Io(error)) if error.to_string().contains(PACKET_TOO_LARGE) => {
                    return Err(too_large(table));
                }
                Err(error) => return Err(explain(error)),
            }
        }
        self.check_whole(table).await
    }

    /// Fails if the server only warned that the last result is incomplete.
    async fn check_whole(&mut self, table: &str) -> Result<(), Failure> {
        if self.inner()?.get_warnings() == 0 {
            return Ok(());
        }
        let rows: Vec<Row> = bounded(self.inner()?.query("SHOW WARNINGS")).await?;
        let mut warnings = rows.into_iter().flat_map(<(String, u16, Vec<u8>)>::from_row_opt);
        warnings.find(|(_, code, _)| CUT_SHORT.contains(code)).map_or(Ok(()), |(_, code, said)| {
            Err(Failure::fixable(format!(
                "MySQL gave only part of {table}, and said: {} (warning {code}); raise that limit \
                 on the server",
                String::from_utf8_lossy(&said)
            )))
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

async fn bounded<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Failure> {
    patiently(work).await?.map_err(explain)
}

async fn patiently<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    let silent = |_| Failure::retry(format!("MySQL sent nothing for {ROW_PATIENCE:?}"));
    timeout(ROW_PATIENCE, work).await.map_err(silent)
}

fn explain(error: Error) -> Failure {
    match error {
        Error::Server(error) => {
            let said = format!("MySQL said: {} (error {})", error.message, error.code);
            match (error.code, error.state.get(..2)) {
                (1142 | 1143, _) => Failure::fixable(format!(
                    "{said}; the table must exist, with a GRANT SELECT on all of it"
                )),
                (1205, _) => Failure::retry(format!(
                    "{said}; another session has locked the table, which SHOW PROCESSLIST shows"
                )),
                // These classes are about who asks and for what. The others tend to pass.
                (_, Some("28" | "3D" | "42")) => Failure::fixable(said),
                _ => Failure::retry(said),
            }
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
    }
}
