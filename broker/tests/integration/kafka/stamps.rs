//! Commit times that Kafka would refuse or delete at once, and a broker whose clock is wrong.

use std::path::Path;
use std::process::Command;

use erstwhile_load_tests::Scratch;
use jiff::Timestamp;
use serde_json::json;

use super::Pipeline;

pub const HOUR: i64 = 3_600;
pub const YEAR: i64 = 365 * 24 * HOUR;

/// Shifts a broker's wall clock, with libfaketime.
pub struct WrongClock(Scratch);

impl WrongClock {
    pub fn new() -> Self {
        let scratch = Scratch::new("erstwhile-clock.").unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../load-tests/src/chaos/faults/timed_wait.c");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"]).arg(scratch.path().join("shim.so")).arg(source);
        assert!(cc.status().unwrap().success());
        Self(scratch)
    }

    pub async fn restart(&self, pipeline: &mut Pipeline, seconds: i64) {
        let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let library = [&debian, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
            .map(|folder| Path::new(folder).join("faketime/libfaketimeMT.so.1"));
        let library = library.iter().find(|path| path.exists()).expect("libfaketime is installed");
        let shim = self.0.path().join("shim.so");
        pipeline.broker.set_wrapper(vec![
            "env".to_owned(),
            format!("LD_PRELOAD={} {}", shim.display(), library.display()),
            format!("FAKETIME={seconds:+}"),
            "FAKETIME_DONT_FAKE_MONOTONIC=1".to_owned(),
            "FAKETIME_FORCE_MONOTONIC_FIX=0".to_owned(),
            "NO_FAKE_STAT=1".to_owned(),
        ]);
        pipeline.broker.restart().await.unwrap();
    }
}

impl Pipeline {
    /// The topic has `count` records, each stamped between `since` and now.
    async fn assert_stamped_since(&self, since: Timestamp, count: usize) {
        let records = self.records(count).await;
        let span = since.as_millisecond()..=Timestamp::now().as_millisecond();
        assert_eq!(records.len(), count);
        for record in records {
            assert!(span.contains(&record.timestamp_ms.unwrap()), "{span:?}: {record:?}");
        }
    }

    async fn delete_row(&self, id: u32) {
        self.broker.delete(&format!("/v1/tables/t/row?key={id}")).await.ok();
    }
}

/// A progress topic that somebody else created does not tell Kafka's time in its replies.
#[tokio::test]
async fn wrong_wall_clock_gives_kafkas_time_to_every_record() {
    let clock = WrongClock::new();
    for (name, delivery, has_own_progress_topic) in [
        ("clock-once", "exactly_once", true),
        ("clock-least", "at_least_once", true),
        ("clock-once-given", "exactly_once", false),
        ("clock-least-given", "at_least_once", false),
    ] {
        let (mut pipeline, since) = (Pipeline::new(name).await, Timestamp::now());
        let strict = [
            ("message.timestamp.before.max.ms", "600000"),
            ("message.timestamp.after.max.ms", "600000"),
            ("cleanup.policy", "compact"),
        ];
        pipeline.topics.create(&pipeline.topic(), 1, &strict).await.unwrap();
        if !has_own_progress_topic {
            pipeline.topics.create(&pipeline.progress_topic(), 1, &strict).await.unwrap();
        }
        pipeline.subscribe(json!({"delivery": delivery, "tombstones": true})).await;
        // At the last start the wall clock is right, and commits are still dated next year.
        for (round, seconds) in [-YEAR, 2 * HOUR, YEAR, 0].into_iter().enumerate() {
            pipeline.broker.terminate().await.unwrap();
            clock.restart(&mut pipeline, seconds).await;
            pipeline.set(1, 1).await;
            pipeline.delete_row(1).await;
            pipeline.assert_stamped_since(since, 3 * (round + 1)).await;
        }
    }
}

#[tokio::test]
async fn snapshot_and_backlog_older_than_the_retention_are_stamped_as_new() {
    let mut pipeline = Pipeline::new("stale").await;
    pipeline.broker.kill();
    std::fs::remove_dir_all(pipeline.broker.data_dir()).unwrap();
    let clock = WrongClock::new();
    clock.restart(&mut pipeline, -2 * HOUR).await;
    pipeline.create_table("t").await;
    pipeline.set_all(0..3, 1).await;
    clock.restart(&mut pipeline, 0).await;

    let since = Timestamp::now();
    pipeline.topics.create(&pipeline.topic(), 1, &[("retention.ms", "3600000")]).await.unwrap();
    pipeline
        .broker
        .subscribe("stale", json!({"tables": ["t"], "start": "snapshot", "kafka": {}}))
        .await;
    pipeline.assert_stamped_since(since, 3).await;
    pipeline.seek("earliest").await;
    pipeline.assert_stamped_since(since, 6).await;

    // Two hours are little of Kafka's default of seven days.
    let settings = json!({"tables": ["t"], "start": "earliest", "kafka": {}});
    pipeline.broker.subscribe("stale-kept", settings).await;
    for record in pipeline.records_of("erstwhile.stale-kept.t", 3).await {
        let event = record.json().unwrap();
        let committed_at: Timestamp = event["committed_at"].as_str().unwrap().parse().unwrap();
        assert!(committed_at.as_second() < since.as_second() - HOUR);
        assert_eq!(record.timestamp_ms, Some(committed_at.as_millisecond()));
    }
}

#[tokio::test]
async fn publishing_goes_on_after_a_repair_of_the_clock() {
    let (mut pipeline, clock) =
        (Pipeline::subscribed("backdated", json!({})).await, WrongClock::new());
    clock.restart(&mut pipeline, YEAR).await;
    pipeline.delivered(pipeline.set(1, 1).await).await;
    pipeline.broker.terminate().await.unwrap();
    let folder = pipeline.broker.data_dir().display().to_string();
    let repair = ["repair", "--clock", "--yes", "--data-dir", &folder];
    crate::cli::spawn(pipeline.broker.url(), &repair).end().await.ok();

    clock.restart(&mut pipeline, 0).await;
    pipeline.delivered(pipeline.set(1, 2).await).await;
    assert_eq!(pipeline.records(2).await.len(), 2);
}
