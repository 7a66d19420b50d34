//! How a stored value becomes Debezium's.

use std::borrow::Cow;
use std::fmt;

use erstwhile_engine::{Field, Moment, Type};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::decimal;
use super::time::{Unit, unix_micros, write_odd};

/// How many zeros one row may gain when its exponents are written out. Six bytes can ask for ten
/// thousand, so the limit on a row's size is no bound on this.
pub(super) const MAX_ZEROS: usize = 8 << 20;

/// Why a change cannot be written.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    TooManyZeros,
    /// What is stored is not a value of its type.
    Damaged,
}

impl From<serde_json::Error> for Fault {
    fn from(_: serde_json::Error) -> Self {
        Self::Damaged
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Shape {
    /// As it is stored.
    Same,
    /// A float for Connect's converter, which would read the stored `"NaN"` and `"Infinity"` as 0.
    Float,
    ScaledDecimal,
    PlainDecimal,
    Days,
    Millis,
    Micros,
    /// A date that stays text.
    DateText,
    /// A source's number, date or time, which may be an odd value.
    OrOdd(Box<Self>),
    /// JSON, held in a string.
    JsonText,
    Array(Box<Self>),
    Map(Box<Self>),
    Record(Vec<Self>),
}

impl Shape {
    pub fn of_column(column: &Field, with_schema: bool) -> Self {
        let usual = match (&column.ty, Self::of(&column.ty, with_schema)) {
            (_, shape) if column.source_type.is_none() => return shape,
            (Type::Date, Self::Same) => Self::DateText,
            (Type::Number | Type::Date | Type::Timestamp(_), shape) => shape,
            (_, shape) => return shape,
        };
        Self::OrOdd(Box::new(usual))
    }

    pub fn of(ty: &Type, with_schema: bool) -> Self {
        let around =
            |element, container: fn(Box<Self>) -> Self| match Self::of(element, with_schema) {
                Self::Same => Self::Same,
                element => container(Box::new(element)),
            };
        match (ty, with_schema) {
            (Type::Float | Type::Double, true) => Self::Float,
            (Type::Number, true) => Self::ScaledDecimal,
            (Type::Number, false) => Self::PlainDecimal,
            (Type::Date, true) => Self::Days,
            // Finer ones stay text, since 64 bits of nanoseconds hold only the years 1677 to 2262.
            (Type::Timestamp(0..=3), true) => Self::Millis,
            (Type::Timestamp(4..=6), true) => Self::Micros,
            (Type::Json, _) => Self::JsonText,
            (Type::Array(element), _) => around(element, Self::Array),
            (Type::Map(element), _) => around(element, Self::Map),
            (Type::Record(fields), _) => {
                let shapes: Vec<_> = fields.iter().map(|f| Self::of(&f.ty, with_schema)).collect();
                if shapes.iter().all(|s| *s == Self::Same) {
                    Self::Same
                } else {
                    Self::Record(shapes)
                }
            }
            _ => Self::Same,
        }
    }

    /// Appends `json`, a stored value of the type that this is the shape of.
    pub fn write(&self, json: &str, out: &mut Out<'_>) -> Result<(), Fault> {
        match (self, json) {
            (Self::Float, r#""NaN""#) => _ = out.text("null"),
            // These overflow to the infinities. No number reads as NaN.
            (Self::Float, r#""Infinity""#) => _ = out.text("1e999"),
            (Self::Float, r#""-Infinity""#) => _ = out.text("-1e999"),
            (Self::Same | Self::Float | Self::DateText, _) | (_, "null") => _ = out.text(json),
            (Self::ScaledDecimal, _) => decimal::write_scaled(json, out)?,
            (Self::PlainDecimal, _) => decimal::write_plain(json, out)?,
            (Self::Days, _) => _ = out.number(unix_micros(json)? / 86_400_000_000),
            (Self::Millis, _) => _ = out.number(unix_micros(json)? / 1_000),
            (Self::Micros, _) => _ = out.number(unix_micros(json)?),
            (Self::OrOdd(usual), _) => usual.write_or_odd(json, out)?,
            (Self::JsonText, _) => _ = out.string(json)?,
            (Self::Array(element), _) => {
                out.text("[");
                for value in serde_json::from_str::<Vec<&RawValue>>(json)? {
                    element.write(value.get(), out.separate())?;
                }
                out.text("]");
            }
            (Self::Map(element), _) => out.object(json, std::iter::repeat(&**element))?,
            (Self::Record(fields), _) => out.object(json, fields.iter())?,
        }
        Ok(())
    }

    fn write_or_odd(&self, json: &str, out: &mut Out<'_>) -> Result<(), Fault> {
        let Some(text) = json.strip_prefix('"').and_then(|json| json.strip_suffix('"')) else {
            return self.write(json, out);
        };
        let unit = match self {
            // No decimal stands for NaN or an infinity.
            Self::ScaledDecimal | Self::PlainDecimal => return self.write("null", out),
            Self::Days => Unit::Days,
            Self::Millis => Unit::Millis,
            Self::Micros => Unit::Micros,
            Self::DateText => Unit::DateText,
            _ => Unit::TimestampText,
        };
        match Moment::odd(text) {
            Some(moment) => write_odd(moment, unit, out),
            None => self.write(json, out)?,
        }
        Ok(())
    }
}

/// JSON that is being written.
pub(super) struct Out<'a> {
    bytes: &'a mut Vec<u8>,
    zeros_left: usize,
}

impl<'a> Out<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, zeros_left: MAX_ZEROS }
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.bytes.extend_from_slice(text.as_bytes());
        self
    }

    pub fn number(&mut self, number: i64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    pub fn string(&mut self, text: &str) -> Result<&mut Self, Fault> {
        serde_json::to_writer(&mut *self.bytes, text)?;
        Ok(self)
    }

    pub fn zeros(&mut self, count: usize) -> Result<&mut Self, Fault> {
        self.zeros_left = self.zeros_left.checked_sub(count).ok_or(Fault::TooManyZeros)?;
        self.bytes.resize(self.bytes.len() + count, b'0');
        Ok(self)
    }

    /// Begins an element or a member, with a comma unless it is the first.
    pub fn separate(&mut self) -> &mut Self {
        if matches!(self.bytes.last(), Some(b'[' | b'{')) { self } else { self.text(",") }
    }

    fn object<'s>(
        &mut self,
        json: &str,
        shapes: impl Iterator<Item = &'s Shape>,
    ) -> Result<(), Fault> {
        self.text("{");
        for ((name, value), shape) in members(json)?.into_iter().zip(shapes) {
            shape.write(value, self.separate().string(&name)?.text(":"))?;
        }
        self.text("}");
        Ok(())
    }
}

/// A name, and the JSON text of its value.
pub(super) type Member<'a> = (Cow<'a, str>, &'a str);

/// An object's members, in order.
pub(super) fn members(json: &str) -> Result<Vec<Member<'_>>, Fault> {
    struct Members;

    #[derive(Deserialize)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<Member<'de>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((Name(name), value)) = map.next_entry::<Name<'de>, &RawValue>()? {
                members.push((name, value.get()));
            }
            Ok(members)
        }
    }

    Ok(serde_json::Deserializer::from_str(json).deserialize_map(Members)?)
}
