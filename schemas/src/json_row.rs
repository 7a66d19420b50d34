//! An untyped row.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// A JSON object kept as its text, so that numbers keep every digit and fields keep their order.
///
/// ```
/// let row: erstwhile_schemas::Row = serde_json::from_str(r#"{"id":7,"price":7.90}"#)?;
/// assert_eq!(row.get::<u64>("id")?, 7);
/// assert_eq!(row.field("price"), Some("7.90"));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Row(Box<RawValue>);

impl Row {
    /// The row that `value` serializes to, which must be an object.
    pub fn new(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        Self::from_raw(serde_json::value::to_raw_value(value)?)
    }

    fn from_raw<E: de::Error>(raw: Box<RawValue>) -> Result<Self, E> {
        if raw.get().starts_with('{') {
            Ok(Self(raw))
        } else {
            Err(E::custom("expected a JSON object"))
        }
    }

    /// The whole row as JSON text.
    pub fn as_json(&self) -> &str {
        self.0.get()
    }

    /// The whole row as a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_json())
    }

    /// Each field's name and JSON text, in order.
    pub fn fields(&self) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
        members_of(self.as_json()).into_iter()
    }

    /// The JSON text of the field with exactly this name.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields().find(|field| field.0 == name).map(|field| field.1)
    }

    /// One field as a `T`. A missing field reads as null.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> serde_json::Result<T> {
        serde_json::from_str(self.field(name).unwrap_or("null"))
    }
}

/// The members of `json`, which is known to be an object.
pub fn members_of(json: &str) -> Vec<(Cow<'_, str>, &str)> {
    serde_json::Deserializer::from_str(json).deserialize_map(Fields).unwrap_or_default()
}

struct Fields;

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Fields {
    type Value = Vec<(Cow<'de, str>, &'de str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((Name(name), value)) = map.next_entry::<Name<'de>, &RawValue>()? {
            fields.push((name, value.get()));
        }
        Ok(fields)
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(Deserialize::deserialize(deserializer)?)
    }
}

/// Rows are equal when their text is. The broker writes each row in one way.
impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.as_json() == other.as_json()
    }
}

impl Eq for Row {}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_json())
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_json())
    }
}

crate::describe!(Row, {"description": "Column names and their values.", "type": "object"});
