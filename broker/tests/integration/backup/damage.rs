//! A damaged folder, as an operator meets it: in the log, the health check, and `erstwhile repair`.

use std::os::unix::fs::FileExt;

use super::*;

fn files(broker: &TestBroker, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(broker.data_dir().join("db")).unwrap().map(|it| it.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

/// Flips a bit in the middle of the largest file, which is the log's. A second call mends it.
fn flip(broker: &TestBroker) {
    let path = files(broker, "sst").into_iter().max_by_key(|it| it.metadata().unwrap().len());
    let file = fs::File::options().read(true).write(true).open(path.unwrap()).unwrap();
    let (middle, mut byte) = (file.metadata().unwrap().len() / 2, [0]);
    file.read_exact_at(&mut byte, middle).unwrap();
    file.write_all_at(&[byte[0] ^ 1], middle).unwrap();
}

/// A stopped broker whose log, of 200 changes to one row, is its largest file.
async fn stopped() -> TestBroker {
    let (mut broker, mut random) = (TestBroker::start().await, fastrand::Rng::with_seed(1));
    broker.sql("CREATE TABLE t (id INTEGER, v STRING, PRIMARY KEY (id))").await;
    for _ in 0..200 {
        set(&broker, 1, &String::from_iter((0..1000).map(|_| random.alphanumeric()))).await;
    }
    assert!(broker.terminate().await.unwrap().success());
    broker
}

async fn assert_refused(broker: &mut TestBroker, cause: &str) {
    let refusal = broker.restart().await.unwrap_err().to_string();
    assert!(refusal.contains(cause) && refusal.contains("erstwhile repair"), "{refusal}");
}

async fn repair(broker: &TestBroker, flags: &[&str]) -> Ended {
    run(broker, &[&["repair", "--data-dir", text(&broker.data_dir())], flags].concat()).await
}

#[tokio::test]
async fn a_flipped_bit_is_found_unasked_and_keeps_the_broker_down_until_it_is_mended() {
    let mut broker = stopped().await;
    flip(&broker);
    broker.restart().await.unwrap();
    let is_damaged = async || broker.metric("erstwhile_store_damaged", &[]).await.unwrap();
    wait_until("the scrub finds it", async || (is_damaged().await == Some(1.0)).then_some(()))
        .await;
    broker.get("/healthz").await.problem(503, "unavailable");
    assert!(broker.logs().contains("the store is damaged"));
    let feed = broker.get("/v1/changes?start=earliest&follow=false").await.lines();
    assert_eq!(feed.last().unwrap()["error"]["code"], "store_damaged", "{:?}", feed.last());
    let archive = Archive::none();
    run(&broker, &["backup", text(&archive.path())]).await.fails_in_one_line("is damaged");
    assert_eq!(rows(&broker, "SELECT id FROM t").await, json!([{"id": 1}]));

    broker.kill();
    assert_refused(&mut broker, "checksum").await;
    flip(&broker);
    broker.restart().await.unwrap();
    broker.get("/healthz").await.ok();
    assert_eq!(events(&broker, "t").await.len(), 200);
}

#[tokio::test]
async fn a_kafka_subscription_that_meets_the_damage_fails() {
    let mut broker = stopped().await;
    flip(&broker);
    broker.set_kafka(crate::support::shared_kafka().await.bootstrap_servers());
    broker.set_config("[kafka]\nprogress_topic = 'progress.damaged'");
    broker.restart().await.unwrap();
    broker.subscribe("damaged", json!({"tables": ["t"], "start": "earliest", "kafka": {}})).await;
    assert_eq!(broker.wait_for_state("damaged", "failed").await["error"]["code"], "store_damaged");
}

#[tokio::test]
async fn a_repair_of_the_log_keeps_the_rows_and_the_events_after_the_damage() {
    let mut broker = stopped().await;
    flip(&broker);
    let report: Value =
        serde_json::from_str(&repair(&broker, &["--yes", "--json"]).await.ok()).unwrap();
    broker.restart().await.unwrap();
    let events = events(&broker, "t").await;
    let first = events[0]["position"].as_u64().unwrap();
    assert_eq!(report["given_up"], json!([format!("the events from position 1 to {}", first - 1)]));
    assert!(first < 150 && events.len() as u64 == 202 - first);
    assert_eq!(rows(&broker, "SELECT * FROM t").await[0], events.last().unwrap()["after"]);
    assert_eq!(set(&broker, 1, "next").await, 202);
}

#[tokio::test]
async fn a_cut_write_ahead_log_is_refused_and_its_repair_is_noticed_by_readers() {
    let mut broker = stopped().await;
    files(&broker, "log").into_iter().for_each(|log| fs::remove_file(log).unwrap());
    broker.restart().await.unwrap();
    assert_eq!(set(&broker, 2, "kept").await, 202);
    broker.subscribe("s", json!({"tables": ["t"]})).await;
    set(&broker, 3, &"lost".repeat(10_000)).await;
    let lost = events(&broker, "t").await.pop().unwrap();
    repair(&broker, &[]).await.fails_in_one_line("another broker is using");
    broker.kill();
    let log = fs::File::options().write(true).open(&files(&broker, "log")[0]).unwrap();
    log.set_len(log.metadata().unwrap().len() / 2).unwrap();

    assert_refused(&mut broker, "ends at position 202, and had reached 203").await;
    let plan = repair(&broker, &[]).await.ok();
    assert!(
        plan.contains("the changes from position 203 to 203") && plan.contains("--yes"),
        "{plan}"
    );
    assert_refused(&mut broker, "acknowledged writes").await;
    assert!(repair(&broker, &["--yes"]).await.ok().contains("before-repair-1"));
    assert!(repair(&broker, &["--yes", "--clock"]).await.ok().contains("is sound"));
    broker.restart().await.unwrap();
    set(&broker, 4, "new").await;
    assert_eq!(rows(&broker, "SELECT id FROM t").await, json!([{"id": 1}, {"id": 2}, {"id": 4}]));
    after(&broker, cursor(&lost)).await.problem(409, "conflict");
    assert_conflict(&broker.subscription("s").await["error"], &["repaired", "after position 202"]);
}
