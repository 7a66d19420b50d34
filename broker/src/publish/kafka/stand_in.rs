//! librdkafka's in-process cluster, for the demo. It shows aborted records and fences nobody, so it
//! proves nothing about delivery.

use std::sync::mpsc;

use anyhow::Context;
use rdkafka::mocking::MockCluster;

/// The cluster, which runs until this is dropped.
pub struct StandIn {
    brokers: String,
    _alive: mpsc::SyncSender<()>,
}

impl StandIn {
    pub fn start() -> anyhow::Result<Self> {
        let (alive, dropped) = mpsc::sync_channel(0);
        let (started, brokers) = mpsc::sync_channel(1);
        // The cluster cannot move between threads, so it gets one to live on.
        std::thread::Builder::new().name("stand-in".to_owned()).spawn(move || {
            let cluster = MockCluster::new(1);
            _ = started
                .send(cluster.as_ref().map(MockCluster::bootstrap_servers).map_err(Clone::clone));
            _ = dropped.recv();
        })?;
        let brokers = brokers.recv()?.context("cannot start the in-process Kafka")?;
        Ok(Self { brokers, _alive: alive })
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }
}
