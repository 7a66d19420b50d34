//! What is particular to scans of MariaDB.

use std::fs;

use erstwhile_load_tests::{Mariadb, self_signed};
use serde_json::json;

use super::{Rig, SOURCE, assert_says};
use crate::support::TestBroker;

#[tokio::test]
async fn every_common_type_is_exact() {
    let rig = Rig::mariadb().await;
    let (most, digits) = ("18446744073709551615", "-12345678901234567890123456789012345.000010");
    let uuid = "354afe16-939a-4ea8-8e17-8bb0840b6886";
    #[rustfmt::skip]
    rig.watch_values(&[
        ("flag", "BOOL", "2", "INTEGER", "2"),
        ("tiny", "TINYINT", "-128", "INTEGER", "-128"),
        ("small", "SMALLINT UNSIGNED", "65535", "INTEGER", "65535"),
        ("medium", "MEDIUMINT", "-8388608", "INTEGER", "-8388608"),
        ("whole", "INT UNSIGNED", "4294967295", "LONG", "4294967295"),
        ("big", "BIGINT", "-9223372036854775808", "LONG", "-9223372036854775808"),
        ("huge", "BIGINT UNSIGNED", most, "NUMBER", most),
        ("exact", "DECIMAL(65, 6)", digits, "NUMBER", digits),
        ("longest", "DECIMAL(65)", &"9".repeat(65), "NUMBER", &"9".repeat(65)),
        ("padded", "DECIMAL(6, 2) ZEROFILL", "0.5", "NUMBER", "0.50"),
        ("nought", "DECIMAL(6) ZEROFILL", "0", "NUMBER", "0"),
        ("single", "FLOAT", "1234567", "FLOAT", "1234567.0"),
        ("wide", "DOUBLE", "0.30000000000000004e0", "DOUBLE", "0.30000000000000004"),
        ("one", "BIT", "1", "NUMBER", "1"),
        ("bits", "BIT(64)", most, "NUMBER", most),
        ("mood", "ENUM('a', 'b c')", "'b c'", "STRING", r#""b c""#),
        ("tags", "SET('x', 'y', 'z')", "'z,x'", "STRING", r#""x,z""#),
        ("doc", "JSON", r#"'{"n":\n 9007199254740993.10}'"#, "JSON", r#"{"n":9007199254740993.10}"#),
        ("checked", "BLOB CHECK (json_valid(checked))", "'1'", "BINARY", r#""MQ==""#),
        ("fixed_text", "CHAR(5)", "'ab'", "STRING", r#""ab""#),
        ("latin", "VARCHAR(5) CHARACTER SET latin1", "'é€'", "STRING", r#""é€""#),
        ("prose", "LONGTEXT", r#"'"🙂\\\n'"#, "STRING", r#""\"🙂\\\n""#),
        ("fixed_bytes", "BINARY(3)", "x'ff'", "BINARY", r#""/wAA""#),
        ("bytes", "BLOB", "x'00ff'", "BINARY", r#""AP8=""#),
        ("place", "POINT", "POINT(0, 0)", "BINARY", r#""AAAAAAEBAAAAAAAAAAAAAAAAAAAAAAAAAA==""#),
        ("token", "UUID", &format!("'{uuid}'"), "STRING", &format!("\"{uuid}\"")),
        ("host", "INET6", "'::1'", "STRING", r#""::1""#),
        ("built", "YEAR", "1901", "INTEGER", "1901"),
        ("born", "DATE", "'0001-01-01'", "DATE", r#""0001-01-01""#),
        ("taken", "TIME(2)", "'-838:59:58.05'", "STRING", r#""-838:59:58.05""#),
        ("midnight", "TIME", "'00:00:00'", "STRING", r#""00:00:00""#),
        ("wall", "DATETIME(6)", "'9999-12-31 23:59:59.999999'", "TIMESTAMP(6)", r#""9999-12-31T23:59:59.999999Z""#),
        ("instant", "TIMESTAMP NULL", "'2026-01-01 05:30:00'", "TIMESTAMP(0)", r#""2026-01-01T00:00:00Z""#),
        ("no_day", "DATE", "'0000-00-00'", "DATE", r#""0000-00-00""#),
        ("no_month", "DATETIME(1)", "'2026-00-05 01:02:03.4'", "TIMESTAMP(1)", r#""2026-00-05T01:02:03.4Z""#),
    ])
    .await;
    // The text protocol prints both alike.
    rig.run("UPDATE t SET single = 1234568 WHERE id = 1").await;
    assert_eq!(rig.scan().await, [0, 1, 0]);
}

#[tokio::test]
async fn bits_are_the_same_number_through_a_view() {
    let rig = Rig::mariadb().await;
    rig.run(
        "CREATE TABLE t (id INT PRIMARY KEY, b BIT(9)); INSERT INTO t VALUES (1, 257);
         CREATE VIEW shown AS SELECT id, b, ifnull(b, b) AS c FROM t",
    )
    .await;
    rig.watch(json!([{"from": "shown", "key": ["id"]}])).await;
    assert_eq!(rig.broker.copied_rows("shown").await, json!([{"id": 1, "b": 257, "c": 257}]));
}

#[tokio::test]
async fn a_zero_date_that_comes_later_leaves_its_column_a_date() {
    let rig = Rig::mariadb().await;
    rig.watch_values(&[("born", "DATE", "'2026-02-28'", "DATE", r#""2026-02-28""#)]).await;
    for day in ["0000-00-00", "2026-02-30", "2026-03-01"] {
        rig.run(&format!(
            "SET sql_mode = ALLOW_INVALID_DATES; UPDATE t SET born = '{day}' WHERE id = 1"
        ))
        .await;
        assert_eq!(rig.scan().await, [0, 1, 0]);
        rig.assert_columns("t", &[("born", "DATE", &format!("\"{day}\""))]).await;
    }
}

#[tokio::test]
async fn text_that_escaped_the_json_check_stays_one_value() {
    let rig = Rig::mariadb().await;
    rig.watch_values(&[("doc", "JSON", "'1'", "JSON", "1")]).await;
    rig.run(r#"SET check_constraint_checks = 0; UPDATE t SET doc = '1,"id":9' WHERE id = 1"#).await;
    rig.scan().await;
    assert_eq!(rig.broker.copied_rows("t").await[0], json!({"id": 1, "doc": r#"1,"id":9"#}));
}

#[tokio::test]
async fn a_versioned_table_gives_its_current_rows_under_its_own_key() {
    let rig = Rig::mariadb().await;
    rig.run(
        "CREATE TABLE plain (id INT PRIMARY KEY, v INT) WITH SYSTEM VERSIONING;
         CREATE TABLE named (id INT PRIMARY KEY, v INT, s TIMESTAMP(6) AS ROW START,
           e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING",
    )
    .await;
    rig.fill("plain", 1).await;
    rig.fill("named", 1).await;
    rig.watch(json!(["plain", "named"])).await;
    rig.run("UPDATE plain SET v = 1; UPDATE named SET v = 1").await;
    assert_eq!(rig.scan().await, [0, 2, 0]);
    assert_eq!(rig.broker.get("/v1/tables/named").await.ok()["primary_key"], json!(["id"]));
}

#[tokio::test]
async fn a_table_without_transactions_must_be_alone_in_its_source() {
    let rig = Rig::mariadb().await;
    rig.create("a", 1).await;
    rig.create("b", 3).await;
    for engine in ["MyISAM", "Aria", "MEMORY"] {
        rig.run(&format!("ALTER TABLE b ENGINE = {engine}")).await;
        let problem = rig.try_watch(json!(["a", "b"])).await.problem(400, "invalid");
        assert_says(&problem, &[engine, "a source of its own", "ENGINE = InnoDB"]);
    }
    rig.watch(json!(["b"])).await;
    assert_eq!(rig.broker.copied_events("b").await.len(), 3);
}

#[tokio::test]
async fn a_view_that_the_server_cuts_short_with_only_a_warning_is_no_deletion() {
    let rig = Rig::mariadb().await;
    rig.create("t", 1).await;
    rig.run(
        "CREATE VIEW counted AS WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL
           SELECT n.id + 1 FROM n, t WHERE n.id < t.v) SELECT id FROM n",
    )
    .await;
    rig.watch(json!([{"from": "counted", "key": ["id"]}])).await;
    let before = rig.trace().await;
    rig.run("UPDATE t SET v = 2000").await;
    let problem = rig.try_scan().await.problem(400, "invalid");
    assert_says(&problem, &["only part of", "counted", "max_recursive_iterations"]);
    assert_eq!(rig.trace().await, before);
}

#[tokio::test]
async fn a_table_is_not_mixed_up_with_one_whose_name_differs_in_case() {
    let rig = Rig::mariadb().await;
    rig.create("t", 1).await;
    rig.run("CREATE TABLE T (other INT PRIMARY KEY) ENGINE = MyISAM").await;
    rig.watch(json!(["t"])).await;
    assert_eq!(rig.broker.copied_rows("t").await, json!([{"id": 1, "v": 0}]));
}

#[tokio::test]
async fn a_table_that_is_swapped_for_a_reloaded_one_as_a_scan_begins_is_read_whole() {
    let rig = Rig::mariadb().await;
    for table in ["first", "marker"] {
        rig.create(table, 3).await;
    }
    rig.run("CREATE TABLE next LIKE marker").await;
    rig.run(
        "CREATE VIEW shown AS SELECT id, (SELECT max(v) FROM first) AS v FROM first WHERE id = 1",
    )
    .await;
    rig.watch(json!(["first", {"from": "shown", "key": ["id"]}, "marker"])).await;
    let swap = async {
        rig.fill("next", 4).await;
        rig.run("RENAME TABLE marker TO old, next TO marker").await;
        rig.proxy().release();
    };
    let report = rig.scan_around(swap).await.ok()["last_scan"].take();
    assert_eq!((&report["inserted"], &report["deleted"]), (&json!(1), &json!(0)));
}

#[tokio::test]
async fn odd_names_and_invisible_columns_are_read() {
    let rig = Rig::mariadb().await;
    rig.run(
        r#"CREATE TABLE `a.``b'; --` (`select` INT PRIMARY KEY, `x`` :y ?"\` JSON,
             hidden INT INVISIBLE DEFAULT 3);
           INSERT INTO `a.``b'; --` VALUES (1, '[2]')"#,
    )
    .await;
    rig.watch(json!([{"from": format!("{}.`a.``b'; --`", rig.name), "to": "t"}])).await;
    let expected = json!([{"select": 1, "x` :y ?\"\\": [2], "hidden": 3}]);
    assert_eq!(rig.broker.copied_rows("t").await, expected);
}

#[tokio::test]
async fn tls_is_used_and_checked_as_the_url_asks() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, pem: Vec<u8>| {
        fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (certificate, key) = self_signed().unwrap();
    let (certificate, key) = (write("server.pem", certificate), write("key.pem", key));
    let stranger = write("stranger.pem", self_signed().unwrap().0);
    let options = [format!("--ssl-cert={certificate}"), format!("--ssl-key={key}")];
    let server = Mariadb::start_with(&[&options[0], &options[1]]).await.unwrap();
    let setup = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1);
                 CREATE USER reader REQUIRE SSL; GRANT SELECT ON t TO reader";
    server.sql(setup).await.unwrap();

    let broker = TestBroker::start().await;
    let put = async |options: &str| {
        let url = format!("mysql://reader@{}/test?{options}", server.address());
        broker
            .try_source(SOURCE, json!({"kind": "scan", "url": url, "tables": [{"from": "t"}]}))
            .await
    };
    for (options, word) in [
        ("ssl-mode=DISABLED", "denied"),
        ("ssl-mode=VERIFY_IDENTITY", "ssl-ca"),
        (&format!("ssl-ca={stranger}"), "ssl-ca"),
        (&format!("ssl-ca={certificate}.absent"), "not a file"),
        ("ssl-mode=sometimes", "VERIFY_IDENTITY"),
        ("sslmode=require", "sslmode"),
    ] {
        assert_says(&put(options).await.problem(400, "invalid"), &[word]);
    }
    for options in ["", &format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={certificate}")] {
        put(options).await.ok();
        assert_eq!(broker.scan_source(SOURCE).await["rows"], 1);
        broker.delete(&format!("/v1/sources/{SOURCE}")).await.ok();
        broker.sql("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn required_tls_never_falls_back_to_plain_text() {
    let rig = Rig::mariadb().await;
    rig.create("t", 1).await;
    let mut settings = rig.settings(json!(["t"]));
    settings["url"] = format!("{}?ssl-mode=required", settings["url"].as_str().unwrap()).into();
    let problem = rig.broker.try_source(SOURCE, settings).await.problem(400, "invalid");
    assert_says(&problem, &["offers none"]);
}
