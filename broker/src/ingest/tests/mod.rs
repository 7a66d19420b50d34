//! The sink, against the real writer and store.

mod tables;
mod transactions;

use erstwhile_engine::{Limits, Type};
use erstwhile_schemas::{ErrorCode, Time};
use serde_json::{Value, json};

use super::{Change, Counts, HistoryMode, Mapping, Put, Shape, Sink, Target, TxInfo};
use crate::Result;
use crate::store::SourceId;
use crate::testing::TestBroker;

const SOURCE: SourceId = 7;

/// The source `shop`, with its table `t (id LONG, v STRING)`.
struct Shop {
    sink: Sink,
    t: Target,
    test: TestBroker,
}

fn mapping(to: &str) -> Mapping {
    Mapping { to: to.to_owned(), before_images: true, history: HistoryMode::None }
}

/// The key `id`, and then `columns`.
fn shape(columns: &[(&str, Type)]) -> Shape {
    let all = [("id", Type::Long)].into_iter().chain(columns.iter().cloned());
    Shape { columns: all.map(|(name, ty)| (name.to_owned(), ty)).collect(), key: vec!["id".into()] }
}

fn row(id: u64, v: &str) -> Value {
    json!({"id": id, "v": v})
}

fn rows(ids: impl IntoIterator<Item = u64>, v: &str) -> Vec<Value> {
    ids.into_iter().map(|id| row(id, v)).collect()
}

fn at(seconds: i64) -> Time {
    Time::from_unix_micros(seconds * 1_000_000)
}

fn each(events: &[Value], pointer: &str) -> Value {
    events.iter().map(|event| event.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, code: ErrorCode, words: &str) {
    let problem = outcome.err().expect("it was not refused");
    assert!(problem.code == code && problem.detail.contains(words), "{problem:?}");
}

fn open(test: &TestBroker, source: SourceId) -> Sink {
    test.runtime.block_on(Sink::open(test.broker.clone(), source, "shop")).unwrap()
}

impl Shop {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut Limits)) -> Self {
        let test = TestBroker::with(|config| adjust(&mut config.limits));
        let mut sink = open(&test, SOURCE);
        let t = test.runtime.block_on(sink.shape(&mapping("t"), &shape(&[("v", Type::String)])));
        Self { sink, t: t.unwrap(), test }
    }

    /// As after a crash.
    fn restart(self) -> Self {
        self.restart_and_look(|_| {})
    }

    /// `look` sees the store before the next sink is opened.
    fn restart_and_look(self, look: impl FnOnce(&TestBroker)) -> Self {
        let Self { sink, test, .. } = self;
        drop(sink);
        // The pump holds the broker until the runtime has dropped it.
        test.runtime.block_on(async {
            while std::sync::Arc::strong_count(&test.broker) > 1 {
                tokio::task::yield_now().await;
            }
        });
        let test = test.restart();
        look(&test);
        let sink = open(&test, SOURCE);
        Self { t: sink.target("t").unwrap(), sink, test }
    }

    fn shape(&mut self, mapping: &Mapping, columns: &[(&str, Type)]) -> Result<Target> {
        self.test.runtime.block_on(self.sink.shape(mapping, &shape(columns)))
    }

    fn begin(&mut self) {
        self.sink.begin(TxInfo::default());
    }

    fn push(&mut self, change: Change<'_>) {
        self.test.runtime.block_on(self.sink.push(&self.t, change)).unwrap();
    }

    fn put(&mut self, rows: &[Value]) {
        rows.iter().for_each(|row| self.push(Change::Put(Put::of(&row.to_string()))));
    }

    /// Commits, and waits for the sync.
    fn commit(&mut self, progress: u64) -> Result<()> {
        self.test.runtime.block_on(async {
            self.sink.commit(&progress, None).await?;
            self.sink.flush().await
        })
    }

    /// One synced transaction.
    fn write(&mut self, rows: &[Value], progress: u64) {
        self.begin();
        self.put(rows);
        self.commit(progress).unwrap();
    }

    /// Compares `t` with `rows`, and applies the diff if it is given a progress.
    fn compare(&mut self, rows: &[Value], progress: Option<u64>) -> Result<Counts> {
        self.test.runtime.block_on(async {
            let info = TxInfo { cause: Some(erstwhile_schemas::Cause::Scan), ..TxInfo::default() };
            let mut reconcile = self.sink.reconcile(info).await?;
            reconcile.table(&self.t)?;
            rows.iter().try_for_each(|row| reconcile.row(&row.to_string()))?;
            let diff = reconcile.finish().await?;
            let counts = diff.counts()[0].clone();
            if let Some(progress) = progress {
                diff.apply(&progress, None).await?;
            }
            Ok(counts)
        })
    }

    fn progress(&self) -> Option<u64> {
        self.sink.progress().unwrap()
    }

    fn rows(&self) -> Value {
        json!(self.test.try_sql("SELECT * FROM t").unwrap().rows)
    }

    fn events_after(&self, count: usize) -> Vec<Value> {
        self.test.events().split_off(count)
    }
}
