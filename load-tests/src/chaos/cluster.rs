//! The Kafka of one job. It is slow to start, so one round leaves it to the next, and each round
//! has its own names in it.

use anyhow::Result;
use erstwhile_load_tests::{Kafka, Proxy};
use futures::future::try_join_all;

pub struct Cluster {
    pub nodes: Vec<Kafka>,
    /// One for each node. Only the broker goes through them.
    pub proxies: Vec<Proxy>,
    /// How many rounds have used it before.
    uses: usize,
}

impl Cluster {
    /// Gives `spare` if it has the right number of nodes, and else a new one.
    pub async fn reuse(spare: Option<Self>, is_replicated: bool) -> Result<Self> {
        if let Some(spare) = spare.filter(|spare| (spare.nodes.len() > 1) == is_replicated) {
            for topic in spare.kafka().topics().names().await? {
                if topic.starts_with(&spare.name("")) {
                    spare.kafka().topics().delete(&topic).await?;
                }
            }
            return Ok(Self { uses: spare.uses + 1, ..spare });
        }
        let nodes =
            if is_replicated { Kafka::start_cluster().await? } else { vec![Kafka::start().await?] };
        let proxies = try_join_all(nodes.iter().map(Kafka::proxy)).await?;
        Ok(Self { nodes, proxies, uses: 0 })
    }

    /// For clients, which find the other nodes from it.
    pub fn kafka(&self) -> &Kafka {
        &self.nodes[0]
    }

    pub fn proxied_servers(&self) -> String {
        self.proxies.iter().map(|proxy| proxy.address().to_string()).collect::<Vec<_>>().join(",")
    }

    /// A name that no other round has.
    pub fn name(&self, ending: &str) -> String {
        format!("chaos-{}.{ending}", self.uses)
    }

    pub fn group(&self) -> String {
        self.name("group")
    }
}
