//! Rows, keys and patches, as requests give them and as they are stored.

use std::sync::LazyLock;

use erstwhile_engine::{Ddl, EncodedRow, Limits, Schema, Statement, TableDef, parse};

use crate::{assert_one_json_line, refused, sql};

const COLUMNS: &str = "i INTEGER, l LONG DEFAULT 7, f FLOAT, d DOUBLE, n NUMBER, s STRING, \
    b BOOLEAN, x BINARY, t TIMESTAMP(3), u TIMESTAMP(9), y DATE, e ENUM(p, q), j JSON, \
    a ARRAY(NUMBER), m MAP(JSON), r RECORD(v LONG DEFAULT 1, w ARRAY(RECORD(z STRING)))";
const KEY_TYPES: [&str; 10] = [
    "LONG",
    "STRING",
    "NUMBER",
    "DOUBLE",
    "FLOAT",
    "TIMESTAMP(3)",
    "DATE",
    "BINARY",
    "BOOLEAN",
    "ENUM(p, q)",
];

/// For each type of key, a table, and that table with its columns changed.
static TABLES: LazyLock<[(TableDef, TableDef); 10]> = LazyLock::new(|| {
    let limits = Limits::default();
    let change = parse("ALTER TABLE t (DROP s, ADD s LONG DEFAULT 3, DROP j)", &limits);
    let Ok(Statement::Ddl(Ddl::Alter { alteration, .. })) = change else { panic!("{change:?}") };
    KEY_TYPES.map(|key| {
        let statement = format!("CREATE TABLE t (k {key}, {COLUMNS}, PRIMARY KEY (k))");
        let table = sql::create(&statement, &limits).expect("the statement is valid");
        let altered = table.alter(&alteration, &limits).expect("the change is valid");
        (table, altered)
    })
});

/// The first byte picks the table. A body follows, and after a `|`, a patch or a key.
pub fn check(input: &str) {
    let Some((choice, input)) = input.split_at_checked(1) else { return };
    let (table, altered) = &TABLES[usize::from(choice.as_bytes()[0] % 16) % TABLES.len()];
    let (body, other) = input.split_once('|').unwrap_or((input, "{}"));
    let (schema, limits) = (&*table.schema, &Limits::default());

    let keys = [schema.encode_key(other, limits), schema.key_from_text(&[other.into()], limits)];
    for key in keys.iter().filter_map(|key| key.as_ref().inspect_err(|error| refused(*error)).ok())
    {
        assert_one_json_line(&key.json);
        assert_eq!(schema.encode_key(&key.json, limits).as_ref(), Ok(key));
    }
    // A damaged store may hold any text as a row.
    _ = (schema.key_of(body), altered.schema.upgrade(body, schema));

    let Ok(rows) = schema.encode_rows(body, limits).inspect_err(refused) else { return };
    let values = serde_json::Deserializer::from_str(body.trim_start_matches('\u{feff}'));
    assert!(values.into_iter::<serde::de::IgnoredAny>().all(|value| value.is_ok()), "not JSON");
    for row in &rows {
        check_stored(schema, row);
        let json = altered.schema.upgrade(&row.json, schema).expect("a stored row upgrades");
        check_stored(&altered.schema, &EncodedRow { json, key: row.key.clone() });
        assert_eq!(schema.apply_patch(&row.json, "{}", limits).as_ref(), Ok(&row.json));
        if let Ok(json) = schema.apply_patch(&row.json, other, limits).inspect_err(refused) {
            assert_eq!(schema.check_patch(other, limits), Ok(()));
            check_stored(schema, &EncodedRow { json, key: row.key.clone() });
        }
    }
    for [one, next] in rows.array_windows().map(|pair| pair.each_ref().map(|row| &row.key)) {
        assert_eq!(one.bytes == next.bytes, one.json == next.json, "{one:?} {next:?}");
        assert!(one == next || !next.bytes.starts_with(&one.bytes), "{one:?} {next:?}");
    }
}

/// A stored row is one line, and encodes to itself.
fn check_stored(schema: &Schema, row: &EncodedRow) {
    assert_one_json_line(&row.json);
    assert_one_json_line(&row.key.json);
    let limits = &Limits::default();
    assert_eq!(schema.encode_row(&row.json, limits).as_ref(), Ok(row));
    assert_eq!(schema.key_of(&row.json).as_ref(), Ok(&row.key));
    assert_eq!(schema.encode_key(&row.key.json, limits).as_ref(), Ok(&row.key));
}
