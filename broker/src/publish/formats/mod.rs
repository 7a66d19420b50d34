//! How a change is written as a record's key and value. A format knows nothing of what carries its
//! records. To add one, implement [`Encoder`] and name it in [`encoder`].

mod debezium;
mod json;

use erstwhile_schemas::Format;

use self::debezium::DebeziumEncoder;
use self::json::JsonEncoder;
use crate::Result;
use crate::feed::{Change, Renderer};

/// Writes the records of one subscription. After an error, `out` may hold a part of one.
pub trait Encoder {
    /// Appends the key. Its bytes depend only on the topic, the table's name, and the names, types
    /// and values of the key's columns.
    fn write_key(&mut self, change: &Change<'_>, topic: &str, out: &mut Vec<u8>) -> Result<()>;

    /// Appends the value, and gives the change's cursor.
    fn write_value(&mut self, change: &Change<'_>, topic: &str, out: &mut Vec<u8>) -> Result<&str>;
}

/// With `shared_topic`, each key names its table.
pub fn encoder(
    format: Format,
    subscription: &str,
    shared_topic: bool,
    renderer: Renderer,
) -> Box<dyn Encoder> {
    if format.is_debezium() {
        let with_schema = format == Format::Debezium;
        Box::new(DebeziumEncoder::new(with_schema, subscription, shared_topic, renderer))
    } else {
        Box::new(JsonEncoder { shared_topic, renderer })
    }
}
