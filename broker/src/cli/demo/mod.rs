//! `erstwhile demo`: the real broker and publisher on a temporary folder, read through the SDK.

mod screen;
mod story;
mod suggestions;
mod traffic;

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::Context;
use erstwhile_sdk::{Client, ImageMode, KafkaSettings, Span, Start, SubscriptionSettings};

use self::screen::Screen;
use super::connection::wire_value;
use super::grid;
use super::output::{BOLD, Output};
use crate::config::Config;
use crate::publish::kafka::StandIn;
use crate::server::{Server, stop_signal};

const TABLE: &str = "BaggageInfo";
const CREATE_TABLE: &str = "\
CREATE TABLE BaggageInfo (
  ticketNo LONG, fullName STRING, gender STRING, contactPhone STRING,
  confNo STRING, bagInfo JSON, PRIMARY KEY (ticketNo)
) USING TTL 5 DAYS ENABLE BEFORE IMAGE USING TTL 48 HOURS WITH SYSTEM VERSIONING";

/// The time given to read each step of the story.
const BEAT: Duration = Duration::from_millis(1100);

#[derive(clap::Args)]
pub struct Args {
    /// Publish to this real Kafka cluster, rather than to an in-process stand-in
    #[arg(long, value_name = "HOST:PORT,…")]
    kafka: Option<String>,
    /// The address to listen on [default: 127.0.0.1:7420, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Stop after this long, such as 30s, though not before the opening story has ended
    /// [default: at Ctrl-C]
    #[arg(long, value_parser = wire_value::<Span>)]
    duration: Option<Span>,
}

/// What the parts of the demo share.
struct Stage {
    client: Client,
    url: String,
    subscription: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let folder = tempfile::Builder::new().prefix("erstwhile-demo-").tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    let stand_in = if args.kafka.is_none() { Some(StandIn::start()?) } else { None };
    let brokers = stand_in.as_ref().map(|kafka| kafka.brokers().to_owned()).or(args.kafka.clone());

    let mut config = Config { data_dir: folder.path().to_owned(), ..Config::default() };
    config.listen = args.listen.unwrap_or_else(|| this_or_free(config.listen));
    config.kafka.brokers = brokers.clone();
    config.kafka.stand_in = stand_in.is_some();
    let server = Server::start(config).await?;

    let performance = perform(&args, server.address(), brokers.unwrap_or_default(), stop).await;
    let shutdown = server.shutdown().await;
    performance.and(shutdown)?;
    folder.close().context("cannot remove the demo's folder")?;
    Output::new()
        .write("\nThe demo has ended, and its data is deleted. To keep data: erstwhile serve\n")
}

fn this_or_free(address: SocketAddr) -> SocketAddr {
    if TcpListener::bind(address).is_ok() { address } else { SocketAddr::new(address.ip(), 0) }
}

async fn perform(
    args: &Args,
    address: SocketAddr,
    brokers: String,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let duration = args.duration.map_or(Duration::MAX, Duration::from);
    let time_is_up = tokio::time::sleep(duration);
    let mut stop = std::pin::pin!(stop);
    let url = format!("http://{address}");
    let client = Client::builder(&url).application("demo").retry_timeout(Duration::from_secs(2));
    // A real cluster remembers an earlier run's topic and progress, which belong to another store.
    let subscription = match args.kafka {
        Some(_) => format!("demo-{:08x}", fastrand::u32(..)),
        None => "demo".to_owned(),
    };
    let stage = Stage { client: client.build()?, url, subscription };

    let mut screen = tokio::select! {
        screen = set_up(&stage, &brokers, args.kafka.is_none()) => screen?,
        () = &mut stop => return Ok(()),
    };
    let show = async {
        story::tell(&stage, &mut screen, BEAT.min(duration / 20)).await?;
        suggestions::print(&stage, &screen)?;
        tokio::select! {
            outcome = traffic::run(&stage, &mut screen) => outcome,
            () = time_is_up => Ok(()),
        }
    };
    let outcome = tokio::select! {
        outcome = show => outcome,
        () = stop => Ok(()),
    };
    screen.close().await;
    outcome
}

/// Introduces the demo, makes its table and subscription, and joins the topic.
async fn set_up(stage: &Stage, brokers: &str, is_stand_in: bool) -> anyhow::Result<Screen> {
    let Stage { client, url, subscription } = stage;
    let output = Output::new();
    let kafka = KafkaSettings::default().partitions(1);
    let topic = kafka.topic_of(subscription, TABLE);
    let (kafka_note, topic_note) = if is_stand_in {
        (", an in-process stand-in (--kafka HOST:PORT uses a real one)", "")
    } else {
        ("", ", which stays after the demo")
    };
    let parts = [
        ("  broker", format!("{url}, on a temporary folder")),
        ("  console", format!("{url}/")),
        ("  Kafka", format!("{brokers}{kafka_note}")),
        ("  topic", format!("{topic}{topic_note}")),
    ];
    let title = output.paint(BOLD, "erstwhile: a change feed that remembers the old row");
    output.write(&format!("{title}\n\n{}", grid::properties(output, &parts)))?;

    screen::narrate(
        output,
        "A table keeps before-images, and a subscription sends its changes to Kafka.",
    )?;
    screen::quote(output, CREATE_TABLE)?;
    client.sql(CREATE_TABLE).await?;
    let settings = SubscriptionSettings::new([TABLE])
        .before_images(ImageMode::WhenAvailable)
        .start(Start::Earliest)
        .kafka(kafka);
    client.put_subscription(subscription, &settings).await?;

    screen::narrate(
        output,
        "Every change below is read back from that topic. Joining its consumer group…",
    )?;
    let changes = client
        .subscribe(subscription)
        .group(format!("erstwhile-{subscription}"))
        .kafka_property("topic.metadata.refresh.interval.ms", "250")
        // The stand-in takes this long over a rebalance.
        .kafka_property("session.timeout.ms", "10000")
        .await?;
    Ok(Screen::new(output, changes))
}
