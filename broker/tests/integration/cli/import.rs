//! `import` and `export`, on files as people save them.

mod encodings;
mod keys;

use std::io::Write;
use std::process::{Command, Stdio};

use erstwhile_load_tests::{Catch, Proxy};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{BINARY, TestBroker};

const ORDERS: &str =
    "(orderId LONG, zip STRING, placed DATE, price NUMBER, city STRING, PRIMARY KEY (orderId))";
const CLEAN: &str =
    "orderId,zip,placed,price,city\n1,01067,2026-02-01,1.234,Köln\n2,,2026-02-25,-1234.5,Orléans\n";
const ROWS: &str = r#"{"orderId":1,"zip":"01067","placed":"2026-02-01","price":1.234,"city":"Köln"}
{"orderId":2,"zip":null,"placed":"2026-02-25","price":-1234.5,"city":"Orléans"}
"#;

struct Desk {
    broker: TestBroker,
    folder: TempDir,
}

#[derive(Debug)]
struct Ran {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Ran {
    #[track_caller]
    fn ok(self) -> String {
        assert!(self.succeeded, "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn fails(self, hints: &[&str]) {
        assert!(!self.succeeded && hints.iter().all(|hint| self.stderr.contains(hint)), "{self:?}");
    }
}

impl Desk {
    async fn new() -> Self {
        Self { broker: TestBroker::start().await, folder: TempDir::new().unwrap() }
    }

    async fn with(columns: &str) -> Self {
        let desk = Self::new().await;
        desk.broker.sql(&format!("CREATE TABLE t {columns}")).await;
        desk
    }

    /// Runs a command whose arguments have no spaces, with `input` in a pipe.
    async fn pipe(&self, line: &str, input: impl Into<Vec<u8>>) -> Ran {
        let mut command = Command::new(BINARY);
        command.args(line.split(' ')).env("ERSTWHILE_URL", self.broker.url());
        command.current_dir(&self.folder).env_remove("CLICOLOR_FORCE");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, input) = (command.spawn().unwrap(), input.into());
        let mut stdin = child.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&input));
        let ended =
            tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            succeeded: ended.status.success(),
            stdout: text(ended.stdout),
            stderr: text(ended.stderr),
        }
    }

    async fn run(&self, line: &str) -> Ran {
        self.pipe(line, "").await
    }

    /// Imports `content` from a file whose name tells nothing.
    async fn import(&self, arguments: &str, content: impl AsRef<[u8]>) -> Ran {
        std::fs::write(self.folder.path().join("data"), content).unwrap();
        self.run(&format!("import {arguments} data")).await
    }

    async fn export(&self, table: &str) -> String {
        self.run(&format!("export {table}")).await.ok()
    }

    async fn ids(&self) -> Vec<u64> {
        let id = |line| serde_json::from_str::<Value>(line).unwrap()["id"].as_u64().unwrap();
        self.export("t").await.lines().map(id).collect()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }
}

fn latin(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

/// Rows from 1 on that fill more than the part of a pipe that is surveyed.
fn past_the_sample(value: &str) -> String {
    (1..=4500).map(|id| format!("{id},{value},{}\n", "x".repeat(1000))).collect()
}

#[tokio::test]
async fn every_way_to_save_a_file_gives_the_same_rows() {
    let desk = Desk::new().await;
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let german = "sep=;\r\nOrders;;;;\r\n;;;;\r\nCITY ;Order ID;Zip;Placed;Price;\r\n\
                  Köln;1;01067;01.02.2026;1,234;\r\n\r\n Orléans ;2;;25.02.2026;1.234,5-;\r\n;;;;;";
    let quoted = "\"order_id\",\"zip\",\"placed\",\"price\",\"city\"\r\
                  \"1\",\"01067\",\"2/1/2026\",\"1.234\",\"Köln\"\r\
                  \"2\", \"\", \"2/25/2026\", \"(1,234.5)\", \"Orléans\"";
    let files: [Vec<u8>; 8] = [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace(',', "\t").replace("2026-02-01", "1 Feb 2026")).into(),
        utf16(&format!("\u{feff}{CLEAN}")),
        latin(german),
        quoted.into(),
        ROWS.replace("1.234", "\"1.234\"").into(),
        format!("// orders\n[{}]", ROWS.replace('\n', ",").replace(",\"", ",\n  \"")).into(),
        ROWS.replace('{', "{\r\n").replace("orderId", "Order ID").into(),
    ];
    for (index, file) in files.into_iter().enumerate() {
        let table = format!("t{index}");
        desk.broker.sql(&format!("CREATE TABLE {table} {ORDERS}")).await;
        assert_eq!(desk.import(&table, file).await.ok(), format!("Loaded 2 rows into {table}.\n"));
        assert_eq!(desk.export(&table).await, ROWS, "file {index}");
    }
}

#[tokio::test]
async fn ambiguity_names_the_line_the_value_and_the_flag() {
    let desk = Desk::with("(id LONG, day DATE, n NUMBER, s STRING, PRIMARY KEY (id))").await;
    for (file, value, flag, settled) in [
        (&b"id,day\n1,01/02/2026\n"[..], "01/02/2026", "--date-order mdy", "2026-01-02"),
        (b"id;n\n1;1.234\n", "1.234", "--decimal comma", ":1234,"),
        (b"id,n\n1,\"1,234\"\n", "1,234", "--decimal comma", ":1.234,"),
    ] {
        let name = flag.split(' ').next().unwrap();
        let hints = ["line 2", value, name, "Nothing was loaded"];
        desk.import("t --rejects bad", file).await.fails(&hints);
        desk.import("new --create --key id", file).await.fails(&hints);
        desk.import(&format!("t {flag}"), file).await.ok();
        assert!(desk.export("t").await.contains(settled), "{flag}");
    }
    desk.broker.get("/v1/tables/new").await.problem(404, "not_found");
    let mixed = "id,day\n1,01/02/2026\n2,13/02/2026\n3,02/13/2026\n";
    desk.import("t", mixed).await.fails(&["line 2", "line 3", "line 4", "Nothing was loaded"]);
}

#[tokio::test]
async fn late_evidence_settles_a_file_and_stops_a_pipe_that_it_contradicts() {
    let desk = Desk::with("(id LONG, n NUMBER, s STRING, PRIMARY KEY (id))").await;
    let late = format!("id,n,s\n{}0,\"0,5\",\n", past_the_sample("1.234"));
    let hints = ["line 4502", "line 2 ", "--decimal", "Loaded 4500 rows, through line 4501"];
    desk.pipe("import t -", late.clone()).await.fails(&hints);
    desk.import("t", late).await.ok();
    assert_eq!(desk.broker.get("/v1/tables/t/row?key=1").await.ok()["row"]["n"], 1234);
}

#[tokio::test]
async fn create_infers_types_that_damage_no_value() {
    let desk = Desk::new().await;
    let file = "id,zip,card,Unit Price,paid,day,at,tags\n\
                9007199254740993,1067,123456789012345678901,2,TRUE,25/02/2026,2026-02-01,[1]\n\
                2,01067,1,2.50,false,01/02/2026,2026-02-01 10:00:00.5+01:00,\n";
    let ddl = "CREATE TABLE t (\n  id LONG,\n  zip STRING,\n  card STRING,\n  \"Unit Price\" NUMBER,\n  \
               paid BOOLEAN,\n  day DATE,\n  at TIMESTAMP(3),\n  tags JSON,\n  PRIMARY KEY (id)\n);\n";
    let said = desk.import("t --create --key ID", file).await.ok();
    assert_eq!(said, format!("{ddl}Loaded 2 rows into t.\n"));
    let rows = "id,zip,card,Unit Price,paid,day,at,tags\n\
                2,01067,1,2.50,false,2026-02-01,2026-02-01T09:00:00.500Z,\n\
                9007199254740993,1067,123456789012345678901,2,true,2026-02-25,2026-02-01T00:00:00.000Z,[1]\n";
    assert_eq!(desk.run("export t --format csv").await.ok(), rows);
    desk.import("t --create --key id", file).await.fails(&["leave out --create"]);

    let fenced = "```csv\nid,day,price\n1,45498,$5\n```\n";
    let ran = desk.import("odd --create --key id", fenced).await;
    assert!(ran.stderr.contains("counts of days") && ran.stderr.contains("units"), "{ran:?}");
    ran.ok();

    let late = format!("id,zip,s\n{}0,007,\n", past_the_sample("7"));
    assert!(desk.import("whole --create --key id", &late).await.ok().contains("zip STRING"));
    assert!(desk.pipe("import piped - --create --key id", late).await.ok().contains("zip STRING"));
}

#[tokio::test]
async fn a_bad_row_stops_the_load_exactly_there() {
    let desk = Desk::with("(id LONG, n INTEGER, s STRING, PRIMARY KEY (id))").await;
    // The importer finds the first three, and the broker the last.
    for (bad, hint) in [
        ("3,\u{1b}[2J,", r#"field "n": expected a number, found "\u{1b}[2J""#),
        ("3,1", "ends before \"s\""),
        ("3,1,\"open", "quote"),
        ("3,99999999999,", "field \"n\""),
    ] {
        let file = format!("id,n,s\n1,1,\"two\r\nlines\"\n2,2,\n{bad}\n4,4,\n");
        desk.import("t", file).await.fails(&["line 5: ", hint, "Loaded 2 rows, through line 4"]);
        assert_eq!(desk.ids().await, [1, 2]);
    }
    desk.import("t", r#"[{"id":1},{"id":2,"m":1}]"#).await.fails(&["(item 2)", "\"m\"", "1 row,"]);
    desk.import("t", r#"[{"id":1},"#).await.fails(&["never closed", "1 row,"]);
    desk.import("t", "id,n\n1,1\nTotal,1\n").await.fails(&["line 3", "totals"]);
    desk.import("t", "id,m\n1,1\n").await.fails(&["\"m\"", "--ignore-unknown", "Nothing"]);
    desk.import("t --ignore-unknown", "id,m\n1,1\n").await.ok();
    let runaway = format!("id,s\n1,\n2,\"{}", "3,x\n".repeat(6 << 20));
    desk.pipe("import t -", runaway).await.fails(&["line 3", "16 MiB", "through line 2"]);
}

#[tokio::test]
async fn rejects_are_kept_in_order_and_load_once_mended() {
    let desk = Desk::with("(id LONG, n INTEGER, PRIMARY KEY (id))").await;
    let file = "id;n\n1;1\n2;99999999999\n3;x\n4;4\n5;\"x\n6;99999999999\n7;7\n";
    let ran = desk.import("t --rejects bad --json", file).await;
    assert!(ran.stderr.contains("line 7: field \"n\""), "{ran:?}");
    let result: Value = serde_json::from_str(&ran.ok()).unwrap();
    assert_eq!((&result["loaded"], &result["rejected"]), (&3.into(), &4.into()));
    assert_eq!(desk.read("bad"), "id;n\n2;99999999999\n3;x\n5;\"x\n6;99999999999\n");
    assert_eq!(desk.ids().await, [1, 4, 7]);

    desk.run("import t bad --rejects ./bad").await.fails(&["overwrite"]);
    let mended = desk.read("bad").replace("99999999999", "9").replace('"', "").replace('x', "0");
    desk.import("t", mended).await.ok();
    assert_eq!(desk.ids().await, [1, 2, 3, 4, 5, 6, 7]);

    desk.import("t --rejects bad", "{\"id\":8}\n{\"id\":9\n{\"id\":10}\n").await.ok();
    assert_eq!((desk.read("bad").as_str(), &desk.ids().await[7..]), ("{\"id\":9\n", &[8, 10][..]));
}

#[tokio::test]
async fn a_lost_reply_loads_nothing_twice_and_the_last_row_for_a_key_wins() {
    let desk = Desk::with("(id LONG, n LONG, PRIMARY KEY (id))").await;
    let proxy = Proxy::start(desk.broker.address()).await.unwrap();
    let sprung = proxy.trap(Catch::Reply, |bytes| bytes.starts_with(b"POST"));
    let items: Vec<_> = (1..=21_000).map(|n| format!(r#"{{"id":{},"n":{n}}}"#, n % 2)).collect();
    let arguments = format!("t --url http://{}", proxy.address());
    let lose_reply = async {
        sprung.await.unwrap();
        let is_written =
            async || (desk.broker.get("/v1/tables/t/row?key=1").await.status == 200).then_some(());
        crate::support::wait_until("the first batch is committed", is_written).await;
        proxy.cut();
        proxy.release();
    };
    let (ran, ()) =
        tokio::join!(desk.import(&arguments, format!("[{}]", items.join(","))), lose_reply);
    assert_eq!(ran.ok(), "Loaded 21000 rows into t.\n");
    assert_eq!(desk.export("t").await, "{\"id\":0,\"n\":21000}\n{\"id\":1,\"n\":20999}\n");
    assert_eq!(desk.broker.changes("start=earliest").await.len(), 21_000);
}

#[tokio::test]
async fn a_broker_with_small_limits_gets_smaller_batches() {
    let broker = TestBroker::with_config("[limits]\ntransaction_rows = 7").await;
    let desk = Desk { broker, folder: TempDir::new().unwrap() };
    let file: String = (1..=40).map(|id| format!("{id}\n")).collect();
    desk.import("t --create --key id", format!("id\n{file}")).await.ok();
    assert_eq!(desk.ids().await, (1..=40).collect::<Vec<_>>());
}

#[tokio::test]
async fn every_type_comes_back_the_same_from_every_format() {
    let typed = r#"(k STRING, "=s" STRING DEFAULT 'd', i INTEGER, f DOUBLE, n NUMBER, b BOOLEAN,
        y BINARY, t TIMESTAMP(9), d DATE, e ENUM(a, b), j JSON, a ARRAY(STRING), m MAP(LONG),
        r RECORD(x FLOAT), PRIMARY KEY (k))"#;
    let mut rows = r#"{"k":"1","i":-5,"f":"-Infinity","n":-1.230,"b":true,"y":"+/8=","e":"a",
        "t":"0001-01-01T00:00:00.000000001Z","d":"9999-12-31","j":{"a":[1.10,"\n"]},
        "a":["=","a,b"],"m":{"-":9007199254740993},"r":{"x":0.5}}
        {"k":"2","=s":null,"f":1e-300,"n":123456789012345678901234567890.5,"y":"","j":-7}"#
        .to_owned();
    let mut documents = r#"{"k":"1"} {"k":"2","K_":null,"x":{"y":[1.50]},"{...}":""}"#.to_owned();
    for text in [
        "",
        " ",
        "=1+1",
        "'=1",
        "''@x",
        "'tis",
        "'",
        "-5",
        "+",
        "\tx",
        " =x",
        "a\r\nb",
        "\"",
        "a;b",
        "null",
        "007",
        "[",
        "\u{feff}x",
        "\u{1b}[0m\0",
        "total",
    ] {
        let text = Value::from(text);
        rows += &format!("\n{{\"k\":{text},\"=s\":{text},\"j\":{text}}}");
        documents += &format!("\n{{\"k\":{text},\"s\":{text}}}");
    }
    let desk = Desk::new().await;
    let collection = "(k STRING, PRIMARY KEY (k)) AS JSON COLLECTION";
    for (table, columns, rows) in [("t", typed, rows), ("c", collection, documents)] {
        desk.broker.sql(&format!("CREATE TABLE {table} {columns}")).await;
        let request =
            desk.broker.request(reqwest::Method::POST, &format!("/v1/tables/{table}/rows"));
        crate::support::send(request.body(rows)).await.ok();
        let original = desk.export(table).await;
        assert!(!original.contains('\u{1b}'));
        for format in ["csv", "tsv", "json", "jsonl"] {
            desk.broker.sql(&format!("CREATE TABLE {table}_{format} {columns}")).await;
            desk.run(&format!("export {table} -o {table}.{format}")).await.ok();
            desk.run(&format!("import {table}_{format} {table}.{format}")).await.ok();
            assert_eq!(desk.export(&format!("{table}_{format}")).await, original, "{format}");
        }
    }
    let csv = desk.read("t.csv");
    for safe in ["k,'=s,", "\n1,d,-5,'-Infinity,-1.230,true,'+/8=,", "\n'=1+1,'=1+1,", "\n'tis,"] {
        assert!(csv.contains(safe), "{safe} in {csv}");
    }

    desk.import("c", "k,zip,n\nz,007,1.5\n").await.ok();
    assert!(desk.export("c").await.contains(r#"{"k":"z","zip":"007","n":1.5}"#));
}

#[tokio::test]
async fn a_failed_export_leaves_the_file_as_it_was() {
    let desk = Desk::with(ORDERS).await;
    desk.import("t", CLEAN).await.ok();
    assert_eq!(desk.run("export t -o t.csv").await.ok(), "Exported 2 rows from t.\n");
    let proxy = Proxy::start(desk.broker.address()).await.unwrap();
    let sprung = proxy.trap(Catch::Request, |bytes| bytes.starts_with(b"GET /v1/tables/t/rows"));
    let line = format!("export t -o t.csv --url http://{}", proxy.address());
    let (ran, ()) = tokio::join!(desk.run(&line), async {
        sprung.await.unwrap();
        proxy.refuse();
    });
    ran.fails(&["t.csv was left as it was"]);
    assert_eq!(desk.read("t.csv"), CLEAN);
    assert_eq!(std::fs::read_dir(&desk.folder).unwrap().count(), 2);
}

#[tokio::test]
async fn odd_values_survive_an_export_and_an_import_in_every_format() {
    let columns = "(id LONG, n NUMBER SOURCE TYPE 'numeric', d DATE SOURCE TYPE 'date', \
                   at TIMESTAMP(0) SOURCE TYPE 'timestamp', PRIMARY KEY (id))";
    let rows = r#"{"id":1,"n":"NaN","d":"infinity","at":"0044-03-15 12:00:00+00 BC"}
{"id":2,"n":"-Infinity","d":"0000-00-00","at":"-infinity"}
{"id":3,"n":1.5,"d":"2026-01-02","at":"2020-00-00T00:00:00Z"}
"#;
    let desk = Desk::with(columns).await;
    desk.import("t", rows).await.ok();
    for format in ["jsonl", "json", "csv", "tsv"] {
        desk.broker.sql(&format!("CREATE TABLE {format} {columns}")).await;
        let file = desk.run(&format!("export t --format {format}")).await.ok();
        desk.import(format, file).await.ok();
        assert_eq!(desk.export(format).await, rows, "{format}");
    }
}
