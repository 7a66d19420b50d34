//! From PostgreSQL's text for a value to JSON. The snapshot and the stream both come through here.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use erstwhile_engine::Type;

/// How values of a type are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Boolean,
    Integer,
    Long,
    Float,
    Double,
    Number,
    Binary,
    Date,
    Timestamp,
    Json,
    Text,
}

/// How the values of a column are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Scalar(Scalar),
    /// With the byte that separates its elements.
    Array(Scalar, u8),
}

impl Scalar {
    /// The oids of built-in types never change.
    pub fn of(oid: u32) -> Self {
        match oid {
            16 => Self::Boolean,
            17 => Self::Binary,
            20 | 26 => Self::Long,
            21 | 23 => Self::Integer,
            114 | 3802 => Self::Json,
            700 => Self::Float,
            701 => Self::Double,
            1082 => Self::Date,
            1114 | 1184 => Self::Timestamp,
            1700 => Self::Number,
            _ => Self::Text,
        }
    }

    /// Appends `text`, and tells whether the usual type holds it. If not, it is a string.
    fn write(self, out: &mut Vec<u8>, text: &str) -> bool {
        let bytes = text.as_bytes();
        let is_finite = || bytes.last().is_some_and(u8::is_ascii_digit);
        match self {
            Self::Boolean => out.extend_from_slice(if text == "t" { b"true" } else { b"false" }),
            Self::Integer | Self::Long | Self::Json => out.extend_from_slice(bytes),
            Self::Float | Self::Double | Self::Number if is_finite() => {
                out.extend_from_slice(bytes)
            }
            Self::Float | Self::Double | Self::Text => string(out, text),
            Self::Date if bytes.len() == "2026-12-25".len() => string(out, text),
            Self::Binary => binary(out, bytes),
            Self::Timestamp if timestamp(out, text) => {}
            Self::Number | Self::Date | Self::Timestamp => {
                string(out, text);
                return false;
            }
        }
        true
    }
}

impl Form {
    /// The type of a column whose values are all usual.
    pub fn usual_type(self) -> Type {
        match self {
            Self::Scalar(Scalar::Boolean) => Type::Boolean,
            Self::Scalar(Scalar::Integer) => Type::Integer,
            Self::Scalar(Scalar::Long) => Type::Long,
            Self::Scalar(Scalar::Float) => Type::Float,
            Self::Scalar(Scalar::Double) => Type::Double,
            Self::Scalar(Scalar::Number) => Type::Number,
            Self::Scalar(Scalar::Binary) => Type::Binary(None),
            Self::Scalar(Scalar::Date) => Type::Date,
            Self::Scalar(Scalar::Timestamp) => Type::Timestamp(6),
            Self::Scalar(Scalar::Text) => Type::String,
            // An array of any type may hold nulls, and have any number of dimensions.
            Self::Scalar(Scalar::Json) | Self::Array(..) => Type::Json,
        }
    }

    /// The type that also holds `NaN`, `infinity` and years outside 1 to 9999, if the usual one
    /// does not. Usual values are spelled the same in both.
    pub fn wide_type(self) -> Option<Type> {
        match self {
            Self::Scalar(Scalar::Number) => Some(Type::Json),
            Self::Scalar(Scalar::Date | Scalar::Timestamp) => Some(Type::String),
            _ => None,
        }
    }

    /// The condition under which the SQL expression `value` needs the wide type.
    pub fn is_unusual_sql(self, value: &str) -> String {
        match self {
            Self::Scalar(Scalar::Number) => {
                format!("scale({value}) IS NULL AND {value} IS NOT NULL")
            }
            _ => format!("{value} < '0001-01-01' OR {value} >= '10000-01-01'"),
        }
    }

    /// Appends `text` as JSON, and tells whether [`Self::usual_type`] holds it.
    pub fn write(self, out: &mut Vec<u8>, text: &str) -> bool {
        match self {
            Self::Scalar(scalar) => scalar.write(out, text),
            Self::Array(element, separator) if text.starts_with('{') => {
                array(out, element, char::from(separator), text);
                true
            }
            // It begins with its bounds, which a JSON array would lose.
            Self::Array(..) => Scalar::Text.write(out, text),
        }
    }
}

pub fn string(out: &mut Vec<u8>, text: &str) {
    // A fold has no early exit, so it compiles to vector instructions.
    let has_escape =
        text.bytes().fold(false, |any, b| any | (b < 0x20) | (b == b'"') | (b == b'\\'));
    if has_escape {
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(out, text);
    } else {
        quoted(out, text.as_bytes());
    }
}

fn quoted(out: &mut Vec<u8>, plain: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(plain);
    out.push(b'"');
}

/// From `\x` and lower-case hex.
fn binary(out: &mut Vec<u8>, hex: &[u8]) {
    let nibble = |digit: u8| ((digit & 0xf) + 9 * (digit >> 6)) & 0xf;
    let pairs = hex.as_chunks().0.iter().skip(1);
    let bytes: Vec<_> = pairs.map(|&[high, low]| (nibble(high) << 4) | nibble(low)).collect();
    quoted(out, BASE64.encode(bytes).as_bytes());
}

/// From `2026-12-25 09:00:00.5+00`, where the decimals and the zone may be missing.
fn timestamp(out: &mut Vec<u8>, text: &str) -> bool {
    let given = text.strip_suffix("+00").unwrap_or(text).as_bytes();
    let mut canonical = *b"0000-00-00T00:00:00.000000Z";
    let is_usual = (19..=26).contains(&given.len()) && given[4] == b'-' && !text.ends_with("BC");
    if is_usual {
        canonical[..given.len()].copy_from_slice(given);
        canonical[10] = b'T';
        quoted(out, &canonical);
    }
    is_usual
}

/// From `{{1,NULL},{"a \"b\"",c}}`.
fn array(out: &mut Vec<u8>, element: Scalar, separator: char, text: &str) {
    let (mut rest, mut unescaped) = (text.chars(), String::new());
    loop {
        let here = rest.as_str();
        match rest.next() {
            None => return,
            Some('{') => out.push(b'['),
            Some('}') => out.push(b']'),
            Some(next) if next == separator => out.push(b','),
            Some('"') => {
                unescaped.clear();
                while let Some(next) = rest.next().filter(|next| *next != '"') {
                    unescaped.extend(if next == '\\' { rest.next() } else { Some(next) });
                }
                element.write(out, &unescaped);
            }
            Some(_) => {
                let (bare, after) =
                    here.split_at(here.find([separator, '}']).unwrap_or(here.len()));
                rest = after.chars();
                if bare == "NULL" {
                    out.extend_from_slice(b"null");
                } else {
                    element.write(out, bare);
                }
            }
        }
    }
}
