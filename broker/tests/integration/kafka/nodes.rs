//! A Kafka cluster of a test's own. Unless a client asks for more, a topic has one copy.

use erstwhile_load_tests::{Port, Process, Scratch, Topics, dev_command};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::Metadata;

use crate::support::wait_until;

pub struct Nodes {
    /// By node id. First, so that they are dead before their folder is removed.
    pub processes: Vec<Option<Process>>,
    pub servers: String,
    scratch: Scratch,
    /// For clients, and for the controller.
    ports: Vec<[Port; 2]>,
}

impl Nodes {
    pub async fn start(count: usize, settings: &str) -> Self {
        let ports: Vec<_> =
            (0..count).map(|_| [(); 2].map(|()| Port::reserve().unwrap())).collect();
        let servers: Vec<_> = ports.iter().map(|ports| ports[0].address().to_string()).collect();
        let voters = ports.iter().enumerate().map(|(id, it)| format!("{id}@{}", it[1].address()));
        let voters = voters.collect::<Vec<_>>().join(",");
        let mut nodes = Self {
            processes: (0..count).map(|_| None).collect(),
            servers: servers.join(","),
            scratch: Scratch::new("erstwhile-nodes.").unwrap(),
            ports,
        };
        for id in 0..count {
            let [clients, controller] = nodes.ports[id].each_ref().map(Port::address);
            let data = nodes.scratch.path().join(id.to_string());
            let properties = format!(
                "process.roles=broker,controller\n\
                 node.id={id}\n\
                 log.dirs={}\n\
                 listeners=PLAINTEXT://{clients},CONTROLLER://{controller}\n\
                 controller.listener.names=CONTROLLER\n\
                 controller.quorum.voters={voters}\n\
                 offsets.topic.replication.factor={count}\n\
                 offsets.topic.num.partitions=1\n\
                 transaction.state.log.replication.factor={count}\n\
                 transaction.state.log.min.isr={}\n\
                 transaction.state.log.num.partitions=1\n\
                 transaction.abort.timed.out.transaction.cleanup.interval.ms=200\n\
                 broker.heartbeat.interval.ms=500\n\
                 broker.session.timeout.ms=4000\n\
                 log.cleaner.dedupe.buffer.size=16777216\n\
                 log.index.size.max.bytes=1048576\n\
                 {settings}",
                data.display(),
                count.min(2)
            );
            let file = data.with_extension("properties");
            std::fs::write(&file, properties).unwrap();
            let mut format = dev_command();
            format.args(["java", "kafka.tools.StorageTool", "format", "--config"]).arg(file);
            let output = format.args(["--cluster-id", "erstwhile0test0cluster"]).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        (0..count).for_each(|id| nodes.spawn(id));
        wait_until("every node is up", async || {
            (nodes.metadata()?.brokers().len() == count).then_some(())
        })
        .await;
        nodes
    }

    pub fn spawn(&mut self, id: usize) {
        let file = self.scratch.path().join(format!("{id}.properties"));
        let mut command = dev_command();
        command.args(["java", "kafka.Kafka"]).arg(&file);
        self.processes[id] =
            Some(Process::spawn(&mut command, &file.with_extension("log")).unwrap());
    }

    pub fn topics(&self) -> Topics {
        Topics::new(&self.servers)
    }

    pub fn metadata(&self) -> Option<Metadata> {
        let mut config = ClientConfig::new();
        let client: BaseConsumer = config.set("bootstrap.servers", &self.servers).create().unwrap();
        client.fetch_metadata(None, std::time::Duration::from_secs(2)).ok()
    }
}
