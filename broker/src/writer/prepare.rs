//! Turns requests into ops, refusing all that can be refused without the old rows.

use erstwhile_engine::{EncodedRow, Key, Limits};
use erstwhile_schemas::{Row, Span, WriteKind, WriteOp};

use super::generate;
use super::request::{Action, Op, Step};
use super::transaction::too_large;
use super::{Error, Result};
use crate::store::{Catalog, RowKey, Table};

fn op(table: &Table, key: Key, action: Action, ttl: Option<Span>) -> Op {
    let step = Step {
        table: table.id,
        schema_version: table.schema().version,
        key_json: key.json,
        action,
        condition: None,
        ttl,
    };
    Op { key: RowKey::new(table.id, &key.bytes), step }
}

/// A put of the JSON object `json`, on any thread. A key column that is left to its generator gets
/// its value here, so the op's key is final.
///
/// The op's row is not: `Transaction::apply` fills in its generated columns, since they depend on
/// the row that it replaces, and refuses a changed `GENERATED ALWAYS` value. So read the row as it
/// was stored from the `RowSet` afterwards. A whole row that is rewritten takes this way too.
pub(super) fn prepare_row(
    table: &Table,
    json: &str,
    ttl: Option<Span>,
    limits: &Limits,
) -> Result<Op> {
    put(table, table.schema().encode_row(json, limits)?, ttl, limits)
}

fn put(table: &Table, mut row: EncodedRow, ttl: Option<Span>, limits: &Limits) -> Result<Op> {
    if table.schema().generates_key() {
        row.key = generate::key(table, &row.json, limits)?;
    }
    Ok(op(table, row.key, Action::Put(row.json), ttl))
}

/// Whole-row upserts of one row, an array of rows or JSON Lines.
pub fn prepare_puts(
    table: &Table,
    body: &str,
    ttl: Option<Span>,
    limits: &Limits,
) -> Result<Vec<Op>> {
    let rows = table.schema().encode_rows(body, limits)?;
    let mut ops = Vec::with_capacity(rows.len());
    for (index, row) in rows.into_iter().enumerate() {
        ops.push(put(table, row, ttl, limits).map_err(|error| error.in_item("row", index))?);
    }
    Ok(ops)
}

/// A delete of the key whose columns are given as plain text.
pub fn prepare_delete(table: &Table, key: &[String], limits: &Limits) -> Result<Vec<Op>> {
    Ok(vec![op(table, table.schema().key_from_text(key, limits)?, Action::Delete, None)])
}

pub fn prepare_ops(catalog: &Catalog, requested: &[WriteOp], limits: &Limits) -> Result<Vec<Op>> {
    limits.check_rows(requested.len())?;
    let mut ops = Vec::with_capacity(requested.len());
    let mut size_bytes = 0;
    for (index, requested) in requested.iter().enumerate() {
        let op =
            prepare_op(catalog, requested, limits).map_err(|error| error.in_item("op", index))?;
        size_bytes += op.size_bytes();
        if size_bytes > limits.transaction_bytes {
            return Err(too_large(limits));
        }
        ops.push(op);
    }
    Ok(ops)
}

fn prepare_op(catalog: &Catalog, requested: &WriteOp, limits: &Limits) -> Result<Op> {
    let table = catalog.named(&requested.table)?;
    let schema = table.schema();
    let WriteOp { row, key, patch, .. } = requested;
    let [row, key, patch] = [row, key, patch].map(|field| field.as_ref().map(Row::as_json));
    let ttl = requested.ttl;
    let mut op = match (requested.op, row, key, patch) {
        (WriteKind::Put, Some(row), None, None) => prepare_row(table, row, ttl, limits)?,
        (WriteKind::Patch, None, Some(key), Some(patch)) => {
            schema.check_patch(patch, limits)?;
            op(table, schema.encode_key(key, limits)?, Action::Patch(patch.to_owned()), ttl)
        }
        (WriteKind::Delete, None, Some(key), None) if ttl.is_none() => {
            op(table, schema.encode_key(key, limits)?, Action::Delete, None)
        }
        (kind, ..) => {
            return Err(Error::invalid(match kind {
                WriteKind::Put => "a put needs `row`, and takes no `key` or `patch`",
                WriteKind::Patch => "a patch needs `key` and `patch`, and takes no `row`",
                _ => "a delete needs `key`, and takes no `row`, `patch` or `ttl`",
            }));
        }
    };
    op.step.condition = requested.condition;
    Ok(op)
}
