//! What a `postgres://` URL says: where the server is, and how far to trust it.

use std::fs;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use native_tls::{Certificate, TlsConnector};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::ingest::Failure;

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_SECONDS: u64 = 10;
const MAX_CONNECT_SECONDS: u64 = 120;
const MAX_ROOTS_BYTES: u64 = 4 << 20;

/// libpq's `sslmode`, from the laxest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// libpq's `channel_binding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub database: String,
    pub application: String,
    pub connect_timeout: Duration,
    pub ssl_mode: SslMode,
    pub binding: Binding,
    /// A PEM file, or `system`.
    roots: Option<String>,
    /// Making one parses every authority of the system, so an attempt's sessions share it.
    tls: Arc<OnceLock<TlsConnector>>,
}

impl Server {
    /// An option that is not known is refused: to ignore it could weaken the connection.
    pub fn parse(url: &Url) -> Result<Self, Failure> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, database) = (decoded(url.username()), decoded(url.path()));
        let (Some(host), false) = (url.host(), user.is_empty()) else {
            return Err(Failure::fatal(
                "the URL needs a user and a host; write postgres://USER@HOST:PORT/DATABASE",
            ));
        };
        let database = database.strip_prefix('/').filter(|name| !name.is_empty());
        let mut server = Self {
            host: match host {
                Host::Ipv6(address) => address.to_string(),
                other => other.to_string(),
            },
            port: url.port().unwrap_or(DEFAULT_PORT),
            database: database.unwrap_or(&user).to_owned(),
            user,
            application: "erstwhile".into(),
            connect_timeout: Duration::from_secs(DEFAULT_CONNECT_SECONDS),
            ssl_mode: SslMode::Prefer,
            binding: Binding::Prefer,
            roots: None,
            tls: Arc::default(),
        };
        for (name, value) in url.query_pairs() {
            server.set(&name, &value)?;
        }
        server.ssl_mode = match (server.roots.as_deref(), server.ssl_mode) {
            (_, SslMode::Disable) => SslMode::Disable,
            // Anybody can get some certificate from a public authority, so the name must match.
            (Some("system"), _) | (None, SslMode::VerifyCa) => SslMode::VerifyFull,
            (Some(_), mode) => mode.max(SslMode::VerifyCa),
            (None, mode) => mode,
        };
        Ok(server)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Failure> {
        let takes = |what: &str| Failure::fatal(format!("the URL's {name} must be {what}"));
        match name {
            "sslmode" => {
                self.ssl_mode = match value {
                    "disable" => SslMode::Disable,
                    "allow" | "prefer" => SslMode::Prefer,
                    "require" => SslMode::Require,
                    "verify-ca" => SslMode::VerifyCa,
                    "verify-full" => SslMode::VerifyFull,
                    _ => return Err(takes("disable, prefer, require, verify-ca or verify-full")),
                };
            }
            "channel_binding" => {
                self.binding = match value {
                    "disable" => Binding::Disable,
                    "prefer" => Binding::Prefer,
                    "require" => Binding::Require,
                    _ => return Err(takes("disable, prefer or require")),
                };
            }
            "connect_timeout" => {
                let seconds = value.parse().ok().filter(|n| (1..=MAX_CONNECT_SECONDS).contains(n));
                let wrong = || takes(&format!("from 1 to {MAX_CONNECT_SECONDS} seconds"));
                self.connect_timeout = Duration::from_secs(seconds.ok_or_else(wrong)?);
            }
            "sslrootcert" => self.roots = Some(value.into()),
            "application_name" => self.application = value.into(),
            _ => {
                return Err(Failure::fatal(format!(
                    "the URL's option {name:?} is not supported; a PostgreSQL URL takes sslmode, \
                     sslrootcert, channel_binding, connect_timeout and application_name"
                )));
            }
        }
        Ok(())
    }

    pub fn tls(&self) -> Result<TlsConnector, Failure> {
        if let Some(tls) = self.tls.get() {
            return Ok(tls.clone());
        }
        let mut builder = TlsConnector::builder();
        builder.danger_accept_invalid_certs(self.ssl_mode < SslMode::VerifyCa);
        builder.danger_accept_invalid_hostnames(self.ssl_mode < SslMode::VerifyFull);
        if let Some(path) = self.roots.as_deref().filter(|roots| *roots != "system") {
            builder.disable_built_in_roots(true);
            let roots = read_roots(path).ok_or_else(|| {
                Failure::fixable(format!(
                    "sslrootcert {path:?} is not a PEM file of certificates that the broker can \
                     read; give its path on the broker's machine"
                ))
            })?;
            for root in roots {
                builder.add_root_certificate(root);
            }
        }
        let tls = builder
            .build()
            .map_err(|error| Failure::retry(format!("cannot set up TLS: {error}")))?;
        Ok(self.tls.get_or_init(|| tls).clone())
    }
}

fn read_roots(path: &str) -> Option<Vec<Certificate>> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_ROOTS_BYTES)?;
    Certificate::stack_from_pem(&fs::read(path).ok()?).ok().filter(|roots| !roots.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Server, Failure> {
        Server::parse(&url.parse().unwrap())
    }

    #[test]
    fn a_postgres_url_is_decoded_and_has_the_defaults_of_libpq() {
        let server = parse("postgres://a%40b@[::1]").unwrap();
        assert_eq!((&*server.host, server.port), ("::1", 5432));
        assert_eq!((&*server.user, &*server.database), ("a@b", "a@b"));
        assert_eq!(server.ssl_mode, SslMode::Prefer);
    }

    #[test]
    fn named_roots_are_always_checked_and_public_ones_with_the_host_name() {
        for (query, mode) in [
            ("sslrootcert=ca.pem", SslMode::VerifyCa),
            ("sslrootcert=ca.pem&sslmode=require", SslMode::VerifyCa),
            ("sslrootcert=system&sslmode=require", SslMode::VerifyFull),
            ("sslmode=verify-ca", SslMode::VerifyFull),
        ] {
            let server = parse(&format!("postgres://u@localhost/d?{query}")).unwrap();
            assert_eq!(server.ssl_mode, mode, "{query}");
        }
    }
}
