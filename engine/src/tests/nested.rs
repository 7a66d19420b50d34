use super::*;

fn trips() -> TableDef {
    table("r RECORD(a LONG, legs ARRAY(RECORD(gate STRING)), by MAP(RECORD(x LONG, y LONG)))")
}

const ROW: &str =
    r#"{"id":1,"r":{"a":5,"legs":[{"gate":"A"},{"gate":"B"}],"by":{"k":{"x":1,"y":2}}}}"#;

#[test]
fn stored_rows_gain_and_lose_nested_fields() {
    let old = trips();
    let changes =
        "(ADD R.legs[].seat LONG DEFAULT 9, DROP r.by.values().X, ADD r.b DATE, DROP r.a)";
    let new = alter(&old, changes).unwrap();
    let row = new.schema.upgrade(ROW, &old.schema).unwrap();
    let legs = r#"[{"gate":"A","seat":9},{"gate":"B","seat":9}]"#;
    assert_eq!(row, format!(r#"{{"id":1,"r":{{"legs":{legs},"by":{{"k":{{"y":2}}}},"b":null}}}}"#));
    assert_eq!(new.schema.encode_row(&row, &limits()).unwrap().json, row);
    let empty = r#"{"id":1,"r":null}"#;
    assert_eq!(new.schema.upgrade(empty, &old.schema).unwrap(), empty);
    assert!(create(&new.ddl()).same_columns(&new));
}

#[test]
fn a_nested_field_that_is_dropped_and_added_again_starts_afresh() {
    let first = trips();
    let second = alter(&first, "(DROP r.by.values().y, ADD r.by.values().y LONG)").unwrap();
    let third = alter(&second, "(ADD z LONG)").unwrap();
    let upgraded = |from: &TableDef| third.schema.upgrade(ROW, &from.schema).unwrap();
    assert!(upgraded(&first).contains(r#"{"x":1,"y":null}"#));
    assert!(upgraded(&second).contains(r#"{"x":1,"y":2}"#));
}

#[test]
fn nested_changes_that_would_break_rows_are_refused() {
    for (clause, words) in [
        ("(ADD r.A LONG)", "already exists"),
        ("(ADD r.b LONG NOT NULL)", "needs a DEFAULT"),
        ("(ADD r.legs.b LONG)", "does not lead to a RECORD"),
        ("(ADD r.nowhere.b LONG)", "no field \"nowhere\""),
        ("(ADD s.b LONG)", "does not exist"),
        ("(DROP r.b)", "does not exist"),
        ("(DROP r.legs[].gate)", "last"),
    ] {
        assert_says(&alter(&trips(), clause).unwrap_err(), words);
    }
    let deep = format!("ALTER TABLE t (ADD r{}.b LONG)", "[]".repeat(100_000));
    assert_says(&parse(&deep, &limits()).unwrap_err(), "limits.nesting");
}
