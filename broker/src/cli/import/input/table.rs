//! CSV and TSV: finding the header and the separator, and cutting rows into cells.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, bail};
use csv_core::{ReadFieldResult, ReaderBuilder};

use super::text::Text;
use super::{Field, Options, Place, Record, Value, loose};
use crate::cli::sheet::{self, Format};

/// How many rows may stand above the header.
const PREAMBLE_ROWS: usize = 50;

struct Cell {
    text: Range<usize>,
    /// With the spaces around it, unless it is quoted.
    written: Range<usize>,
    is_quoted: bool,
}

/// Cuts one row. It goes field by field, since the parser tells neither which fields were quoted
/// nor which quotes were misplaced.
struct Splitter {
    separator: u8,
    verbatim: bool,
    quoted: csv_core::Reader,
    bare: csv_core::Reader,
    field: Vec<u8>,
    texts: String,
    cells: Vec<Cell>,
}

enum Split {
    /// With its length, less the line end.
    Row(usize),
    Misquoted,
    Incomplete,
}

impl Splitter {
    fn new(separator: u8, verbatim: bool) -> Self {
        Self {
            separator,
            verbatim,
            quoted: ReaderBuilder::new().delimiter(separator).build(),
            bare: ReaderBuilder::new().delimiter(separator).quoting(false).build(),
            field: vec![0; 4096],
            texts: String::new(),
            cells: Vec::new(),
        }
    }

    /// The length of the row that `text` begins with, and whether its quotes are in order.
    fn row(&mut self, text: &str, is_ended: bool) -> Option<(usize, bool)> {
        match self.split(text, is_ended, true) {
            Split::Row(length) => Some((length, true)),
            Split::Incomplete => None,
            // A stray quote must not take the following rows with it. Many writers of TSV have
            // no quoting, so there it is text.
            Split::Misquoted => match self.split(text, is_ended, false) {
                Split::Row(length) => Some((length, self.separator == b'\t')),
                _ => None,
            },
        }
    }

    fn split(&mut self, text: &str, is_ended: bool, has_quotes: bool) -> Split {
        let parser = if has_quotes { &mut self.quoted } else { &mut self.bare };
        parser.reset();
        self.texts.clear();
        self.cells.clear();
        let mut at = 0;
        loop {
            let padded = at;
            if !self.verbatim && self.separator != b' ' {
                at += text[at..].bytes().take_while(|byte| *byte == b' ').count();
            }
            let (start, mut written) = (at, 0);
            let (end, is_last) = loop {
                let input = &text.as_bytes()[at..];
                if input.is_empty() && !is_ended {
                    return Split::Incomplete;
                }
                let (result, read, wrote) = parser.read_field(input, &mut self.field[written..]);
                (at, written) = (at + read, written + wrote);
                match result {
                    ReadFieldResult::InputEmpty => {}
                    ReadFieldResult::OutputFull => self.field.resize(self.field.len() * 2, 0),
                    ReadFieldResult::Field { record_end } => {
                        break (at - usize::from(read > 0), record_end);
                    }
                    ReadFieldResult::End => break (at, true),
                }
            };
            let (raw, from) = (&text[start..end], self.texts.len());
            let is_quoted = has_quotes && raw.starts_with('"');
            let kept = if is_quoted {
                let closed = raw.trim_end_matches(' ');
                let inner = &self.field[..written.saturating_sub(raw.len() - closed.len())];
                let doubled = memchr::memchr_iter(b'"', inner).count();
                if !closed.ends_with('"') || closed.len() != inner.len() + doubled + 2 {
                    return Split::Misquoted;
                }
                self.texts.push_str(&String::from_utf8_lossy(inner));
                from..self.texts.len()
            } else {
                self.texts.push_str(&text[padded..end]);
                let cell = &self.texts[from..];
                let lead = from + cell.len() - cell.trim_start().len();
                if self.verbatim { from..self.texts.len() } else { lead..lead + cell.trim().len() }
            };
            // The cells past any table's width need only be known to be there.
            if self.cells.len() < sheet::MAX_COLUMNS || !kept.is_empty() {
                self.cells.truncate(sheet::MAX_COLUMNS);
                self.cells.push(Cell { text: kept, written: from..self.texts.len(), is_quoted });
            }
            if is_last {
                return Split::Row(end);
            }
        }
    }

    fn text(&self, cell: &Cell) -> &str {
        let text = &self.texts[cell.text.clone()];
        if self.verbatim { text } else { sheet::unguard(text) }
    }

    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| self.text(cell)).filter(|text| !text.is_empty())
    }
}

/// The length of the blank lines and stray byte-order marks that `text` begins with.
fn blank_lines(text: &str) -> usize {
    let blank = text.len() - text.trim_start_matches([' ', '\r', '\n', '\u{feff}']).len();
    text[..blank].trim_end_matches(' ').len()
}

pub struct Table {
    splitter: Splitter,
    /// Empty for a column without a name.
    pub names: Vec<String>,
    /// As it was written.
    pub header: String,
    /// The header's line, if rows stand above it.
    pub below_preamble: Option<u64>,
    /// Then `""` is how the file writes a null.
    quotes_everything: bool,
    nulls: Vec<String>,
    has_seen_total: bool,
}

impl Table {
    /// Passes the header: the row that, under some separator, has the most of the `expected` names.
    pub fn open(text: &mut Text, options: &Options, expected: &[String]) -> Result<Self> {
        let known: HashSet<_> = expected.iter().map(|name| loose(name)).collect();
        let separators = match (options.delimiter, options.format.or(options.named_format)) {
            (Some(separator), _) => vec![separator],
            (None, Some(Format::Tsv)) => b"\t,;|".to_vec(),
            (None, _) => b",;\t|".to_vec(),
        };
        let mut best = None;
        let mut best_score = (0, usize::MAX);
        for separator in separators {
            let (mut splitter, mut at) = (Splitter::new(separator, options.verbatim), 0);
            for above in 0..=PREAMBLE_ROWS {
                at += blank_lines(&text.rest()[at..]);
                let Some((length, _)) = splitter.row(&text.rest()[at..], text.is_ended()) else {
                    break;
                };
                let names: HashSet<_> = splitter.filled().map(loose).collect();
                // A title that happens to be a column's name stands alone on its row.
                let score = (names.intersection(&known).count(), splitter.filled().take(2).count());
                if score > best_score {
                    (best_score, best) = (score, Some((separator, at, above)));
                }
                at += length;
            }
        }
        let Some((separator, at, above)) = best else {
            text.check()?;
            bail!(
                "no header was found: none of the first {PREAMBLE_ROWS} rows has a cell such as \
                 {:?}; add a row of column names, or give --delimiter or --format",
                expected.first().map_or("", String::as_str)
            );
        };
        text.advance(at);
        let mut splitter = Splitter::new(separator, options.verbatim);
        let (length, _) = splitter.row(text.rest(), text.is_ended()).unwrap_or_default();
        let mut names: Vec<_> =
            splitter.cells.iter().map(|c| splitter.text(c).to_owned()).collect();
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        let table = Self {
            quotes_everything: splitter.cells.iter().all(|cell| cell.is_quoted)
                && names.iter().any(|name| !sheet::needs_quotes(name)),
            header: text.rest()[..length].to_owned(),
            below_preamble: (above > 0).then_some(text.line()),
            nulls: options.null.clone(),
            has_seen_total: options.verbatim,
            names,
            splitter,
        };
        text.advance(length);
        Ok(table)
    }

    pub fn separator(&self) -> u8 {
        self.splitter.separator
    }

    fn value(&self, cell: &Cell) -> Value<'_> {
        let text = self.splitter.text(cell);
        let is_literal = cell.is_quoted && !self.quotes_everything;
        if !is_literal && (text.is_empty() || self.nulls.iter().any(|null| null == text)) {
            Value::Blank
        } else {
            Value::Text { text, written: &self.splitter.texts[cell.written.clone()] }
        }
    }

    /// The next row that holds anything. The caller passes its `raw` text.
    pub fn next<'a>(&'a mut self, text: &'a mut Text) -> Result<Option<Record<'a>>> {
        let (length, is_well_quoted) = loop {
            text.advance(blank_lines(text.rest()));
            if text.is_ended() && text.rest().trim_start_matches(' ').is_empty() {
                return Ok(None);
            }
            let is_blank =
                |cell: &Cell| cell.text.is_empty() && (self.quotes_everything || !cell.is_quoted);
            match self.splitter.row(text.rest(), text.is_ended()) {
                None => text.widen()?,
                Some((length, _)) if self.splitter.cells.iter().all(is_blank) => {
                    text.advance(length)
                }
                // The end of a code fence, whose start stood above the header.
                Some((3, _)) if self.below_preamble.is_some() && text.rest().starts_with("```") => {
                    text.advance(3)
                }
                Some(row) => break row,
            }
        };
        let fields = if !is_well_quoted {
            Err("a field opens a quote and does not end with one; close it, and double each quote \
                 inside it"
                .to_owned())
        } else if self.is_total(text, length) {
            Err("this last row looks like a row of totals; delete it, or give --verbatim if it is \
                 data"
                .to_owned())
        } else {
            self.fields()
        };
        let place = Place { line: text.line(), item: None };
        Ok(Some(Record { place, raw: &text.rest()[..length], fields }))
    }

    fn is_total(&mut self, text: &mut Text, length: usize) -> bool {
        let is_labelled = self.splitter.cells.first().is_some_and(|cell| {
            (self.quotes_everything || !cell.is_quoted) && sheet::is_total(self.splitter.text(cell))
        });
        if !is_labelled || std::mem::replace(&mut self.has_seen_total, true) {
            return false;
        }
        text.look_ahead();
        let is_filler = |byte: u8| byte.is_ascii_whitespace() || byte == self.separator();
        text.is_ended() && text.rest()[length..].bytes().all(is_filler)
    }

    fn fields(&self) -> Result<Vec<Field<'_>>, String> {
        let (cells, width) = (&self.splitter.cells, self.names.len());
        if cells.len() < width || cells[width..].iter().any(|cell| !cell.text.is_empty()) {
            let remedy = match self.names.get(cells.len()) {
                Some(name) => format!("it ends before {name:?}"),
                None => "put quotes around a value that holds the separator".to_owned(),
            };
            return Err(format!(
                "the header has {width} fields, and this row {}; {remedy}",
                cells.len()
            ));
        }
        let named = self.names.iter().zip(cells);
        Ok(named.map(|(name, cell)| (name.into(), self.value(cell))).collect())
    }
}
