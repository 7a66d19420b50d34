//! A first scan of a large table, and a second after one row in a hundred has changed.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use erstwhile_load_tests::Broker;
use serde_json::json;

use super::erstwhile::{BENCH, Copier, version};
use super::{Report, capped_memory, database};
use crate::bench::history::report::{Comparison, Unit};
use crate::bench::results::grouped;
use crate::bench::scenario::Plan;
use crate::bench::systems::{Postgresql, System};

const CHANGED_ONE_IN: u32 = 100;

pub async fn measure(binary: &Path, plan: Plan) -> Result<Report> {
    let (database, rows) = (Postgresql::start(&plan).await?, plan.keys.unsigned_abs());
    database::load(&database, plan).await?;
    let copier = Copier::start(Broker::builder(binary)).await?;
    let scans = scan_twice(&copier, &database, rows).await.with_context(|| copier.log());
    let [(first_seconds, first_peak), (seconds, peak)] = scans?;

    let (times, first) = ([seconds, first_seconds], "The first scan");
    let rates = times.map(|seconds| vec![f64::from(rows) / seconds]);
    let comparisons = vec![
        Comparison::new("A second scan", first, Unit::Seconds, times.map(|seconds| vec![seconds])),
        Comparison::new("The same, in rows", first, Unit::PerSecond, rates),
        capped_memory("Peak memory in the first scan", first_peak),
        capped_memory("Peak memory in both", peak),
    ];
    let sizes = format!("one run over {} rows", grouped(rows.into()));
    Ok(Report::new(sizes, vec![version(binary)?, database.version().to_owned()], comparisons))
}

/// Gives each scan's seconds, and the peak memory up to its end.
async fn scan_twice(
    copier: &Copier,
    database: &Postgresql,
    rows: u32,
) -> Result<[(f64, Option<f64>); 2]> {
    let finish = async |started: Instant, inserted: u32, updated: u32| {
        let found = copier.wait_for("last_scan").await?;
        let seconds = started.elapsed().as_secs_f64();
        let counts = [("rows", rows), ("inserted", inserted), ("updated", updated), ("deleted", 0)];
        let is_right = counts.iter().all(|(name, count)| found[name] == *count);
        ensure!(is_right, "the scan should find {counts:?}, and found {found}");
        eprintln!("  {inserted} inserted and {updated} updated in {seconds:.1} s");
        Ok((seconds, copier.peak_mib()))
    };

    rustix::fs::sync();
    let started = Instant::now();
    copier.copy(database, &[BENCH], json!({"kind": "scan", "every": "24h"})).await?;
    let first = finish(started, rows, 0).await?;

    let update = format!("UPDATE bench SET serial = -serial WHERE id % {CHANGED_ONE_IN} = 0");
    database.server().sql(&update).await?;
    database.finish_loading().await?;
    let started = Instant::now();
    copier.act("scan").await?;
    Ok([first, finish(started, 0, rows.div_ceil(CHANGED_ONE_IN)).await?])
}
