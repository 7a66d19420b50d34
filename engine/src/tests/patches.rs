use super::*;

#[test]
fn patches_merge_as_the_rfc_says_and_keep_digits() {
    let record = "RECORD(a NUMBER, b LONG DEFAULT 5, c LONG)";
    let cases = [
        ("LONG DEFAULT 5", "1", "null", "null"),
        ("LONG", "1", "2.0", "2"),
        ("ARRAY(LONG)", "[1,2]", "[3]", "[3]"),
        (
            "JSON",
            r#"{"a":7.90,"b":1,"c":2}"#,
            r#"{"d":1.0, "b":null,"c":3}"#,
            r#"{"a":7.90,"c":3,"d":1.0}"#,
        ),
        (
            "JSON",
            r#"{"a":{"b":1,"n":null}}"#,
            r#"{"\u0061":{"B":2}}"#,
            r#"{"a":{"b":1,"n":null,"B":2}}"#,
        ),
        ("JSON", "[1]", r#"{"a":{"b":null},"c":[null]}"#, r#"{"a":{},"c":[null]}"#),
        ("JSON", r#"{"a":1}"#, r#""x""#, r#""x""#),
        ("MAP(LONG)", r#"{"a":1,"b":2}"#, r#"{"a":null,"c":3e0}"#, r#"{"b":2,"c":3}"#),
        (
            record,
            r#"{"a":7.90,"b":1,"c":1}"#,
            r#"{"B":null,"c":null}"#,
            r#"{"a":7.90,"b":5,"c":null}"#,
        ),
        (record, "null", r#"{"c":1}"#, r#"{"a":null,"b":5,"c":1}"#),
        (
            "MAP(RECORD(a LONG, b LONG))",
            r#"{"x":{"a":1,"b":2}}"#,
            r#"{"x":{"B":3}}"#,
            r#"{"x":{"a":1,"b":3}}"#,
        ),
    ];
    let row = |value: &str| format!(r#"{{"id":1,"v":{value},"kept":1.10}}"#);
    for (ty, old, patch, new) in cases {
        let schema = table(&format!("v {ty}, kept NUMBER")).schema;
        let patched = schema.apply_patch(&row(old), &format!(r#"{{"V":{patch}}}"#), &limits());
        assert_eq!(patched, Ok(row(new)), "{ty} {patch}");
    }
}

#[test]
fn a_patch_that_fits_no_row_is_refused_without_one() {
    let schema = table("n LONG NOT NULL, r RECORD(a LONG NOT NULL), m MAP(LONG), j JSON").schema;
    let deep = format!(r#"{{"j":{}1{}}}"#, r#"{"a":"#.repeat(50_000), "}".repeat(50_000));
    for (patch, path) in [
        (r#"{"ID":1}"#, "id"),
        (r#"{"x":null}"#, "x"),
        (r#"{"n":null}"#, "n"),
        (r#"{"n":{}}"#, "n"),
        (r#"{"n":1,"N":2}"#, "n"),
        (r#"{"r":{"a":null}}"#, "r.a"),
        (r#"{"r":{"b":null}}"#, "r.b"),
        (r#"{"m":{"a":"x"}}"#, "m.a"),
        (r#"{"m":{"a":null,"a":1}}"#, "m.a"),
        (&deep, "j"),
    ] {
        assert_eq!(schema.check_patch(patch, &limits()).unwrap_err().field.as_deref(), Some(path));
    }
    assert!(schema.check_patch("[]", &limits()).is_err());
}

#[test]
fn the_patched_row_is_checked_too() {
    let schema = table("r RECORD(a LONG NOT NULL, b LONG)").schema;
    let patch = r#"{"r":{"b":1000}}"#;
    assert_eq!(schema.check_patch(patch, &limits()), Ok(()));
    let error = schema.apply_patch(r#"{"id":1,"r":null}"#, patch, &limits()).unwrap_err();
    assert_eq!(error.field.as_deref(), Some("r.a"));

    let old = r#"{"id":1,"r":{"a":1,"b":1}}"#;
    let tight = Limits { row_bytes: old.len(), ..limits() };
    assert_eq!(schema.apply_patch(old, patch, &tight).unwrap_err().kind, ErrorKind::TooLarge);
}
