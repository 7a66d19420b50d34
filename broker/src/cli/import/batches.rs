//! Reads rows into batches, on a thread of its own, while the batch before is being committed.

use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use super::convert::{Converter, Refusal};
use super::input::{Place, Records};
use super::keys::{Keys, Verdict};
use crate::cli::output::warn;

const BATCH_BYTES: usize = 1_000_000;
const BATCH_ROWS: usize = 10_000;

/// One record of the file.
pub struct Entry {
    pub place: Place,
    /// Its line of [`Batch::json`], or why it has none.
    pub row: Result<Range<usize>, String>,
    /// Its part of [`Batch::raw`].
    pub raw: Range<usize>,
    /// The first row that has its key, if that is another.
    pub repeats: Option<Place>,
}

#[derive(Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub json: Vec<u8>,
    /// The records as they were written, if rejected ones are to be kept.
    pub raw: String,
    /// On the last batch, whether the file was read to its end.
    pub end: Option<Result<()>>,
}

pub struct Batcher {
    pub records: Records,
    pub converter: Converter,
    pub keys: Keys,
    pub keeps_rejects: bool,
    pub progress: ProgressBar,
}

impl Batcher {
    /// The thread stops when the batches are dropped. It is not waited for, as it may be blocked on
    /// a pipe.
    pub fn spawn(mut self) -> Result<mpsc::Receiver<Batch>> {
        let (sender, receiver) = mpsc::channel(1);
        let read = move || {
            loop {
                let mut batch = Batch::default();
                batch.end = match self.fill(&mut batch) {
                    Ok(is_ended) => is_ended.then_some(Ok(())),
                    Err(error) => Some(Err(error)),
                };
                if let Some(warning) = self.records.take_warning() {
                    self.progress.suspend(|| warn(&[warning]));
                }
                let is_last = batch.end.is_some();
                if sender.blocking_send(batch).is_err() || is_last {
                    return;
                }
            }
        };
        std::thread::Builder::new().spawn(read).context("cannot start a thread")?;
        Ok(receiver)
    }

    /// Whether the file has ended.
    fn fill(&mut self, batch: &mut Batch) -> Result<bool> {
        batch.json.reserve(BATCH_BYTES + (16 << 10));
        while batch.json.len().max(batch.raw.len()) < BATCH_BYTES
            && batch.entries.len() < BATCH_ROWS
        {
            let Some(record) = self.records.next()? else { return Ok(true) };
            let (place, start, raw_start) = (record.place, batch.json.len(), batch.raw.len());
            let fields = record.fields.map_err(Refusal::Row);
            let mut repeats = None;
            let row = match fields.and_then(|all| self.converter.row(place, &all, &mut batch.json))
            {
                Ok(()) => {
                    match self.keys.note(place, &batch.json[start..], self.converter.spelling())? {
                        Verdict::New => Ok(start..batch.json.len()),
                        Verdict::Repeats(earlier) => {
                            repeats = Some(earlier);
                            Ok(start..batch.json.len())
                        }
                        Verdict::Refused(clash) => {
                            batch.json.truncate(start);
                            Err(clash.to_string())
                        }
                    }
                }
                Err(Refusal::Row(why)) => Err(why),
                Err(Refusal::File(why)) => return Err(anyhow!("{place}: {why}")),
            };
            if self.keeps_rejects {
                batch.raw.push_str(record.raw);
            }
            batch.entries.push(Entry { place, row, raw: raw_start..batch.raw.len(), repeats });
        }
        Ok(false)
    }
}
