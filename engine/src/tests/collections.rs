use super::*;

fn collection() -> TableDef {
    create("CREATE TABLE t (id INTEGER, PRIMARY KEY (id)) AS JSON COLLECTION")
}

#[test]
fn a_collection_keeps_other_fields_after_its_key() {
    let schema = collection().schema;
    let row = schema.encode_row(r#"{"b": [1.50, {}], "ID": 7, "B": null, "\u0061": 1}"#, &limits());
    let row = row.unwrap();
    assert_eq!(row.json, r#"{"id":7,"b":[1.50,{}],"B":null,"a":1}"#);
    assert_eq!(schema.encode_row(&row.json, &limits()).as_ref(), Ok(&row));
    assert_eq!(schema.key_of(&row.json), Ok(row.key));
    let rows = schema.encode_rows(r#"[{"id":1,"a":1},{"id":2}]"#, &limits()).unwrap();
    assert_eq!(rows[1].json, r#"{"id":2}"#);
}

#[test]
fn a_collection_holds_other_fields_to_the_rules_and_limits() {
    let (schema, small) = (collection().schema, Limits { nesting: 1, row_bytes: 20, ..limits() });
    for (row, code) in [
        (r#"{"id":1,"a":1,"\u0061":2}"#, ErrorKind::Invalid),
        (r#"{"id":1,"\ud800":2}"#, ErrorKind::Invalid),
        (r#"{"a":1}"#, ErrorKind::Invalid),
        (r#"{"id":1,"a":[[]]}"#, ErrorKind::TooLarge),
        (r#"{"id":1,"a":"far too long"}"#, ErrorKind::TooLarge),
    ] {
        assert_eq!(schema.encode_row(row, &small).unwrap_err().kind, code, "{row}");
    }
    assert!(schema.encode_key(r#"{"id":1,"a":1}"#, &limits()).is_err());
    assert_eq!(schema.check_patch(r#"{"a":[[]]}"#, &small).unwrap_err().kind, ErrorKind::TooLarge);
}

#[test]
fn a_patch_merges_into_the_fields_of_a_collection() {
    let (schema, old) = (collection().schema, r#"{"id":1,"a":{"x":1.0,"y":2},"b":2,"c":3}"#);
    let patch = r#"{"d": {"e": null, "f": 1}, "b": null, "a": {"y": null}}"#;
    let patched = schema.apply_patch(old, patch, &limits()).unwrap();
    assert_eq!(patched, r#"{"id":1,"a":{"x":1.0},"b":null,"c":3,"d":{"f":1}}"#);
    assert_says(&schema.apply_patch(old, r#"{"ID":2}"#, &limits()).unwrap_err(), "key column");
    assert_says(&schema.check_patch(r#"{"a":1,"a":2}"#, &limits()).unwrap_err(), "twice");
}

#[test]
fn a_collection_has_no_columns_but_its_key_and_keeps_its_fields_through_a_change() {
    let wide = "CREATE TABLE t (id INTEGER, a LONG, PRIMARY KEY (id)) AS JSON COLLECTION";
    assert_says(&try_create(wide, &limits()).unwrap_err(), "only its key");
    let old = collection();
    assert_says(&alter(&old, "(ADD a LONG)").unwrap_err(), "JSON COLLECTION");
    let new = alter(&old, "(MODIFY id GENERATED ALWAYS AS IDENTITY)").unwrap();
    assert_eq!(new.schema.upgrade(r#"{"id":1,"a":2}"#, &old.schema).unwrap(), r#"{"id":1,"a":2}"#);
    assert_eq!(new.schema.encode_row(r#"{"a":2}"#, &limits()).unwrap().json, r#"{"a":2}"#);
}

#[test]
fn a_row_splits_and_projects_by_column_and_by_field() {
    let (schema, row) = (collection().schema, r#"{"id":1,"a\"":2,"b":3,"B":4}"#);
    let parts = schema.split(row).unwrap();
    let parts: Vec<_> = parts.iter().map(|(name, json)| (&**name, *json)).collect();
    assert_eq!(parts, [("id", "1"), ("a\"", "2"), ("b", "3"), ("B", "4")]);
    let names = ["B", "a\"", "z"].map(String::from);
    assert_eq!(schema.project(row, &names).unwrap(), r#"{"id":1,"a\"":2,"B":4}"#);
    let plain = table("a LONG, b LONG").schema;
    assert_eq!(plain.project(r#"{"id":1,"a":2,"b":3}"#, &names).unwrap(), r#"{"id":1,"b":3}"#);
}
