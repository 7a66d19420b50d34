//! A whole table as JSON Lines, in key order.
//!
//! - A page is read only when the client has taken the last one, and pins nothing in the store.
//! - A row that is there throughout is given once. Each is as it stood when its page was read.
//! - The body ends after the last row, or with an error line.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use erstwhile_schemas::{Problem, Time};
use tokio::sync::OwnedSemaphorePermit;

use super::call::Call;
use super::outbox::Outbox;
use super::reply;
use crate::app::Broker;
use crate::store::{Page, RowRecord, TableId};
use crate::{Result, feed};

struct Scan {
    broker: Arc<Broker>,
    outbox: Outbox,
    table: TableId,
    next: Option<Vec<u8>>,
    finished: bool,
    _place: OwnedSemaphorePermit,
}

pub async fn rows(call: Call) -> Result<Response> {
    let scan = Scan {
        table: call.table()?.id,
        _place: call.capacity.stream()?,
        next: Some(Vec::new()),
        finished: false,
        broker: call.broker,
        outbox: call.outbox,
    };
    let chunks = futures::stream::unfold(scan, |mut scan| async {
        scan.next_chunk().await.map(|chunk| (Ok::<_, Infallible>(chunk), scan))
    });
    Ok(reply::with_body(StatusCode::OK, "application/x-ndjson", Body::from_stream(chunks)))
}

impl Scan {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        if self.finished {
            return None;
        }
        let outcome = match self.next.take() {
            Some(from) => self.read(from).await.map(Some),
            None => self.confirm_end().await.map(|()| None),
        };
        outcome.unwrap_or_else(|problem| {
            let mut line = Vec::new();
            feed::write_error(&problem, &mut line);
            self.finished = true;
            Some(line.into())
        })
    }

    async fn read(&mut self, from: Vec<u8>) -> Result<Bytes> {
        if self.broker.stopping.is_cancelled() {
            return Err(Problem::unavailable("the broker is stopping; read the table again"));
        }
        let store = &self.broker.store;
        let mut now = store.clock.present();
        loop {
            // It goes back if a clock on trial is set right.
            now = now.min(store.clock.present());
            let turn = self.outbox.room(true).await?;
            let (table, from, settled) =
                (self.table, from.clone(), store.expired_through(store.head().time));
            let Page { rows, next } =
                self.broker.blocking(move |broker| Ok(broker.store.page(table, &from)?)).await?;
            let expired_by =
                |row: &RowRecord, time: Time| row.expires_at.is_some_and(|at| at <= time);
            if !rows.iter().any(|row| expired_by(row, now) && !expired_by(row, settled)) {
                let mut out = Vec::with_capacity(rows.iter().map(|row| row.json.len() + 128).sum());
                rows.iter()
                    .filter(|row| !expired_by(row, settled))
                    .for_each(|row| write(row, &mut out));
                self.next = next;
                let bytes = out.capacity();
                return Ok(self.outbox.hold(out, bytes));
            }
            // A write that keeps such a row alive may be on its way to the disk.
            drop((rows, turn));
            self.broker.writer.pass_time().await?;
        }
    }

    /// A dropped table looks like one that has no more rows.
    async fn confirm_end(&self) -> Result<()> {
        // The rows go a moment before the catalog says so. A writer too busy to answer has had it.
        _ = self.broker.writer.pass_time().await;
        let catalog = self.broker.store.catalog();
        let table = catalog.by_id(self.table)?;
        table.dropped_at.map_or(Ok(()), |position| {
            let detail = format!("the table {} was dropped while it was being read", table.name());
            Err(Problem::not_found(detail).at_position(position))
        })
    }
}

fn write(row: &RowRecord, out: &mut Vec<u8>) {
    let RowRecord { json, version, row_id, .. } = row;
    // Writing to a `Vec` cannot fail.
    _ = write!(out, r#"{{"row":{json},"version":{version},"row_id":"{row_id}","expires_at":"#);
    _ = match row.shown_expiry() {
        Some(time) => writeln!(out, r#""{time}"}}"#),
        None => writeln!(out, "null}}"),
    };
}
