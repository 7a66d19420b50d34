//! Holds random writes, toggles, schema changes, clock steps, compactions and restarts against a
//! plain model of the feed, the tables and their history. `ERSTWHILE_SEED` picks another seed, and
//! `PROPTEST_CASES` a longer run.

mod actions;
mod model;
mod past;

use std::collections::{BTreeMap, BTreeSet};

use erstwhile_schemas::{ImageMode, Span, Time};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use self::actions::{Action, KEYS, action};
use self::model::{Change, Model, Table};
use self::past::Past;
use crate::app::janitor;
use crate::feed::Selection;
use crate::store::Reclaimer;
use crate::testing::TestBroker;

struct Run {
    real: TestBroker,
    model: Model,
    reclaimer: Reclaimer,
    last_commit: Time,
    /// Each `row_id` seen, by the position of its row's insert.
    row_ids: BTreeMap<u64, String>,
    expired_images: BTreeSet<u64>,
}

#[test]
fn broker_agrees_with_a_plain_model() {
    let seed = std::env::var("ERSTWHILE_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("ERSTWHILE_SEED={seed}");
    let cases =
        if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { 24 };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let outcome =
        TestRunner::new(config).run(&proptest::collection::vec(action(), 20..70), |actions| {
            let mut run = Run::new();
            for action in &actions {
                run = run.act(action);
                run.check();
                let is_rewritten = matches!(
                    action,
                    Action::PruneHistory | Action::Compact | Action::Restart | Action::WrongStart
                );
                run.check_history(if is_rewritten { usize::MAX } else { 1 });
            }
            run.check_history(usize::MAX);
            Ok(())
        });
    outcome.unwrap();
}

impl Run {
    fn new() -> Self {
        let (model, reclaimer, last_commit, row_ids, expired_images) = Default::default();
        let mut run = Self {
            real: TestBroker::new(),
            model,
            reclaimer,
            last_commit,
            row_ids,
            expired_images,
        };
        run.create(0);
        run.create(1);
        run
    }

    fn ddl(&mut self, statement: &str) {
        let commit = self.real.sql(statement);
        self.model.head += 1;
        assert_eq!(commit.position, self.model.head);
        self.note_commit(commit.committed_at);
    }

    fn note_commit(&mut self, time: Time) {
        assert!(time > self.last_commit, "{time} is not after {}", self.last_commit);
        self.last_commit = time;
    }

    /// Only the first table is system-versioned from its creation.
    fn create(&mut self, index: usize) {
        let versioning = if index == 0 { "WITH SYSTEM VERSIONING" } else { "" };
        self.ddl(&format!(
            "CREATE TABLE t{index} (id INTEGER, v STRING, PRIMARY KEY (id)) ENABLE BEFORE IMAGE USING TTL 5 SECONDS {versioning}"
        ));
        self.model.tables[index] = Table {
            created_at: self.model.head,
            created_time: self.last_commit,
            past: (index == 0).then(|| Past::begin(self.last_commit, BTreeMap::new())),
            schema_version: 1,
            image_ttl: Some(5),
            ..Table::default()
        };
    }

    fn act(mut self, action: &Action) -> Self {
        match *action {
            Action::Write(ref steps) => {
                let ops = steps.iter().map(|step| step.to_json(&self.model.tables[step.table]));
                let outcome = self.real.write(ops.collect());
                // The model has no clock of its own, and a refusal carries no time.
                let now = self.real.store().head().time;
                self.note_commit(now);
                let expected =
                    self.model.transact(steps, now).map(|changes| (self.model.head, now, changes));
                let outcome =
                    outcome.map(|commit| (commit.position, commit.committed_at, commit.changes));
                assert_eq!(outcome.map_err(|problem| problem.code), expected);
            }
            Action::Images { table, ttl } => {
                self.ddl(&match ttl {
                    Some(ttl) => {
                        format!("ALTER TABLE t{table} ENABLE BEFORE IMAGE USING TTL {ttl} SECONDS")
                    }
                    None => format!("ALTER TABLE t{table} DISABLE BEFORE IMAGE"),
                });
                self.model.tables[table].image_ttl = ttl;
            }
            Action::RowTtl { table, ttl } => {
                self.ddl(&format!("ALTER TABLE t{table} USING TTL {ttl} SECONDS"));
                self.model.tables[table].row_ttl = ttl;
            }
            Action::Column { table, name, .. }
                if self.model.tables[table].extra.contains_key(name) =>
            {
                self.ddl(&format!("ALTER TABLE t{table} (DROP {name})"));
                self.model.tables[table].drop_column(name);
            }
            Action::Column { table, name, default } => {
                let clause =
                    default.map(|default| format!("DEFAULT {default}")).unwrap_or_default();
                self.ddl(&format!("ALTER TABLE t{table} (ADD {name} INTEGER {clause})"));
                self.model.tables[table].add_column(name, json!(default));
            }
            Action::Recreate { table } => {
                self.ddl(&format!("DROP TABLE t{table}"));
                self.create(table);
            }
            Action::Truncate { table } => {
                self.real.sql(&format!("TRUNCATE t{table}"));
                let store = self.real.store();
                self.model.truncate(table, |at| store.header_at(at).unwrap().committed_at);
            }
            Action::AddVersioning { table, retain } => {
                let clause = retain.map(|n| format!("RETAIN {n} SECONDS")).unwrap_or_default();
                self.ddl(&format!("ALTER TABLE t{table} ADD SYSTEM VERSIONING {clause}"));
                let (Table { past, rows, .. }, now) =
                    (&mut self.model.tables[table], self.last_commit);
                let past = past.get_or_insert_with(|| Past::begin(now, rows.clone()));
                past.set_retain(now, retain.map(Span::from_seconds));
            }
            Action::DropVersioning { table } => {
                if self.model.tables[table].past.take().is_some() {
                    self.ddl(&format!("ALTER TABLE t{table} DROP SYSTEM VERSIONING"));
                }
            }
            Action::IndexRows => {
                self.real.runtime.block_on(self.real.broker.writer.index_rows()).unwrap();
            }
            Action::PruneHistory => {
                self.real
                    .runtime
                    .block_on(janitor::prune_history(self.real.broker.clone()))
                    .unwrap();
            }
            Action::Pass { seconds } => self.real.clocks.pass(seconds),
            Action::StepWall { seconds } => self.real.clocks.step_wall(seconds),
            Action::ExpireRows => self.expire_rows(),
            Action::TrimLog { keep_seconds } => self.trim_log(Span::from_seconds(keep_seconds)),
            Action::Reclaim => self.reclaimer.run(self.real.store()).unwrap(),
            Action::Compact => self.real.store().compact_everything(),
            Action::WrongStart => {
                const YEAR: i64 = 365 * 86_400;
                self.real.clocks.step_wall(YEAR);
                let real = self.real.restart();
                real.do_every_chore(0);
                real.clocks.step_wall(-YEAR);
                return Self { real, ..self }.act(&Action::Restart);
            }
            Action::Restart => {
                // The model has one time, so the wall clock is set right if it would be on trial.
                let mut real = self.real.restart();
                while real.store().clock.on_trial().is_some() {
                    real.clocks.step_wall(-7200);
                    real = real.restart();
                }
                return Self { real, reclaimer: Reclaimer::default(), ..self };
            }
        }
        self
    }

    fn expire_rows(&mut self) {
        let now = self.real.store().clock.now();
        let tables = &self.model.tables;
        let any_due =
            tables.iter().flat_map(|table| table.rows.values()).any(|row| !row.is_live(now));
        self.real.runtime.block_on(self.real.broker.writer.expire_rows()).unwrap();
        if any_due {
            let committed_at =
                self.real.store().header_at(self.model.head + 1).unwrap().committed_at;
            self.note_commit(committed_at);
            self.model.expire(now, committed_at);
        }
    }

    fn trim_log(&mut self, keep: Span) {
        let (store, was) = (self.real.store(), self.real.store().floor().position);
        self.real.broker.subscriptions.trim_log(keep, u64::MAX).unwrap();
        let (floor, keep_since) = (store.floor().position, store.clock.now() - keep);
        for change in self.model.changes.iter().filter(|change| change.position > was) {
            assert_eq!(change.position <= floor, change.committed_at < keep_since);
        }
    }

    fn check(&mut self) {
        let store = self.real.store();
        assert_eq!(store.head().position, self.model.head);
        let (first, head, images) =
            (store.floor().position + 1, self.model.head, ImageMode::WhenAvailable);
        self.check_feed(Selection::everything(images), first, |_| true);
        // One table only, from a position that is often inside a transaction.
        let created_at = self.model.tables[0].created_at;
        let one_table = Selection::named(vec!["t0".to_owned()], images, head);
        let recent = first.max(head.saturating_sub(3));
        self.check_feed(one_table, recent, |change| {
            change.table == 0 && change.position > created_at
        });
        self.check_tables();
    }

    fn check_feed(&mut self, selection: Selection, first: u64, matches: impl Fn(&Change) -> bool) {
        let now = self.real.store().clock.now();
        let (mut events, outcome) = self.real.read(selection, first);
        outcome.unwrap();
        let matching: Vec<_> = self.model.changes.iter().filter(|change| matches(change)).collect();
        let expected: Vec<_> = matching.iter().filter(|change| change.position >= first).collect();
        assert_eq!(events.len(), expected.len());
        for (event, change) in events.iter_mut().zip(expected) {
            let fields = event.as_object_mut().unwrap();
            fields.remove("cursor").unwrap();
            let row_id = fields.remove("row_id").unwrap().as_str().unwrap().to_owned();
            assert_eq!(*self.row_ids.entry(change.row().born_at).or_insert(row_id.clone()), row_id);
            let peers: Vec<_> =
                matching.iter().copied().filter(|peer| peer.tx == change.tx).collect();
            assert_eq!(*event, change.event(&peers, now));
            if event["before_state"] == "expired" {
                self.expired_images.insert(change.position);
            } else {
                assert!(
                    !self.expired_images.contains(&change.position),
                    "an expired image came back"
                );
            }
        }
        assert_eq!(self.row_ids.values().collect::<BTreeSet<_>>().len(), self.row_ids.len());
    }

    fn check_history(&self, commits: usize) {
        for (index, table) in self.model.tables.iter().enumerate() {
            past::check(&self.real, &format!("t{index}"), table, commits);
        }
    }

    fn check_tables(&self) {
        let store = self.real.store();
        for (index, table) in self.model.tables.iter().enumerate() {
            let name = format!("t{index}");
            for key in 0..KEYS {
                // Finding a row expired moves the clock on.
                let now = store.clock.now();
                let expected = table.rows.get(&key).filter(|row| row.is_live(now));
                let expected = expected
                    .map(|row| (Value::from(row.columns.clone()), row.version, row.expires_at));
                let row = self.real.row(&name, key);
                assert_eq!(
                    row.map(|row| (row.json.parse().unwrap(), row.version, row.expires_at)),
                    expected
                );
            }
            // An image is counted for up to a slot after it expires, and a slot here is at most 21 s.
            let image_bytes = |time| -> u64 {
                let changes = self.model.changes.iter();
                let own = changes
                    .filter(|change| change.table == index && change.position > table.created_at);
                own.filter_map(|change| change.image(time).1)
                    .map(|row| json!(row.columns).to_string().len() as u64)
                    .sum()
            };
            let now = store.clock.now();
            let stored = store.image_bytes(store.catalog().named(&name).unwrap().id);
            assert!(
                (image_bytes(now)..=image_bytes(now - Span::from_seconds(21))).contains(&stored)
            );
            assert_eq!(stored == 0, image_bytes(now) == 0);
        }
    }
}
