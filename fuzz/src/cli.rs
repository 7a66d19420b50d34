//! The importer's reader: bytes to records, and cells to numbers and dates.

#![allow(dead_code, unused_imports, reason = "the broker uses the rest")]

#[path = "../../broker/src/cli/import/input/mod.rs"]
mod input;
#[path = "../../broker/src/cli/sheet.rs"]
mod sheet;
#[path = "../../broker/src/cli/import/values/mod.rs"]
mod values;

use std::io::Cursor;
use std::sync::LazyLock;

use clap::Parser;
use jiff::fmt::temporal::Pieces;

use self::input::{Options, Records, Value};
use self::values::{Conventions, Matter, Reader, Reading, Way, time};

/// How much the reader takes in at once: little, for speed, but more than any file made of an input.
const WINDOW_BYTES: usize = 16 << 10;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

static OPTIONS: LazyLock<[Options; 4]> = LazyLock::new(|| {
    [&[][..], &["--verbatim"], &["--format", "tsv"], &["--format", "csv", "--delimiter", ","]].map(
        |flags| {
            let mut options = Flags::parse_from(["import"].iter().chain(flags)).options;
            options.chunk_bytes = WINDOW_BYTES;
            options
        },
    )
});

#[derive(Debug, PartialEq)]
struct Row {
    line: u64,
    raw: String,
    /// None if the row is bad.
    cells: Option<Vec<Option<String>>>,
}

/// The first byte picks the flags. After a `W` or an `X`, the second places the window's end.
pub fn check(input: &[u8]) {
    match input {
        [b'W', at, body @ ..] => check_window("id,a,b,c\n", *at, body, &OPTIONS[3]),
        [b'X', at, body @ ..] => check_window("[{\"id\":1},\n", *at, body, &OPTIONS[0]),
        [choice, file @ ..] => check_file(file, &OPTIONS[usize::from(choice % 4)]),
        [] => {}
    }
}

/// The rows, and whether they are all that the file has.
fn read(file: &[u8], options: &Options) -> (Vec<Row>, bool) {
    let mut rows = Vec::new();
    let stream = Box::new(Cursor::new(file.to_vec()));
    let Ok(mut records) = Records::open(stream, options, &["id".to_owned()]) else {
        return (rows, false);
    };
    loop {
        let record = match records.next() {
            Ok(Some(record)) => record,
            ended => return (rows, ended.is_ok()),
        };
        let cell = |value| match value {
            Value::Blank => None,
            Value::Text { text, written } => {
                assert!(written.contains(text), "{text:?} is no part of {written:?}");
                Some(text.to_owned())
            }
            Value::Json(json) => {
                assert_is_json(json);
                Some(json.to_owned())
            }
        };
        assert!(!record.raw.is_empty(), "the reader stands still");
        let cells = record.fields.ok().map(|all| all.iter().map(|field| cell(field.1)).collect());
        rows.push(Row { line: record.place.line, raw: record.raw.to_owned(), cells });
    }
}

fn check_file(file: &[u8], options: &Options) {
    let found = read(file, options);
    let cells = found.0.iter().flat_map(|row| &row.cells).flatten().flatten();
    cells.for_each(|cell| check_cell(cell));
    let Ok(text) = str::from_utf8(file) else { return };
    check_quoting(text);
    // A row is the file's own text, and begins on the line that it names.
    let plain = |text: &str| text.replace("\r\n", "\n").replace('\r', "\n");
    let whole = plain(text);
    let ends = whole.match_indices('\n').map(|(at, _)| at + 1);
    let starts: Vec<_> = [0].into_iter().chain(ends).collect();
    for row in &found.0 {
        let (rest, raw) = (&whole[starts[row.line as usize - 1]..], plain(&row.raw));
        assert!(rest.find(&raw).is_some_and(|at| !rest[..at].contains('\n')), "{row:?}");
    }
    // An archive begins with control characters, and is refused only as bytes.
    if !text.starts_with("PK\u{3}\u{4}") {
        let marked = format!("\u{feff}{}", text.strip_prefix('\u{feff}').unwrap_or(text));
        let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&utf16, options), found, "the encoding changes the rows");
    }
}

/// Any text comes back from a cell that is written as `export` writes it.
fn check_quoting(text: &str) {
    let guarded = if sheet::needs_guard(text) { format!("'{text}") } else { text.to_owned() };
    let cell = match sheet::needs_quotes(text) {
        true => format!("\"{}\"", guarded.replace('"', "\"\"")),
        false => guarded,
    };
    let (rows, is_whole) = read(format!("id,a\n{cell},{cell}\n").as_bytes(), &OPTIONS[0]);
    let cells: Vec<_> = rows.into_iter().map(|row| row.cells).collect();
    assert_eq!((cells, is_whole), (vec![Some(vec![Some(text.to_owned()); 2])], true));
}

/// The rows are the same when the first window ends `at` bytes into them.
fn check_window(head: &str, at: u8, body: &[u8], options: &Options) {
    if str::from_utf8(body).is_ok() {
        let padded = |spaces| [head.as_bytes(), &vec![b' '; spaces], b"\n", body].concat();
        let far = padded(WINDOW_BYTES - head.len() - 1 - usize::from(at));
        assert_eq!(read(&far, options), read(&padded(0), options));
    }
}

/// A number becomes JSON and a date RFC 3339, and either then reads as itself.
fn check_cell(text: &str) {
    let mut reader = Reader::new(&Conventions::default());
    for matter in [Matter::Number, Matter::Time] {
        let ways = match reader.read(matter, text) {
            Err(_) => continue,
            Ok(Reading::Plain) => vec![Way::First],
            Ok(Reading::Only(way)) => vec![way],
            Ok(Reading::Either) => vec![Way::First, Way::Second],
        };
        for meaning in ways.into_iter().map(|way| reader.meaning(way)) {
            if matter == Matter::Number {
                assert_is_json(meaning);
                assert!(meaning.parse::<f64>().is_ok(), "{text:?} gives {meaning:?}");
                continue;
            }
            let is_valid = time::decimals(meaning) > 9 || Pieces::parse(meaning).is_ok();
            assert!(is_valid, "{text:?} gives {meaning:?}");
            let mut again = String::new();
            assert_eq!((time::read(meaning, Way::First, &mut again), &*again), (Ok(()), meaning));
        }
    }
}

fn assert_is_json(text: &str) {
    assert!(serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok(), "{text:?}");
}
