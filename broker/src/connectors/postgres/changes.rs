//! Turns the rows of one table in the stream into the sink's changes.

use super::error::malformed;
use super::frames::text;
use super::layout::Layout;
use super::pgoutput::Value;
use crate::sources::Failure;
use crate::sources::sink::{Change, Mapping, Put, Sink, Target};

/// A table, in the columns that the stream last announced.
pub struct Followed {
    layout: Layout,
    mapping: Mapping,
    pub target: Target,
    pub is_key_enforced: bool,
}

/// Room for one change's JSON.
#[derive(Default)]
pub struct Buffers {
    row: Vec<u8>,
    key: Vec<u8>,
}

impl Followed {
    pub async fn new(
        sink: &mut Sink,
        mapping: Mapping,
        layout: Layout,
        is_key_enforced: bool,
    ) -> Result<Self, Failure> {
        let target = sink.shape(&mapping, &layout.shape()).await?;
        Ok(Self { layout, mapping, target, is_key_enforced })
    }

    /// As places in a row.
    pub fn key(&self) -> &[usize] {
        &self.layout.key
    }

    /// Pushes an insert, an update or a delete. It is false, and pushes nothing, if the log does
    /// not give the row's key.
    pub async fn push(
        &mut self,
        sink: &mut Sink,
        Buffers { row, key }: &mut Buffers,
        old: Option<&[Value<'_>]>,
        new: Option<&[Value<'_>]>,
    ) -> Result<bool, Failure> {
        if [old, new].into_iter().flatten().any(|tuple| tuple.len() != self.layout.columns.len()) {
            return Err(malformed("a row with other columns than it announced"));
        }
        let old_key = match old {
            Some(old) if !self.write_key(key, old) => return Ok(false),
            Some(_) => Some(text(key)?),
            None => None,
        };
        let Some(new) = new else {
            let key = old_key.ok_or_else(|| malformed("a change with no row"))?;
            sink.push(&self.target, Change::Delete(key)).await?;
            return Ok(true);
        };
        let mut kept = Vec::new();
        while let Some(misfit) = self.write_row(row, &mut kept, old, new) {
            self.layout.columns[misfit].widen();
            self.target = sink.shape(&self.mapping, &self.layout.shape()).await?;
        }
        let columns = &self.layout.columns;
        if kept.iter().any(|&place| columns[place].is_key) {
            return Ok(false);
        }
        let keep: Vec<_> = kept.iter().map(|&place| columns[place].name.as_str()).collect();
        let put = Put { old_key, keep: &keep, ..Put::of(text(row)?) };
        sink.push(&self.target, Change::Put(put)).await?;
        Ok(true)
    }

    fn write_key(&self, out: &mut Vec<u8>, old: &[Value]) -> bool {
        out.clear();
        for &place in &self.layout.key {
            let Value::Text(text) = old[place] else { return false };
            self.layout.columns[place].write(out, Some(text));
        }
        out.push(b'}');
        true
    }

    /// Lists in `kept` the columns that the log has no value for. Stops at a column that is too
    /// narrow, and returns its place.
    fn write_row(
        &self,
        out: &mut Vec<u8>,
        kept: &mut Vec<usize>,
        old: Option<&[Value]>,
        new: &[Value],
    ) -> Option<usize> {
        out.clear();
        kept.clear();
        for (place, (column, value)) in self.layout.columns.iter().zip(new).enumerate() {
            let value = match (*value, old.map(|old| old[place])) {
                (Value::Null, _) => None,
                (Value::Text(text), _) | (Value::Unchanged, Some(Value::Text(text))) => Some(text),
                (Value::Unchanged, _) => {
                    kept.push(place);
                    continue;
                }
            };
            if !column.write(out, value) {
                return Some(place);
            }
        }
        out.push(b'}');
        None
    }
}
