//! The checks of one table, on the feeds that a source's migrations give.

use erstwhile_schemas::{SchemaInfo, TableInfo};
use serde_json::{Value, json};

use super::digest::Shapes;
use super::report::Report;
use super::table::TableCheck;

/// Each column's id, name and type. The first column is the key. Rows are written with their names
/// in alphabetical order, so the columns are too.
type Columns<'a> = &'a [(u32, &'a str, &'a str)];

fn parse<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn schema(columns: &Columns<'_>) -> SchemaInfo {
    let column = |(id, name, ty): &(u32, &str, &str)| json!({"id": id, "name": name, "type": ty, "nullable": true});
    let (key, columns) = (columns[0].1, columns.iter().map(column).collect::<Vec<_>>());
    parse(&json!({"table": "t", "version": 0, "columns": columns, "primary_key": [key]}))
}

fn event(position: u64, version: u32, before: Value, after: Value) -> Value {
    let (op, state, row) = match (&before, &after) {
        (Value::Null, _) => ("insert", "none", &after),
        (_, Value::Null) => ("delete", "present", &before),
        _ => ("update", "present", &after),
    };
    let (name, value) = row.as_object().unwrap().iter().next().unwrap();
    json!({
        "position": position, "cursor": "c", "table": "t", "op": op, "key": {name: value},
        "before": before, "before_state": state, "after": after, "row_id": "r", "tx": null,
        "committed_at": "2026-01-01T00:00:00Z", "schema_version": version, "origin": {},
    })
}

fn with(mut event: Value, field: &str, value: Value) -> Value {
    event[field] = value;
    event
}

/// The faults in the feed of a source's table, whose one row was last written at `written_at`.
fn faults(versions: &[Columns<'_>], events: &[Value], row: &Value, written_at: u64) -> u64 {
    let mut earlier: Vec<_> = versions.iter().map(schema).collect();
    let (newest, mut info) = (earlier.pop().unwrap(), TableInfo::default());
    (info.columns, info.primary_key) = (newest.columns, newest.primary_key);
    (info.schema_version, info.source) = (versions.len() as u32, Some("shop".to_owned()));
    let (shapes, mut report) = (Shapes::new(&info, &earlier), Report::default());
    let mut table = TableCheck::new(info, shapes, 100);
    table.through = 100;
    table.add_row(&parse(
        &json!({"row": row, "version": written_at, "row_id": "r", "expires_at": null}),
    ));
    events.iter().for_each(|event| table.add_event(&parse(event), &mut report));
    table.finish(true, &mut report);
    report.faults
}

#[test]
fn a_converted_value_is_no_fault_and_a_wrong_one_beside_it_is() {
    let versions: [Columns<'_>; 2] = [
        &[(1, "a", "INTEGER"), (2, "n", "INTEGER"), (3, "v", "INTEGER")],
        &[(1, "id", "LONG"), (2, "n", "STRING"), (3, "w", "LONG")],
    ];
    let last = json!({"id": 1, "n": "x", "w": 6});
    for (w, expected) in [(5, 0), (9, 1)] {
        let insert = event(1, 1, Value::Null, json!({"a": 1, "n": 10, "v": 5}));
        let old = json!({"id": 1, "n": "10", "w": w});
        assert_eq!(faults(&versions, std::slice::from_ref(&insert), &old, 1), expected);
        assert_eq!(
            faults(&versions, &[insert, event(3, 2, old, last.clone())], &last, 3),
            expected
        );
    }
}

#[test]
fn an_old_value_may_be_null_only_if_it_is_named_as_unknown() {
    let columns: Columns<'_> = &[(1, "id", "LONG"), (2, "v", "LONG")];
    let (insert, last) =
        (event(1, 1, Value::Null, json!({"id": 1, "v": 5})), json!({"id": 1, "v": 6}));
    let cases =
        [(json!(null), json!(["v"]), 0), (json!(null), json!([]), 1), (json!(7), json!(["v"]), 1)];
    for (v, unknown, expected) in cases {
        let update = event(3, 2, json!({"id": 1, "v": v}), last.clone());
        let events = [insert.clone(), with(update, "unknown_before", unknown)];
        assert_eq!(faults(&[columns; 2], &events, &last, 3), expected);
    }
    assert_eq!(faults(&[columns; 2], &[insert], &json!({"id": 1, "v": null}), 1), 0);
}

#[test]
fn a_backfilled_row_may_be_restated_but_not_changed_behind_the_tables_back() {
    let versions: [Columns<'_>; 2] = [&[(1, "id", "LONG")], &[(1, "id", "LONG"), (2, "v", "LONG")]];
    let filled = json!({"id": 1, "v": 7});
    for (v, written_at, expected) in [(7, 1, 0), (7, 3, 0), (8, 1, 1), (8, 3, 1)] {
        let update = event(3, 2, filled.clone(), json!({"id": 1, "v": v}));
        let events =
            [event(1, 1, Value::Null, json!({"id": 1})), with(update, "cause", json!("resync"))];
        assert_eq!(faults(&versions, &events, &filled, written_at), expected, "{v} {written_at}");
    }
}

#[test]
fn a_new_key_is_apart_from_the_old_one_and_the_old_rows_must_be_deleted() {
    let versions: [Columns<'_>; 2] = [&[(1, "id", "LONG")], &[(2, "code", "LONG")]];
    let (old, new) = (json!({"id": 1}), json!({"code": 1}));
    // Partitions are read in any order.
    let events = [
        event(4, 2, Value::Null, new.clone()),
        event(1, 1, Value::Null, old.clone()),
        event(2, 1, old, Value::Null),
    ];
    assert_eq!(faults(&versions, &events, &new, 4), 0);
    assert_eq!(faults(&versions, &events[..2], &new, 4), 1);
}
