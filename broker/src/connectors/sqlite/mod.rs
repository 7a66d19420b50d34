//! One snapshot of tables in a SQLite file, which is opened read-only.
//!
//! SQLite blocks, so it works on another thread, and is interrupted when the snapshot is dropped.

mod table;
mod values;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, InterruptHandle, OpenFlags};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use self::table::Table;
use super::layout::{Copied, most_read_bytes};
use super::{LOCK_PATIENCE, ROW_PATIENCE};
use crate::Result;
use crate::sources::sink::Shape;
use crate::sources::{Failure, Link};

/// Rows cross between the threads as lines of text, about this much at a time.
const BATCH_BYTES: usize = 64 << 10;
const WAITING_BATCHES: usize = 4;
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(20);

pub struct Snapshot {
    file: File,
    stamp: Stamp,
    tables: Vec<Table>,
    most_row_bytes: usize,
}

struct File {
    connection: Arc<Mutex<Connection>>,
    interrupt: Arc<InterruptHandle>,
}

/// What changes when a file is replaced or overwritten by something that ignores SQLite's locks.
#[derive(PartialEq, Eq)]
struct Stamp {
    path: PathBuf,
    inode: u64,
    /// Not in WAL mode, where a checkpoint writes to the file beside a reader.
    written: Option<(u64, Option<SystemTime>)>,
}

impl Snapshot {
    pub async fn open(link: &Link) -> Result<Self, Failure> {
        let path = link.sqlite_path()?;
        let file = File::open(&path).map_err(explain)?;
        let wanted = link.tables().iter().map(|table| (table.clone(), Copied::of(link, table)));
        let wanted: Vec<_> = wanted.collect();
        let work = file.spawn(move |connection| {
            // The snapshot is taken at the first read.
            connection.execute_batch("BEGIN").map_err(explain)?;
            let first = |query| connection.query_row(query, [], |row| row.get::<_, String>(0));
            first("SELECT '' || count(*) FROM sqlite_schema").map_err(explain)?;
            let is_wal = first("PRAGMA journal_mode").map_err(explain)? == "wal";
            check_whole_pages(connection, &path)?;
            let stamp = Stamp::of(path, is_wal)?;
            let tables =
                wanted.iter().map(|(table, ours)| Table::describe(connection, table, ours));
            Ok((stamp, tables.collect::<Result<_, _>>()?))
        });
        let (stamp, tables) = outcome(work).await?;
        Ok(Self { file, stamp, tables, most_row_bytes: most_read_bytes(link) })
    }

    pub fn shape(&self, index: usize) -> Shape {
        self.tables[index].shape()
    }

    pub async fn read(
        &mut self,
        index: usize,
        mut each: impl FnMut(&str) -> Result<()>,
    ) -> Result<(), Failure> {
        let (sender, mut batches) = mpsc::channel(WAITING_BATCHES);
        let (mut table, most_row_bytes) = (self.tables[index].clone(), self.most_row_bytes);
        let work = self.file.spawn(move |connection| {
            let send = |batch| sender.blocking_send(batch).map_err(|_| ended());
            let mut batch = String::new();
            table.read(connection, most_row_bytes, |row| {
                batch.extend([row, "\n"]);
                if batch.len() < BATCH_BYTES { Ok(()) } else { send(std::mem::take(&mut batch)) }
            })?;
            send(batch)?;
            Ok(table)
        });
        let taken = async {
            while let Some(batch) = bounded(batches.recv()).await? {
                batch.lines().try_for_each(&mut each)?;
                tokio::task::yield_now().await;
            }
            outcome(work).await
        };
        let table = taken.await;
        // It comes first, because it would explain any other failure.
        self.stamp.check()?;
        self.tables[index] = table?;
        Ok(())
    }
}

impl File {
    fn open(path: &Path) -> rusqlite::Result<Self> {
        // The path has no link in it, unless one was put there since it was checked.
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_NOFOLLOW
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        connection.execute_batch("PRAGMA cell_size_check = ON")?;
        let interrupt = Arc::new(connection.get_interrupt_handle());
        Ok(Self { connection: Arc::new(Mutex::new(connection)), interrupt })
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> JoinHandle<Result<T, Failure>> {
        let connection = Arc::downgrade(&self.connection);
        tokio::task::spawn_blocking(move || work(&connection.upgrade().ok_or_else(ended)?.lock()))
    }
}

impl Drop for File {
    /// An interrupt is lost on a statement that is about to begin, so it is repeated.
    fn drop(&mut self) {
        self.interrupt.interrupt();
        let (connection, interrupt) = (Arc::downgrade(&self.connection), self.interrupt.clone());
        if connection.strong_count() > 1 {
            _ = std::thread::Builder::new().spawn(move || {
                while connection.strong_count() > 0 {
                    interrupt.interrupt();
                    std::thread::sleep(INTERRUPT_INTERVAL);
                }
            });
        }
    }
}

impl Stamp {
    fn of(path: PathBuf, is_wal: bool) -> Result<Self, Failure> {
        let file = path.metadata().map_err(|_| replaced())?;
        let written = (!is_wal).then(|| (file.len(), file.modified().ok()));
        Ok(Self { path, inode: file.ino(), written })
    }

    fn check(&self) -> Result<(), Failure> {
        let now = Self::of(self.path.clone(), self.written.is_none())?;
        if now == *self { Ok(()) } else { Err(replaced()) }
    }
}

/// SQLite reads the missing end of a file's last page as zeros, and so gives other rows.
fn check_whole_pages(connection: &Connection, path: &Path) -> Result<(), Failure> {
    let page_bytes = connection.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0));
    let page_bytes = u64::from(page_bytes.map_err(explain)?);
    if path.metadata().map_err(|_| replaced())?.len().is_multiple_of(page_bytes) {
        return Ok(());
    }
    Err(Failure::fixable("the SQLite file ends within a page, so it is cut short; copy it again"))
}

async fn outcome<T>(work: JoinHandle<Result<T, Failure>>) -> Result<T, Failure> {
    bounded(work).await?.map_err(|_| ended())?
}

async fn bounded<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    let silent = |_| Failure::retry(format!("SQLite gave no more rows for {ROW_PATIENCE:?}"));
    timeout(ROW_PATIENCE, work).await.map_err(silent)
}

fn ended() -> Failure {
    Failure::retry("reading the SQLite file was cut short")
}

fn replaced() -> Failure {
    Failure::retry(
        "the SQLite file was replaced while it was read; the next scan reads the new one",
    )
}

fn explain(error: rusqlite::Error) -> Failure {
    let said = format!("SQLite said: {error}");
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Failure::retry(format!(
            "{said}; a writer kept the file for over {LOCK_PATIENCE:?}. With \
             PRAGMA journal_mode = WAL, readers and writers do not wait for each other"
        )),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => Failure::fixable(format!(
            "{said}; the broker must be able to read the file, and in WAL mode to read or create \
             its -wal and -shm files"
        )),
        _ => Failure::fixable(said),
    }
}
