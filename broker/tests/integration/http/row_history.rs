//! `GET /v1/tables/{table}/history`, and what a table says of its versioning.

use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_mentions, each, micros, noisy_rows, versioned};
use crate::support::{Reply, TestBroker, send, wait_until};

async fn try_history(broker: &TestBroker, query: &str) -> Reply {
    broker.get(&format!("/v1/tables/t/history?{query}")).await
}

async fn history(broker: &TestBroker, query: &str) -> Value {
    try_history(broker, query).await.ok()
}

/// The value at a JSON pointer in each change of a page.
fn of_changes(page: &Value, pointer: &str) -> Value {
    each(page["changes"].as_array().unwrap(), pointer)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[tokio::test]
async fn a_deleted_row_tells_its_whole_life_newest_first() {
    let broker = versioned("").await;
    let insert = broker.put_rows("t", json!({"id": 1, "v": "a"})).await;
    let request = broker.request(Method::POST, "/v1/tables/t/rows");
    let request = request.header("Erstwhile-Application", "biller");
    let update = send(request.json(&json!({"id": 1, "v": "b"}))).await.ok();
    let row_id = broker.row("t", 1).await.ok()["row_id"].take();
    let live = history(&broker, "key=1").await;
    assert_eq!((&live["changed_at"], &live["deleted_at"]), (&update["committed_at"], &Value::Null));
    let delete = broker.delete("/v1/tables/t/row?key=1").await.ok();

    let change = |op: &str, commit: &Value, application: Option<&str>, changed: Value| {
        json!({
            "at": commit["committed_at"], "op": op, "position": commit["position"],
            "origin": {"ip": "127.0.0.1", "application": application}, "changed": changed,
        })
    };
    let values = |from: Value, to: Value| json!({"from": from, "to": to});
    let gone = json!({"id": values(1.into(), Value::Null), "v": values("b".into(), Value::Null)});
    let come = json!({"id": values(Value::Null, 1.into()), "v": values(Value::Null, "a".into())});
    let expected = json!({
        "row_id": row_id, "key": {"id": 1}, "inserted_at": insert["committed_at"],
        "discovered": false, "changed_at": delete["committed_at"],
        "deleted_at": delete["committed_at"], "versions": 2,
        "changes": [
            change("delete", &delete, None, gone),
            change("update", &update, Some("biller"), json!({"v": {"from": "a", "to": "b"}})),
            change("insert", &insert, None, come),
        ],
        "earlier_row_ids": [], "next_page": null,
    });
    assert_eq!(history(&broker, "key=1").await, expected);
    assert_eq!(history(&broker, &format!("row_id={}", text(&row_id))).await, expected);
}

#[tokio::test]
async fn a_change_is_a_transactions_net_effect_with_every_digit() {
    let broker = versioned("").await;
    let rows = r#"[{"id":1,"v":0},{"id":1,"v":12345678901234567890123.10}]"#;
    broker.raw(Method::POST, "/v1/tables/t/rows", rows).await.ok();
    for _ in 0..2 {
        let row = r#"{"id":1,"v":12345678901234567890123.1}"#;
        broker.raw(Method::POST, "/v1/tables/t/rows", row).await.ok();
    }
    let reply = try_history(&broker, "key=1").await;
    let exact = r#"{"v":{"from":12345678901234567890123.10,"to":12345678901234567890123.1}}"#;
    assert!(reply.text.contains(exact), "{}", reply.text);
    let page = reply.ok();
    assert_eq!(of_changes(&page, "/op"), json!(["update", "update", "insert"]));
    assert_eq!((&page["versions"], &page["changes"][0]["changed"]), (&json!(3), &json!({})));
}

#[tokio::test]
async fn a_reused_key_is_several_rows_each_with_its_own_history() {
    let broker = versioned("").await;
    let delete = json!({"op": "delete", "table": "t", "key": {"id": 1}});
    let mut ids = Vec::new();
    for life in 0..3 {
        // The second life ends in the transaction that begins the third.
        if life == 1 {
            broker.write(json!([delete])).await;
        }
        let put = json!({"op": "put", "table": "t", "row": {"id": 1, "v": life}});
        broker.write(json!([delete, put])).await;
        broker.set("t", 1, life + 10).await;
        ids.insert(0, broker.row("t", 1).await.ok()["row_id"].take());
    }
    assert_eq!(history(&broker, "key=1").await["row_id"], ids[0]);
    for (age, id) in ids.iter().enumerate() {
        let page = history(&broker, &format!("row_id={}", text(id))).await;
        assert_eq!(page["earlier_row_ids"], json!(ids[age + 1..]));
        let life = 2 - age;
        let mut values = vec![json!(life + 10), json!(life)];
        if age > 0 {
            values.insert(0, Value::Null);
        }
        assert_eq!(of_changes(&page, "/changed/v/to"), json!(values), "{page}");
        assert_eq!((&page["versions"], page["deleted_at"].is_null()), (&json!(2), age == 0));
    }
}

#[tokio::test]
async fn pages_stay_on_their_row_while_it_is_changed_deleted_and_replaced() {
    let broker = versioned("").await;
    for v in 0..7 {
        broker.set("t", 1, v).await;
    }
    let mut page = history(&broker, "key=1&limit=2").await;
    let (row_id, mut seen) = (page["row_id"].clone(), vec![of_changes(&page, "/changed/v")]);
    while let Some(next) = page["next_page"].as_str() {
        broker.set("t", 1, "later").await;
        broker.delete("/v1/tables/t/row?key=1").await.ok();
        broker.set("t", 1, "another row").await;
        page = history(&broker, &format!("key=1&limit=2&page={next}")).await;
        assert_eq!(page["row_id"], row_id);
        seen.push(of_changes(&page, "/changed/v"));
    }
    let step = |to: i32| json!({"from": (to > 0).then_some(to - 1), "to": to});
    let expected = [vec![6, 5], vec![4, 3], vec![2, 1], vec![0]];
    assert_eq!(seen, expected.map(|page| page.into_iter().map(step).collect::<Value>()));
}

#[tokio::test]
async fn large_changes_come_in_pages_of_bounded_size_and_none_is_lost() {
    let broker = versioned("").await;
    let mut positions = Vec::new();
    for row in noisy_rows(40, 5).as_array().unwrap() {
        positions.insert(0, broker.set("t", 1, row["v"].clone()).await);
    }
    let (mut query, mut seen, mut pages) = (Some("key=1".to_owned()), Vec::new(), 0);
    while let Some(next) = query {
        let reply = try_history(&broker, &next).await;
        assert!(reply.text.len() < 2 << 20, "{} bytes", reply.text.len());
        let page = reply.ok();
        seen.extend(of_changes(&page, "/position").as_array().unwrap().iter().cloned());
        query = page["next_page"].as_str().map(|next| format!("key=1&page={next}"));
        pages += 1;
    }
    assert_eq!((json!(seen), pages > 2), (json!(positions), true));
}

#[tokio::test]
async fn a_change_of_columns_is_nobodys_change_and_moves_no_value() {
    let broker = TestBroker::start().await;
    let statements = [
        "CREATE TABLE t (id LONG, a STRING, b STRING DEFAULT 'b1', PRIMARY KEY (id)) \
         WITH SYSTEM VERSIONING",
        "INSERT INTO t (id, a) VALUES (1, 'a1')",
        "ALTER TABLE t (DROP a, ADD c STRING DEFAULT 'c0')",
        "UPDATE t SET b = 'b2' WHERE id = 1",
        "ALTER TABLE t (ADD a STRING)",
        "UPDATE t SET a = 'a2', c = 'c1' WHERE id = 1",
        "DELETE FROM t WHERE id = 1",
        "ALTER TABLE t (ADD d LONG DEFAULT 4)",
    ];
    for statement in statements {
        broker.sql(statement).await;
    }
    let gone = |from: Value| json!({"from": from, "to": null});
    let expected = json!([
        {"id": gone(1.into()), "b": gone("b2".into()), "c": gone("c1".into()), "a": gone("a2".into())},
        {"c": {"from": "c0", "to": "c1"}, "a": {"from": null, "to": "a2"}},
        {"b": {"from": "b1", "to": "b2"}},
        {"id": {"from": null, "to": 1}, "a": {"from": null, "to": "a1"}, "b": {"from": null, "to": "b1"}},
    ]);
    assert_eq!(of_changes(&history(&broker, "key=1").await, "/changed"), expected);
}

#[tokio::test]
async fn a_collections_fields_are_compared_by_name() {
    let broker = TestBroker::start().await;
    broker
        .sql("CREATE TABLE t (id LONG, PRIMARY KEY (id)) AS JSON COLLECTION WITH SYSTEM VERSIONING")
        .await;
    for row in [r#"{"id":1,"a":1,"b":2,"c":3}"#, r#"{"id":1,"d":4,"c":3,"a":5}"#] {
        broker.raw(Method::POST, "/v1/tables/t/rows", row).await.ok();
    }
    let expected = json!({"a": {"from": 1, "to": 5}, "b": {"from": 2, "to": null}, "d": {"from": null, "to": 4}});
    assert_eq!(history(&broker, "key=1").await["changes"][0]["changed"], expected);
}

#[tokio::test]
async fn a_discovered_row_is_no_insert_and_an_expired_one_names_its_cause() {
    let broker = TestBroker::start().await;
    broker.create("t", "").await;
    broker.put_rows("t", json!([{"id": 1, "v": "old"}, {"id": 2, "v": "idle"}])).await;
    let began = broker.sql("ALTER TABLE t ADD SYSTEM VERSIONING").await;
    broker.post("/v1/tables/t/rows?ttl=1s", json!({"id": 1, "v": "new"})).await.ok();
    let expired = wait_until("the row expires", async || {
        Some(history(&broker, "key=1").await).filter(|page| !page["deleted_at"].is_null())
    })
    .await;
    assert_eq!(of_changes(&expired, "/op"), json!(["delete", "update", "discover"]));
    assert_eq!(of_changes(&expired, "/cause"), json!(["ttl", null, null]));
    assert_eq!(of_changes(&expired, "/origin/ip"), json!([null, "127.0.0.1", null]));
    assert_eq!(of_changes(&expired, "/changed/v/from"), json!(["new", "old", null]));

    let idle = history(&broker, "key=2").await;
    assert_eq!((of_changes(&idle, "/op"), &idle["versions"]), (json!(["discover"]), &json!(1)));
    for page in [expired, idle] {
        assert_eq!(page["discovered"], true);
        assert_eq!(page["inserted_at"], began["committed_at"]);
        let by_id = history(&broker, &format!("row_id={}", text(&page["row_id"]))).await;
        assert_eq!(by_id, page);
    }
}

#[tokio::test]
async fn a_change_whose_earlier_version_is_pruned_says_so() {
    let broker = versioned("RETAIN 1 SECONDS").await;
    let insert = broker.put_rows("t", json!([{"id": 1, "v": "a"}, {"id": 2}])).await;
    broker.delete("/v1/tables/t/row?key=2").await.ok();
    broker.set("t", 1, "b").await;
    let last = broker.put_rows("t", json!({"id": 1, "v": "c"})).await;
    let page = wait_until("only the current version is left", async || {
        Some(history(&broker, "key=1").await).filter(|page| page["changes"][0]["changed"].is_null())
    })
    .await;
    let expected = json!([{
        "at": last["committed_at"], "op": "update", "position": last["position"],
        "origin": {"ip": "127.0.0.1", "application": null},
        "changed": null, "previous_pruned": true, "row": {"id": 1, "v": "c"},
    }]);
    assert_eq!((&page["changes"], &page["next_page"]), (&expected, &Value::Null));
    assert_eq!((&page["versions"], &page["inserted_at"]), (&json!(3), &insert["committed_at"]));
    let gone = try_history(&broker, "key=2").await.problem(404, "not_found");
    assert_mentions(&gone["detail"], &["retain"]);
}

#[tokio::test]
async fn each_wrong_request_is_refused_with_its_cause() {
    let broker = versioned("").await;
    broker.create("other", "WITH SYSTEM VERSIONING").await;
    broker.create("plain", "").await;
    for (table, id) in [("t", 1), ("t", 1), ("t", 2), ("other", 1), ("other", 1), ("plain", 1)] {
        broker.set(table, id, 0).await;
    }
    let page = history(&broker, "key=1&limit=1").await;
    let foreign = broker.get("/v1/tables/other/history?key=1&limit=1").await.ok();
    let (next, row_id) = (text(&page["next_page"]), text(&page["row_id"]));
    let second = history(&broker, "key=2").await;
    let invalid = [
        (String::new(), "row_id"),
        (format!("key=1&row_id={row_id}"), "not both"),
        ("key=1&key=2".to_owned(), "one key value"),
        ("key=one".to_owned(), "INTEGER"),
        ("row_id=".to_owned(), "row_id"),
        ("row_id=nonsense".to_owned(), "row_id"),
        (format!("row_id={}", "%C3%A9".repeat(9)), "row_id"),
        (format!("row_id={row_id}{row_id}"), "row_id"),
        ("key=1&limit=0".to_owned(), "limit"),
        ("key=1&limit=-1".to_owned(), "limit"),
        ("key=1&limit=many".to_owned(), "limit"),
        ("key=1&page=".to_owned(), "next_page"),
        (format!("key=1&page={}", &next[..next.len() - 1]), "next_page"),
        (format!("key=2&page={next}"), "another row"),
        (format!("row_id={}&page={next}", text(&second["row_id"])), "another row"),
        (format!("key=1&page={}", text(&foreign["next_page"])), "another"),
    ];
    for (query, cause) in invalid {
        let problem = try_history(&broker, &query).await.problem(400, "invalid");
        assert_mentions(&problem["detail"], &[cause]);
    }
    let unknown = [format!("row_id={}", text(&foreign["row_id"])), format!("row_id={row_id}f")];
    for query in unknown.iter().map(String::as_str).chain(["key=3"]) {
        try_history(&broker, query).await.problem(404, "not_found");
    }
    broker.get("/v1/tables/missing/history?key=1").await.problem(404, "not_found");
    let plain = broker.get("/v1/tables/plain/history?key=1").await.problem(409, "conflict");
    assert_mentions(&plain["detail"], &["ALTER TABLE plain ADD SYSTEM VERSIONING"]);
    assert_eq!(history(&broker, "key=1&limit=1000000").await["versions"], 2);

    // A page does not outlive the history that it was a part of.
    broker.sql("ALTER TABLE t DROP SYSTEM VERSIONING").await;
    try_history(&broker, "key=1").await.problem(409, "conflict");
    broker.sql("ALTER TABLE t ADD SYSTEM VERSIONING").await;
    try_history(&broker, &format!("key=1&page={next}")).await.problem(410, "history_expired");
    assert_eq!(of_changes(&history(&broker, "key=1").await, "/op"), json!(["discover"]));
}

#[tokio::test]
async fn a_table_shows_its_period_and_the_times_that_it_answers_for() {
    let broker = TestBroker::start().await;
    let create = "CREATE TABLE t (id LONG, a DATE, b DATE, PERIOD FOR p (a, b), \
                  PRIMARY KEY (id, p WITHOUT OVERLAPS))";
    broker.sql(create).await;
    let table = broker.get("/v1/tables/t").await.ok();
    let off = json!({"enabled": false, "retain_seconds": null, "retained_from": null, "complete_through": null});
    assert_eq!(table["system_versioning"], off);
    let period = json!({"name": "p", "from": "a", "to": "b", "without_overlaps": true});
    assert_eq!(table["period"], period);

    let began = broker.sql("ALTER TABLE t ADD SYSTEM VERSIONING RETAIN 2 DAYS").await;
    let last = broker.sql("INSERT INTO t VALUES (1, '2026-01-01', '2027-01-01')").await;
    let on = broker.get("/v1/tables/t").await.ok()["system_versioning"].take();
    assert_eq!((&on["enabled"], &on["retain_seconds"]), (&json!(true), &json!(172_800)));
    assert_eq!(on["retained_from"], began["committed_at"]);
    assert!(micros(&on["complete_through"]) >= micros(&last["committed_at"]), "{on}");
    let page = history(&broker, "key=1&key=2026-01-01").await;
    assert_eq!(page["key"], json!({"id": 1, "a": "2026-01-01"}));
}
