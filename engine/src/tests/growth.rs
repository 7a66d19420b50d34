use super::*;

fn records(count: usize) -> String {
    format!(r#"{{"id":1,"n":7,"v":[{}]}}"#, vec![r#"{"a":1}"#; count].join(","))
}

#[test]
fn no_row_grows_by_more_than_its_schemas_tell() {
    let first = table(
        "n NUMBER, d DATE, s STRING, r RECORD(x LONG, deep ARRAY(ARRAY(RECORD(y LONG)))), \
         m MAP(RECORD(z LONG, inner RECORD(w LONG)))",
    );
    let deep = vec![r#"[{"y":1},{"y":2},{"y":3}]"#; 50].join(",");
    let members: Vec<_> =
        (0..50).map(|n| format!(r#""{n}":{{"z":1,"inner":{{"w":1}}}}"#)).collect();
    let full = format!(
        r#"{{"id":1,"n":1e9999,"d":"2026-01-01","s":"","r":{{"x":1,"deep":[{deep}]}},"m":{{{}}}}}"#,
        members.join(",")
    );
    let rows = [&full, r#"{"id":1,"n":1}"#].map(|it| first.schema.encode_row(it, &limits()));
    let rows = rows.map(|row| row.unwrap().json);
    let mut altered = first.clone();
    for clause in [
        "(ADD plain LONG)",
        "(ADD filled STRING BACKFILL '\"a value for old rows\"')",
        "(RENAME COLUMN id TO a_much_longer_name)",
        "(ADD r.more STRING DEFAULT 'some text')",
        "(ADD r.deep[][].more STRING DEFAULT 'some text')",
        "(ADD m.values().inner.more STRING DEFAULT 'some text', ADD m.values().more LONG)",
        "(DROP m.values().z, ADD m.values().z STRING DEFAULT 'afresh')",
        "(CONVERT n NUMBER SOURCE TYPE 'numeric')",
        "(CONVERT n STRING SOURCE TYPE 'text', FORGET s)",
        "(CONVERT d TIMESTAMP(9) SOURCE TYPE 'timestamp')",
    ] {
        let next = alter(&altered, clause).unwrap();
        for row in &rows {
            let last = altered.schema.upgrade(row, &first.schema).unwrap();
            for (row, from) in [(row, &first), (&last, &altered)] {
                let size = next.schema.carried_bytes(row, &from.schema, usize::MAX).unwrap();
                let most = next.schema.growth_since(&from.schema).of(row.len());
                assert!(size.unwrap() <= most, "{clause}: {size:?} is past {most}");
            }
        }
        altered = next;
    }
}

#[test]
fn a_scale_that_writes_an_exponent_out_counts_as_growth() {
    let old = table("n NUMBER SOURCE TYPE 'numeric'");
    let new = alter(&old, "(CONVERT n NUMBER SOURCE TYPE 'numeric(1000,500)')").unwrap();
    let row = r#"{"id":1,"n":1e9999}"#;
    let size = new.schema.upgrade(row, &old.schema).unwrap().len();
    assert!((10_500..=new.schema.growth_since(&old.schema).of(row.len())).contains(&size));
}

#[test]
fn dropping_and_widening_grow_no_row() {
    let old = table("a INTEGER, b LONG, v ARRAY(RECORD(x LONG, y LONG))");
    let new = alter(&old, "(MODIFY a LONG, DROP b, DROP v[].y, RENAME COLUMN id TO k)").unwrap();
    assert_eq!(new.schema.growth_since(&old.schema), crate::Growth::NONE);
}

#[test]
fn a_row_that_defaults_would_take_to_gigabytes_is_refused_by_its_key_and_can_be_abridged() {
    let old = table("n LONG, v ARRAY(RECORD(a LONG))");
    let new = alter(&old, &format!("(ADD v[].b STRING DEFAULT '{}')", "x".repeat(20_000))).unwrap();
    let row = records(100_000);
    assert_says(&new.schema.carry(&row, &old.schema).unwrap_err(), r#"the row {"id":1}"#);
    assert_eq!(new.schema.recall(&row, &old.schema).unwrap_err().kind, ErrorKind::TooLarge);
    let abridged = new.schema.abridge(&row, &old.schema).unwrap();
    assert_eq!((&*abridged.json, abridged.unknown), (r#"{"id":1,"n":7,"v":null}"#, vec![3]));
}

#[test]
fn a_row_that_grew_under_a_higher_limit_is_read_under_any() {
    let old = table("n LONG, v ARRAY(RECORD(a LONG))");
    let statement = format!("ALTER TABLE t (ADD v[].b STRING DEFAULT '{}')", "x".repeat(20_000));
    let Ddl::Alter { alteration, .. } = ddl(&statement) else { panic!() };
    let new = old.alter(&alteration, &Limits { row_bytes: 32 << 20, ..limits() }).unwrap();
    let new = alter(&new, "(DROP n)").unwrap();
    let stored: TableDef = serde_json::from_str(&serde_json::to_string(&new).unwrap()).unwrap();
    assert!(stored.schema.upgrade(&records(1_000), &old.schema).unwrap().len() > 20_000_000);
}

#[test]
fn backfills_that_defaults_enlarge_are_held_to_one_row_together() {
    let (default, elements) = ("x".repeat(3_000), ["{}"; 1_000].join(","));
    let add = |name| {
        format!("ADD {name} ARRAY(RECORD(s STRING DEFAULT '{default}')) BACKFILL '[{elements}]'")
    };
    let old = table("n LONG");
    assert!(alter(&old, &format!("({})", add("a"))).is_ok());
    let both = alter(&old, &format!("({}, {})", add("a"), add("b")));
    assert_says(&both.unwrap_err(), "limits.row_bytes");
}

#[test]
fn text_of_millions_of_digits_is_not_read_as_a_number() {
    let old = table("s STRING SOURCE TYPE 'text'");
    let new = alter(&old, "(CONVERT s NUMBER SOURCE TYPE 'numeric')").unwrap();
    let row = format!(r#"{{"id":1,"s":"{}"}}"#, "7".repeat(4_000_000));
    assert_eq!(new.schema.carry(&row, &old.schema).unwrap().unknown, [2]);
}
