//! `erstwhile import`: [`input`] cuts a file into records, [`convert`] makes rows of them, and
//! [`load`] commits those in order. A [`survey`] reads ahead where types or evidence are needed, and
//! [`keys`] sees to it that no row replaces another unnoticed.

mod batches;
mod columns;
mod convert;
mod create;
mod input;
mod keys;
mod load;
mod survey;
mod values;

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use erstwhile_sdk::{Client, ErrorCode};
use indicatif::ProgressBar;
use serde_json::json;

use self::batches::Batcher;
use self::columns::{Columns, Ignored, Target};
use self::convert::Converter;
use self::create::create;
use self::input::{Records, Source, Stream};
use self::keys::Keys;
use self::load::{Loader, Rejects};
use self::survey::Survey;
use self::values::Conventions;
use super::connection::Connection;
use super::output::{Output, warn};
use super::sheet::{self, Format};

/// Long enough to outlast a broker's restart, since starting a load again costs more than waiting.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The table to load. A row replaces the one that has its key
    table: String,
    /// A CSV, TSV, JSON or JSON Lines file, or - for standard input
    file: PathBuf,
    /// Create the table, with the columns and types that the file suggests
    #[arg(long, requires = "key")]
    create: bool,
    /// The key's columns, in order
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', requires = "create")]
    key: Vec<String>,
    /// Go on past bad rows, and keep them in this file to be mended and imported
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    ignored: Ignored,
    #[command(flatten)]
    input: input::Options,
    #[command(flatten)]
    conventions: Conventions,
    #[command(flatten)]
    connection: Connection,
}

/// All that it takes to read the file again.
#[derive(Clone)]
struct Reading {
    source: Source,
    options: input::Options,
    conventions: Conventions,
    /// Names that the header has.
    expected: Vec<String>,
    progress: ProgressBar,
}

impl Reading {
    fn records(&self, stream: Stream) -> Result<Records> {
        Records::open(Box::new(self.progress.wrap_read(stream)), &self.options, &self.expected)
    }

    /// Reads the file from its start, beside the load.
    fn again<T>(&self, task: &'static str, read: impl FnOnce(Records) -> Result<T>) -> Result<T> {
        let position = self.progress.position();
        self.progress.set_position(0);
        self.progress.set_prefix(task);
        let found = read(self.records(self.source.again())?);
        self.progress.set_position(position);
        self.progress.set_prefix("loading");
        self.progress.reset_eta();
        found
    }

    fn survey(&self) -> Result<Survey> {
        self.again("surveying", |records| Ok(Survey::of(records, &self.conventions)))
    }

    fn converter(&self, columns: Columns, has_points: bool, survey: Option<&Survey>) -> Converter {
        let reading = self.clone();
        let surveyor = Box::new(move || reading.survey());
        let mut converter = Converter::new(columns, &self.conventions, has_points, surveyor);
        survey.into_iter().for_each(|survey| converter.adopt(survey));
        converter
    }

    fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        self.progress.suspend(|| warn(&warnings.into_iter().collect::<Vec<_>>()));
    }
}

pub async fn run(args: Args) -> Result<()> {
    let progress = sheet::progress("{prefix} {bytes} {msg}");
    let outcome = import(args, &progress).await;
    progress.finish_and_clear();
    outcome
}

async fn import(args: Args, progress: &ProgressBar) -> Result<()> {
    let (client, output) = (args.connection.client()?, Output::new());
    let unloaded = |error: anyhow::Error| anyhow!("{error:#}. Nothing was loaded");
    let (batcher, rejects, ddl) = prepare(&args, &client, progress).await.map_err(unloaded)?;
    let client = args.connection.builder().retry_timeout(RETRY_TIMEOUT).build()?;
    let mut loader = Loader::new(client, args.table.clone(), rejects, progress.clone());
    let outcome = loader.load(batcher.spawn()?).await;
    progress.finish_and_clear();
    warn(loader.repeats().as_slice());
    outcome.map_err(|error| loader.explain(&error))?;
    warn(loader.rejections().as_slice());
    let (table, Loader { loaded, rejected, repeated, .. }) = (&args.table, loader);
    if args.connection.json {
        output.json(&json!({
            "table": table, "loaded": loaded, "rejected": rejected, "repeated": repeated, "ddl": ddl
        }))
    } else {
        output.line(&format!("Loaded {} into {table}.", sheet::rows(loaded)))
    }
}

/// Does all that can fail before a row is sent. It gives the statement, if it created the table.
async fn prepare(
    args: &Args,
    client: &Client,
    progress: &ProgressBar,
) -> Result<(Batcher, Option<Rejects>, Option<String>)> {
    let existing = match (client.table(&args.table).await, args.create) {
        (Ok(table), false) => Some(table),
        (Ok(table), true) => {
            bail!("{} exists; leave out --create and --key to load it", table.name)
        }
        (Err(error), create) if error.code() == Some(ErrorCode::NotFound) => {
            ensure!(
                create,
                "there is no table {}; to infer it, give --create --key COLUMN",
                args.table
            );
            None
        }
        (Err(error), _) => return Err(error.into()),
    };
    args.rejects.as_deref().map_or(Ok(()), |rejects| check_distinct(rejects, &args.file))?;
    let (source, stream) = Source::open(&args.file, args.create)?;
    if let Some(bytes) = source.bytes() {
        progress.set_length(bytes);
        progress.set_style(sheet::style("{prefix} {wide_bar} {bytes}/{total_bytes} {msg} {eta}"));
    }
    progress.set_prefix("loading");
    let names =
        existing.as_ref().map(|table| table.columns.iter().map(|c| c.name.clone()).collect());
    let mut options = args.input.clone();
    options.named_format = Format::of_name(&args.file);
    let reading = Reading {
        source,
        options,
        conventions: args.conventions.clone(),
        expected: names.unwrap_or_else(|| args.key.clone()),
        progress: progress.clone(),
    };
    let records = reading.records(stream)?;
    let layout = records.table();
    let has_points = layout.is_none_or(|layout| layout.separator() == b',');
    reading.warn(
        layout.and_then(|layout| layout.below_preamble).map(|line| {
            format!("the header is on line {line}, and the rows above it are left out")
        }),
    );
    let rejects = args.rejects.as_deref().map(|path| Rejects::create(path, layout)).transpose()?;

    let (table, mut survey, ddl) = match existing {
        Some(table) => (table, None, None),
        None => {
            let mut seen = HashSet::new();
            for name in layout.iter().flat_map(|layout| &layout.names) {
                let is_unused = name.is_empty() || args.ignored.names(name);
                ensure!(
                    is_unused || seen.insert(name.to_lowercase()),
                    "the header has {name:?} twice; rename one"
                );
            }
            let (survey, ddl) = create(args, client, &reading, has_points).await?;
            (client.table(&args.table).await?, Some(survey), Some(ddl))
        }
    };
    let keys = Keys::new(keys::definition(client, &table).await?.schema, args.create)?;
    let mut columns = Columns::new(table, args.ignored.clone(), layout.is_some());
    let header = layout.map_or(&[][..], |layout| &layout.names);
    if layout.is_some() {
        reading.warn(columns.check_header(header)?);
    }
    if header.iter().any(|name| columns.find(name) == Target::Undeclared) {
        for profile in &survey.insert(reading.survey()?).columns {
            if columns.find(&profile.name) == Target::Undeclared {
                reading.warn(profile.surprise());
                columns.declare(profile);
            }
        }
    }
    let converter = reading.converter(columns, has_points, survey.as_ref());
    let (keeps_rejects, progress) = (rejects.is_some(), progress.clone());
    Ok((Batcher { records, converter, keys, keeps_rejects, progress }, rejects, ddl))
}

fn check_distinct(rejects: &Path, file: &Path) -> Result<()> {
    ensure!(rejects != Path::new("-"), "--rejects takes the name of a file");
    let file = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    let identity = |path: &Path| {
        path.metadata().ok().filter(|found| found.is_file()).map(|found| (found.dev(), found.ino()))
    };
    ensure!(
        identity(rejects).is_none() || identity(rejects) != identity(file),
        "--rejects would overwrite the file that is being read; name another"
    );
    Ok(())
}
