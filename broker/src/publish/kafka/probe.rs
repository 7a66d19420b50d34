//! Whether Kafka answers. A publisher finds that out only when it has something to send.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::runtime::Handle;

use super::Publishers;
use super::client::{Cluster, Listener, take_complaints};

const PAUSE: Duration = Duration::from_secs(5);
/// Less than a scrape's time limit, and than the time that a shutdown allows.
const ANSWER_WAIT: Duration = Duration::from_secs(3);

impl Publishers {
    /// Asks Kafka, if there is one, and goes on asking on a thread until the broker stops. The flag
    /// tells whether the last question was answered. It blocks for the first.
    pub fn start_probe(&self) -> Option<Arc<AtomicBool>> {
        let reachable = Arc::new(AtomicBool::new(true));
        let mut probe =
            Probe { cluster: self.cluster.clone()?, client: None, reachable: reachable.clone() };
        let (runtime, stopping) = (Handle::current(), self.stopping.clone());
        let running = self.running.token();
        probe.check();
        let thread = std::thread::Builder::new().name("kafka-probe".to_owned()).spawn(move || {
            let pause = || stopping.run_until_cancelled(async { tokio::time::sleep(PAUSE).await });
            while runtime.block_on(pause()).is_some() {
                probe.check();
            }
            drop((probe, running));
        });
        if let Err(error) = thread {
            tracing::error!(%error, "cannot start the thread that probes Kafka; restart the broker");
            reachable.store(false, Ordering::Relaxed);
        }
        Some(reachable)
    }
}

struct Probe {
    cluster: Arc<Cluster>,
    client: Option<BaseConsumer<Listener>>,
    reachable: Arc<AtomicBool>,
}

impl Probe {
    fn check(&mut self) {
        let answer = self.ask();
        match (self.reachable.swap(answer.is_ok(), Ordering::Relaxed), answer) {
            (true, Err(reason)) => tracing::warn!(reason, "Kafka does not answer"),
            (false, Ok(())) => tracing::info!("Kafka answers again"),
            _ => {}
        }
    }

    /// Any reply will do, also one that the topic is missing or forbidden.
    fn ask(&mut self) -> Result<(), String> {
        let client = match self.client.take() {
            Some(client) => client,
            None => self
                .cluster
                .client_config(&[])
                .set("allow.auto.create.topics", "false")
                .create_with_context(Listener::default())
                .map_err(|error| format!("cannot make a client: {error}"))?,
        };
        let answer = client.fetch_metadata(Some(&self.cluster.progress_topic), ANSWER_WAIT);
        take_complaints(&client);
        answer.map_err(|error| client.context().explain(error))?;
        // One that has failed is not kept, since its connection may be dead without its knowing.
        self.client = Some(client);
        Ok(())
    }
}
