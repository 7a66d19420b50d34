//! PostgreSQL under pgbench and random migrations.

use anyhow::{Context, Result};
use erstwhile_load_tests::{ExtraColumn, Migrations, Postgres, Scratch};
use fastrand::Rng;

use super::bank::{self, ACCOUNTS, AMOUNTS, BUSY, PACE};
use super::upstream::{Load, Place, Upstream, key_of, parse_rows};
use crate::checker::Row;
use crate::checker::sourced::migrated::{Cell, Column, Extras, MARKER, Migrated};

const SCRIPT: &str = "transfer.sql";
/// After each migration, one account in this many gets new values in the columns that they made.
const WRITTEN_ONE_IN: u32 = 30;

pub struct PostgresBank {
    server: Postgres,
    scripts: Scratch,
    url: String,
    migrations: Migrations,
    layouts: Vec<Vec<Column>>,
}

impl PostgresBank {
    /// A scan gets no logical replication, and a user who may only read.
    pub async fn start(is_scanned: bool, rng: &mut Rng) -> Result<Self> {
        let builder = Postgres::builder();
        let builder =
            if is_scanned { builder } else { builder.logical().password_user("copier", "secret") };
        let server = builder.start().await?;
        for statement in bank::create("integer", "text", "").into_iter().chain(bank::fill(rng)) {
            server.sql(&statement).await?;
        }
        server
            .sql(&format!("CREATE SEQUENCE ids; ALTER TABLE accounts ADD {MARKER}0 integer"))
            .await?;
        let url = if is_scanned { server.select_only_url("scanner").await? } else { server.url() };
        let scripts = Scratch::new("erstwhile-pgbench.")?;
        std::fs::write(scripts.path().join(SCRIPT), script())?;
        let (migrations, layouts) = (Migrations::new("accounts"), vec![Vec::new()]);
        Ok(Self { server, scripts, url, migrations, layouts })
    }

    /// Runs the next migration, and then writes to some accounts, in its transaction or the next.
    pub async fn migrate(&mut self, rng: &mut Rng) -> Result<()> {
        let (done, migration) = (self.layouts.len() - 1, self.migrations.draw(rng));
        let mut sql = format!(
            "BEGIN; {migration}; ALTER TABLE accounts RENAME {MARKER}{done} TO {MARKER}{};",
            done + 1
        );
        let columns = self.migrations.columns();
        let earlier =
            |column: &ExtraColumn| self.layouts[done].iter().find(|it| it.id == column.id);
        if let Some(added) = columns.iter().find(|column| earlier(column).is_none()) {
            sql += &format!("SELECT DISTINCT to_json({})::text FROM accounts LIMIT 2;", added.name);
        }
        if rng.bool() {
            sql += "COMMIT; BEGIN;";
        }
        // The lock keeps it from a deadlock with a transfer.
        sql += "LOCK accounts IN EXCLUSIVE MODE; UPDATE accounts SET moves = moves + 1";
        for ExtraColumn { name, column_type, .. } in columns {
            if rng.bool() {
                sql += &format!(", {name} = {}", column_type.literal(rng));
            }
        }
        sql += &format!(" WHERE id % {WRITTEN_ONE_IN} = {}; COMMIT", rng.u32(..WRITTEN_ONE_IN));

        let constant = match &self.server.sql(&sql).await?[..] {
            [row] => Some(Cell::of(&serde_json::from_str(row[0].as_deref().unwrap_or("null"))?)),
            _ => None,
        };
        let layout = columns.iter().map(|column| Column {
            id: column.id,
            name: column.name.clone(),
            initial: earlier(column).map_or(&constant, |it| &it.initial).clone(),
        });
        self.layouts.push(layout.collect());
        Ok(())
    }

    /// What the checker needs to follow the migrations, given the copy's whole accounts.
    pub async fn migrated(&self, ours: Vec<Row>) -> Result<Migrated> {
        let theirs = self.server.sql("SELECT to_json(accounts) FROM accounts").await?;
        let theirs = theirs.iter().flatten().flatten().map(|json| serde_json::from_str(json));
        let extras = |rows: Vec<Row>| -> Result<_> {
            let take = |mut row| {
                let extras =
                    Extras::take(&mut row).with_context(|| format!("no {MARKER}N in {row:?}"));
                Ok((key_of("accounts", &row)?, extras?))
            };
            rows.into_iter().map(take).collect()
        };
        let (ours, theirs) = (extras(ours)?, extras(theirs.collect::<Result<_, _>>()?)?);
        Ok(Migrated { layouts: self.layouts.clone(), ours, theirs })
    }
}

fn script() -> String {
    let transfer =
        bank::transfer_sql(":a", ":b", ":amount", "nextval('ids')", "(SELECT currval('ids'))");
    format!(
        "\\set a random(0, {BUSY} - 1)\n\\set b random({BUSY}, {ACCOUNTS} - 1)\n\
         \\set amount random({}, {})\nBEGIN;\n{transfer}\nCOMMIT;\n",
        AMOUNTS.start, AMOUNTS.end
    )
}

impl Upstream for PostgresBank {
    fn place(&self) -> Place<'_> {
        Place::Server(self.server.address())
    }

    fn url(&self) -> String {
        self.url.clone()
    }

    async fn execute(&self, statement: &str) -> Result<()> {
        let alone = format!("BEGIN; LOCK accounts IN EXCLUSIVE MODE; {statement}; COMMIT");
        self.server.sql(&alone).await.map(drop)
    }

    async fn select(&self, query: &str) -> Result<Vec<Row>> {
        parse_rows(&self.server.sql(query).await?)
    }

    fn load(&self, seed: u64) -> Result<Load> {
        let mut pgbench = self.server.pgbench();
        pgbench.args(["--no-vacuum", "--client=4", "--time=3600"]);
        pgbench.arg(format!("--rate={}", 1_000 / PACE.as_millis()));
        pgbench.arg(format!("--random-seed={seed}"));
        Load::process(pgbench.arg("--file").arg(self.scripts.path().join(SCRIPT)))
    }

    async fn crash(&mut self) -> Result<()> {
        self.server.restart().await
    }

    fn migrator(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}
