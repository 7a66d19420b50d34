//! Sends batches to the broker.
//!
//! - One request is in flight, so a later row for a key wins, and what is loaded is always the file
//!   up to some row, less the rejects.
//! - Each request has an idempotency key, so a lost reply is asked for again and loads nothing twice.
//! - A bad row stops the load only after every row before it is committed.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use erstwhile_sdk::{Client, ErrorCode, ErrorKind};
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use super::batches::{Batch, Entry};
use super::input::{Place, Table};
use crate::cli::output::warn;
use crate::cli::sheet::rows;

/// Importing the rejects again gives the reasons for the others.
const REASONS_SHOWN: u64 = 100;

/// The bad rows, in a file that can be mended and imported.
pub struct Rejects {
    file: BufWriter<File>,
    path: PathBuf,
    is_json: bool,
}

impl Rejects {
    pub fn create(path: &Path, table: Option<&Table>) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut rejects =
            Self { file: BufWriter::new(file), path: path.to_owned(), is_json: table.is_none() };
        table.map_or(Ok(()), |table| rejects.add(&table.header))?;
        rejects.flush()?;
        Ok(rejects)
    }

    fn add(&mut self, raw: &str) -> Result<()> {
        let written = if self.is_json {
            writeln!(self.file, "{}", raw.replace(['\r', '\n'], " "))
        } else {
            writeln!(self.file, "{raw}")
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

pub struct Loader {
    client: Client,
    table: String,
    rejects: Option<Rejects>,
    progress: ProgressBar,
    run: u128,
    requests: u64,
    /// The most rows to send at once. It shrinks where the broker refuses rows, so that a batch
    /// with many bad ones is not sent whole for each.
    window: usize,
    pub loaded: u64,
    pub rejected: u64,
    /// Of the loaded rows, those that have an earlier row's key.
    pub repeated: u64,
    /// The first of them, and that earlier row.
    first_repeat: Option<(Place, Place)>,
    last_loaded: Option<Place>,
    in_doubt: Option<(Place, Place)>,
}

impl Loader {
    pub fn new(
        client: Client,
        table: String,
        rejects: Option<Rejects>,
        progress: ProgressBar,
    ) -> Self {
        Self {
            client,
            table,
            rejects,
            progress,
            run: fastrand::u128(..),
            requests: 0,
            window: usize::MAX,
            loaded: 0,
            rejected: 0,
            repeated: 0,
            first_repeat: None,
            last_loaded: None,
            in_doubt: None,
        }
    }

    pub async fn load(&mut self, mut batches: mpsc::Receiver<Batch>) -> Result<()> {
        let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
        loop {
            // Only between batches, where it is known what was loaded.
            let mut batch = tokio::select! {
                biased;
                _ = &mut interrupt => bail!("interrupted"),
                batch = batches.recv() => batch.context("the file's reader has failed")?,
            };
            let sent = self.send(&mut batch).await;
            self.rejects.as_mut().map_or(Ok(()), Rejects::flush).and(sent)?;
            self.progress.set_message(rows(self.loaded));
            if let Some(end) = batch.end {
                return end;
            }
        }
    }

    async fn send(&mut self, batch: &mut Batch) -> Result<()> {
        let mut rest = &mut batch.entries[..];
        while let Some(first) = rest.first() {
            let count = match &first.row {
                Err(why) if self.rejects.is_none() => {
                    bail!("{}: {why} (--rejects FILE goes on past bad rows)", first.place)
                }
                Err(_) => 1,
                Ok(_) => {
                    let may_pass = |entry: &&Entry| entry.row.is_ok() || self.rejects.is_some();
                    let count = rest.iter().take(self.window).take_while(may_pass).count();
                    if !self.commit(&mut rest[..count], &batch.json).await? {
                        continue;
                    }
                    count
                }
            };
            let (done, later) = rest.split_at_mut(count);
            done.iter().try_for_each(|entry| self.account(entry, &batch.raw))?;
            rest = later;
        }
        Ok(())
    }

    /// Whether the good rows of `entries` were committed. If not, either the window is smaller or
    /// the first is marked as bad.
    async fn commit(&mut self, entries: &mut [Entry], json: &[u8]) -> Result<bool> {
        let good = || entries.iter().enumerate().filter(|(_, entry)| entry.row.is_ok());
        let mut spans = entries.iter().filter_map(|entry| entry.row.as_ref().ok());
        let Some(first) = spans.next() else { return Ok(true) };
        // A row is marked only when it is first, so the good rows' lines are always adjacent.
        let body = json[first.start..spans.next_back().unwrap_or(first).end].to_vec();
        self.requests += 1;
        let key = format!("import-{:032x}-{}", self.run, self.requests);
        let Err(error) = self.client.put_json(&self.table, body).idempotency_key(key).await else {
            self.window = self.window.saturating_mul(2);
            return Ok(true);
        };
        if matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Protocol) {
            self.in_doubt = entries.first().zip(entries.last()).map(|(a, b)| (a.place, b.place));
        }
        let Some(problem) = error.problem().filter(|_| error.kind() == ErrorKind::Rejected) else {
            return Err(error.into());
        };
        let blamed = problem.row.and_then(|row| good().nth((row as usize).checked_sub(1)?));
        let blamed = match blamed {
            Some((index, _)) => index,
            None if matches!(problem.code, ErrorCode::TooLarge | ErrorCode::Invalid) => {
                entries.len() / 2
            }
            None => return Err(error.into()),
        };
        if blamed > 0 {
            self.window = blamed;
        } else {
            let why = problem.detail.strip_prefix("row 1: ").unwrap_or(&problem.detail);
            entries[0].row = Err(why.to_owned());
            self.window = entries.len().div_ceil(2);
        }
        Ok(false)
    }

    fn account(&mut self, entry: &Entry, raw: &str) -> Result<()> {
        let (Err(why), Some(rejects)) = (&entry.row, &mut self.rejects) else {
            self.loaded += 1;
            self.last_loaded = Some(entry.place);
            if let Some(earlier) = entry.repeats {
                self.repeated += 1;
                self.first_repeat.get_or_insert((entry.place, earlier));
            }
            return Ok(());
        };
        rejects.add(&raw[entry.raw.clone()])?;
        self.rejected += 1;
        if self.rejected <= REASONS_SHOWN {
            self.progress.suspend(|| warn(&[format!("{}: {why}", entry.place)]));
        }
        Ok(())
    }

    /// A warning, if rows have replaced others of the file.
    pub fn repeats(&self) -> Option<String> {
        let (place, earlier) = self.first_repeat?;
        Some(format!(
            "{} repeated a key, first {place} that of {earlier}; {} has the last row for each key",
            rows(self.repeated),
            self.table
        ))
    }

    /// What became of the rejects, if there are any.
    pub fn rejections(&self) -> Option<String> {
        let rejects = self.rejects.as_ref().filter(|_| self.rejected > 0)?;
        Some(format!("{} rejected, and kept in {}", rows(self.rejected), rejects.path.display()))
    }

    /// `error`, with exactly what was loaded before it.
    pub fn explain(&self, error: &anyhow::Error) -> anyhow::Error {
        let loaded =
            self.last_loaded.map(|last| format!("Loaded {}, through {last}", rows(self.loaded)));
        let doubt = self.in_doubt.map(|(first, last)| {
            format!("rows from {first} through {last} were loaded either all or not at all")
        });
        let outcome = match (loaded, doubt) {
            (None, None) => "Nothing was loaded".to_owned(),
            (Some(loaded), None) => format!("{loaded}, and nothing after it"),
            (None, Some(doubt)) => format!("The {doubt}, and no others"),
            (Some(loaded), Some(doubt)) => format!("{loaded}; the {doubt}, and nothing after them"),
        };
        let rejections = self.rejections().map(|text| format!("; {text}")).unwrap_or_default();
        anyhow!("{error:#}. {outcome}{rejections}")
    }
}
