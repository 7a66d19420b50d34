//! Keeps `ALTER TABLE` from taking a row past `limits.row_bytes`.
//!
//! No row is rewritten by an `ALTER`, so each has to fit as it will be read. For every schema version
//! of a table the store keeps a size that no row or ended version written in it passes, in the batch
//! of the rows that raise it. Nearly always those sizes show that all fit, and nothing is read.
//!
//! Otherwise the table is read, beside the writer. From before that until the `ALTER` is committed,
//! the writer holds each row that it stores against the new schema too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use erstwhile_engine::{self as engine, Growth, KeyRange, Schema};
use parking_lot::Mutex;
use rocksdb::WriteBatch;

use super::codec::{Decoder, damaged, from_json};
use super::database::Database;
use super::keys::Key;
use super::{Result, RowRecord, Store, Table, TableId};

/// Every version of a table's columns is kept in memory, however little it differs from the last.
const SCHEMAS_BYTES: usize = 128 << 20;

/// By schema version, a size that no row written in it passes.
type Sizes = BTreeMap<u32, usize>;

/// Tells whether `bytes` is more than `sizes` allowed for. They rise in steps, so that is seldom.
fn raise(sizes: &mut Sizes, version: u32, bytes: usize) -> bool {
    let size = sizes.entry(version).or_default();
    let is_larger = bytes > *size;
    if is_larger {
        *size = bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(256));
    }
    is_larger
}

#[derive(Default)]
pub(super) struct RowSizes(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// A table from before sizes were kept has none until it has been read.
    sizes: BTreeMap<TableId, Sizes>,
    unsaved: BTreeSet<TableId>,
    /// The checks that are reading a table, or whose `ALTER` has yet to be committed.
    checks: Vec<Arc<Check>>,
    largest_bytes: usize,
}

impl RowSizes {
    pub fn load(db: &Database) -> Result<Self> {
        let mut tables = Tables::default();
        db.scan(Key::RowSizes(0), |key, value| {
            let id = Decoder(key.get(1..).unwrap_or_default()).array().map(TableId::from_be_bytes);
            let id = id.ok_or_else(|| damaged("the sizes of rows have no table"))?;
            tables.sizes.insert(id, from_json(value)?);
            Ok(true)
        })?;
        let sizes = tables.sizes.values().flat_map(Sizes::values);
        tables.largest_bytes = sizes.max().copied().unwrap_or(0);
        Ok(Self(Mutex::new(tables)))
    }

    /// For a new table, before any of its rows.
    pub fn begin(&self, table: TableId) {
        let mut tables = self.0.lock();
        tables.sizes.entry(table).or_default();
        tables.unsaved.insert(table);
    }

    /// Takes note of a row or an ended version that is about to be written.
    pub fn note(&self, table: TableId, row: &RowRecord) {
        let ((version, json), mut tables) = (row.written(), self.0.lock());
        tables.largest_bytes = tables.largest_bytes.max(json.len());
        if tables.sizes.get_mut(&table).is_some_and(|sizes| raise(sizes, version, json.len())) {
            tables.unsaved.insert(table);
        }
        for check in tables.checks.iter().filter(|check| check.table.id == table) {
            check.take(version, json, "the row");
        }
    }

    /// `batch` must then be written, or else the store fail.
    pub fn save(&self, db: &Database, batch: &mut WriteBatch) -> Result<()> {
        let mut tables = self.0.lock();
        for id in &tables.unsaved {
            db.put_json(batch, Key::RowSizes(*id), &tables.sizes.get(id))?;
        }
        tables.unsaved.clear();
        Ok(())
    }
}

/// Holds rows against the schema that an `ALTER` would give their table.
struct Check {
    /// As the `ALTER` would leave it.
    table: Table,
    /// The schema that the table has until then.
    present: Arc<Schema>,
    row_bytes: usize,
    found: Mutex<Found>,
}

#[derive(Default)]
struct Found {
    growths: BTreeMap<u32, Growth>,
    sizes: Sizes,
    refusal: Option<super::Error>,
}

impl Check {
    fn written_in(&self, version: u32) -> Result<&Schema> {
        self.table.schema_at(version).ok_or_else(|| damaged("a row's schema is missing"))
    }

    /// Whether any row of this size fits.
    fn is_sure(&self, version: u32, bytes: usize) -> Result<bool> {
        let (schema, written_in) = (self.table.schema(), self.written_in(version)?);
        let growths = &mut self.found.lock().growths;
        let growth = growths.entry(version).or_insert_with(|| schema.growth_since(written_in));
        Ok(growth.of(bytes) <= self.row_bytes)
    }

    /// Tells whether all rows so far fit.
    fn take(&self, version: u32, json: &str, what: &str) -> bool {
        let refusal = self.hold(version, json, what).err();
        let mut found = self.found.lock();
        raise(&mut found.sizes, version, json.len());
        found.refusal = found.refusal.take().or(refusal);
        found.refusal.is_none()
    }

    fn hold(&self, version: u32, json: &str, what: &str) -> Result<()> {
        let (schema, written_in) = (self.table.schema(), self.written_in(version)?);
        let fits = |bytes| schema.carried_bytes(json, written_in, bytes).map(|it| it.is_some());
        if self.is_sure(version, json.len())? || fits(self.row_bytes)? {
            return Ok(());
        }
        // A row that is past a lowered limit may stay as large as it is.
        if let Ok(present) = self.present.recall(json, written_in)
            && present.len() > self.row_bytes
            && fits(present.len())?
        {
            return Ok(());
        }
        let remedy = match (&self.table.owner, &self.table.tracking) {
            (Some(_), _) => "raise the limit and restart the broker",
            (None, Some(_)) => {
                "add less, or raise the limit; a row that is shortened or deleted counts for as \
                 long as the table's history retains it"
            }
            (None, None) => "add less, shorten or delete the row first, or raise the limit",
        };
        Err(engine::Error::too_large(format!(
            "this ALTER TABLE would take {what} {} of {} past limits.row_bytes, {}; {remedy}",
            written_in.key_of(json)?.json,
            self.table.name(),
            self.row_bytes
        ))
        .into())
    }
}

/// The check of one `ALTER`. Until it is dropped, it takes in every row that the table is given.
pub struct GrowthCheck {
    store: Arc<Store>,
    check: Arc<Check>,
    /// Whether the stored sizes leave any doubt, which [`Self::read_table`] settles.
    pub needs_reading: bool,
}

impl GrowthCheck {
    /// Begins to check `altered`, which is `table` after an `ALTER`. `None` if no row can grow.
    pub fn begin(
        store: &Arc<Store>,
        table: &Table,
        altered: &Table,
        row_bytes: usize,
    ) -> Result<Option<Self>> {
        if altered.schema().version == table.schema().version {
            return Ok(None);
        }
        if altered.schemas().iter().map(|it| it.size_bytes()).sum::<usize>() > SCHEMAS_BYTES {
            let detail = format!(
                "the {} versions of the columns of {} would take over {SCHEMAS_BYTES} bytes of \
                 memory, so they cannot be changed again; copy its rows into a new table",
                altered.schemas().len(),
                table.name()
            );
            return Err(engine::Error::too_large(detail).into());
        }
        if altered.schema().growth_since(table.schema()) == Growth::NONE {
            return Ok(None);
        }
        let (present, found) = (table.definition.schema.clone(), Mutex::default());
        let check = Arc::new(Check { table: altered.clone(), present, row_bytes, found });
        let mut tables = store.row_sizes.0.lock();
        tables.checks.push(check.clone());
        let sizes = tables.sizes.get(&table.id).cloned();
        drop(tables);
        let is_sure = |(version, bytes)| check.is_sure(version, bytes) == Ok(true);
        let needs_reading = !sizes.is_some_and(|sizes| sizes.into_iter().all(is_sure));
        Ok(Some(Self { store: store.clone(), check, needs_reading }))
    }

    /// Takes in the table's rows and retained versions. Whatever the writer had staged when the check
    /// began must have been synced since. It blocks, and gives up once `is_stopping`.
    pub fn read_table(&self, is_stopping: impl Fn() -> bool) -> Result<()> {
        let (store, check) = (&self.store, &self.check);
        let (view, catalog) = (store.synced_rows(), store.catalog());
        let table = catalog.by_id(check.table.id)?;
        let take = |row: &RowRecord, what: &str| match is_stopping() {
            true => Err(super::Error::Stopping("the broker is stopping".to_owned())),
            false => Ok(check.take(row.schema_version, &row.json, what)),
        };
        let everything = KeyRange::default();
        if store.visit_stored_rows(&view, table, &everything, |_, row| take(&row, "the row"))?
            && store.visit_ended(&view, table, |row| take(row, "an earlier version of the row"))?
        {
            // Rows that were once large no longer count against the next `ALTER`.
            let mut tables = store.row_sizes.0.lock();
            tables.sizes.insert(table.id, check.found.lock().sizes.clone());
            tables.unsaved.insert(table.id);
        }
        self.verdict()
    }

    /// Takes in a row that will be written after the `ALTER`, though it is in an earlier schema.
    pub fn take_pending(&self, schema_version: u32, json: &str) {
        self.check.take(schema_version, json, "the row");
    }

    /// Whether it checks the `ALTER` that leaves `altered`.
    pub fn is_of(&self, altered: &Table) -> bool {
        self.check.table.id == altered.id && self.check.table.schema() == altered.schema()
    }

    /// Fails if any row so far does not fit.
    pub fn verdict(&self) -> Result<()> {
        self.check.found.lock().refusal.clone().map_or(Ok(()), Err)
    }
}

impl Drop for GrowthCheck {
    fn drop(&mut self) {
        self.store.row_sizes.0.lock().checks.retain(|check| !Arc::ptr_eq(check, &self.check));
    }
}

impl Store {
    /// The size of the largest row that is known to have been stored, in any table.
    pub fn largest_row_bytes(&self) -> usize {
        self.row_sizes.0.lock().largest_bytes
    }
}
