//! Sources through the command line and the SDK.

use std::time::Duration;

use erstwhile_sdk::{Client, ErrorCode, SourceKind, SourceSettings, SourceState, SourceTable};
use serde_json::{Value, json};

use crate::cli::spawn;
use crate::sources::Shop;

const MANY: &str = "WITH RECURSIVE n(i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
                    INSERT INTO orders SELECT i, 'rye' FROM n";

#[tokio::test]
async fn the_commands_take_a_source_through_its_life() {
    let shop = Shop::new();
    shop.sql("CREATE TABLE notes (name TEXT NOT NULL)");
    let broker = shop.broker("").await;
    let run =
        async |line: &str| spawn(broker.url(), &line.split(' ').collect::<Vec<_>>()).end().await;
    let create = "sources create shop sqlite://shop.db --every 1h --tables orders,notes=memos";
    run(&format!("{create} --key nots=name")).await.fails_in_one_line("--key names nots");
    for url in ["mysql://me:hunter2@db/shop", "jdbc:mysql://me:hunter2@db/shop"] {
        run(&format!("sources create {url} shop --tables t")).await.fails_in_one_line("its URL");
    }
    run("sources show mysql://me:hunter2@db").await.fails_in_one_line("\"mysql://…\" is not");
    let created = run(&format!("{create} --key notes=name --history target")).await.ok();
    assert!(created.contains("notes → memos, key (name), target history\n"), "{created}");
    run("subscriptions create all --tables orders,memos --before-images required --start snapshot")
        .await
        .ok();

    let described = run("tables describe memos").await.ok();
    let names_it = |line: &str| line.split_whitespace().eq(["source", "shop"]);
    assert!(described.lines().any(names_it), "{described}");

    run("sources scan shop").await.ok();
    shop.sql(MANY);
    let scanned = run("sources scan shop").await.ok();
    assert!(scanned.starts_with("Scanned 200 rows in "), "{scanned}");
    assert!(scanned.ends_with("198 inserted, 0 updated, 0 deleted.\n"), "{scanned}");
    shop.sql("DELETE FROM orders");
    run("sources scan shop").await.fails_in_one_line("accept");
    assert!(run("sources list").await.ok().contains("\nshop  scan  held "));
    assert!(run("sources scan shop --accept-deletes").await.ok().contains("200 deleted"));

    assert!(run("sources pause shop").await.ok().contains(" paused\n"));
    assert!(run("sources resume shop").await.ok().contains(" running"));
    let shown: Value = serde_json::from_str(&run("sources show shop --json").await.ok()).unwrap();
    assert_eq!((&shown["every"], &shown["tables"][1]["key"]), (&json!("1h"), &json!(["name"])));
    assert!(run("sources delete shop --force").await.ok().starts_with("Deleted source shop."));
    run("sources show shop").await.fails_in_one_line("there is no source");
}

#[tokio::test]
async fn the_sdk_manages_a_source() {
    let shop = Shop::new();
    let broker = shop.broker("").await;
    let client = Client::new(broker.url()).unwrap();
    let settings = SourceSettings::new(SourceKind::Scan, "sqlite://shop.db")
        .every(Duration::from_hours(1))
        .table(SourceTable::new("orders").to("copy").before_images(false));
    assert_eq!(client.put_source("shop", &settings).await.unwrap().settings, settings);
    assert!(!client.table("copy").await.unwrap().before_images.enabled);

    let scanned = client.scan_source("shop").await.unwrap();
    assert_eq!(scanned.last_scan.unwrap().rows, 2);
    assert!(scanned.complete_through.is_some() && scanned.lag_seconds.is_some());
    assert_eq!(client.resync_source("shop").await.unwrap_err().code(), Some(ErrorCode::Invalid));
    let of_none = client.resync_source_tables("shop", [""; 0]).await.unwrap_err();
    assert!(of_none.to_string().contains("no table is named"), "{of_none}");
    client.pause_source("shop").await.unwrap();
    assert_eq!(client.sources().await.unwrap()[0].state, SourceState::Paused);
    client.delete_source("shop").await.unwrap();
    assert_eq!(client.source("shop").await.unwrap_err().code(), Some(ErrorCode::NotFound));
}
