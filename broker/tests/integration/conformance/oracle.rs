//! Oracle NoSQL's own statements and sample rows, held against the real binary.

use std::collections::BTreeMap;
use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

use erstwhile_engine::split_statements;
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::data_folder;
use crate::support::{TestBroker, send};

/// The folder of Oracle NoSQL's data.
fn folder(test: &str) -> Option<PathBuf> {
    data_folder("oracle-nosql", test)
}

/// Every table's definition, in order of name, so that a parent comes before its children.
async fn definitions(broker: &TestBroker) -> Vec<Value> {
    let mut list = broker.get("/v1/tables").await.ok();
    let mut tables: Vec<Value> = serde_json::from_value(list["tables"].take()).unwrap();
    for table in &mut tables {
        // These tell of a table's past, which its statement does not repeat.
        for field in ["schema_version", "predecessor_dropped_at"] {
            table.as_object_mut().unwrap().remove(field);
        }
        for column in table["columns"].as_array_mut().unwrap() {
            column["id"].take();
        }
    }
    tables
}

async fn drop_every_table(broker: &TestBroker) {
    for table in definitions(broker).await.iter().rev() {
        broker.sql(&format!("DROP TABLE {}", table["name"].as_str().unwrap())).await;
    }
}

#[tokio::test]
async fn every_statement_is_accepted_and_every_table_is_recreated_by_its_ddl() {
    #[derive(Deserialize)]
    struct Suite {
        suite: String,
        statements: Vec<String>,
    }

    let Some(folder) = folder("statements") else { return };
    let suites = read_to_string(folder.join("ddl-suites.jsonl")).unwrap();
    let (broker, copy) = tokio::join!(TestBroker::start(), TestBroker::start());
    let mut recreated = 0;
    for line in suites.lines() {
        let Suite { suite, statements } = serde_json::from_str(line).unwrap();
        let mut seen = Vec::new();
        for statement in statements {
            let reply = broker.try_sql(&statement).await;
            assert_eq!(reply.status, 200, "{suite}: {statement}\n{}", reply.text);
            for table in definitions(&broker).await {
                if seen.contains(&table) {
                    continue;
                }
                let name = table["name"].as_str().unwrap();
                copy.sql(&format!("DROP TABLE IF EXISTS {name}")).await;
                copy.sql(table["ddl"].as_str().unwrap()).await;
                assert!(definitions(&copy).await.contains(&table), "{suite}: {table}");
                let describe = format!("DESCRIBE TABLE {name}");
                assert_eq!(copy.sql(&describe).await, broker.sql(&describe).await, "{suite}");
                seen.push(table);
            }
        }
        recreated += seen.len();
        tokio::join!(drop_every_table(&broker), drop_every_table(&copy));
    }
    assert!(recreated > 0, "{} has no tables", folder.display());
}

#[tokio::test]
async fn every_sample_loads_and_reads_back_equal() {
    let Some(folder) = folder("samples") else { return };
    let broker = TestBroker::start().await;
    let mut loaded = 0;
    for sample in read_dir(folder.join("samples")).unwrap() {
        loaded += load_and_compare(&broker, &sample.unwrap().path()).await;
        drop_every_table(&broker).await;
    }
    assert!(loaded > 0, "{} has no rows", folder.display());
}

/// Returns the number of rows. A sample's folder is named for its table.
async fn load_and_compare(broker: &TestBroker, sample: &Path) -> usize {
    let name = sample.file_name().unwrap().to_str().unwrap();
    let schema = read_to_string(sample.join("schema.ddl")).unwrap();
    let script = split_statements(&schema);
    for statement in script.complete.iter().chain(&script.rest) {
        broker.sql(statement.text).await;
    }
    let (path, body) =
        (format!("/v1/tables/{name}"), read_to_string(sample.join("rows.jsonl")).unwrap());
    send(broker.request(Method::POST, &format!("{path}/rows")).body(body.clone())).await.ok();

    let table = broker.get(&path).await.ok();
    let rows: Vec<Value> = body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let events = broker.changes(&format!("tables={name}&start=earliest")).await;
    assert_eq!(events.len(), rows.len(), "{name}");
    let mut latest = BTreeMap::new();
    for (row, event) in rows.iter().zip(&events) {
        assert_eq!(in_value(&table, &event["after"]), in_value(&table, row), "{name}");
        let part = |column: &Value| match &row[column.as_str().unwrap()] {
            Value::String(text) => ("key", text.clone()),
            other => ("key", other.to_string()),
        };
        let key: Vec<_> = table["primary_key"].as_array().unwrap().iter().map(part).collect();
        let op = if latest.insert(key, row).is_some() { "update" } else { "insert" };
        assert_eq!(event["op"], op, "{name}");
    }
    for (key, row) in latest {
        let stored = send(broker.request(Method::GET, &format!("{path}/row")).query(&key)).await;
        assert_eq!(in_value(&table, &stored.ok()["row"]), in_value(&table, row), "{name}");
    }
    rows.len()
}

/// `row` with a null for each missing column, and its timestamps in one spelling.
fn in_value(table: &Value, row: &Value) -> Value {
    let mut row = row.clone();
    for column in table["columns"].as_array().unwrap() {
        let value = &mut row[column["name"].as_str().unwrap()];
        if column["type"].as_str().unwrap().starts_with("TIMESTAMP")
            && let Some(text) = value.as_str()
        {
            let endings = ["", "Z", "T00:00:00Z"].iter();
            let mut readings = endings.map(|end| format!("{text}{end}").parse::<Timestamp>());
            *value = readings.find_map(Result::ok).unwrap().to_string().into();
        }
    }
    row
}
