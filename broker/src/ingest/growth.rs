//! Keeps a migration from taking a copy's rows past `limits.row_bytes`.

use erstwhile_engine::Ddl;
use erstwhile_schemas::{ErrorCode, Problem};

use super::staged::{Action, StagedChange};
use super::{CopyId, Ingest};
use crate::Result;

impl Ingest {
    /// Holds the copy's rows, and those of the open transaction, against the columns that `statement`
    /// would give it. The inner error is the table's.
    pub(super) async fn check_alter(&mut self, id: CopyId, statement: &Ddl) -> Result<Result<()>> {
        let Ddl::Alter { alteration, .. } = statement else { return Ok(Ok(())) };
        let table = self.copy(id).table()?.clone();
        let altered = match table.definition.alter(alteration, &self.destination.limits) {
            Ok(definition) => table.redefined(definition),
            Err(refusal) => return Ok(Err(refusal.into())),
        };
        self.queue.flush().await?;
        let checked = self.destination.writer.check_growth(&table, &altered).await;
        let check = match checked.map_err(Problem::from) {
            Ok(Some(check)) => check,
            Ok(None) => return Ok(Ok(())),
            Err(problem) if problem.code == ErrorCode::TooLarge => return Ok(Err(problem)),
            Err(problem) => return Err(problem),
        };
        let take = |changes: &[u8]| -> Result<()> {
            for change in StagedChange::all(changes) {
                let (change, _) = change?;
                let new_row = match &change.action {
                    Action::Put(put) => Some((put.schema_version, put.json)),
                    _ => None,
                };
                let rows = new_row.into_iter().chain(change.old_row);
                for (version, json) in rows.filter(|_| change.table == table.id) {
                    check.take_pending(version, json);
                }
            }
            Ok(())
        };
        if let Some(open) = &mut self.open {
            take(&open.changes)?;
            if let Some(stage) = &mut open.stage {
                (0..stage.seal()?).try_for_each(|chunk| take(&stage.read(chunk)?))?;
            }
        }
        Ok(check.verdict().map_err(Problem::from))
    }
}
