//! The hold: a table that is being emptied and reloaded should not reach subscribers as deletions.

use erstwhile_schemas::Problem;

use crate::ingest::diff::Counts;

/// A table of up to this many rows may lose them all.
const SMALL_TABLE_ROWS: u64 = 100;
const MAX_TABLES_NAMED: usize = 10;

/// Why a scan with these counts must wait for an operator, if it must.
pub(super) fn reason(source: &str, tables: &[Counts]) -> Option<Problem> {
    let loses_most = |table: &&Counts| {
        table.rows_before() > SMALL_TABLE_ROWS && table.deleted * 2 > table.rows_before()
    };
    let loss = |table: &Counts| {
        format!("{} of the {} rows of {}", table.deleted, table.rows_before(), table.table)
    };
    let mut losses: Vec<_> = tables.iter().filter(loses_most).map(loss).collect();
    if losses.len() > MAX_TABLES_NAMED {
        let others = losses.split_off(MAX_TABLES_NAMED).len();
        losses.push(format!("most of {others} more tables"));
    }
    (!losses.is_empty()).then(|| {
        Problem::conflict(format!(
            "the scan would delete {}, so none of it is applied; bring the rows back, or run: \
             erstwhile sources scan {source} --accept-deletes",
            losses.join(", ")
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_more_than_half_of_over_a_hundred_rows_is_held() {
        for (rows, deleted, is_held) in [
            (100, 100, false),
            (101, 50, false),
            (101, 51, true),
            (102, 51, false),
            (102, 52, true),
        ] {
            // New rows make up for nothing.
            let counts =
                Counts { deleted, unchanged: rows - deleted, inserted: 500, ..Counts::default() };
            assert_eq!(reason("s", &[counts]).is_some(), is_held, "{deleted} of {rows}");
        }
    }
}
