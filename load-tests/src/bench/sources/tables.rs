//! The broker's CPU for a one-row transaction when it follows many tables, against one.
//!
//! Two brokers each follow a schema of one server, and the writers go to them in turns.

use anyhow::{Context, Result, ensure};
use erstwhile_load_tests::{Broker, Postgres, wait_until};
use futures::future::try_join_all;
use reqwest::Method;

use super::erstwhile::{Copier, version};
use super::{Options, Report};
use crate::bench::history::report::{Comparison, Unit};
use crate::bench::results::grouped;
use crate::bench::systems::{Postgresql, System};
use crate::bench::targets::Bound;
use crate::bench::usage;

/// Each has a row of its own in every table. The row 0 marks the end of a run.
const WRITERS: u32 = 4;

pub async fn measure(options: &Options) -> Result<Report> {
    let Options { tables, transactions, runs, .. } = *options;
    let database = Postgresql::start(&options.plan(options.keys)).await?;
    let one = Side::start(options, &database, "one", 1).await?;
    let many = Side::start(options, &database, "many", tables).await?;

    let mut figures = [const { Vec::new() }; 3];
    for run in 0..=runs {
        // The first run is a short warm-up.
        let count = if run == 0 { transactions / 10 } else { transactions };
        let turns = [(&one, 1), (&many, 1), (&many, tables)];
        for ((side, written), figures) in turns.into_iter().zip(&mut figures) {
            let cpu = side.cpu_per_million(database.server(), count, written).await;
            let cpu = cpu.with_context(|| side.copier.log())?;
            if let Some(cpu) = cpu.filter(|_| run > 0) {
                eprintln!("  run {run}, to {written} of {}: {cpu:.1} s a million", side.tables);
                figures.push(cpu);
            }
        }
    }

    let [alone, to_one, spread] = figures;
    let compare = |measure: &str, unit, runs| Comparison::new(measure, "One table", unit, runs);
    let peaks = [&many, &one].map(|side| Vec::from_iter(side.copier.peak_mib()));
    let comparisons = vec![
        compare("CPU per million, all to one table", Unit::Seconds, [to_one, alone.clone()])
            .with_target(Bound::AtMost(1.2)),
        compare("The same, spread over every table", Unit::Seconds, [spread, alone]),
        compare("Peak memory", Unit::Mebibytes, peaks),
    ];
    let sizes = format!(
        "medians of {runs} runs of {} one-row transactions, with {} tables followed",
        grouped(transactions.into()),
        grouped(tables.into())
    );
    let systems = vec![version(&options.broker)?, database.version().to_owned()];
    Ok(Report::new(sizes, systems, comparisons))
}

/// A broker, and the schema that it follows.
struct Side {
    copier: Copier,
    schema: &'static str,
    tables: u32,
}

impl Side {
    async fn start(
        options: &Options,
        database: &Postgresql,
        schema: &'static str,
        tables: u32,
    ) -> Result<Self> {
        let client = database.server().connect().await?;
        client
            .batch_execute(&format!("SET synchronous_commit = off; CREATE SCHEMA {schema}"))
            .await?;
        for table in 0..tables {
            let create = format!(
                "CREATE TABLE {schema}.t{table} (id integer PRIMARY KEY, serial bigint, note text);
                 INSERT INTO {schema}.t{table}
                 SELECT id, 0, md5(id::text) FROM generate_series(0, {WRITERS}) id"
            );
            client.batch_execute(&create).await?;
        }
        let copier = Copier::start(Broker::builder(&options.broker)).await?;
        copier.follow(database, &[&format!("{schema}.*")]).await.with_context(|| copier.log())?;
        Ok(Self { copier, schema, tables })
    }

    /// Commits `count` transactions, dealt among the first `written` tables.
    async fn cpu_per_million(
        &self,
        server: &Postgres,
        count: u32,
        written: u32,
    ) -> Result<Option<f64>> {
        let (schema, broker) = (self.schema, self.copier.broker());
        let update = |table: u32, id: u32| {
            format!("UPDATE {schema}.t{table} SET serial = serial + 1 WHERE id = {id}")
        };
        let write = async |writer: u32| {
            let client = server.connect().await?;
            for number in (writer..count).step_by(WRITERS as usize) {
                client.batch_execute(&update(number % written, writer)).await?;
            }
            anyhow::Ok(())
        };
        let cpu = || usage::cpu_seconds(broker.pid().as_slice());
        let changes = async || {
            broker.metric("erstwhile_changes_total", &[]).await?.context("no change is counted")
        };
        // The source's status lists every table, so to poll that would add to what is measured.
        let marker = async || self.copier.call(Method::GET, "tables/t0/row?key=0", None).await;

        self.copier.wait_until_complete().await?;
        let (earlier_changes, earlier_marker) = (changes().await?, marker().await?);
        let start = cpu();
        try_join_all((1..=WRITERS).map(write)).await?;
        server.sql(&update(0, 0)).await?;
        wait_until("the last transaction is applied", async || {
            marker().await.ok().filter(|marker| *marker != earlier_marker)
        })
        .await?;
        let seconds = cpu().zip(start).map(|(end, start)| end - start);

        let applied = changes().await? - earlier_changes;
        ensure!(applied == f64::from(count), "{count} transactions gave {applied} changes");
        Ok(seconds.map(|seconds| seconds * 1e6 / applied))
    }
}
