//! Hostile sizes and overload, against a broker whose memory the kernel caps; quiet connections;
//! and a full disk.

mod disk;
mod growth;
mod overload;
mod sizes;
mod timeouts;

use std::net::SocketAddr;

use bytes::Bytes;
use erstwhile_load_tests::PATIENCE;
use reqwest::Method;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Mutex, MutexGuard};

use crate::support::{Reply, TestBroker, send};

const MIB: usize = 1 << 20;
/// What the broker may have resident.
const RESIDENT_MIB: u64 = 512;
/// What it may map, past which it dies. Stacks and pages that it never touches count too.
const MAPPED_BYTES: u64 = 1 << 30;

/// A broker with default settings and the table `t (id, v)`, under the cap.
struct Capped {
    broker: TestBroker,
    /// These tests take every core, and thousands of files.
    _alone: MutexGuard<'static, ()>,
}

impl Capped {
    async fn start() -> Self {
        static HEAVY: Mutex<()> = Mutex::const_new(());
        let alone = HEAVY.lock().await;
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        // The allocator would otherwise map a gigabyte at once, and each core adds a stack.
        let broker = TestBroker::start_with(|broker| {
            broker.env("MIMALLOC_ARENA_RESERVE", "32MiB").env("TOKIO_WORKER_THREADS", "2")
        })
        .await;
        let pid = Pid::from_raw(broker.pid().unwrap().cast_signed());
        let cap = Rlimit { current: Some(MAPPED_BYTES), maximum: Some(MAPPED_BYTES) };
        prlimit(pid, Resource::Data, cap).unwrap();
        create(&broker).await;
        Self { broker, _alone: alone }
    }

    async fn post(&self, path: &str, body: impl Into<Bytes>) -> Reply {
        send(self.broker.request(Method::POST, path).body(body.into())).await
    }

    /// It still serves, and never passed its memory.
    async fn assert_unharmed(&self) {
        self.broker.get("/healthz").await.ok();
        let path = format!("/proc/{}/status", self.broker.pid().unwrap());
        let status = std::fs::read_to_string(path).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_mib = peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10;
        println!("peak memory: {peak_mib} MiB");
        assert!(peak_mib < RESIDENT_MIB, "the broker took {peak_mib} MiB");
    }
}

async fn create(broker: &TestBroker) {
    broker.sql("CREATE TABLE t (id LONG, v JSON, PRIMARY KEY (id)) ENABLE BEFORE IMAGE").await;
}

/// A table of 1,024 columns, whose rows take 60 kB even if a request gives only `id`.
fn wide_table() -> String {
    let columns: String = (1..1024).map(|n| format!("c{n:048} LONG, ")).collect();
    format!("CREATE TABLE wide (id LONG, {columns} PRIMARY KEY (id))")
}

fn row(id: usize, bytes: usize) -> String {
    format!(r#"{{"id":{id},"v":"{}"}}"#, "x".repeat(bytes))
}

fn bare_rows(count: usize) -> String {
    (0..count).map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

/// A connection that has sent `text`, and for which the kernel holds little.
async fn connect(address: SocketAddr, text: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut socket = socket.connect(address).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

/// The status of the reply, which leaves the rest of it unread.
async fn status(socket: &mut TcpStream) -> u16 {
    let mut start = [0; 12];
    tokio::time::timeout(PATIENCE, socket.read_exact(&mut start)).await.unwrap().unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}
