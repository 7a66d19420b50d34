//! The Apache Kafka process.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpStream;

use super::certificate::self_signed;
use super::port::Port;
use super::process::{Process, Scratch, log_tail, read_log};
use super::proxy::Proxy;
use super::topics::Topics;
use super::wait::wait_until;

/// A command that runs the repository's `./dev`, which knows how to fetch and run Kafka.
pub fn dev_command() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../dev"))
}

/// A node of Apache Kafka whose data and ports last across restarts. It is tied to no async
/// runtime, so tests can share one through a static.
pub struct Kafka {
    // First, so that it is dead before its folder is removed.
    process: Option<Process>,
    scratch: Scratch,
    /// For clients, and for the controller.
    ports: [Port; 2],
    /// Clients go where Kafka tells them to, so a proxy needs a listener that advertises it.
    behind_proxy: Port,
    proxy: Port,
    secured: Port,
    bootstrap_servers: String,
    java_options: Option<String>,
    certificate: Option<Vec<u8>>,
    /// Unless it is its cluster's only node.
    membership: Option<Membership>,
}

struct Membership {
    cluster_id: String,
    node_id: usize,
    voters: String,
}

impl Kafka {
    /// Starts one that is tuned to start quickly, and waits until it serves clients.
    pub async fn start() -> Result<Self> {
        Self::launch(None, false).await
    }

    /// Starts one with these JVM options.
    pub async fn start_with(java_options: &str) -> Result<Self> {
        Self::launch(Some(java_options.to_owned()), false).await
    }

    /// Starts one that checks ACLs, and wants TLS and SCRAM-SHA-512 at [`Self::secured_servers`] and
    /// through its proxy. It has no users yet. Clients of [`Self::bootstrap_servers`] may do anything.
    pub async fn start_secured() -> Result<Self> {
        Self::launch(None, true).await
    }

    /// Starts a cluster of three. Every topic is on all of them, and a write needs two. A node's id is
    /// its index plus 1, and its [`Self::bootstrap_servers`] names them all.
    pub async fn start_cluster() -> Result<Vec<Self>> {
        let mut nodes = (0..3).map(|_| Self::stopped(None)).collect::<Result<Vec<_>>>()?;
        let servers: Vec<_> = nodes.iter().map(|node| node.bootstrap_servers.clone()).collect();
        let voters =
            (1..).zip(&nodes).map(|(id, node)| format!("{id}@{}", node.ports[1].address()));
        let voters = voters.collect::<Vec<_>>().join(",");
        let cluster_id = format!("{:022x}", fastrand::u64(..));
        for (node_id, node) in (1..).zip(&mut nodes) {
            let (cluster_id, voters) = (cluster_id.clone(), voters.clone());
            node.membership = Some(Membership { cluster_id, node_id, voters });
            node.bootstrap_servers = servers.join(",");
        }
        futures::future::try_join_all(nodes.iter_mut().map(Self::restart)).await?;
        Ok(nodes)
    }

    fn stopped(java_options: Option<String>) -> Result<Self> {
        let ports = Port::reserve_pair()?;
        Ok(Self {
            process: None,
            scratch: Scratch::new("erstwhile-kafka.")?,
            bootstrap_servers: ports[0].address().to_string(),
            ports,
            behind_proxy: Port::reserve()?,
            proxy: Port::reserve()?,
            secured: Port::reserve()?,
            java_options,
            certificate: None,
            membership: None,
        })
    }

    async fn launch(java_options: Option<String>, is_secured: bool) -> Result<Self> {
        let mut kafka = Self::stopped(java_options)?;
        if is_secured {
            let (certificate, key) = self_signed()?;
            std::fs::write(kafka.key_store(), [&key[..], &certificate].concat())?;
            kafka.certificate = Some(certificate);
        }
        kafka.restart().await?;
        Ok(kafka)
    }

    /// Its address, as clients want it.
    pub fn bootstrap_servers(&self) -> &str {
        &self.bootstrap_servers
    }

    /// Where a secured one wants TLS and a login.
    pub fn secured_servers(&self) -> String {
        self.secured.address().to_string()
    }

    /// The self-signed certificate of a secured one, as PEM.
    pub fn certificate(&self) -> Option<&[u8]> {
        self.certificate.as_deref()
    }

    /// Its process id, unless it is stopped.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Process::id)
    }

    /// All that it has printed, over every run.
    pub fn logs(&self) -> String {
        read_log(&self.log())
    }

    /// Manages and reads its topics.
    pub fn topics(&self) -> Topics {
        Topics::new(&self.bootstrap_servers)
    }

    /// Opens the proxy, of which there can be one at a time. A client that starts from the proxy's
    /// address makes all its connections through it.
    pub async fn proxy(&self) -> Result<Proxy> {
        Proxy::start_at(self.proxy.address(), self.behind_proxy.address()).await
    }

    /// Sends SIGKILL, and returns once it is dead.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Its process, to be frozen or thawed.
    pub fn process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().context("Kafka is not running")
    }

    /// Sends SIGTERM, and returns once it has shut down.
    pub async fn stop(&mut self) -> Result<()> {
        self.process.take().context("Kafka is not running")?.terminate().await.map(drop)
    }

    /// Kills it if it is running, starts it on the same data and ports, and waits until it serves
    /// clients.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut process = Process::spawn(&mut self.command(), &self.log())?;
        wait_until("Kafka serves clients", async || {
            if let Some(status) = process.exit_status() {
                return Some(Err(anyhow!("Kafka ended with {status}")));
            }
            TcpStream::connect(self.ports[0].address()).await.ok()?;
            self.topics().names().await.ok().map(Ok)
        })
        .await
        .flatten()
        .map_err(|error| anyhow!("{error}. Its log ends:\n{}", log_tail(&self.log())))?;
        self.process = Some(process);
        Ok(())
    }

    fn log(&self) -> PathBuf {
        self.scratch.path().join("log")
    }

    fn key_store(&self) -> PathBuf {
        self.scratch.path().join("key-store.pem")
    }

    fn settings(&self) -> String {
        let [clients, controller] = self.ports.each_ref().map(Port::address);
        let (behind_proxy, proxy) = (self.behind_proxy.address(), self.proxy.address());
        let (mut secured, mut protocol, mut security) = (String::new(), "PLAINTEXT", String::new());
        if self.certificate.is_some() {
            let scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
            (secured, protocol) = (format!(",SECURED://{}", self.secured.address()), "SASL_SSL");
            security = format!(
                "ssl.keystore.type=PEM\n\
                 ssl.keystore.location={}\n\
                 sasl.enabled.mechanisms=SCRAM-SHA-512\n\
                 listener.name.secured.scram-sha-512.sasl.jaas.config={scram}\n\
                 listener.name.proxied.scram-sha-512.sasl.jaas.config={scram}\n\
                 authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
                 super.users=User:ANONYMOUS",
                self.key_store().display()
            );
        }
        let cluster = self.membership.as_ref().map(|Membership { node_id, voters, .. }| {
            format!(
                "node.id={node_id}\n\
                 controller.quorum.voters={voters}\n\
                 default.replication.factor=3\n\
                 min.insync.replicas=2\n\
                 offsets.topic.replication.factor=3\n\
                 transaction.state.log.replication.factor=3\n\
                 transaction.state.log.min.isr=2\n"
            )
        });
        let cluster = cluster.unwrap_or_default();
        format!(
            "listeners=PLAINTEXT://{clients},CONTROLLER://{controller},PROXIED://{behind_proxy}{secured}\n\
             advertised.listeners=PLAINTEXT://{clients},PROXIED://{proxy}{secured}\n\
             group.min.session.timeout.ms=1000\n\
             listener.security.protocol.map=\
             PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PROXIED:{protocol},SECURED:SASL_SSL\n\
             {cluster}{security}"
        )
    }

    fn command(&self) -> Command {
        let mut command = dev_command();
        command.args(["kafka", &self.ports[0].address().port().to_string()]);
        command.env("ERSTWHILE_DEV_KAFKA_DIR", self.scratch.path());
        command.env("ERSTWHILE_DEV_KAFKA_SETTINGS", self.settings());
        if let Some(membership) = &self.membership {
            command.env("ERSTWHILE_DEV_KAFKA_CLUSTER_ID", &membership.cluster_id);
        }
        if let Some(options) = &self.java_options {
            command.env("ERSTWHILE_DEV_JAVA_OPTIONS", options);
        }
        command
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- Kafka's log ends:\n{}", log_tail(&self.log()));
        }
    }
}
