//! Statements and scripts.

use erstwhile_engine::{Ddl, Limits, Statement, TableDef, parse, split_statements};

use crate::{assert_one_json_line, refused};

/// Runs a script against one table.
pub fn check(script: &str) {
    let (limits, split) = (Limits::default(), split_statements(script));
    let mut table = None;
    for statement in split.complete.iter().chain(&split.rest) {
        assert!(statement.line as usize <= script.matches('\n').count() + 1);
        let ddl = match parse(statement.text, &limits) {
            Ok(Statement::Ddl(ddl)) => ddl,
            Ok(_) => continue,
            Err(problem) => {
                refused(&problem);
                continue;
            }
        };
        let written = ddl.to_string();
        assert_eq!(parse(&written, &limits), Ok(Statement::Ddl(ddl.clone())), "{written}");
        let split = split_statements(&written);
        assert!(split.complete.is_empty(), "{written} reads as several statements");
        let changed = match (&ddl, &table) {
            (Ddl::Create(create), _) => TableDef::create(create, &limits),
            (Ddl::Alter { alteration, .. }, Some(old)) => TableDef::alter(old, alteration, &limits),
            _ => continue,
        };
        if let Ok(changed) = changed.inspect_err(refused) {
            check_table(&changed, &limits);
            table = Some(changed);
        }
    }
}

/// A table survives the store, and its own statement recreates it.
fn check_table(table: &TableDef, limits: &Limits) {
    let stored = serde_json::to_string(table).expect("a table can be stored");
    assert_eq!(&serde_json::from_str::<TableDef>(&stored).expect("it can be loaded"), table);
    let again = create(&table.ddl(), limits).expect("its statement recreates it");
    assert!(again.same_columns(table));
    assert_eq!(again.ddl(), table.ddl());
    table.describe().iter().for_each(|row| assert_one_json_line(row.as_json()));
}

pub(crate) fn create(statement: &str, limits: &Limits) -> Option<TableDef> {
    match parse(statement, limits) {
        Ok(Statement::Ddl(Ddl::Create(create))) => TableDef::create(&create, limits).ok(),
        _ => None,
    }
}
