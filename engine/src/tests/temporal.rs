//! What the grammar of periods and of system versioning refuses, and how it says so.

use std::sync::Arc;

use super::{alter, assert_says, create, limits, table, try_create};
use crate::{Error, ErrorKind, Plan, Statement, TableDef, parse};

fn bitemporal() -> TableDef {
    create(
        "CREATE TABLE t (id LONG, v LONG, a DATE, b DATE, PERIOD FOR p (a, b), \
         PRIMARY KEY (id, p WITHOUT OVERLAPS)) WITH SYSTEM VERSIONING",
    )
}

fn refusal(table: &TableDef, sql: &str) -> Error {
    let planned = parse(sql, &limits()).and_then(|statement| {
        let Statement::Dml(dml) = statement else { panic!("{sql} is no DML") };
        Plan::new(&Arc::from(dml), table, &limits())
    });
    planned.err().unwrap_or_else(|| panic!("{sql} was accepted"))
}

#[test]
fn a_wrong_period_is_refused_with_its_cause() {
    let columns = "id LONG, n LONG, a DATE, b DATE, s TIMESTAMP(0), u TIMESTAMP(3)";
    for (period, key, words) in [
        ("FOR p (a, z)", "id", "not a column"),
        ("FOR p (a, A)", "id", "twice"),
        ("FOR p (id, n)", "id", "two DATE columns"),
        ("FOR p (a, s)", "id", "two DATE columns"),
        ("FOR p (s, u)", "id", "one precision"),
        ("FOR n (a, b)", "id", "name of a column"),
        ("FOR p (a)", "id", "expected"),
        ("FOR p (a, b), PERIOD BUSINESS_TIME (a, b)", "id", "only one PERIOD"),
        ("FOR SYSTEM_TIME (s, u)", "id", "WITH SYSTEM VERSIONING"),
        ("SYSTEM_TIME (s, u)", "id", "WITH SYSTEM VERSIONING"),
        ("BUSINESS_TIME (a, b INCLUSIVE)", "id", "first instant after"),
        ("FOR p (a, b)", "id, q WITHOUT OVERLAPS", "no period \"q\""),
        ("FOR p (a, b)", "p WITHOUT OVERLAPS, id", "must come last"),
        ("FOR p (a, b)", "id, a, p WITHOUT OVERLAPS", "leave that out"),
        ("FOR p (a, b)", "id, b, p WITHOUT OVERLAPS", "leave that out"),
        ("FOR p (a, b)", "SHARD(id, p WITHOUT OVERLAPS)", "SHARD"),
    ] {
        let sql = format!("CREATE TABLE t ({columns}, PERIOD {period}, PRIMARY KEY ({key}))");
        let error = try_create(&sql, &limits()).expect_err(&sql);
        assert_eq!(error.kind, ErrorKind::Invalid, "{sql}");
        assert_says(&error, words);
    }
}

#[test]
fn wrong_options_and_other_dialects_are_told_what_to_write() {
    for (options, words) in [
        ("WITH SYSTEM VERSIONING RETAIN 0 DAYS", "RETAIN cannot be 0"),
        ("WITH SYSTEM VERSIONING RETAIN 1 YEAR", "DAYS"),
        ("WITH SYSTEM VERSIONING WITH SYSTEM VERSIONING", "given twice"),
        ("WITH (SYSTEM_VERSIONING = ON)", "write WITH SYSTEM VERSIONING"),
    ] {
        let sql = format!("CREATE TABLE t (id LONG, PRIMARY KEY (id)) {options}");
        assert_says(&try_create(&sql, &limits()).expect_err(&sql), words);
    }
    for clause in ["ADD PERIOD FOR q (a, b)", "DROP PERIOD FOR p", "(ADD PERIOD FOR q (a, b))"] {
        let error = parse(&format!("ALTER TABLE t {clause}"), &limits()).unwrap_err();
        assert_says(&error, "declare it in CREATE TABLE");
    }
    assert_says(&alter(&bitemporal(), "(DROP b)").unwrap_err(), "ends the table's period");
}

#[test]
fn every_shape_of_key_survives_its_ddl() {
    for (key, names) in [
        ("id, p WITHOUT OVERLAPS", &["id", "a"][..]),
        ("SHARD(id), P WITHOUT OVERLAPS", &["id", "a"]),
        ("p WITHOUT OVERLAPS", &["a"]),
        ("id", &["id", "a"]),
        ("a, id", &["a", "id"]),
    ] {
        let made = create(&format!(
            "CREATE TABLE t (id LONG, period LONG, a DATE, b DATE DEFAULT '9999-12-31', \
             PRIMARY KEY ({key}), PERIOD FOR p (A, B))"
        ));
        assert_eq!(made.schema.key_names(), names);
        let again = create(&made.ddl());
        assert!(again.same_columns(&made) && again.ddl() == made.ddl(), "{}", made.ddl());
    }
}

#[test]
fn a_wrong_for_clause_is_refused_with_its_cause() {
    let portion = "FOR PORTION OF p FROM '2026-01-01' TO '2026-02-01'";
    for (sql, words) in [
        ("SELECT * FROM t FOR q AS OF '2026-01-01'", "its period is \"p\""),
        ("SELECT * FROM t FOR p AS OF 'Tuesday'", "takes a date or a time"),
        ("SELECT * FROM t FOR p AS OF NULL", "takes a date or a time"),
        ("SELECT * FROM t FOR SYSTEM_TIME AS OF 7", "takes a date or a time"),
        ("SELECT * FROM t FOR p AS OF a", "column"),
        ("SELECT * FROM t FOR p FROM '2026-01-01'", "TO"),
        ("SELECT * FROM t FOR SYSTEM_TIME ALL FOR SYSTEM_TIME ALL", "given twice"),
        ("SELECT * FROM t FOR SYSTEM_TIME CONTAINED IN (1, 2)", "write FROM a TO b"),
        ("SELECT * FROM t AS OF TIMESTAMP '2026-01-01'", "write FOR SYSTEM_TIME AS OF"),
        ("SELECT * FROM t WHERE id = 1 FOR SYSTEM_TIME ALL", "follows the table's name"),
        ("SELECT * FROM t FOR SYSTEM_TIME ALL ORDER BY row_start", "then by row_start"),
        (&format!("SELECT * FROM t {portion}"), "UPDATE or DELETE"),
        ("DELETE FROM t FOR SYSTEM_TIME ALL", "in a SELECT"),
        ("DELETE FROM t FOR PORTION OF p AS OF '2026-01-01'", "expected FROM"),
        ("DELETE FROM t FOR PORTION OF p FROM '2026-01-01T09:00:00Z' TO '2027-01-01'", "DATE"),
        (&format!("UPDATE t {portion} SET a = '2026-01-02'"), "sets \"a\" itself"),
        (&format!("UPDATE t {portion} SET b = '2026-01-02'"), "sets \"b\" itself"),
        ("UPDATE t SET row_start = '2026-01-01'", "cannot be set"),
    ] {
        assert_says(&refusal(&bitemporal(), sql), words);
    }
    for (sql, words) in [
        ("SELECT * FROM t FOR SYSTEM_TIME ALL", "ADD SYSTEM VERSIONING"),
        ("SELECT row_start FROM t", "keeps history"),
        (&format!("DELETE FROM t {portion}"), "PERIOD FOR in CREATE TABLE"),
    ] {
        assert_says(&refusal(&table("v LONG"), sql), words);
    }
}
