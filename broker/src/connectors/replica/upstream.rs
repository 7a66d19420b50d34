//! The other broker, which is only ever read.

use std::error::Error;
use std::time::Duration;

use erstwhile_schemas::{ErrorCode, Problem, SourceHistory, SourceTable, TableInfo};
use reqwest::{Client, Response, StatusCode};
use tokio::time::timeout;
use url::{Host, Url};

use crate::feed::Place;
use crate::feed::replication::{Line, Mark};
use crate::sources::{Failure, Link};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A broker sends something every second.
const SILENCE: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 16 << 20;

pub struct Upstream<'a> {
    link: &'a Link,
    http: Client,
}

impl<'a> Upstream<'a> {
    pub fn new(link: &'a Link) -> Result<Self, Failure> {
        let is_loopback = match link.url().host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let builder = Client::builder()
            .user_agent(concat!("erstwhile/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        let http = if is_loopback { builder.no_proxy() } else { builder }.build();
        Ok(Self { link, http: http.map_err(|error| lost(&error))? })
    }

    /// `None` if it has no such table.
    pub async fn table(&self, name: &str) -> Result<Option<TableInfo>, Failure> {
        match self.get(self.url(&["tables", name])).await {
            Ok(response) => {
                serde_json::from_slice(&body(response).await?).map(Some).map_err(not_a_broker)
            }
            Err(failure) if failure.problem().code == ErrorCode::NotFound => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Whether its store is our own.
    pub async fn is_this_broker(&self) -> Result<bool, Failure> {
        let mut url = self.url(&["changes"]);
        url.set_query(Some("follow=false"));
        let response = self.get(url).await?;
        let cursor = response.headers().get("erstwhile-cursor").and_then(|it| it.to_str().ok());
        let place = Place::decode(&cursor.unwrap_or_default().to_owned().into());
        Ok(place.map_err(not_a_broker)?.fault(&self.link.broker().store).is_none())
    }

    /// The stream of `tables` from just after a mark, or else from a copy of them.
    pub async fn stream(
        &self,
        tables: &[&SourceTable],
        after: Option<&Mark>,
    ) -> Result<Lines, Failure> {
        let mut url = self.url(&["replication"]);
        for table in tables {
            url.query_pairs_mut().append_pair("table", &table.from);
            if table.history == SourceHistory::Source {
                url.query_pairs_mut().append_pair("history", &table.from);
            }
        }
        if let Some(Mark { cursor, at, .. }) = after {
            let mut query = url.query_pairs_mut();
            query.append_pair("after", cursor.as_str()).append_pair("at", &at.to_string());
        }
        let limits = &self.link.broker().config.limits;
        // A statement's every byte may be escaped.
        let most = limits.row_bytes.max(limits.statement_bytes.saturating_mul(6));
        let (response, max_bytes) = (self.get(url).await?, most.saturating_add(64 << 10));
        Ok(Lines { response, buffer: Vec::new(), start: 0, max_bytes })
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.link.url().clone();
        _ = url.set_username("");
        url.set_query(None);
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url
    }

    async fn get(&self, url: Url) -> Result<Response, Failure> {
        let request = self.http.get(url);
        let request =
            self.link.secret().into_iter().fold(request, |it, token| it.bearer_auth(token));
        let response = in_time(request.send()).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match serde_json::from_slice(&body(response).await?) {
            Ok(problem) => refusal(problem),
            Err(_) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Failure::retry(format!("the source's URL answers with the status {status}"))
            }
            Err(_) => not_a_broker(format_args!("status {status}")),
        })
    }
}

pub struct Lines {
    response: Response,
    buffer: Vec<u8>,
    /// Where the part of `buffer` that has not been taken begins.
    start: usize,
    max_bytes: usize,
}

impl Lines {
    /// The next line that is not blank. An error line is a failure, and so is the stream's end.
    pub async fn next(&mut self) -> Result<Line<'_>, Failure> {
        let mut searched = 0;
        let line = loop {
            let rest = &self.buffer[self.start..];
            match memchr::memchr(b'\n', &rest[searched..]).map(|found| searched + found) {
                Some(0) => self.start += 1,
                Some(length) => break self.start..self.start + length,
                None if rest.len() > self.max_bytes => {
                    return Err(Failure::Fatal(Problem::too_large(
                        "the source sent a row past limits.row_bytes; raise that limit to the \
                         source's, and resume",
                    )));
                }
                None => {
                    searched = rest.len();
                    self.buffer.drain(..std::mem::take(&mut self.start));
                    // Others share this thread, and a fast source never makes it wait.
                    tokio::task::yield_now().await;
                    let chunk = in_time(self.response.chunk()).await?;
                    let ended = || Failure::retry("the source closed its stream");
                    self.buffer.extend_from_slice(&chunk.ok_or_else(ended)?);
                }
            }
        };
        self.start = line.end + 1;
        match serde_json::from_slice(&self.buffer[line]).map_err(not_a_broker)? {
            Line::Error(problem) => Err(refusal(problem)),
            line => Ok(line),
        }
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, Failure> {
    let read = async {
        let mut body = Vec::new();
        while body.len() <= MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    };
    in_time(read).await
}

async fn in_time<T>(work: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
    let silent = |_| Failure::retry(format!("the source has sent nothing for {SILENCE:?}"));
    timeout(SILENCE, work).await.map_err(silent)?.map_err(|error| lost(&error))
}

fn lost(error: &reqwest::Error) -> Failure {
    if error.is_builder() {
        return Failure::fatal("the token cannot be sent in a header; give it without line breaks");
    }
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let remedy = if cause.contains("certificate") {
        "to trust its CA, start this broker with that PEM file's path in SSL_CERT_FILE"
    } else {
        "check its URL, and that the broker is running"
    };
    Failure::retry(format!("cannot read from the source: {cause}; {remedy}"))
}

/// What the other broker's `problem` means here.
fn refusal(problem: Problem) -> Failure {
    // Its own way out is for a reader of events.
    let cause = problem.detail.split("; ").next().unwrap_or_default();
    let detail = match problem.code {
        ErrorCode::PositionExpired | ErrorCode::Conflict => format!(
            "the source cannot go on from where this copy stands: {cause}. Resume it with \
             `resync`, which copies its tables afresh"
        ),
        ErrorCode::Unauthorized | ErrorCode::Forbidden => format!(
            "the source refuses to be read: {}. Give a token that may read its tables",
            problem.detail
        ),
        _ => format!("the source answers: {}", problem.detail),
    };
    Problem::new(problem.code, detail).into()
}

pub fn not_a_broker(what: impl std::fmt::Display) -> Failure {
    Failure::fatal(format!(
        "the source's reply is not one that this broker knows ({what}); check its URL, and that \
         this broker is no older than it"
    ))
}
