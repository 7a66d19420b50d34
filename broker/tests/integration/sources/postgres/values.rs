//! Values are exact, and the same by snapshot and by stream.

use serde_json::value::RawValue;

use super::*;

/// A type, a value in SQL, our type, and the value's JSON.
const CASES: &[(&str, &str, &str, &str)] = &[
    ("bool", "true", "BOOLEAN", "true"),
    ("int2", "-32768", "INTEGER", "-32768"),
    ("int8", "9223372036854775807", "LONG", "9223372036854775807"),
    ("oid", "4294967295", "LONG", "4294967295"),
    ("numeric", "-12345678901234567890.12345678900", "NUMBER", "-12345678901234567890.12345678900"),
    ("int8", "9007199254740993", "LONG", "9007199254740993"),
    ("numeric(38)", "repeat('9', 38)::numeric", "NUMBER", "99999999999999999999999999999999999999"),
    ("float4", "'NaN'", "FLOAT", r#""NaN""#),
    ("varchar(9)", "'a b'", "STRING", r#""a b""#),
    ("money", "'-1234.5'", "NUMBER", "-1234.50"),
    ("bit(3)", "'010'", "STRING", r#""010""#),
    ("xml", "'<a>1</a>'", "STRING", r#""<a>1</a>""#),
    ("numeric", "'NaN'", "NUMBER", r#""NaN""#),
    ("numeric", "'-Infinity'", "NUMBER", r#""-Infinity""#),
    ("float4", "1234567", "FLOAT", "1234567.0"),
    ("float8", "0.30000000000000004", "DOUBLE", "0.30000000000000004"),
    ("float8", "1e300", "DOUBLE", "1e300"),
    ("float8", "'-Infinity'", "DOUBLE", r#""-Infinity""#),
    ("text", r#"E'\t"雪\\N\n😀\x01'"#, "STRING", r#""\t\"雪\\N\n😀\u0001""#),
    ("text", "''", "STRING", r#""""#),
    ("text", "NULL", "STRING", "null"),
    ("char(3)", "'a'", "STRING", r#""a  ""#),
    ("bytea", r"'\x00ff9a5c'", "BINARY", r#""AP+aXA==""#),
    (
        "uuid",
        "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "STRING",
        r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#,
    ),
    ("json", "'{\"b\": 1.10,\n \"a\": [null]}'", "JSON", r#"{"b":1.10,"a":[null]}"#),
    ("jsonb", "'[12345678901234567890123]'", "JSON", "[12345678901234567890123]"),
    ("date", "'0001-01-01'", "DATE", r#""0001-01-01""#),
    ("date", "'9999-12-31'", "DATE", r#""9999-12-31""#),
    ("date", "'0044-03-15 BC'", "DATE", r#""0044-03-15 BC""#),
    ("date", "'infinity'", "DATE", r#""infinity""#),
    ("timestamp", "'1900-01-01 00:00:00.5'", "TIMESTAMP(6)", r#""1900-01-01T00:00:00.500000Z""#),
    ("timestamp", "'10000-01-01'", "TIMESTAMP(6)", r#""10000-01-01 00:00:00""#),
    ("timestamptz", "'0001-01-01 00:00Z'", "TIMESTAMP(6)", r#""0001-01-01T00:00:00.000000Z""#),
    ("timestamptz", "'1900-01-01 08:05:43'", "TIMESTAMP(6)", r#""1900-01-01T00:00:00.000000Z""#),
    (
        "timestamptz",
        "'9999-12-31 23:59:59.999999Z'",
        "TIMESTAMP(6)",
        r#""9999-12-31T23:59:59.999999Z""#,
    ),
    ("timestamptz", "'0001-01-01 00:00'", "TIMESTAMP(6)", r#""0001-12-31 15:54:17+00 BC""#),
    ("timestamptz", "'-infinity'", "TIMESTAMP(6)", r#""-infinity""#),
    ("time", "'24:00'", "STRING", r#""24:00:00""#),
    ("timetz", "'09:00+05:30'", "STRING", r#""09:00:00+05:30""#),
    ("interval", "'1 mon 2 days 3.5 s'", "STRING", r#""P1M2DT3.5S""#),
    ("mood", "'so so'", "STRING", r#""so so""#),
    ("small", "7", "INTEGER", "7"),
    ("small[]", "'{{1,NULL},{3,4}}'", "JSON", "[[1,null],[3,4]]"),
    ("int[]", "'[0:1]={1,2}'", "JSON", r#""[0:1]={1,2}""#),
    ("int[]", "'{}'", "JSON", "[]"),
    (
        "text[]",
        r#"ARRAY['NULL', NULL, '', 'a,"b\}', 'é']"#,
        "JSON",
        r#"["NULL",null,"","a,\"b\\}","é"]"#,
    ),
    ("numeric[]", "'{1.50,NaN}'", "JSON", r#"[1.50,"NaN"]"#),
    ("jsonb[]", r#"ARRAY['{"a": "b"}'::jsonb]"#, "JSON", r#"[{"a":"b"}]"#),
    ("bytea[]", r"ARRAY['\x01'::bytea]", "JSON", r#"["AQ=="]"#),
    ("mood[]", "'{fine}'", "JSON", r#"["fine"]"#),
    ("box[]", "'{(1,1),(0,0);(2,2),(0,0)}'", "JSON", r#"["(1,1),(0,0)","(2,2),(0,0)"]"#),
    ("inet", "'192.0.2.0/24'", "STRING", r#""192.0.2.0/24""#),
    ("daterange", "'[2026-01-01,)'", "STRING", r#""[2026-01-01,)""#),
    ("pair", "ROW(1, 'a b')", "STRING", r#""(1,\"a b\")""#),
];

#[tokio::test]
async fn every_type_is_exact_and_the_same_by_snapshot_and_by_stream() {
    let cases = || CASES.iter().enumerate();
    let columns: String = cases().map(|(n, case)| format!(", c{n} {}", case.0)).collect();
    let values: String = CASES.iter().map(|case| format!(", {}", case.1)).collect();
    let setup = format!(
        "CREATE TYPE mood AS ENUM ('fine', 'so so'); CREATE TYPE pair AS (a int, b text);
         CREATE DOMAIN whole AS int; CREATE DOMAIN small AS whole CHECK (VALUE < 10);
         CREATE TABLE copied (id int PRIMARY KEY {columns});
         CREATE TABLE streamed (LIKE copied INCLUDING ALL);
         INSERT INTO copied VALUES (1 {values})"
    );
    let broker = TestBroker::start_with(|broker| broker.env("TZ", "Asia/Shanghai")).await;
    let rig = Rig::on(shared_server().await, broker, &setup).await;
    rig.follow(&["copied", "streamed"]).await;
    rig.sql("INSERT INTO streamed TABLE copied").await;
    rig.catch_up().await;

    for table in ["copied", "streamed"] {
        let reply = rig.broker.get(&format!("/v1/tables/{table}/row?key=1")).await;
        let members = |json| serde_json::from_str::<HashMap<String, &RawValue>>(json).unwrap();
        let row = members(members(&reply.text)["row"].get());
        let described = rig.broker.sql(&format!("DESCRIBE {table}")).await;
        for (n, case) in cases() {
            let name = format!("c{n}");
            let column = described["rows"].as_array().unwrap().iter().find(|it| it["name"] == name);
            let found = (column.unwrap()["type"].as_str().unwrap(), row[&name].get());
            assert_eq!(found, (case.2, case.3), "{table}: {case:?}");
        }
        assert_eq!(rig.events(table, 1).await.len(), 1);
    }
}

#[tokio::test]
async fn names_that_need_quotes_or_differ_only_in_case_are_kept_apart() {
    let setup = r#"CREATE SCHEMA "My.Shop";
        CREATE TABLE "My.Shop"."Or""ders" (
          id int[] PRIMARY KEY, "ID" int, "select" int, "a'b""c\ `;--" int, "größe $oids" int,
          twice int GENERATED ALWAYS AS ("ID" * 2) STORED);
        INSERT INTO "My.Shop"."Or""ders" VALUES ('{1}', 2, 3, 4, 5)"#;
    let rig = Rig::new(setup).await;
    let tables = json!([{"from": r#""My.Shop"."Or""ders""#, "to": "orders"}]);
    rig.try_follow(&rig.url("postgres", ""), tables).await.ok();
    rig.catch_up().await;
    rig.sql(r#"UPDATE "My.Shop"."Or""ders" SET "ID" = 6"#).await;
    let row =
        |n| json!({"id": "{1}", "ID_2": n, "select": 3, "a'b\"c\\ `;--": 4, "größe $oids": 5});
    assert_eq!(
        pairs(&rig.events("orders", 2).await[1..]),
        json!([["update", row(2), row(6), null]])
    );
}
