//! Metrics. Each broker has its own recorder, and nothing is process-wide.
//!
//! What is counted as it happens is here. What can be read off the broker is in `app::scrape`.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use erstwhile_schemas::Op;
use metrics::{Counter, Histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

use crate::store::TableId;

const COMMIT_BUCKETS_SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
pub const OPS: [Op; 3] = [Op::Insert, Op::Update, Op::Delete];

/// Row changes, by table and by their op's place in [`OPS`].
#[derive(Clone, Default)]
pub struct ChangeCounts(pub std::collections::BTreeMap<TableId, [u64; 3]>);

impl ChangeCounts {
    pub fn add(&mut self, table: TableId, op: Op, count: u64) {
        if let Some(index) = OPS.iter().position(|known| *known == op) {
            self.0.entry(table).or_default()[index] += count;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_all(&mut self, more: &Self) {
        for (table, counts) in &more.0 {
            OPS.into_iter().zip(counts).for_each(|(op, count)| self.add(*table, op, *count));
        }
    }
}

pub struct Telemetry {
    recorder: PrometheusRecorder,
    commit_duration: Histogram,
    rows_examined: Counter,
    pub changes: Mutex<ChangeCounts>,
    /// Set at the first scrape, so that a broker that nobody watches does not probe Kafka.
    pub kafka_reachable: OnceLock<Option<Arc<AtomicBool>>>,
}

impl Telemetry {
    pub fn new() -> anyhow::Result<Self> {
        let recorder =
            PrometheusBuilder::new().set_buckets(&COMMIT_BUCKETS_SECONDS)?.build_recorder();
        let commit_duration = with_local_recorder(&recorder, || {
            metrics::describe_counter!(
                "erstwhile_http_requests_total",
                "Requests, by route and status."
            );
            metrics::describe_histogram!(
                "erstwhile_commit_duration_seconds",
                "The time to stage and sync one group of writes."
            );
            metrics::histogram!("erstwhile_commit_duration_seconds")
        });
        let rows_examined = with_local_recorder(&recorder, || {
            metrics::describe_counter!(
                "erstwhile_rows_examined_total",
                "Rows that statements have read, whether or not they matched."
            );
            metrics::counter!("erstwhile_rows_examined_total")
        });
        Ok(Self {
            recorder,
            commit_duration,
            rows_examined,
            changes: Mutex::default(),
            kafka_reachable: OnceLock::new(),
        })
    }

    pub fn record_commit(&self, changes: &ChangeCounts, duration: Duration) {
        self.changes.lock().add_all(changes);
        self.commit_duration.record(duration);
    }

    pub fn record_rows_examined(&self, count: u64) {
        self.rows_examined.increment(count);
    }

    pub fn record_request(&self, route: &'static str, status: u16) {
        with_local_recorder(&self.recorder, || {
            metrics::counter!("erstwhile_http_requests_total", "route" => route, "status" => status.to_string())
                .increment(1);
        });
    }

    /// The Prometheus text of what has been counted.
    pub fn render(&self) -> String {
        self.recorder.handle().render()
    }

    /// Folds samples into their buckets, so that they take no memory while nobody scrapes.
    pub fn upkeep(&self) {
        self.recorder.handle().run_upkeep();
    }
}
