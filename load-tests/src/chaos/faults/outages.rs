//! Faults between the processes: Kafka away, connections cut, and two brokers at once.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use erstwhile_load_tests::{Catch, Proxy, wait_until};
use fastrand::Rng;

use super::{is_end_txn, is_produce, is_write};
use crate::chaos::api::Api;
use crate::chaos::rig::{AT_LEAST_ONCE, EXACTLY_ONCE, Rig};
use crate::chaos::topics;

pub async fn kill_kafka(rig: &mut Rig) -> Result<()> {
    rig.cluster.nodes[0].kill();
    see_writes_outrun_kafka(rig).await?;
    rig.cluster.nodes[0].restart().await
}

pub async fn pause_kafka(rig: &mut Rig, rng: &mut Rng) -> Result<()> {
    // The long pause outlasts the 10 s that the broker waits for a call, and a member's session.
    let pause_ms = if rng.u8(..5) == 0 { 11_000 } else { rng.u64(200..2_000) };
    rig.cluster.nodes[0].process()?.freeze()?;
    let pause = tokio::time::sleep(Duration::from_millis(pause_ms));
    see_writes_outrun_kafka(rig).await?;
    pause.await;
    rig.cluster.nodes[0].process()?.thaw()
}

async fn see_writes_outrun_kafka(rig: &Rig) -> Result<()> {
    let written = rig.workload.progress(100).await?;
    let published = rig.api.position(EXACTLY_ONCE).await?;
    ensure!(published < written, "position {published} counts as published with Kafka away");
    Ok(())
}

pub async fn cut_clients(rig: &mut Rig, rng: &mut Rng) -> Result<()> {
    let unknown = rig.workload.unknown();
    cut_at(&rig.to_broker, is_write, rng).await?;
    let lost_a_reply = async || (rig.workload.unknown() > unknown).then_some(());
    wait_until("a writer has lost a reply", lost_a_reply).await
}

pub async fn cut_kafka(rig: &mut Rig, rng: &mut Rng) -> Result<()> {
    cut_at(&rig.cluster.proxies[0], if rng.bool() { is_end_txn } else { is_produce }, rng).await
}

/// Loses a request or its reply, and refuses connections for a moment.
async fn cut_at(proxy: &Proxy, is_prey: fn(&[u8]) -> bool, rng: &mut Rng) -> Result<()> {
    proxy.trap(if rng.bool() { Catch::Request } else { Catch::Reply }, is_prey).await?;
    tokio::time::sleep(Duration::from_millis(rng.u64(5..50))).await;
    proxy.refuse();
    tokio::time::sleep(Duration::from_millis(rng.u64(..200))).await;
    proxy.release();
    Ok(())
}

/// The old broker is given a write of its own to publish. The checker sees that it never did.
pub async fn wake_old_broker(rig: &mut Rig) -> Result<()> {
    // Only transactions can be fenced, so `at_least_once` promises nothing here.
    rig.api.act(AT_LEAST_ONCE, "pause").await?;
    rig.broker.process()?.freeze()?;
    let successor = rig.broker.start_copy().await?;
    let mut old = std::mem::replace(&mut rig.broker, successor);
    rig.to_broker.redirect(rig.broker.address());
    rig.api.act(AT_LEAST_ONCE, "resume").await?;
    rig.settle().await?;

    old.process()?.thaw()?;
    let api = Api::new(old.address())?;
    rig.workload.write_to_replaced(&api).await?;
    api.wait_for_conflict(EXACTLY_ONCE).await
}

/// The leader of a partition dies as it takes records. Publishing must go on without it.
pub async fn kill_leader(rig: &mut Rig, rng: &mut Rng) -> Result<()> {
    let (topics, nodes) = (rig.cluster.kafka().topics(), rig.cluster.nodes.len());
    let names = [EXACTLY_ONCE, AT_LEAST_ONCE].map(|name| topics::topics(&rig.cluster, name));
    let partitions = async || {
        let each = names.as_flattened().iter().map(|name| topics.leaders(name));
        Some(futures::future::try_join_all(each).await.ok()?.concat())
    };
    let in_sync = async || partitions().await.filter(|all| all.iter().all(|(_, n)| *n == nodes));
    let before = wait_until("every replica is in sync", in_sync).await?;
    let (leader, _) = rng.choice(before).context("the topics have no partitions")?;
    let index = usize::try_from(leader - 1)?;

    let proxy = &rig.cluster.proxies[index];
    proxy.trap(if rng.bool() { Catch::Request } else { Catch::Reply }, is_produce).await?;
    tokio::time::sleep(Duration::from_millis(rng.u64(..20))).await;
    rig.cluster.nodes[index].kill();
    proxy.cut();
    proxy.release();
    wait_until("its partitions have other leaders", async || {
        partitions().await.filter(|all| all.iter().all(|(id, _)| *id > 0 && *id != leader))
    })
    .await?;
    rig.settle().await?;
    rig.cluster.nodes[index].restart().await?;
    wait_until("the node is in sync again", in_sync).await.map(drop)
}
