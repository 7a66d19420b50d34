//! Kafka Connect's schemas, as its `JsonConverter` writes them.

use erstwhile_engine::{Field, Type};
use serde::Serialize;

use super::shape::Shape;

/// The members are in the converter's own order, so that a key which Connect reads and writes
/// again has the same bytes, and so the same partition.
///
/// There is no `default`: the converter would put it in the place of every null.
#[derive(Clone, Default, Serialize)]
pub(super) struct ConnectSchema {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<Vec<Self>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<Self>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<Box<Self>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Box<Self>>,
    optional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Parameters>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

#[derive(Clone, Serialize)]
struct Parameters {
    allowed: String,
}

impl ConnectSchema {
    pub fn plain(r#type: &'static str) -> Self {
        Self { r#type, ..Self::default() }
    }

    pub fn structure(fields: impl IntoIterator<Item = Self>) -> Self {
        Self { fields: Some(fields.into_iter().collect()), ..Self::plain("struct") }
    }

    pub fn enumeration(symbols: &[impl AsRef<str>]) -> Self {
        let escaped: Vec<_> = symbols.iter().map(|s| s.as_ref().replace(',', r"\,")).collect();
        let parameters = Some(Parameters { allowed: escaped.join(",") });
        Self { parameters, ..Self::logical("string", "io.debezium.data.Enum") }
    }

    fn logical(r#type: &'static str, name: &str) -> Self {
        Self::plain(r#type).named(name).version(1)
    }

    /// The schema of `ty`'s values, as [`Shape::of`] has them written. It is optional only where
    /// a value of the type itself can come out as null.
    pub fn of(ty: &Type) -> Self {
        let inner = |ty| Some(Box::new(Self::of(ty)));
        match ty {
            Type::Integer => Self::plain("int32"),
            Type::Long => Self::plain("int64"),
            Type::Float => Self::plain("float").optional(),
            Type::Double => Self::plain("double").optional(),
            Type::Number => {
                let parts = [Self::plain("int32").at("scale"), Self::plain("bytes").at("value")];
                Self::structure(parts).named("io.debezium.data.VariableScaleDecimal").version(1)
            }
            Type::String => Self::plain("string"),
            Type::Boolean => Self::plain("boolean"),
            Type::Binary(_) => Self::plain("bytes"),
            Type::Timestamp(_) => match Shape::of(ty, true) {
                Shape::Millis => Self::logical("int64", "io.debezium.time.Timestamp"),
                Shape::Micros => Self::logical("int64", "io.debezium.time.MicroTimestamp"),
                _ => Self::logical("string", "io.debezium.time.ZonedTimestamp"),
            },
            Type::Date => Self::logical("int32", "io.debezium.time.Date"),
            Type::Enum(symbols) => Self::enumeration(symbols),
            Type::Json => Self::logical("string", "io.debezium.data.Json").optional(),
            Type::Array(element) => Self { items: inner(element), ..Self::plain("array") },
            Type::Map(element) => {
                Self { keys: inner(&Type::String), values: inner(element), ..Self::plain("map") }
            }
            Type::Record(fields) => Self::structure(fields.iter().map(Self::of_field)),
        }
    }

    pub fn of_field(field: &Field) -> Self {
        let uuid = field.uuid.then(|| Self::logical("string", "io.debezium.data.Uuid"));
        let schema = uuid.unwrap_or_else(|| Self::of(&field.ty)).at(&field.name);
        if field.not_null { schema } else { schema.optional() }
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub fn version(self, version: u32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// As the field `name` of a struct.
    pub fn at(self, name: &str) -> Self {
        Self { field: Some(name.to_owned()), ..self }
    }
}

/// A dotted name that Avro takes too, for those who convert the records to it.
pub(super) fn legal_name(name: &str) -> String {
    let legal_part = |part: &str| {
        let part = part.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if part.starts_with(|c: char| !c.is_ascii_digit()) { part } else { format!("_{part}") }
    };
    name.split('.').map(legal_part).collect::<Vec<_>>().join(".")
}
