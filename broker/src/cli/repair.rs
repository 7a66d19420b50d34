//! `erstwhile repair`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use serde_json::json;
use tokio::task::block_in_place;

use super::output::Output;
use crate::clock::SystemClocks;
use crate::store::Repair;
use crate::subscriptions::stop_after_repair;

#[derive(clap::Args)]
#[command(after_help = "Stop the broker first. The disk needs room for a copy of the store.\n\n\
                        Examples:\n  erstwhile repair --data-dir erstwhile-data\n  \
                        erstwhile repair --data-dir erstwhile-data --clock --yes")]
pub struct Args {
    /// The folder that holds the store
    #[arg(long, env = "ERSTWHILE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// Also move times that lie in the future back. This machine's clock must be right
    #[arg(long)]
    clock: bool,
    /// Make the repair; without it, only tell what it would give up
    #[arg(long)]
    yes: bool,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let cannot = || format!("cannot repair {}", args.data_dir.display());
    let (lines, json) = block_in_place(|| repair(&args)).with_context(cannot)?;
    let output = Output::new();
    if args.json { output.json(&json) } else { lines.iter().try_for_each(|line| output.line(line)) }
}

fn repair(args: &Args) -> anyhow::Result<(Vec<String>, serde_json::Value)> {
    let Some(repair) = Repair::prepare(&args.data_dir, args.clock, Arc::new(SystemClocks))? else {
        let times = if args.clock { ", and none of its times lies in the future" } else { "" };
        let json = json!({"needed": false, "repaired": false});
        return Ok((vec![format!("The store is sound{times}. Nothing was changed.")], json));
    };
    let (stopped, head) =
        (stop_after_repair(&repair.store, repair.divergence)?, repair.store.head());
    let json = json!({
        "needed": true,
        "repaired": args.yes,
        "damage": repair.damage,
        "backdated_from": repair.backdated_from,
        "position": head.position,
        "given_up": repair.losses,
        "stopped_subscriptions": stopped,
    });
    let mut lines =
        Vec::from_iter(repair.damage.iter().map(|it| format!("The store is damaged: {it}.")));
    if let Some(latest) = repair.backdated_from {
        lines.push(format!(
            "Its latest time is {latest}. The repair moves that back to {}.",
            head.time
        ));
    }
    lines.push(match repair.losses.is_empty() {
        true => format!("The repair keeps everything, through position {}.", head.position),
        false => format!("The repair ends the log at position {}, and gives up:", head.position),
    });
    lines.extend(repair.losses.iter().map(|loss| format!("  - {loss}")));
    if !stopped.is_empty() {
        let names = stopped.join(", ");
        lines.push(format!("It stops these subscriptions until you seek them: {names}."));
    }
    lines.push(match args.yes {
        true => format!(
            "Repaired, in a new epoch. The old files are in {}; delete that once all is well.",
            repair.finish()?.display()
        ),
        false => "Nothing was changed. Add --yes to make the repair.".to_owned(),
    });
    Ok((lines, json))
}
