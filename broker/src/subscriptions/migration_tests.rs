//! Filters and column lists while their tables' columns change.

use erstwhile_engine::{Backfill, ColumnEdit, Ddl, Limits, SourceColumn, Type};
use erstwhile_schemas::{ErrorCode, ImageMode, Start, SubscriptionSettings, SubscriptionState};
use serde_json::{Value, json};

use crate::feed::Selection;
use crate::store::{Author, Batch, BlockBuilder, Entry};
use crate::testing::TestBroker;

fn broker() -> TestBroker {
    let test = TestBroker::new();
    test.sql(
        "CREATE TABLE t (id INTEGER, a INTEGER, b INTEGER, PRIMARY KEY (id)) ENABLE BEFORE IMAGE",
    );
    test
}

fn settings(filter: Option<&str>, columns: &[&str]) -> SubscriptionSettings {
    let mut settings = SubscriptionSettings::new(["t"]).start(Start::Earliest);
    settings.filter = filter.map(str::to_owned);
    if !columns.is_empty() {
        settings
            .columns
            .insert("t".to_owned(), columns.iter().map(|&name| name.to_owned()).collect());
    }
    settings
}

fn subscribe(test: &TestBroker, settings: &SubscriptionSettings) {
    test.broker.subscriptions.put("s", settings).unwrap();
}

/// The new rows that the subscription has yet to deliver, and the position of any fault after them.
fn read(test: &TestBroker) -> (Value, Option<u64>) {
    let record = test.broker.subscriptions.get("s").unwrap().record();
    let (events, outcome) = test.read_after(Selection::of(&record), record.point());
    let rows = events.iter().map(|event| event["after"].clone()).collect();
    (rows, outcome.err().map(|problem| problem.position.unwrap()))
}

/// Logs an edit that no client could make, as a source does. The restart shows it to the writer.
fn migrate(test: TestBroker, edit: ColumnEdit) -> TestBroker {
    let (store, ddl) = (test.store(), Ddl::migrate("t".to_owned(), vec![edit]));
    let Ddl::Alter { alteration, .. } = &ddl else { panic!("{ddl} is no ALTER") };
    let old = store.catalog().named("t").unwrap().clone();
    let table = old.redefined(old.definition.alter(alteration, &Limits::default()).unwrap());
    let mut batch = Batch::new(store, store.head(), 0);
    let mut log = BlockBuilder::new(batch.next_position(), store.head().time, &Author::default());
    let schema_version = Some(table.schema().version);
    log.push(&Entry::Ddl { table: table.id, statement: &ddl.to_string(), schema_version }, &[]);
    batch.set_table(table);
    batch.append(log);
    store.commit(batch.write().unwrap().into_iter().collect()).unwrap();
    test.restart()
}

fn column(name: &str, ty: Type) -> SourceColumn {
    SourceColumn { name: name.to_owned(), ty, source_type: String::new() }
}

fn swap(test: &TestBroker) {
    for (from, to) in [("a", "spare"), ("b", "a"), ("spare", "b")] {
        test.sql(&format!("ALTER TABLE t RENAME COLUMN {from} TO {to}"));
    }
}

#[test]
fn names_follow_their_columns_through_a_swap_whichever_side_they_were_set_on() {
    for is_set_first in [true, false] {
        let test = broker();
        if is_set_first {
            subscribe(&test, &settings(Some("a = 1"), &["a"]));
        }
        test.put("t", [json!({"id": 1, "a": 1, "b": 2}), json!({"id": 2, "a": 2, "b": 1})]);
        swap(&test);
        test.put("t", [json!({"id": 3, "b": 1, "a": 2}), json!({"id": 4, "b": 2, "a": 1})]);
        if !is_set_first {
            subscribe(&test, &settings(Some("b = 1"), &["b"]));
        }
        assert_eq!(read(&test.restart()), (json!([{"id": 1, "a": 1}, {"id": 3, "b": 1}]), None));
    }
}

#[test]
fn settings_that_are_repeated_after_a_rename_keep_their_meaning() {
    let test = broker();
    test.sql("CREATE TABLE u (id INTEGER, a INTEGER, PRIMARY KEY (id))");
    let mut wanted = settings(Some("a = 1"), &["A"]);
    subscribe(&test, &wanted);
    test.sql("ALTER TABLE t RENAME COLUMN a TO c");
    test.sql("ALTER TABLE t RENAME COLUMN b TO a");
    test.put("t", [json!({"id": 1, "c": 1, "a": 2}), json!({"id": 2, "c": 2, "a": 1})]);
    for (images, tables) in
        [(ImageMode::Off, &["t"][..]), (ImageMode::Required, &["t"]), (ImageMode::Off, &["t", "u"])]
    {
        wanted.before_images = images;
        wanted.tables = tables.iter().map(|&name| name.to_owned()).collect();
        subscribe(&test, &wanted);
        assert_eq!(read(&test), (json!([{"id": 1, "c": 1}]), None));
    }
}

#[test]
fn a_client_cannot_drop_a_column_that_is_named_under_an_earlier_name() {
    for wanted in [settings(Some("a = 1"), &[]), settings(None, &["a"])] {
        let test = broker();
        subscribe(&test, &wanted);
        swap(&test);
        assert_eq!(test.try_sql("ALTER TABLE t (DROP b)").unwrap_err().code, ErrorCode::Conflict);
        test.sql("ALTER TABLE t (DROP a)");
    }
}

#[test]
fn a_snapshot_from_before_a_rename_is_read_with_the_names_from_after_it() {
    let test = broker();
    test.put("t", [json!({"id": 1, "a": 1}), json!({"id": 2, "a": 2})]);
    subscribe(&test, &settings(None, &[]).start(Start::Snapshot));
    test.sql("ALTER TABLE t RENAME COLUMN a TO c");
    subscribe(&test, &settings(Some("c = 2"), &["c"]));
    assert_eq!(read(&test), (json!([{"id": 2, "a": 2}]), None));
}

#[test]
fn a_column_list_loses_a_dropped_column_until_its_name_is_asked_for_again() {
    let (test, wanted) = (broker(), settings(None, &["a", "b"]));
    subscribe(&test, &wanted);
    let test = migrate(test, ColumnEdit::Drop("a".to_owned()));
    subscribe(&test, &wanted);
    let test = migrate(test, ColumnEdit::Add(column("a", Type::Long), Backfill::Null));
    test.put("t", [json!({"id": 1, "a": 1, "b": 2})]);
    assert_eq!(read(&test), (json!([{"id": 1, "b": 2}]), None));
    subscribe(&test, &wanted);
    assert_eq!(read(&test), (json!([{"id": 1, "a": 1, "b": 2}]), None));
}

#[test]
fn a_filter_that_a_migration_breaks_fails_there_and_a_new_one_goes_on_with_nothing_lost() {
    let dropped = (ColumnEdit::Drop("a".to_owned()), "b = 1", json!({"id": 2, "b": 1}));
    let retyped = ColumnEdit::Convert(column("a", Type::String));
    for (edit, mended, row) in [dropped, (retyped, "a = '1'", json!({"id": 2, "a": "1", "b": 1}))] {
        let (test, first) = (broker(), json!({"id": 1, "a": 1, "b": 1}));
        subscribe(&test, &settings(Some("a = 1"), &[]));
        test.put("t", [first.clone()]);
        let test = migrate(test, edit);
        let position = test.store().head().position;
        test.put("t", [row.clone(), json!({"id": 3})]);
        assert_eq!(read(&test), (json!([first]), Some(position)));
        subscribe(&test, &settings(Some(mended), &[]));
        assert_eq!(read(&test), (json!([first, row]), None));
    }
}

#[test]
fn only_a_change_of_what_it_selects_ends_the_failure_of_a_filter() {
    let (test, wanted) = (broker(), settings(Some("a = 1"), &[]));
    subscribe(&test, &wanted);
    let test = migrate(test, ColumnEdit::Drop("a".to_owned()));
    let position = test.store().head().position;
    let subscription = |test: &TestBroker| test.broker.subscriptions.get("s").unwrap();
    let fault = || subscription(&test).status().error.map(|error| (error.code, error.position));
    assert_eq!(fault(), Some((ErrorCode::Conflict, Some(position))));
    subscribe(&test, &wanted);
    subscription(&test).resume(false).unwrap();
    assert_eq!(fault(), Some((ErrorCode::Conflict, Some(position))));
    let test = migrate(test, ColumnEdit::Add(column("a", Type::Long), Backfill::Null));
    subscribe(&test, &wanted);
    assert_eq!(subscription(&test).status().state, SubscriptionState::Running);
}

#[test]
fn a_record_of_format_1_is_pinned_to_the_columns_that_now_have_its_names() {
    let test = broker();
    test.sql("ALTER TABLE t (DROP a, ADD a INTEGER)");
    subscribe(&test, &settings(Some("a = 1"), &["a"]));
    let record = test.broker.subscriptions.get("s").unwrap().record();
    let mut old = record.clone();
    (old.filter_versions, old.columns_versions) = Default::default();
    assert_ne!(old, record);
    old.pin_to(&test.store().catalog());
    assert_eq!(old, record);
}
