//! A disk that is nearly full.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use serde_json::{Value, json};

use super::create;
use crate::support::{Reply, TestBroker, send, shared_kafka, wait_until};

const MIB: u64 = 1 << 20;
const REACHED: &str = "the disk has reached its floor";
const LEFT: &str = "the disk has left its floor";

/// A small disk of the test's own.
struct Mounted(PathBuf);

impl Mounted {
    /// `None` where mounting is not allowed.
    fn on(folder: PathBuf, size_mib: u64) -> Option<Self> {
        let mut mount = Command::new("mount");
        let size = format!("size={size_mib}m");
        let mounted = mount.args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(&folder).output();
        mounted.ok()?.status.success().then(|| Self(folder))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[tokio::test]
async fn a_nearly_full_disk_refuses_rows_while_reads_and_delivery_go_on_and_then_writes_resume() {
    let servers = shared_kafka().await.bootstrap_servers();
    let mut broker = TestBroker::start_with(|broker| broker.kafka(servers)).await;
    broker.kill();
    let mounted = Mounted::on(broker.data_dir(), 512);
    let disk = statvfs(broker.data_dir()).unwrap();
    let free_bytes = disk.f_bavail * disk.f_frsize;
    // On a shared disk the floor is put a wide margin under what is free, since others write too.
    let (floor, ballast_bytes) = match mounted {
        Some(_) => (256 * MIB, 400 * MIB),
        None => (free_bytes.saturating_sub(2048 * MIB), 4096 * MIB),
    };
    broker
        .set_config(format!("min_free_bytes = {floor}\n[kafka]\nprogress_topic = 'progress.disk'"));
    broker.restart().await.unwrap();
    create(&broker).await;
    broker.subscribe("direct", json!({"tables": ["t"]})).await;
    let position = broker.put_rows("t", json!({"id": 1})).await["position"].clone();

    let ballast = broker.data_dir().join("ballast");
    fallocate(File::create(&ballast).unwrap(), FallocateFlags::empty(), 0, ballast_bytes).unwrap();
    let put = async || broker.post("/v1/tables/t/rows", json!({"id": 1, "v": 2})).await;
    put().await.problem(507, "storage_full");

    assert_eq!(broker.get("/v1/tables/t/row?key=1").await.ok()["version"], position);
    assert_eq!(broker.get("/v1/tables/t/rows").await.lines().len(), 1);
    let event = broker.get("/v1/subscriptions/direct/changes?follow=false").await.lines().remove(0);
    broker.post("/v1/subscriptions/direct/ack", json!({"cursor": event["cursor"]})).await.ok();
    broker.subscribe("full-disk", json!({"tables": ["t"], "start": "earliest", "kafka": {}})).await;
    let topics = shared_kafka().await.topics();
    wait_until("the change is published", async || {
        topics.read("erstwhile.full-disk.t").await.ok().filter(|records| records.len() == 1)
    })
    .await;

    std::fs::remove_file(ballast).unwrap();
    wait_until("writes resume", async || (put().await.status == 200).then_some(())).await;
    wait_until("that is logged", async || broker.logs().contains(LEFT).then_some(())).await;
    assert_eq!([REACHED, LEFT].map(|words| broker.logs().matches(words).count()), [1, 1]);
}

/// A broker on a disk of its own, with the table `t`.
struct Small {
    broker: TestBroker,
    _disk: Mounted,
    /// Text that does not compress, from which each row takes a different part.
    noise: String,
}

impl Small {
    async fn start(size_mib: u64, config: &str, options: &str) -> Option<Self> {
        let mut broker = TestBroker::with_config(config).await;
        broker.kill();
        let Some(disk) = Mounted::on(broker.data_dir(), size_mib) else {
            println!("skipped: a tmpfs cannot be mounted");
            return None;
        };
        broker.restart().await.unwrap();
        broker
            .sql(&format!("CREATE TABLE t (id LONG, v STRING, PRIMARY KEY (id)) {options}"))
            .await;
        let mut rng = fastrand::Rng::with_seed(1);
        Some(Self {
            broker,
            _disk: disk,
            noise: (0..1_000_000).map(|_| rng.alphanumeric()).collect(),
        })
    }

    /// Puts 1 MB, as the ten rows from `first` on.
    async fn put(&self, table: &str, first: usize) -> Reply {
        let row = |n: usize| {
            format!(r#"{{"id":{},"v":"{}"}}"#, first + n, &self.noise[n * 100_000..][..100_000])
        };
        let request = self.broker.request(Method::POST, &format!("/v1/tables/{table}/rows"));
        send(request.body((0..10).map(row).collect::<Vec<_>>().join("\n"))).await
    }

    async fn put_once_there_is_room(&self, table: &str, first: usize) -> Value {
        wait_until("the write is taken", async || {
            let reply = self.put(table, first).await;
            (reply.status != 507).then(|| reply.ok())
        })
        .await
    }

    /// Adds rows to `t` until the broker has no more to free, and gives their number.
    async fn fill(&self) -> usize {
        let mut rows = 0;
        loop {
            while self.put("t", rows).await.status == 200 {
                rows += 10;
            }
            if self.size("rows").await > self.disk_bytes() * 2 / 3 {
                return rows;
            }
            self.put_once_there_is_room("t", rows).await;
            rows += 10;
        }
    }

    async fn size(&self, family: &str) -> u64 {
        let size =
            self.broker.metric("erstwhile_storage_bytes", &[("column_family", family)]).await;
        size.unwrap().unwrap() as u64
    }

    async fn earliest(&self) -> u64 {
        self.broker.metric("erstwhile_log_earliest_position", &[]).await.unwrap().unwrap() as u64
    }

    fn disk_bytes(&self) -> u64 {
        let disk = statvfs(self.broker.data_dir()).unwrap();
        disk.f_blocks * disk.f_frsize
    }

    /// Takes all of the disk but `free_bytes`, as another program might.
    fn crowd(&self, free_bytes: u64) {
        let disk = statvfs(self.broker.data_dir()).unwrap();
        let bytes = (disk.f_bavail * disk.f_frsize).saturating_sub(free_bytes).max(1);
        let ballast = File::create(self.broker.data_dir().join("ballast")).unwrap();
        fallocate(ballast, FallocateFlags::empty(), 0, bytes).unwrap();
    }
}

#[tokio::test]
async fn a_small_disk_takes_more_updates_than_it_holds_with_or_without_images() {
    for options in ["", "ENABLE BEFORE IMAGE"] {
        let Some(small) = Small::start(400, "", options).await else { return };
        for _ in 0..49 {
            small.put("t", 0).await.ok();
        }
        assert_eq!(small.earliest().await, 1);
        for _ in 49..490 {
            small.put_once_there_is_room("t", 0).await;
        }
        small.broker.get("/healthz").await.ok();
    }
}

#[tokio::test]
async fn the_floor_trims_the_log_only_as_far_as_a_subscription_has_read() {
    let config = "log_max_bytes = '1GiB'";
    let Some(small) = Small::start(100, config, "ENABLE BEFORE IMAGE").await else { return };
    let broker = &small.broker;
    broker.subscribe("slow", json!({"tables": ["t"], "before_images": "required"})).await;
    // Each leaves 2 MB in the log and its images.
    let mut commits = 35;
    for _ in 0..commits {
        small.put_once_there_is_room("t", 0).await;
    }
    small.crowd(8 * MIB);
    wait_until("what precedes the subscription is trimmed", async || {
        commits += usize::from(small.put("t", 0).await.status == 200);
        (small.earliest().await == 2).then_some(())
    })
    .await;
    let events = broker.get("/v1/subscriptions/slow/changes?follow=false").await.lines();
    assert_eq!(events.len(), commits * 10);
    assert!(events[10..].iter().all(|event| event["before_state"] == "present"));

    let cursor = &events.last().unwrap()["cursor"];
    broker.post("/v1/subscriptions/slow/ack", json!({"cursor": cursor})).await.ok();
    for _ in 0..5 {
        small.put_once_there_is_room("t", 0).await;
    }
    assert!(small.earliest().await > 2);
}

#[tokio::test]
async fn delete_truncate_and_drop_work_at_the_floor_and_give_the_space_back() {
    for (options, statement) in [
        ("", "DELETE FROM t"),
        ("ENABLE BEFORE IMAGE", "TRUNCATE t"),
        ("WITH SYSTEM VERSIONING", "DROP TABLE t"),
    ] {
        let Some(small) = Small::start(100, "", options).await else { return };
        small.broker.sql("CREATE TABLE u (id LONG, v STRING, PRIMARY KEY (id))").await;
        let rows = small.fill().await;
        small.crowd(10 * MIB);
        small.broker.sql("DELETE FROM t WHERE id = 0").await;
        small.broker.delete("/v1/tables/t/row?key=1").await.ok();
        small.broker.sql(statement).await;
        // Half as many fit only in the space that the rows had.
        for first in (0..rows / 2).step_by(10) {
            small.put_once_there_is_room("u", first).await;
        }
    }
}
