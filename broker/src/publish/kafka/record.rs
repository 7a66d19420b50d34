//! Writes a change as a record's key and value, in its subscription's format.

use erstwhile_schemas::Format;

use super::debezium::Encoder;
use crate::Result;
use crate::feed::{Change, Renderer};
use crate::store::{KafkaRecord, Store, SubscriptionRecord};

pub struct RecordWriter {
    renderer: Renderer,
    debezium: Option<Encoder>,
    /// Tables share a topic, so the table is part of the key.
    shared_topic: bool,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl RecordWriter {
    pub fn new(store: &Store, record: &SubscriptionRecord, kafka: &KafkaRecord) -> Self {
        let with_schema = kafka.format == Format::Debezium;
        Self {
            renderer: Renderer::new(store, record.generation),
            debezium: kafka.format.is_debezium().then(|| Encoder::new(with_schema, &record.name)),
            shared_topic: !kafka.topic.contains("{table}"),
            key: Vec::new(),
            value: Vec::new(),
        }
    }

    /// The cursor of the last change written.
    pub fn cursor(&self) -> &str {
        self.renderer.cursor()
    }

    pub fn write(&mut self, change: &Change<'_>, topic: &str) -> Result<()> {
        self.key.clear();
        self.value.clear();
        if let Some(encoder) = &mut self.debezium {
            self.renderer.set_cursor(change);
            let cursor = self.renderer.cursor();
            return encoder.encode(
                change,
                cursor,
                topic,
                self.shared_topic,
                &mut self.key,
                &mut self.value,
            );
        }
        if self.shared_topic {
            let table = change.table.name().as_bytes();
            let parts = [br#"{"table":""#, table, br#"","key":"#, change.row.key, b"}"];
            parts.iter().for_each(|part| self.key.extend(*part));
        } else {
            self.key.extend(change.row.key);
        }
        self.renderer.write(change, &mut self.value);
        Ok(())
    }
}
