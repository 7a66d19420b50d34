//! Statements as plans, with no store.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{KeyRange, Plan, Ttl};
use crate::tests::properties::config;
use crate::{Ddl, Error, Limits, Statement, TableDef, parse};
use erstwhile_schemas::Span;

pub fn table(columns: &str) -> TableDef {
    create(&format!("CREATE TABLE t ({columns})"))
}

fn create(sql: &str) -> TableDef {
    match parse(sql, &Limits::default()) {
        Ok(Statement::Ddl(Ddl::Create(create))) => {
            TableDef::create(&create, &Limits::default()).unwrap()
        }
        other => panic!("{other:?}"),
    }
}

pub fn plan(table: &TableDef, sql: &str, parameters: &[&str]) -> Result<Plan, Error> {
    let limits = Limits::default();
    let Statement::Dml(mut dml) = parse(sql, &limits)? else { panic!("{sql} is no DML") };
    dml.set_parameters(parameters, &limits)?;
    Plan::new(&Arc::from(dml), table, &limits)
}

pub fn output(plan: &Plan, row: &str) -> Result<String, Error> {
    let mut json = String::new();
    plan.write_output(&plan.candidate(row, &"r1"), &mut json).map(|()| json)
}

fn bags() -> TableDef {
    table("a INTEGER, b STRING, ttl INTEGER DEFAULT 5, j JSON, PRIMARY KEY (a, b)")
}

const BAG: &str = r#"{"a":1,"b":"x","ttl":2,"j":{"legs":[{"to":"OSL"},2],"n":1.50}}"#;

#[test]
fn the_output_is_named_after_its_columns_paths_and_aliases() {
    let sql =
        "SELECT A, $x.j.legs[0].to, x.ttl + 1, b label, row_id FROM t AS $x ORDER BY a, label";
    assert_eq!(
        output(&plan(&bags(), sql, &[]).unwrap(), BAG).unwrap(),
        r#"{"a":1,"to":"OSL","Column_3":3,"label":"x","row_id":"r1"}"#
    );
    assert_eq!(output(&plan(&bags(), "SELECT t.* FROM t", &[]).unwrap(), BAG).unwrap(), BAG);
}

#[test]
fn a_parameter_is_a_value_whatever_it_holds() {
    let plan = |parameters| plan(&bags(), "SELECT ? AS v FROM t WHERE b = ?", parameters);
    let sly = plan(&["{ \"n\" : 1.10 }", r#""x' OR 'a' = 'a""#]).unwrap();
    assert_eq!(sly.matches(&sly.candidate(BAG, &"")), Ok(false));
    assert_eq!(output(&sly, BAG).unwrap(), r#"{"v":{"n":1.10}}"#);
    assert!(plan(&["1"]).err().unwrap().detail.contains("has 2 `?`"));
}

#[test]
fn an_update_edits_paths_and_reads_only_the_old_row() {
    for (clauses, expected) in [
        (
            "SET a = ttl, ttl = a",
            r#"{"a":2,"b":"x","ttl":1,"j":{"legs":[{"to":"OSL"},2],"n":1.50}}"#,
        ),
        ("SET t.j.legs[0].to = b, j.n = $ + 1", r#""j":{"legs":[{"to":"x"},2],"n":2.50}}"#),
        ("SET j = NULL, j.new.deep = [true]", r#""j":{"new":{"deep":[true]}}}"#),
        ("ADD j.legs 3, ADD j.legs 0 {\"b\": \"b\"}", r#"[{"b":"b"},{"to":"OSL"},2,3]"#),
        ("PUT j {'n': 0, 'm': a}, REMOVE j.legs[0], j.no.such", r#"{"legs":[2],"n":0,"m":1}"#),
        ("x PUT x {'ttl': 9}", r#""b":"x","ttl":9,"j""#),
        ("SET ttl = DEFAULT", r#""b":"x","j""#),
    ] {
        let plan = plan(&bags(), &format!("UPDATE t {clauses} WHERE a = 1"), &[]).unwrap();
        let row = plan.updated(&plan.candidate(BAG, &"")).unwrap();
        assert!(row.json.contains(expected), "{clauses}: {row:?}");
    }
    for (clauses, words) in [("SET j.legs[2] = 1", "no element 2"), ("SET j.n.x = 1", "an object")]
    {
        let plan = plan(&bags(), &format!("UPDATE t {clauses}"), &[]).unwrap();
        assert!(plan.updated(&plan.candidate(BAG, &"")).unwrap_err().detail.contains(words));
    }
}

#[test]
fn ttl_is_a_clause_unless_it_is_assigned_to() {
    let ttl = |clauses| {
        let plan = plan(&bags(), &format!("UPDATE t {clauses}"), &[]).unwrap();
        plan.updated(&plan.candidate(BAG, &"")).map(|row| row.ttl)
    };
    assert_eq!(ttl("SET ttl = 1"), Ok(None));
    assert_eq!(ttl("SET ttl = 1, SET TTL ttl HOURS"), Ok(Some(Ttl::For(Span::from_seconds(7200)))));
    assert_eq!(ttl("SET TTL USING TABLE DEFAULT"), Ok(Some(Ttl::TableDefault)));
    assert!(ttl("SET TTL -1 DAYS").is_err() && ttl("SET TTL 1.5 DAY").is_err());
}

#[test]
fn values_become_rows_with_or_without_a_column_list() {
    let rows = |table: &TableDef, rest: &str| {
        let plan = plan(table, &format!("INSERT INTO t {rest}"), &[])?;
        plan.inserted().map(|row| row.map(|row| row.json)).collect::<Result<Vec<_>, _>>()
    };
    assert_eq!(
        rows(&bags(), r#"VALUES (1, "b", DEFAULT, {"k": [1.0, null]}), (2, 'y', 1 + 1, NULL)"#)
            .unwrap(),
        [r#"{"a":1,"b":"b","j":{"k":[1.0,null]}}"#, r#"{"a":2,"b":"y","ttl":2,"j":null}"#]
    );
    assert!(rows(&bags(), "VALUES (1, 'x')").unwrap_err().detail.contains("expected 4 values"));
    assert!(rows(&bags(), "(a, b) VALUES (1, x)").unwrap_err().detail.contains("quotes"));
    let documents = create("CREATE TABLE t (id LONG, PRIMARY KEY (id)) AS JSON COLLECTION");
    for rest in ["VALUES (1, {'Name': 'x'})", "(id, Name) VALUES (1, 'x')"] {
        assert_eq!(rows(&documents, rest).unwrap(), [r#"{"id":1,"Name":"x"}"#]);
    }
}

#[test]
fn what_a_query_engine_would_do_is_refused_by_name() {
    for (sql, words) in [
        ("SELECT * FROM t, u", "a join"),
        ("SELECT * FROM t x LEFT OUTER JOIN u ON true", "LEFT JOIN"),
        ("SELECT * FROM NESTED TABLES (t)", "NESTED TABLES"),
        ("SELECT a FROM t WHERE a > 1 GROUP BY a", "GROUP BY"),
        ("SELECT DISTINCT a FROM t", "DISTINCT"),
        ("SELECT sum(a) FROM t", "aggregate sum"),
        ("SELECT a, count(*) FROM t", "count"),
        ("SELECT * FROM t WHERE a IN (SELECT * FROM u)", "subquery"),
        ("SELECT * FROM t WHERE a IN (SELECT a FROM u)", "subquery"),
        ("SELECT * FROM t ORDER BY b", "key order, which is (a, b)"),
        ("SELECT ttl AS a FROM t ORDER BY a", "key order"),
        ("SELECT * FROM t ORDER BY a DESC", "DESC"),
        ("SELECT j.legs[].to FROM t", "several elements"),
        ("SELECT trim(b) FROM t", "function trim"),
        ("INSERT INTO t SELECT * FROM u", "INSERT ... SELECT"),
    ] {
        let error = plan(&bags(), sql, &[]).err().expect(sql);
        assert!(error.detail.contains(words), "{error}");
        assert!(error.detail.contains("not supported"), "{error}");
    }
    assert!(plan(&bags(), "SELECT * FROM t WHERE a = 1 ORDER BY b", &[]).is_ok());
}

/// A key type, the values that rows have, and others to compare them with.
const KEY_TYPES: &[(&str, &[&str], &[&str])] = &[
    ("INTEGER", &["-2147483648", "-1", "0", "2", "255"], &["-0.5", "1.5", "2.0", "1e30", "-1e30"]),
    ("LONG", &["-9223372036854775808", "0", "9223372036854775807"], &["1e19", "-0.5", "-1e19"]),
    ("NUMBER", &["-10", "-1.5", "0", "1", "1.25"], &["1.00", "-1.50", "1e-9", "CAST(1 AS FLOAT)"]),
    ("FLOAT", &["-1", "0", "0.1", "\"Infinity\"", "\"NaN\""], &["1e50", "CAST(0.1 AS DOUBLE)"]),
    (
        "DOUBLE",
        &["\"-Infinity\"", "0", "0.1", "\"NaN\""],
        &["-1e400", "-0.0", "CAST(0.1 AS FLOAT)"],
    ),
    ("STRING", &["\"\"", "\"x\"", "\"x\\u0000\"", "\"xy\"", "\"é\""], &["'w'", "'x' || 'y'"]),
    ("BOOLEAN", &["false", "true"], &["(1 < 2)"]),
    ("BINARY(1)", &["\"AA==\"", "\"/w==\""], &["''", "'AAA='", "'/w'"]),
    ("ENUM(z, m, c)", &["\"z\"", "\"m\"", "\"c\""], &["lower('M')", "lower('none')"]),
    (
        "DATE",
        &["\"2026-01-01\"", "\"2026-01-02\""],
        &["'2026-01-01T12:00:00Z'", "DATE '2026-01-02'"],
    ),
    (
        "TIMESTAMP(0)",
        &["\"2026-01-01T00:00:00Z\"", "\"2026-01-01T00:00:01Z\""],
        &["'2026-01-01T00:00:00.4Z'", "'2026-01-01T00:00:00.6Z'", "'9999-12-31T23:59:59.9Z'"],
    ),
];

fn condition(types: [usize; 2]) -> impl Strategy<Value = String> {
    let on = |column: &'static str, (_, stored, others): (&str, &[&str], &[&str])| {
        let literals = stored.iter().chain(others).chain(&["NULL"]);
        let value = || select(literals.clone().map(|each| each.to_string()).collect::<Vec<_>>());
        let operator = || select(&["=", "=", "<", "<=", ">", ">=", "!="][..]);
        prop_oneof![
            (operator(), value()).prop_map(move |(is, value)| format!("{column} {is} {value}")),
            (operator(), value()).prop_map(move |(is, value)| format!("{value} {is} {column}")),
            (value(), value()).prop_map(move |(a, b)| format!("{column} BETWEEN {a} AND {b}")),
            vec(value(), 1..4).prop_map(move |list| format!("{column} IN ({})", list.join(", "))),
        ]
    };
    let leaf = prop_oneof![on("k1", KEY_TYPES[types[0]]), on("k2", KEY_TYPES[types[1]])];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let joined = (vec(inner.clone(), 2..4), select(&[" AND ", " AND ", " OR "][..]));
        prop_oneof![
            6 => joined.prop_map(|(parts, with)| format!("({})", parts.join(with))),
            1 => inner.prop_map(|inner| format!("NOT {inner}")),
        ]
    })
}

fn holds(range: &KeyRange, key: &[u8]) -> bool {
    match range.is_one_key {
        true => range.from == key,
        false => *range.from <= *key && range.to.as_deref().is_none_or(|to| key < to),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..config() })]

    #[test]
    fn a_seek_finds_each_row_that_a_plain_filter_does_and_only_once(
        (types, condition) in [0..KEY_TYPES.len(), 0..KEY_TYPES.len()]
            .prop_flat_map(|types| (Just(types), condition(types)))
    ) {
        let [first, second] = types.map(|index| KEY_TYPES[index]);
        let table = table(&format!("k1 {}, k2 {}, PRIMARY KEY (k1, k2)", first.0, second.0));
        let plan = plan(&table, &format!("SELECT * FROM t WHERE {condition}"), &[]).unwrap();
        prop_assert!(plan.ranges().is_sorted_by_key(|range| &range.from));
        for (k1, k2) in first.1.iter().flat_map(|k1| second.1.iter().map(move |k2| (k1, k2))) {
            let json = format!(r#"{{"k1":{k1},"k2":{k2}}}"#);
            let row = table.schema.encode_row(&json, &Limits::default()).unwrap();
            let visits = plan.ranges().iter().filter(|range| holds(range, &row.key.bytes)).count();
            let matches = plan.matches(&plan.candidate(&row.json, &"")).unwrap();
            prop_assert!(visits == 1 || (visits == 0 && !matches), "{json}: {visits} visits");
        }
    }
}
