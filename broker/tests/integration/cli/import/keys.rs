//! Rows that a file keeps apart stay apart.

use serde_json::{Value, json};

use super::{Desk, past_the_sample};

/// A type, and two keys that are one under it.
const ALIKE: [(&str, &str, &str); 15] = [
    ("NUMBER", "1.1", "1.10"),
    ("NUMBER", "0", "-0"),
    ("LONG", "1", "01"),
    ("LONG", "1", "1.0"),
    ("LONG", "1", "+1"),
    ("LONG", "1", "1e0"),
    ("LONG", "1", " 1"),
    ("DOUBLE", "0.10000000000000000001", "0.10000000000000000002"),
    ("BOOLEAN", "true", "TRUE"),
    ("DATE", "2026-12-25", "25 Dec 2026"),
    ("TIMESTAMP(0)", "2026-12-25T10:00:00Z", "2026-12-25T11:00:00+01:00"),
    ("TIMESTAMP(3)", "2026-12-25 10:00:00.0001", "2026-12-25 10:00:00.0002"),
    ("STRING", "a", "a "),
    ("STRING", "=a", "'=a"),
    (
        "STRING AS UUID",
        "0a1b2c3d-0000-4000-8000-00000000000f",
        "0A1B2C3D-0000-4000-8000-00000000000F",
    ),
];

impl Desk {
    /// The column `name` of every row, in key order.
    async fn column(&self, table: &str, name: &str) -> Value {
        let cell = |line| serde_json::from_str::<Value>(line).unwrap()[name].take();
        self.export(table).await.lines().map(cell).collect()
    }
}

#[tokio::test]
async fn create_chooses_a_key_that_keeps_every_row() {
    let desk = Desk::new().await;
    for (index, (_, one, other)) in ALIKE.into_iter().enumerate() {
        let file = format!("k,v\n{one},1\n{other},2\n");
        desk.import(&format!("t{index} --create --key k"), file).await.ok();
        let kept = desk.column(&format!("t{index}"), "v").await;
        assert!(kept == json!([1, 2]) || kept == json!([2, 1]), "{one:?}, {other:?}: {kept}");
    }
    let lines = "{\"k\":1.1}\n{\"k\":1.2}\n{\"k\":1.10}\n";
    for (table, file) in [("csv", "k\n1.1\n1.2\n1.10\n"), ("lines", lines)] {
        let ran = desk.import(&format!("{table} --create --key k"), file).await;
        assert!(ran.stderr.contains("is read as text, because line"), "{ran:?}");
        ran.ok();
        desk.import(table, file).await.ok();
        assert_eq!(desk.column(table, "k").await, json!(["1.1", "1.10", "1.2"]));
    }
}

#[tokio::test]
async fn create_makes_text_only_of_the_key_columns_that_need_it() {
    let desk = Desk::new().await;
    let file = "a,b,c\n1,25/02/2026,1.5\n1,25/02/2026,1.50\n1,26/02/2026,1.5\n";
    let said = desk.import("t --create --key a,b,c", file).await.ok();
    assert!(said.contains("a LONG,\n  b DATE,\n  c STRING,"), "{said}");
    assert_eq!(desk.column("t", "c").await, json!(["1.5", "1.50", "1.5"]));
}

#[tokio::test]
async fn a_row_that_repeats_the_keys_name_is_not_taken_for_the_header() {
    let desk = Desk::new().await;
    desk.import("t --create --key id", "id,code\nDE,de\nID,id\n").await.ok();
    assert_eq!(desk.column("t", "code").await, json!(["de", "id"]));
}

#[tokio::test]
async fn keys_far_apart_in_a_pipe_are_kept_apart() {
    let desk = Desk::with("(id NUMBER, n LONG, s STRING, PRIMARY KEY (id))").await;
    let file = format!("id,n,s\n{}1.0,2,\n", past_the_sample("1"));
    desk.pipe("import t -", file.clone()).await.fails(&["line 4502", "row of line 2,"]);
    assert_eq!(desk.broker.get("/v1/tables/t/row?key=1").await.ok()["row"]["n"], 1);
    desk.pipe("import new - --create --key id", file).await.ok();
    assert_eq!(desk.export("new").await.lines().count(), 4501);
}

#[tokio::test]
async fn a_key_that_the_table_would_merge_stops_the_load_and_names_both_lines() {
    let desk = Desk::new().await;
    let others = [("FLOAT", "16777216", "16777217"), ("BINARY", "YQ==", "YQ")];
    for (index, (ty, one, other)) in ALIKE.into_iter().chain(others).enumerate() {
        let table = format!("t{index}");
        let columns = format!("(g LONG, k {ty}, v LONG, PRIMARY KEY (g, k))");
        desk.broker.sql(&format!("CREATE TABLE {table} {columns}")).await;
        let file = format!("g,k,v\n1,{one},1\n2,{other},2\n1,{other},3\n");
        let hints = ["line 4: ", "row of line 2,", one, other, "Loaded 2 rows, through line 3"];
        desk.import(&table, file).await.fails(&hints);
        assert_eq!(desk.column(&table, "v").await, json!([1, 2]), "{ty}");
    }
}

#[tokio::test]
async fn a_merging_row_is_rejected_in_json_and_in_a_child_table() {
    let desk = Desk::with("(id NUMBER, PRIMARY KEY (id))").await;
    desk.broker.sql("CREATE TABLE t.c (k STRING, v LONG, PRIMARY KEY (k))").await;
    let merging = r#"{"id":"1","k":"a","v":2}"#;
    let file = format!(r#"[{{"id":1,"k":"a","v":1}},{merging},{{"id":1,"k":"b","v":3}}]"#);
    desk.import("t.c", &file).await.fails(&["(item 2)", "(item 1)"]);
    desk.import("t.c --rejects bad", &file).await.ok();
    assert_eq!(desk.read("bad"), format!("{merging}\n"));
    assert_eq!(desk.column("t.c", "v").await, json!([1, 3]));
}

#[tokio::test]
async fn a_repeated_key_is_counted_and_refused_as_a_new_tables_key() {
    let desk = Desk::with("(id LONG, v LONG, PRIMARY KEY (id))").await;
    let file = "id,v\n1,1\n2,2\n1,3\n\"1\",4\n";
    let ran = desk.import("t --json", file).await;
    assert!(ran.stderr.contains("2 rows repeated a key, first line 4 that of line 2"), "{ran:?}");
    assert_eq!(serde_json::from_str::<Value>(&ran.ok()).unwrap()["repeated"], 2);
    assert_eq!(desk.column("t", "v").await, json!([4, 2]));

    desk.import("new --create --key id", file).await.fails(&["line 4: line 2 ", "--key"]);
    desk.broker.get("/v1/tables/new").await.problem(404, "not_found");
    desk.import("new --create --key id --rejects bad", file).await.ok();
    assert_eq!(desk.column("new", "v").await, json!([1, 2]));
    assert_eq!(desk.read("bad"), "id,v\n1,3\n\"1\",4\n");

    let ran = desk.import("twice --create --key id", "id,v\n1,1\n1,1\n").await;
    assert!(ran.succeeded && ran.stderr.contains("1 row repeated a key"), "{ran:?}");
}

#[tokio::test]
async fn a_given_key_never_replaces_a_row_whose_key_was_generated() {
    let columns = "(id LONG GENERATED BY DEFAULT AS IDENTITY, v LONG, PRIMARY KEY (id))";
    let desk = Desk::with(columns).await;
    desk.import("t", "id,v\n1,1\n,2\n,3\n2,4\n").await.fails(&["line 5", "generated for line 3"]);
    assert_eq!(desk.column("t", "v").await, json!([1, 2, 3]));
}
