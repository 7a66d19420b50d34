use std::sync::Arc;

use super::*;
use erstwhile_schemas::{Row, Span};

fn ttl_hours(table: &TableDef) -> [Option<u64>; 2] {
    [table.row_ttl, table.image_ttl].map(|ttl| ttl.map(|ttl| Span::seconds(ttl) / 3_600))
}

#[test]
fn only_a_ttl_straight_after_enable_is_the_images() {
    let cases = [
        ("", [None, None]),
        ("USING TTL 0 DAYS", [None, None]),
        ("USING TTL 5 DAYS ENABLE BEFORE IMAGE USING TTL 48 HOURS", [Some(120), Some(48)]),
        ("USING TTL 5 DAYS ENABLE BEFORE IMAGE", [Some(120), Some(24)]),
        ("ENABLE BEFORE IMAGE USING TTL 120 MINUTES", [None, Some(2)]),
        ("ENABLE BEFORE IMAGE USING TTL 2 HOURS USING TTL 3 HOURS", [Some(3), Some(2)]),
    ];
    for (options, hours) in cases {
        let table = create(&format!("CREATE TABLE t (a LONG, PRIMARY KEY (a)\n){options}"));
        assert_eq!(ttl_hours(&table), hours, "{options}");
    }
}

#[test]
fn options_change_alone_and_keep_the_schema() {
    let first = table("a LONG");
    let mut table = first.clone();
    for (clause, hours) in [
        ("ENABLE BEFORE IMAGE USING TTL 2 HOURS", [None, Some(2)]),
        ("USING TTL 3 HOURS", [Some(3), Some(2)]),
        ("ENABLE BEFORE IMAGE", [Some(3), Some(24)]),
        ("DISABLE BEFORE IMAGE", [Some(3), None]),
        ("USING TTL 0 HOURS", [None, None]),
        ("(ADD b LONG, DROP b)", [None, None]),
    ] {
        table = alter(&table, clause).unwrap();
        assert_eq!(ttl_hours(&table), hours, "{clause}");
        assert!(Arc::ptr_eq(&table.schema, &first.schema));
    }
}

#[test]
fn a_column_that_is_dropped_and_added_again_starts_afresh() {
    let old = create("CREATE TABLE t (a LONG, id LONG, b NUMBER, PRIMARY KEY (id))");
    let new = alter(&old, "(DROP A, ADD a LONG, ADD c STRING DEFAULT 'x' NOT NULL)").unwrap();
    assert_eq!(new.schema.version, 2);
    let row = new.schema.upgrade(r#"{"a":5,"id":1,"b":7.90}"#, &old.schema).unwrap();
    assert_eq!(row, r#"{"id":1,"b":7.90,"a":null,"c":"x"}"#);
    assert_eq!(new.schema.key_of(&row).unwrap().json, r#"{"id":1}"#);
}

#[test]
fn alterations_that_would_break_rows_are_refused() {
    for (clause, words) in [
        ("(ADD A LONG)", "already exists"),
        ("(ADD b LONG NOT NULL)", "needs a DEFAULT"),
        ("(DROP ID)", "primary key"),
        ("(DROP a, DROP a)", "does not exist"),
    ] {
        assert_says(&alter(&table("a LONG"), clause).unwrap_err(), words);
    }
    let columns: Vec<_> = (1..1024).map(|n| format!("c{n} LONG")).collect();
    let full = table(&columns.join(","));
    assert_eq!(alter(&full, "(ADD x LONG)").unwrap_err().kind, ErrorKind::TooLarge);
    assert!(alter(&full, "(ADD x LONG, DROP c1)").is_ok());
}

#[test]
fn describe_gives_a_row_for_each_column() {
    let table =
        create("CREATE TABLE t (a LONG, b DATE, c NUMBER DEFAULT 7.90, PRIMARY KEY (SHARD(b), a))");
    assert_eq!(
        table.describe().iter().map(Row::as_json).collect::<Vec<_>>(),
        [
            r#"{"name":"a","type":"LONG","nullable":false,"default":null,"key":"primary"}"#,
            r#"{"name":"b","type":"DATE","nullable":false,"default":null,"key":"shard"}"#,
            r#"{"name":"c","type":"NUMBER","nullable":true,"default":7.90,"key":null}"#,
        ]
    );
}

#[test]
fn same_columns_compares_names_types_and_key() {
    let ours = table("a LONG");
    assert!(ours.same_columns(&table("A LONG DEFAULT 1")));
    let rekeyed = create("CREATE TABLE t (id INTEGER, a LONG, PRIMARY KEY (a))");
    for other in [table("b LONG"), table("a DATE"), table("a LONG, b LONG"), rekeyed] {
        assert!(!ours.same_columns(&other), "{}", other.ddl());
    }
}

#[test]
fn a_widened_column_keeps_its_values() {
    let old = table("a INTEGER DEFAULT 5, b ARRAY(DATE), c NUMBER");
    let row = r#"{"id":1,"a":7,"b":["2026-01-02"],"c":1.50}"#;
    let new = alter(&old, "(MODIFY a LONG, MODIFY b ARRAY(STRING), MODIFY c JSON)").unwrap();
    assert!(new.same_columns(&table("a LONG DEFAULT 5, b ARRAY(STRING), c JSON")));
    assert_eq!(new.schema.upgrade(row, &old.schema).unwrap(), row);
    assert_eq!(new.schema.encode_row(row, &limits()).unwrap().json, row);
    let followed = old.follow(&table("a LONG, b ARRAY(STRING), c LONG")).unwrap().unwrap();
    let changes = "(MODIFY a LONG, MODIFY b ARRAY(STRING), CONVERT c LONG)";
    assert_eq!(followed.to_string(), format!("ALTER TABLE t {changes}"));
}

#[test]
fn a_type_that_would_change_values_is_refused() {
    let old = table("a LONG, r ARRAY(RECORD(x LONG)), u STRING AS UUID");
    for (clause, words) in [
        ("(MODIFY a INTEGER)", "does not hold"),
        ("(MODIFY a STRING)", "does not hold"),
        ("(MODIFY r JSON)", "does not hold"),
        ("(MODIFY u JSON)", "UUID"),
        ("(MODIFY id NUMBER)", "primary key"),
    ] {
        assert_says(&alter(&old, clause).unwrap_err(), words);
    }
}
