//! Writes changes as Debezium's records, with or without Kafka Connect's schema wrapper.
//!
//! - A record's bytes depend only on the change, its cursor and its topic.
//! - A key's bytes outlast changes to the other columns, so a key keeps its partition.
//! - A delete always has a `before`, since consumers take an event with no rows for a truncate.

mod connect;
mod decimal;
mod envelope;
mod layout;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;

use erstwhile_schemas::{Op, Problem};
use foldhash::HashMap;

use self::connect::ConnectSchema;
use self::envelope::Source;
use self::layout::Layout;
use self::shape::Fault;
use crate::feed::Change;
use crate::store::TableId;

/// Past this the templates are all made afresh, so those of dropped tables do not pile up.
const MAX_TEMPLATES: usize = 4096;

/// Writes the records of one subscription.
pub struct Encoder {
    with_schema: bool,
    subscription: String,
    /// A reader's schema versions only rise, so a table needs only its latest.
    templates: HashMap<TableId, Template>,
}

/// What the records of one table have in common, while its columns and topic stay the same.
struct Template {
    schema_version: u32,
    columns: Option<Vec<String>>,
    topic: String,
    key: Layout,
    row: Layout,
    /// The text before each payload, which is empty without the wrapper.
    key_opening: Vec<u8>,
    value_opening: Vec<u8>,
    source: Source,
}

impl Encoder {
    pub fn new(with_schema: bool, subscription: &str) -> Self {
        Self { with_schema, subscription: subscription.to_owned(), templates: HashMap::default() }
    }

    /// Appends the record's key and value. After an error, both hold a part of it.
    pub fn encode(
        &mut self,
        change: &Change<'_>,
        cursor: &str,
        topic: &str,
        shared_topic: bool,
        key: &mut Vec<u8>,
        value: &mut Vec<u8>,
    ) -> Result<(), Problem> {
        let closing: &[u8] = if self.with_schema { b"}" } else { b"" };
        let mut write = || {
            let template = self.template(change, topic, shared_topic)?;
            key.extend_from_slice(&template.key_opening);
            template.key.write(Some(change.row.key), key)?;
            key.extend_from_slice(closing);

            value.extend_from_slice(&template.value_opening);
            value.extend_from_slice(br#"{"before":"#);
            match (change.before, change.row.op) {
                (None, Op::Delete) => template.row.write_key_only(change.row.key, value)?,
                (before, _) => template.row.write(before, value)?,
            }
            value.extend_from_slice(br#","after":"#);
            template.row.write(change.row.after, value)?;
            template.source.write_rest(change, cursor, value)?;
            value.extend_from_slice(closing);
            Ok(())
        };
        write().map_err(|fault| explain(fault, change))
    }

    fn template(
        &mut self,
        change: &Change<'_>,
        topic: &str,
        shared_topic: bool,
    ) -> Result<&Template, Fault> {
        if self.templates.len() > MAX_TEMPLATES {
            self.templates.clear();
        }
        let new =
            || Template::new(self.with_schema, &self.subscription, change, topic, shared_topic);
        Ok(match self.templates.entry(change.table.id) {
            Entry::Occupied(entry) if entry.get().fits(change, topic) => entry.into_mut(),
            entry => entry.insert_entry(new()?).into_mut(),
        })
    }
}

impl Template {
    fn new(
        with_schema: bool,
        subscription: &str,
        change: &Change<'_>,
        topic: &str,
        shared_topic: bool,
    ) -> Result<Self, Fault> {
        let (table, schema_version) = (change.table.name(), change.row.schema_version);
        let schema = change.table.schema_at(schema_version).ok_or(Fault::Damaged)?;
        let key = Layout::of_key(schema, shared_topic.then_some(table), with_schema)?;
        let row = Layout::of_row(schema, change.columns, with_schema)?;
        let (mut key_opening, mut value_opening) = (Vec::new(), Vec::new());
        if with_schema {
            let prefix = match shared_topic {
                true => connect::legal_name(&format!("{topic}.{table}")),
                false => connect::legal_name(topic),
            };
            key_opening = opening(&key.schema().named(format!("{prefix}.Key")))?;
            value_opening = opening(&envelope::schema(&prefix, row.schema()))?;
        }
        Ok(Self {
            schema_version,
            columns: change.columns.map(<[String]>::to_vec),
            topic: topic.to_owned(),
            key,
            row,
            key_opening,
            value_opening,
            source: Source::new(subscription, table),
        })
    }

    fn fits(&self, change: &Change<'_>, topic: &str) -> bool {
        self.schema_version == change.row.schema_version
            && self.topic == topic
            && self.columns.as_deref() == change.columns
    }
}

fn opening(schema: &ConnectSchema) -> Result<Vec<u8>, Fault> {
    Ok(format!(r#"{{"schema":{},"payload":"#, serde_json::to_string(schema)?).into_bytes())
}

#[cold]
fn explain(fault: Fault, change: &Change<'_>) -> Problem {
    let (position, table) = (change.position, change.table.name());
    let what = format!("the {} of {table} at position {position}", change.row.op);
    let problem = match fault {
        Fault::TooManyZeros => Problem::too_large(format!(
            "{what} has numbers that take more than {} zeros to write without exponents; use the \
             format `debezium`, leave the column out, or seek past the change",
            shape::MAX_ZEROS
        )),
        Fault::Damaged => Problem::conflict(format!(
            "{what} does not fit the table's columns, so the store is damaged; seek past the change"
        )),
    };
    problem.at_position(position)
}
