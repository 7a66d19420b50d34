//! One snapshot of tables in a SQLite file, which is opened read-only.
//!
//! SQLite blocks, so it works on another thread, and is interrupted when the snapshot is dropped.

mod path;
mod table;
mod values;

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use erstwhile_schemas::Problem;
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, InterruptHandle, OpenFlags};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use self::path::sqlite_path;
use self::table::{Table, ask};
use crate::Result;
use crate::ingest::scan::{self, Chosen, Database, Fault, LOCK_PATIENCE, ROW_PATIENCE};
use crate::ingest::{
    Case, Connector, Context, Failure, Listed, Listing, Login, Naming, Row, Shape,
};

pub const CONNECTOR: Connector = scan::connector::<Sqlite>(&["sqlite"], Login::None, false);

/// Virtual tables, the tables that hold their data, and SQLite's own have to be named.
const TABLES: &str = "SELECT name, type = 'table' AND name NOT GLOB 'sqlite_*' \
                      FROM pragma_table_list WHERE schema = ?1 ORDER BY name";
/// Rows cross between the threads about this much at a time.
const BATCH_BYTES: usize = 64 << 10;
const WAITING_BATCHES: usize = 4;
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(20);

struct Sqlite {
    file: File,
    stamp: Stamp,
    /// By their places in the snapshot.
    tables: HashMap<usize, Table>,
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

impl Database for Sqlite {
    const HAS_LOOSE_TYPES: bool = true;

    async fn open(context: &Context) -> Result<(Self, Listing), Failure> {
        let path = sqlite_path(&context.settings().url, context.sqlite_dir())?;
        let file = File::open(&path).map_err(explain)?;
        let work = file.spawn(move |connection| {
            // The snapshot is taken at the first read.
            connection.execute_batch("BEGIN").map_err(explain)?;
            let first = |query| connection.query_row(query, [], |row| row.get::<_, String>(0));
            first("SELECT '' || count(*) FROM sqlite_schema").map_err(explain)?;
            let is_wal = first("PRAGMA journal_mode").map_err(explain)? == "wal";
            check_whole_pages(connection, &path)?;
            Ok((Stamp::of(path, is_wal)?, ask(connection, TABLES, "main")?))
        });
        let (stamp, tables) = outcome(work).await?;
        let listed = |(name, is_table)| Listed { id: None, schema: String::new(), name, is_table };
        let naming = Naming { quote: None, default_schema: String::new(), case: Case::Any };
        Ok((
            Self { file, stamp, tables: HashMap::new(), most_row_bytes: context.most_wire_bytes() },
            Listing::new(naming, tables.into_iter().map(listed).collect()),
        ))
    }

    async fn snapshot(&mut self, tables: &[Chosen]) -> Result<Vec<Result<Shape>>, Failure> {
        let (tables, mut shapes) = (tables.to_vec(), Vec::new());
        let work = self.file.spawn(move |connection| {
            Ok(Vec::from_iter(tables.iter().map(|table| Table::describe(connection, table))))
        });
        let described = outcome(work).await;
        self.stamp.check()?;
        for (index, table) in described?.into_iter().enumerate() {
            let table = Fault::split(table)?;
            shapes.push(table.clone().map(|table| table.shape));
            self.tables.extend(table.map(|table| (index, table)));
        }
        Ok(shapes)
    }

    async fn read(
        &mut self,
        index: usize,
        mut each: impl FnMut(&Row) -> Result<(), Fault>,
    ) -> Result<Option<Shape>, Fault> {
        let (sender, mut batches) = mpsc::channel(WAITING_BATCHES);
        let (mut table, most_row_bytes) = (self.tables[&index].clone(), self.most_row_bytes);
        let work = self.file.spawn(move |connection| {
            let send = |batch| sender.blocking_send(batch).map_err(|_| ended());
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let has_widened = table.read(connection, most_row_bytes, |row| {
                batch.push(row.clone());
                bytes += row.size_bytes();
                if bytes >= BATCH_BYTES {
                    bytes = 0;
                    send(std::mem::take(&mut batch))?;
                }
                Ok(())
            })?;
            send(batch)?;
            Ok(has_widened.then_some(table))
        });
        // If this ends early, it drops the receiver, which ends the read.
        let taken = async move {
            while let Some(batch) = bounded(batches.recv()).await? {
                batch.iter().try_for_each(&mut each)?;
                tokio::task::yield_now().await;
            }
            outcome(work).await
        };
        let wider = taken.await;
        // It comes first, because it would explain any other failure.
        self.stamp.check()?;
        let wider = wider?;
        self.tables.extend(wider.clone().map(|table| (index, table)));
        Ok(wider.map(|table| table.shape))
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
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> JoinHandle<Result<T, Fault>> {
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

/// SQLite reads the missing end of a file's last page as zeros, and so gives other rows. It reads
/// an empty file as one whose tables were all dropped.
fn check_whole_pages(connection: &Connection, path: &Path) -> Result<(), Failure> {
    let page_bytes = connection.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0));
    let page_bytes = u64::from(page_bytes.map_err(explain)?);
    let file_bytes = path.metadata().map_err(|_| replaced())?.len();
    if file_bytes > 0 && file_bytes.is_multiple_of(page_bytes) {
        return Ok(());
    }
    Err(Failure::fixable(
        "the SQLite file is empty, or ends within a page, so it is cut short; copy it again",
    ))
}

async fn outcome<T>(work: JoinHandle<Result<T, Fault>>) -> Result<T, Fault> {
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

fn explain(error: rusqlite::Error) -> Fault {
    let said = format!("SQLite said: {error}");
    Fault::from(match error.sqlite_error_code() {
        // These are about one statement: a view that is broken, or an expression that fails.
        None | Some(ErrorCode::Unknown | ErrorCode::TooBig | ErrorCode::TypeMismatch) => {
            return Fault::Table(Problem::invalid(said));
        }
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Failure::retry(format!(
            "{said}; a writer kept the file for over {LOCK_PATIENCE:?}. With \
             PRAGMA journal_mode = WAL, readers and writers do not wait for each other"
        )),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => Failure::fixable(format!(
            "{said}; the broker must be able to read the file, and in WAL mode to read or create \
             its -wal and -shm files"
        )),
        _ => Failure::fixable(said),
    })
}
