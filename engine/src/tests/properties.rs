//! Seeded properties. `PROPTEST_RNG_SEED` chooses other inputs, and `PROPTEST_CASES` more of them.

use std::cmp::Ordering;
use std::fmt::Debug;

use base64::Engine;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::split_statements;

pub fn config() -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    println!("seed: {:?}", config.rng_seed);
    config
}

/// Keys of `ty` sort as `order` sorts values, alone and whatever column follows.
fn assert_order<T: Debug + Clone>(
    ty: &str,
    values: impl Strategy<Value = T>,
    order: impl Fn(&T, &T) -> Ordering,
    text: impl Fn(&T) -> String,
) {
    let single = keyed_by(ty).schema;
    let pair = create(&format!("CREATE TABLE t (n LONG, k {ty}, PRIMARY KEY (k, n))")).schema;
    let tails = prop_oneof![Just(i64::MIN), Just(i64::MAX), any::<i64>()];
    proptest!(config(), |(sample in vec((values, tails), 6))| {
        let keys = sample.iter().map(|(value, n)| {
            let short = single.key_from_text(&[text(value)], &limits()).unwrap();
            (short, pair.key_from_text(&[text(value), n.to_string()], &limits()).unwrap())
        });
        let keyed: Vec<_> = sample.iter().zip(keys).collect();
        for ((a, m), (short_a, long_a)) in &keyed {
            for ((b, n), (short_b, long_b)) in &keyed {
                let order = order(a, b);
                prop_assert_eq!(short_a.bytes.cmp(&short_b.bytes), order);
                prop_assert_eq!(short_a.json == short_b.json, order.is_eq());
                prop_assert_eq!(long_a.bytes.starts_with(&short_b.bytes), order.is_eq());
                prop_assert_eq!(long_a.bytes.cmp(&long_b.bytes), order.then(m.cmp(n)));
            }
        }
    });
}

#[test]
fn number_keys_sort_as_their_values() {
    assert_order("INTEGER", any::<i32>(), Ord::cmp, i32::to_string);
    assert_order("LONG", any::<i64>(), Ord::cmp, i64::to_string);
    let value = |(digits, power): &(i32, u32)| i128::from(*digits) * 10_i128.pow(*power);
    for shift in [-45, -3, 38] {
        let decimals = (prop_oneof![-20..=20, any::<i32>()], 0..6_u32);
        let text =
            |(digits, power): &(i32, u32)| format!("{digits}.0e{}", i64::from(*power) + shift);
        assert_order("NUMBER", decimals, |a, b| value(a).cmp(&value(b)), text);
    }
}

#[test]
fn float_keys_sort_as_their_values_with_nan_last() {
    let order = |a: &f64, b: &f64| a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    let text = |value: &f64| format!("{value:e}").replace("inf", "Infinity");
    assert_order("DOUBLE", proptest::num::f64::ANY, order, text);
    assert_order("FLOAT", proptest::num::f32::ANY.prop_map(f64::from), order, text);
}

#[test]
fn text_keys_sort_as_their_values() {
    assert_order("STRING", "[\\x00\\x01a\"é😀]{0,3}", Ord::cmp, String::clone);
    let base64 = |bytes: &Vec<u8>| base64::prelude::BASE64_STANDARD.encode(bytes);
    assert_order("BINARY", vec(select(&[0, 1, 255][..]), 0..4), Ord::cmp, base64);
    assert_order("BOOLEAN", any::<bool>(), Ord::cmp, bool::to_string);
    assert_order("ENUM(z, a, m)", 0..3_usize, Ord::cmp, |&place| ["z", "a", "m"][place].into());
}

#[test]
fn time_keys_sort_as_their_values() {
    let dates = (1..=9999, 1..=12, 1..=28);
    assert_order("DATE", dates, Ord::cmp, |(y, m, d)| format!("{y:04}-{m:02}-{d:02}"));
    let seconds = prop_oneof![-2..2_i64, -62_000_000_000..253_000_000_000_i64];
    let instants =
        (seconds, 0..1_000_000_000).prop_map(|(s, n)| jiff::Timestamp::new(s, n).unwrap());
    assert_order("TIMESTAMP", instants, Ord::cmp, jiff::Timestamp::to_string);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,4}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec(("[abA\n]", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// A type in SQL, and a value of it in JSON.
fn typed_value() -> impl Strategy<Value = (String, String)> {
    let of = |ty: &'static str, pattern: &'static str| (Just(ty.to_owned()), pattern);
    let leaf = prop_oneof![
        of("LONG", "-?[1-9][0-9]{0,8}(\\.0|e2)?"),
        of("FLOAT", "-?[0-9]\\.[0-9]{1,12}(e-?[0-3][0-7])?"),
        of("DOUBLE", "-?[0-9]\\.[0-9]{1,20}(e-?[0-9]{2})?"),
        of("NUMBER", "-?[0-9]\\.[0-9]{1,40}(E[+-][0-9]{2})?"),
        of("STRING", r#""([a'é]|\\[n"\\/]|\\u00[0-9a-f]{2}){0,5}""#),
        of("BINARY", r#""([a-z+/]{4}){0,2}(AA)?""#),
        of("TIMESTAMP(3)", r#""[1-8][0-9]{3}-12-31T23:59:59\.[0-9]{1,11}(Z|[+-]08:30)?""#),
        of("ENUM(a, 'b c')", r#""(a|b c)""#),
        any_json().prop_map(|value| ("JSON".to_owned(), format!("{:#}", json!([value])))),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner, "[a-z'\"\\\\ é.]{1,4}", 0..4).prop_map(|((ty, json), name, shape)| {
            let name = Value::from(name);
            match shape {
                0 => (format!("ARRAY({ty})"), format!("[{json}, {json}]")),
                1 => (format!("MAP({ty})"), format!("{{{name}: {json}}}")),
                2 if !json.starts_with(['[', '{']) => {
                    (format!("RECORD({name} {ty} DEFAULT {json})"), "{}".to_owned())
                }
                _ => (format!("RECORD({name} {ty} NOT NULL)"), format!("{{{name}: {json}}}")),
            }
        })
    })
}

/// A `CREATE TABLE`, and a row for it.
fn table_and_row() -> impl Strategy<Value = (String, String)> {
    let options = "( USING TTL [0-9]{2} HOURS)?( ENABLE BEFORE IMAGE( USING TTL [1-9]0 MINUTES)?)?";
    let id = "-?[0-9]\\.[0-9]{1,3}(e-?[0-9]{2})?";
    (vec(typed_value(), 0..4), "id|SHARD\\(ID\\)", options, id).prop_map(
        |(columns, key, options, id)| {
            let (mut sql, mut row) = (String::new(), String::new());
            for (n, (ty, json)) in columns.iter().enumerate() {
                sql += &format!("c{n} {ty}, ");
                row += &format!("\"C{n}\": {json},\n");
            }
            let sql = format!("CREATE TABLE t (id NUMBER, {sql}PRIMARY KEY ({key})){options}");
            (sql, format!("{{{row}\"id\": {id}}}"))
        },
    )
}

#[test]
fn encoding_a_stored_row_changes_nothing() {
    proptest!(config(), |((sql, given) in table_and_row())| {
        let schema = create(&sql).schema;
        let row = schema.encode_row(&given, &limits()).unwrap();
        prop_assert!(!row.json.contains(['\n', '\r']));
        prop_assert_eq!(&schema.encode_row(&row.json, &limits()).unwrap(), &row);
        prop_assert_eq!(&schema.key_of(&row.json).unwrap(), &row.key);
        prop_assert_eq!(&schema.upgrade(&row.json, &schema).unwrap(), &row.json);
    });
}

#[test]
fn a_table_is_recreated_by_its_ddl_and_by_its_stored_form() {
    proptest!(config(), |((sql, _) in table_and_row())| {
        let table = create(&sql);
        prop_assert_eq!(&create(&table.ddl()), &table);
        let stored = serde_json::to_string(&table).unwrap();
        prop_assert_eq!(serde_json::from_str::<TableDef>(&stored).unwrap(), table);
    });
}

/// RFC 7396 on a tree.
fn merged(old: &Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else { return patch.clone() };
    let mut members = old.as_object().cloned().unwrap_or_default();
    for (name, change) in changes {
        let old = members.remove(name).unwrap_or_default();
        if !change.is_null() {
            members.insert(name.clone(), merged(&old, change));
        }
    }
    members.into()
}

#[test]
fn patching_text_agrees_with_patching_a_tree() {
    let schema = table("j JSON").schema;
    proptest!(config(), |(old in any_json(), patch in any_json())| {
        let (row, change) = (json!({"id": 1, "j": old}), json!({"j": patch}));
        let new = schema.apply_patch(&row.to_string(), &format!("{change:#}"), &limits()).unwrap();
        let new: Value = serde_json::from_str(&new).unwrap();
        prop_assert_eq!(new, json!({"id": 1, "j": merged(&old, &patch)}));
    });
}

#[test]
fn damaged_input_is_refused_or_understood_and_never_panics() {
    let edit = (any::<Index>(), 0..3_usize, "[-(){}\\[\\]\"'`\\\\,.:;/*#eu09é\n ]{0,2}");
    proptest!(config(), |((sql, row) in table_and_row(), edits in vec(edit, 16))| {
        let schema = create(&sql).schema;
        let stored = schema.encode_row(&row, &limits()).unwrap().json;
        for (place, cut, insert) in &edits {
            let damage = |text: &str| {
                let mut chars: Vec<_> = text.chars().collect();
                let at = place.index(chars.len());
                chars.splice(at..chars.len().min(at + cut), insert.chars());
                String::from_iter(chars)
            };
            let (sql, row) = (damage(&sql), damage(&row));
            prop_assert!(split_statements(&sql).complete.len() <= sql.matches(';').count());
            match parse(&sql, &limits()) {
                Ok(Statement::Ddl(read)) => prop_assert_eq!(ddl(&read.to_string()), read),
                other => prop_assert!(other.unwrap_err().line.is_some()),
            }
            let without_key = row.rsplit_once(",\n").map_or("{", |(columns, _)| columns);
            let patch = format!("{without_key}}}");
            let patched = schema.apply_patch(&stored, &patch, &limits());
            let rows = schema.encode_rows(&row, &limits()).unwrap_or_default();
            for json in rows.into_iter().map(|row| row.json).chain(patched) {
                prop_assert_eq!(&schema.encode_row(&json, &limits()).unwrap().json, &json);
            }
        }
    });
}
