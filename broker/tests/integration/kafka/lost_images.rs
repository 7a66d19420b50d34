//! A subscription that has lost images, as an operator sees it and gets it going again.

use serde_json::{Value, json};

use crate::cli::spawn;
use crate::support::{TestBroker, shared_kafka, wait_until};

#[tokio::test]
async fn a_loss_shows_under_a_pause_and_the_advised_command_publishes_every_change() {
    let (broker, name) = (TestBroker::with_kafka().await, "lost-images");
    let images = |ttl| format!("ALTER TABLE t ENABLE BEFORE IMAGE USING TTL {ttl}");
    let set =
        async |v: u32| broker.put_rows("t", json!({"id": 1, "v": v})).await["position"].take();
    let cli = async |args: &[&str]| spawn(broker.url(), args).end().await.ok();
    let label = [("subscription", name)];
    let metric = async |name: &str| broker.metric(name, &label).await.unwrap().unwrap();
    broker.sql("CREATE TABLE t (id INTEGER, v INTEGER, PRIMARY KEY (id))").await;
    broker.sql(&images("1 SECONDS")).await;
    let settings =
        json!({"tables": ["t"], "before_images": "required", "kafka": {"partitions": 1}});
    broker.subscribe(name, settings).await;
    cli(&["subscriptions", "pause", name]).await;
    assert_eq!(metric("erstwhile_subscription_image_lost").await, 0.0);
    set(1).await;
    let first = set(2).await;
    broker.sql("ALTER TABLE t DISABLE BEFORE IMAGE").await;
    set(3).await;
    broker.sql(&images("1 HOURS")).await;
    set(4).await;

    let has_expired = async || {
        Some(broker.subscription(name).await).filter(|it| it["lost_image"]["position"] == first)
    };
    let status = wait_until("the first image has expired", has_expired).await;
    assert_eq!(
        (&status["state"], &status["image_headroom_seconds"]),
        (&json!("paused"), &json!(0.0))
    );
    assert_eq!(metric("erstwhile_subscription_image_lost").await, 1.0);
    assert_eq!(metric("erstwhile_subscription_image_headroom_seconds").await, 0.0);
    assert!(cli(&["subscriptions", "list"]).await.contains("paused, image lost"));
    assert!(cli(&["subscriptions", "show", name]).await.contains("--accept-lost-images"));

    cli(&["subscriptions", "resume", name]).await;
    let error = broker.wait_for_state(name, "failed").await["error"].take();
    let advice = error["detail"].as_str().unwrap().split('`').nth(1).unwrap();
    cli(&advice.split(' ').skip(1).collect::<Vec<_>>()).await;
    let topics = shared_kafka().await.topics();
    let read =
        async || topics.read("erstwhile.lost-images.t").await.ok().filter(|all| all.len() >= 4);
    let records = wait_until("every change is published", read).await;
    let states: Value =
        records.iter().map(|it| it.json().unwrap()["before_state"].take()).collect();
    assert_eq!(states, json!(["none", "expired", "disabled", "present"]));
    let is_past = async || (metric("erstwhile_subscription_image_lost").await == 0.0).then_some(());
    wait_until("the loss is behind it", is_past).await;
    assert_eq!(broker.subscription(name).await["before_images"], "required");
}
