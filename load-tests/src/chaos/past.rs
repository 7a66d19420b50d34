//! Questions to the tables about their past, during the faults and after them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use reqwest::RequestBuilder;
use serde_json::{Value as Json, json};

use super::api::{Api, Reply, insist, is_passing, send};
use super::workload::{HOT_KEYS, KEYS, Workload};
use crate::checker::{Answer, Feed, Past, Question, Version};

const COLUMNS: &str = "id, v, pad, row_start, row_end, row_id";
/// For each table. `ALL` covers every commit, so these need only show that `AS OF` agrees with it.
const SAMPLED_COMMITS: usize = 20;
const QUESTIONS_AT_ONCE: usize = 8;
const MICROSECOND: SignedDuration = SignedDuration::from_micros(1);

/// Asks about moments that have only just gone by, or are about to, until the writers stop.
pub async fn ask_until_stopped(workload: Workload, api: Api, mut rng: Rng) -> Result<()> {
    while !workload.is_stopping() {
        tokio::time::sleep(Duration::from_millis(rng.u64(..200))).await;
        let (index, table, since) = {
            let pasts = &workload.history().pasts;
            let index = rng.usize(..pasts.len());
            (index, pasts[index].table, pasts[index].since)
        };
        let known = workload.acknowledged_at()?.max(since);
        // Writes that are still on their way get times near the present.
        let near = Timestamp::now().as_microsecond() + rng.i64(-5_000..2_000);
        let time = if rng.bool() { known } else { Timestamp::from_microsecond(near)?.max(since) };
        let question = Question { time, ids_below: if rng.u8(..8) == 0 { KEYS } else { HOT_KEYS } };
        match send(as_of(&api, table, question)).await {
            Reply::Done(reply) if reply.get("error").is_none() => {
                let answer =
                    Answer { question, during: Some(versions(reply)?), at_end: Vec::new() };
                workload.history().pasts[index].answers.push(answer);
            }
            Reply::Refused { code, .. } if code == "not_yet_known" && time > known => {}
            // A clock that is far ahead hides the versions that seem too old.
            Reply::Refused { code, .. }
                if code == "history_expired" && workload.is_clock_ahead() => {}
            Reply::Refused { code, detail } if !is_passing(&code) => {
                bail!("{table} as of {time} was refused with {code}: {detail}");
            }
            _ => {}
        }
    }
    Ok(())
}

/// Reads every version, repeats the questions asked so far, and asks about a sample of the feed's
/// commits and the microsecond before each.
pub async fn read(api: &Api, past: &mut Past, feed: &Feed, rng: &mut Rng) -> Result<()> {
    let Past { table, since, .. } = *past;
    let all = json!({"statement": format!("SELECT {COLUMNS} FROM {table} FOR SYSTEM_TIME ALL")});
    past.all = versions(insist(|| api.post("sql", &all)).await?)?;

    let events = feed.deliveries.iter().map(|(_, event)| event);
    let commits = events.filter(|event| event.key.table == table).map(|event| event.committed_at);
    let commits: BTreeSet<_> = commits.filter(|time| *time > since).collect();
    let sample = rng.choose_multiple(commits, SAMPLED_COMMITS);
    for time in sample.into_iter().flat_map(|time| [time - MICROSECOND, time]).chain([since]) {
        let question = Question { time, ids_below: KEYS };
        past.answers.push(Answer { question, during: None, at_end: Vec::new() });
    }
    let repeat = async |Answer { question, at_end, .. }: &mut Answer| {
        let reply = insist(|| as_of(api, table, *question)).await;
        *at_end = versions(reply.with_context(|| format!("as of {}", question.time))?)?;
        Ok(())
    };
    stream::iter(&mut past.answers)
        .map(&repeat)
        .buffer_unordered(QUESTIONS_AT_ONCE)
        .try_collect()
        .await
}

fn as_of(api: &Api, table: &str, Question { time, ids_below }: Question) -> RequestBuilder {
    let statement = format!("SELECT {COLUMNS} FROM {table} FOR SYSTEM_TIME AS OF ? WHERE id < ?");
    api.post("sql", &json!({"statement": statement, "params": [time, ids_below]}))
}

fn versions(mut reply: Json) -> Result<Vec<Version>> {
    ensure!(reply.get("error").is_none(), "a query failed part way: {}", reply["error"]);
    let rows: Vec<_> = serde_json::from_value(reply["rows"].take())?;
    rows.into_iter().map(Version::parse).collect()
}
