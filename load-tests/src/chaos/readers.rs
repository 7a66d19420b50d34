//! The consumer processes of one subscription, and their journal.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use erstwhile_load_tests::{Process, Scratch, wait_until};

use super::consumer::{AT_WORK, LINE_END};
use crate::checker::Event;

/// `Saved` is what was known to be acknowledged for good when a process started.
pub struct Readers<Saved> {
    /// With their numbers, oldest first.
    running: VecDeque<(usize, Process)>,
    scratch: Scratch,
    url: String,
    subscription: &'static str,
    group: Option<String>,
    saved: Vec<Saved>,
}

impl<Saved> Readers<Saved> {
    pub fn new(url: &str, subscription: &'static str, group: Option<String>) -> Result<Self> {
        let (running, saved) = Default::default();
        let scratch = Scratch::new("erstwhile-readers.")?;
        Ok(Self { running, scratch, url: url.to_owned(), subscription, group, saved })
    }

    pub fn start(&mut self, saved: Saved) -> Result<()> {
        let reader = self.saved.len();
        let mut command = Command::new(own_binary()?);
        command.args(["chaos-consumer", &self.url, self.subscription]);
        command.arg(self.journal()).arg(reader.to_string()).args(&self.group);
        self.running.push_back((reader, Process::spawn(&mut command, &self.log(reader))?));
        self.saved.push(saved);
        Ok(())
    }

    /// Waits until each has handled a change.
    pub async fn all_at_work(&mut self) -> Result<()> {
        self.at_work(usize::MAX).await
    }

    /// Sends SIGKILL to the oldest, once it is at work.
    pub async fn kill_oldest(&mut self) -> Result<()> {
        self.at_work(1).await?;
        self.running.pop_front();
        Ok(())
    }

    /// Has the oldest close its stream and exit.
    pub async fn retire_oldest(&mut self) -> Result<()> {
        let (reader, process) = self.running.pop_front().context("no consumer is running")?;
        let status = process.terminate().await?;
        ensure!(status.success(), "a consumer left with {status}: {}", self.output(reader));
        Ok(())
    }

    pub fn check_alive(&mut self) -> Result<()> {
        let mut running = self.running.iter_mut();
        match running.find_map(|(reader, process)| Some((*reader, process.exit_status()?))) {
            Some((reader, status)) => {
                bail!("a consumer ended with {status}: {}", self.output(reader))
            }
            None => Ok(()),
        }
    }

    /// Kills them all, and gives what they handled.
    pub fn finish(&mut self) -> Result<Vec<(usize, Event)>> {
        self.check_alive()?;
        self.running.clear();
        let mut deliveries = Vec::new();
        for line in BufReader::new(File::open(self.journal())?).lines() {
            if let Some((reader, json)) =
                line?.strip_suffix(LINE_END).and_then(|l| l.split_once('\t'))
            {
                deliveries.push((reader.parse()?, Event::parse(json)?));
            }
        }
        Ok(deliveries)
    }

    /// All that they have printed.
    pub fn logs(&self) -> String {
        (0..self.saved.len()).map(|n| format!("--- reader {n}\n{}", self.output(n))).collect()
    }

    pub fn saved(&self) -> &[Saved] {
        &self.saved
    }

    async fn at_work(&mut self, oldest: usize) -> Result<()> {
        let what = format!("the consumers of {} are at work", self.subscription);
        wait_until(&what, async || {
            let alive = self.check_alive();
            let mut readers = self.running.iter().take(oldest);
            (alive.is_err() || readers.all(|(reader, _)| self.output(*reader).contains(AT_WORK)))
                .then_some(alive)
        })
        .await?
    }

    fn journal(&self) -> PathBuf {
        self.scratch.path().join("journal")
    }

    fn log(&self, reader: usize) -> PathBuf {
        self.scratch.path().join(format!("{reader}.log"))
    }

    fn output(&self, reader: usize) -> String {
        fs::read_to_string(self.log(reader)).unwrap_or_default()
    }
}

/// Linux's link still leads to this program after a rebuild has replaced its file.
pub fn own_binary() -> Result<PathBuf> {
    let link = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    Ok(if link.exists() { link } else { std::env::current_exe()? })
}
