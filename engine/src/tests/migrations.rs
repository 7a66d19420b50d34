//! Renames, conversions, backfills, new keys and odd values.

use super::{alter, assert_says, create, ddl, keyed_by, limits, table};
use crate::{Backfill, ColumnEdit, Ddl, SourceColumn, TableDef, Type};

fn column(name: &str, ty: Type, source_type: &str) -> SourceColumn {
    SourceColumn { name: name.into(), ty, source_type: source_type.into() }
}

/// `old` after `clauses`, each of which is a statement, and after a trip through the store.
fn altered(old: &TableDef, clauses: &[&str]) -> TableDef {
    let new = clauses.iter().fold(old.clone(), |table, clause| alter(&table, clause).unwrap());
    let stored: TableDef = serde_json::from_str(&serde_json::to_string(&new).unwrap()).unwrap();
    assert_eq!(stored, new);
    assert_eq!(create(&new.ddl()).ddl(), new.ddl());
    stored
}

#[test]
fn a_migration_is_one_statement_that_parses_back_and_one_version() {
    let rename = |from: &str, to: &str| ColumnEdit::Rename { from: from.into(), to: to.into() };
    let edits = vec![
        ColumnEdit::Drop("id".into()),
        rename("a", "b"),
        rename("b", "a"),
        ColumnEdit::Convert(column("a", Type::String, "text")),
        ColumnEdit::Forget("b".into()),
        ColumnEdit::Add(
            column("j", Type::Json, "jsonb"),
            Backfill::Value(r#"{"it's": "\n"}"#.into()),
        ),
        ColumnEdit::Add(column("k", Type::Long, ""), Backfill::Unknown),
        ColumnEdit::Add(column("n n", Type::Date, "date"), Backfill::Null),
        ColumnEdit::Key(vec!["k".into(), "a".into()]),
    ];
    let statement = Ddl::migrate("t".into(), edits);
    assert_eq!(ddl(&statement.to_string()), statement);
    let old = table("a LONG, b LONG");
    let new = altered(&old, &[statement.to_string().trim_start_matches("ALTER TABLE t ")]).schema;
    assert_eq!((new.version, new.key_version(), old.schema.key_version()), (2, 2, 1));
    let (row, rest) =
        (r#"{"id":1,"a":2,"b":3}"#, r#""a":"3","j":{"it's":"\n"},"k":null,"n n":null}"#);
    let carried = new.carry(row, &old.schema).unwrap();
    assert_eq!((carried.json, carried.unknown), (format!(r#"{{"b":null,{rest}"#), vec![2, 5]));
    assert_eq!(new.recall(row, &old.schema).unwrap(), format!(r#"{{"b":2,{rest}"#));
    assert_eq!([2, 3, 4, 5, 6].map(|id| new.unknown_since(id)), [2, 2, 0, 2, 0]);
}

/// Each line has a type and its source type, a value, the next type, and the value then.
const CONVERSIONS: &str = r#"
INTEGER integer | 10 | LONG bigint | 10
LONG bigint | 3000000000 | INTEGER integer | unknown
NUMBER numeric | 10.00 | INTEGER integer | 10
NUMBER numeric | 10.5 | INTEGER integer | unknown
NUMBER numeric | "NaN" | LONG bigint | unknown
INTEGER integer | 10 | NUMBER numeric(8,2) | 10.00
INTEGER integer | 0 | NUMBER decimal(8,2) unsigned | 0.00
NUMBER numeric(8,3) | 1.230 | NUMBER numeric(8,2) | 1.23
NUMBER numeric(8,3) | 1.235 | NUMBER numeric(8,2) | unknown
NUMBER numeric | "NaN" | NUMBER numeric(8,2) | "NaN"
NUMBER numeric(8,2) | 1.50 | NUMBER numeric | 1.50
INTEGER integer | 10 | STRING text | "10"
INTEGER integer | null | STRING text | null
INTEGER integer | 10 | STRING character(5) | unknown
NUMBER numeric | 1.50 | STRING character varying(9) | "1.50"
NUMBER money | 1.50 | STRING text | unknown
BOOLEAN boolean | true | STRING text | "true"
DOUBLE double precision | 2.0 | STRING text | "2"
DOUBLE double precision | 1e20 | STRING text | unknown
STRING text | "10" | INTEGER integer | 10
STRING text | "010" | INTEGER integer | unknown
STRING text | " 10" | INTEGER integer | unknown
STRING text | "null" | INTEGER integer | unknown
STRING text | "1.5" | NUMBER numeric(8,2) | 1.50
STRING text | "1.5" | DOUBLE double precision | 1.5
STRING text | "true" | BOOLEAN boolean | true
STRING text | "yes" | BOOLEAN boolean | unknown
STRING text | "2026-01-02" | DATE date | "2026-01-02"
STRING text | "Jan 2 2026" | DATE date | unknown
STRING | "$1,234.56" | NUMBER money | 1234.56
STRING | "-$1.00" | NUMBER money | -1.00
STRING | "1.234,56 €" | NUMBER money | unknown
STRING | "infinity" | DATE date | "infinity"
STRING | "0044-03-15 12:00:00+00 BC" | TIMESTAMP(6) timestamptz | "0044-03-15 12:00:00+00 BC"
STRING | "2026-01-02T03:04:05.000000Z" | TIMESTAMP(6) timestamptz | "2026-01-02T03:04:05.000000Z"
JSON | "NaN" | NUMBER numeric | "NaN"
JSON | 1.50 | NUMBER numeric | 1.50
JSON jsonb | "a" | STRING text | unknown
STRING text | "{\"bb\": 1, \"c\": [2]}" | JSON json | {"bb":1,"c":[2]}
STRING text | "{\"bb\": 1, \"c\": 2, \"c\": [3]}" | JSON jsonb | {"c":[3],"bb":1}
STRING text | "{a}" | JSON text[] | unknown
STRING TEXT | "a" | JSON TEXT | "a"
FLOAT real | 0.1 | DOUBLE double precision | 0.10000000149011612
DOUBLE double precision | 0.1 | FLOAT real | unknown
DOUBLE double precision | 0.5 | FLOAT real | 0.5
LONG bigint | 10 | DOUBLE double precision | 10.0
LONG bigint | 9007199254740993 | DOUBLE double precision | unknown
DATE date | "2026-01-02" | TIMESTAMP(6) timestamp without time zone | "2026-01-02T00:00:00.000000Z"
DATE date | "2026-01-02" | TIMESTAMP(6) timestamp with time zone | unknown
DATE date | "infinity" | TIMESTAMP(6) timestamp with time zone | "infinity"
DATE date | "2026-01-02" | STRING text | "2026-01-02"
TIMESTAMP(3) datetime(3) | "2026-01-02T00:00:00.000Z" | DATE date | "2026-01-02"
TIMESTAMP(3) datetime(3) | "2026-01-02T00:00:01.000Z" | DATE date | unknown
TIMESTAMP(3) datetime(3) | "2026-01-02T00:00:01.500Z" | TIMESTAMP(1) datetime(1) | "2026-01-02T00:00:01.5Z"
TIMESTAMP(3) datetime(3) | "2026-01-02T00:00:01.550Z" | TIMESTAMP(1) datetime(1) | unknown
TIMESTAMP(0) timestamp | "2026-01-02T00:00:01Z" | STRING text | unknown
"#;

#[test]
fn a_value_is_converted_exactly_or_is_unknown_and_history_keeps_it() {
    let declared = |text: &str| match text.split_once(' ') {
        Some((ty, source_type)) => format!("{ty} SOURCE TYPE '{source_type}'"),
        None => text.to_owned(),
    };
    let row = |value| format!(r#"{{"id":1,"v":{value}}}"#);
    for line in CONVERSIONS.trim().lines() {
        let [from, value, to, wanted] = line.split(" | ").collect::<Vec<_>>()[..] else { panic!() };
        let old = table(&format!("v {}", declared(from)));
        let new = altered(&old, &[&format!("(CONVERT v {})", declared(to))]).schema;
        let carried = new.carry(&row(value), &old.schema).unwrap();
        let expected = match wanted {
            "unknown" => (row("null"), vec![2], row(value)),
            _ => (row(wanted), vec![], row(wanted)),
        };
        let recalled = new.recall(&row(value), &old.schema).unwrap();
        assert_eq!(new.encode_recalled_row(&recalled, &limits()).unwrap().json, recalled);
        assert_eq!((carried.json, carried.unknown, recalled), expected, "{line}");
    }
}

#[test]
fn a_backfill_is_converted_by_later_steps_and_is_no_default() {
    let first = table("a LONG");
    let added = altered(&first, &["(ADD b INTEGER BACKFILL '7', ADD c LONG DEFAULT 8)"]);
    let row = added.schema.encode_row(r#"{"id":2}"#, &limits()).unwrap().json;
    assert_eq!(row, r#"{"id":2,"a":null,"b":null,"c":8}"#);
    let steps = [
        "(CONVERT b NUMBER SOURCE TYPE 'numeric(4,1)', CONVERT c DATE SOURCE TYPE 'date')",
        "(RENAME COLUMN b TO d, CONVERT d STRING SOURCE TYPE 'text')",
    ];
    let last = altered(&added, &steps).schema;
    let carried = last.carry(r#"{"id":1,"a":5}"#, &first.schema).unwrap();
    assert_eq!(
        (&*carried.json, carried.unknown),
        (r#"{"id":1,"a":5,"d":"7.0","c":null}"#, vec![4])
    );
    assert_eq!([2, 3, 4].map(|id| last.unknown_since(id)), [0, 4, 3]);
}

#[test]
fn a_key_keeps_its_bytes_through_a_rename_and_a_widening() {
    let old = create(
        "CREATE TABLE t (id INTEGER GENERATED BY DEFAULT AS IDENTITY, a DATE, b DATE, \
         PERIOD FOR p (a, b), PRIMARY KEY (id(2), p WITHOUT OVERLAPS))",
    );
    let steps =
        ["RENAME COLUMN id TO n", "(MODIFY n LONG, RENAME COLUMN a TO b, RENAME COLUMN b TO a)"];
    let new = altered(&old, &steps);
    let expected = "CREATE TABLE t (n LONG GENERATED BY DEFAULT AS IDENTITY, b DATE, a DATE, \
                    PERIOD FOR p (b, a), PRIMARY KEY (n, p WITHOUT OVERLAPS))";
    assert_eq!((&*new.ddl(), new.schema.key_version()), (expected, 1));
    let key = |table: &TableDef| {
        table.schema.key_from_values(["5", r#""2026-01-01""#].into_iter(), &limits()).unwrap()
    };
    assert_eq!(key(&old).bytes, key(&new).bytes);
    assert_eq!(key(&new).json, r#"{"n":5,"b":"2026-01-01"}"#);
}

#[test]
fn an_edit_that_would_break_the_key_or_a_name_is_refused() {
    let old = table("a LONG, b LONG");
    for (clause, words) in [
        ("RENAME COLUMN a TO B", "already exists"),
        ("RENAME COLUMN c TO d", "does not exist"),
        ("(RENAME COLUMN a TO c, RENAME COLUMN a TO d)", "does not exist"),
        ("(CONVERT id STRING)", "primary key"),
        ("(FORGET id)", "primary key"),
        ("(PRIMARY KEY (c))", "does not exist"),
        ("(ADD c LONG BACKFILL '1 2')", "\"c\""),
        ("(ADD c LONG BACKFILL 'true')", "expected a LONG"),
    ] {
        assert_says(&alter(&old, clause).unwrap_err(), words);
    }
    let collection = create("CREATE TABLE t (id INTEGER, PRIMARY KEY (id)) AS JSON COLLECTION");
    assert_says(&alter(&collection, "RENAME COLUMN id TO k").unwrap_err(), "JSON COLLECTION");
    assert!(alter(&collection, "(MODIFY id LONG)").is_ok());
}

#[test]
fn a_copy_follows_a_renamed_and_widened_key_and_source_types() {
    let wanted = create("CREATE TABLE t (k LONG, a STRING SOURCE TYPE 'text', PRIMARY KEY (k))");
    let followed = table("a LONG").follow(&wanted).unwrap().unwrap().to_string();
    let changes = "(RENAME COLUMN id TO k, MODIFY k LONG, CONVERT a STRING SOURCE TYPE 'text')";
    assert_eq!(followed, format!("ALTER TABLE t {changes}"));
    assert_eq!(altered(&table("a LONG"), &[changes]).follow(&wanted), Ok(None));
    assert_says(&table("a LONG").follow(&keyed_by("STRING")).unwrap_err(), "has the key");
}

#[test]
fn odd_values_are_kept_as_given_and_sort_among_the_others_in_a_key() {
    let numbers = r#""-Infinity"|-1e99|0|1e99|"Infinity"|"NaN""#;
    let dates = r#""-infinity"|"4713-01-01 BC"|"0001-12-31 BC"|"0000-00-00"|"0001-01-01"|"2020-00-00"|"2020-02-29"|"2020-02-31"|"9999-12-31"|"10000-01-01"|"5874897-12-31"|"infinity""#;
    let times = r#""-infinity"|"0044-03-15 12:00:00+00 BC"|"0000-00-00 00:00:00"|"2020-00-00T00:00:00Z"|"2020-01-01T00:00:00Z"|"10000-01-01 00:00:00.5"|"10000-01-01 00:00:01"|"infinity""#;
    for (ty, values) in [("NUMBER", numbers), ("DATE", dates), ("TIMESTAMP(0)", times)] {
        let schema = keyed_by(&format!("{ty} SOURCE TYPE 'x'")).schema;
        let key = |value| {
            let row = schema.encode_values([value].into_iter(), &limits()).unwrap();
            assert_eq!(row.json, format!(r#"{{"k":{value}}}"#));
            assert_eq!(schema.key_of(&row.json).unwrap(), row.key);
            row.key.bytes
        };
        let keys: Vec<_> = values.split('|').map(key).collect();
        assert!(keys.is_sorted_by(|a, b| a < b && !b.starts_with(a)), "{ty}: {keys:?}");
        let encode =
            |table: TableDef, value| table.schema.encode_values([value].into_iter(), &limits());
        assert!(encode(keyed_by(ty), values.split('|').next().unwrap()).is_err());
        for nonsense in [r#""soon""#, r#""2020-13-01""#, r#""0000-01-01 BC""#, r#""02020-01-01""#] {
            assert!(encode(keyed_by(&format!("{ty} SOURCE TYPE 'x'")), nonsense).is_err());
        }
    }
}

#[test]
fn a_row_of_values_is_the_row_of_their_object() {
    let schema = table("a TIMESTAMP(1), b JSON").schema;
    let values = ["1.0", r#""2026-01-02""#, "[1, 2]"];
    let object = schema.encode_row(r#"{"id":1.0,"a":"2026-01-02","b":[1, 2]}"#, &limits());
    assert_eq!(schema.encode_values(values.into_iter(), &limits()), object);
    let short = schema.encode_values(values.into_iter().take(2), &limits());
    assert_says(&short.unwrap_err(), "expected 3 values");
    assert_says(&schema.key_from_values([].into_iter(), &limits()).unwrap_err(), "must be given");
}
