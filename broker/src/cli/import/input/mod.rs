//! The one place that reads a user's file: bytes become text, and text becomes records.

mod json;
mod source;
mod table;
mod text;

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};
use encoding_rs::Encoding;

use self::json::Json;
pub use self::json::fields as json_fields;
pub use self::source::{Source, Stream};
pub use self::table::Table;
use self::text::Text;
use crate::cli::sheet::Format;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, clap::Args)]
#[group(id = "input")]
#[command(next_help_heading = "How the file is read")]
pub struct Options {
    /// The file's format [default: told from its content and name]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// The format that the file's name suggests.
    #[arg(skip)]
    pub named_format: Option<Format>,
    /// How much is read at once. The header must lie within the first such chunk.
    #[arg(skip = CHUNK_BYTES)]
    pub chunk_bytes: usize,
    /// The character between fields, or `tab` [default: told from the header]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The encoding of a file without a byte-order mark, such as windows-1251
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// A cell that means null, such as NULL or n/a; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// Keep spaces around cells, an apostrophe before a formula, and a last row of totals
    #[arg(long)]
    verbatim: bool,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("give a name such as utf-8, utf-16le, windows-1252, iso-8859-2, gbk or shift_jis")
}

/// Where a record begins.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub line: u64,
    /// Its number, where records may share a line.
    pub item: Option<u64>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}", self.line)?;
        self.item.map_or(Ok(()), |item| write!(f, " (item {item})"))
    }
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// A cell that holds nothing.
    Blank,
    /// A cell's text, and the same with the spaces or the apostrophe that were taken off.
    Text { text: &'a str, written: &'a str },
    /// Well-formed JSON.
    Json(&'a str),
}

pub type Field<'a> = (Cow<'a, str>, Value<'a>);

pub struct Record<'a> {
    pub place: Place,
    /// As it was written, less the line end.
    pub raw: &'a str,
    /// Or why it has none. The records after it can still be read.
    pub fields: Result<Vec<Field<'a>>, String>,
}

enum Parser {
    Table(Box<Table>),
    Json(Json),
}

pub struct Records {
    text: Text,
    parser: Parser,
    /// The length of the record that was last given.
    given: usize,
}

impl Records {
    /// `expected` are names that a header would have.
    pub fn open(stream: Stream, options: &Options, expected: &[String]) -> Result<Self> {
        let mut text = Text::new(stream, options.encoding, options.chunk_bytes);
        text.look_ahead();
        ensure!(
            !text.rest().chars().take_while(|c| !matches!(c, '\r' | '\n')).any(|c| c == '\0'),
            "line 1 has zero bytes; if the file is UTF-16 without a byte-order mark, give \
             --encoding utf-16le or utf-16be, and else save it as UTF-8"
        );
        let is_json = match options.format {
            Some(format) => format.is_json(),
            None => options.named_format.is_some_and(Format::is_json) || json::is_json(text.rest()),
        };
        let parser = if is_json || (text.is_ended() && text.rest().trim().is_empty()) {
            Parser::Json(Json::new())
        } else {
            Parser::Table(Box::new(Table::open(&mut text, options, expected)?))
        };
        Ok(Self { text, parser, given: 0 })
    }

    /// The layout, unless the file is JSON.
    pub fn table(&self) -> Option<&Table> {
        match &self.parser {
            Parser::Table(table) => Some(table),
            Parser::Json(_) => None,
        }
    }

    /// Given once, when the file turns out not to be Unicode.
    pub fn take_warning(&mut self) -> Option<String> {
        self.text.warning.take()
    }

    /// After an error nothing more can be read.
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.text.advance(std::mem::take(&mut self.given));
        let record = match &mut self.parser {
            Parser::Table(table) => table.next(&mut self.text)?,
            Parser::Json(json) => json.next(&mut self.text)?,
        };
        self.given = record.as_ref().map_or(0, |record| record.raw.len());
        Ok(record)
    }
}

/// The form in which `Order ID`, `order_id` and `orderId` are one name.
pub fn loose(name: &str) -> String {
    let letters: String = name.chars().filter(|c| c.is_alphanumeric()).collect();
    if letters.is_empty() { name.to_owned() } else { letters.to_lowercase() }
}

/// The start of a value, in quotes, for a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The text of a JSON string.
pub fn json_string(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str(json).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}
