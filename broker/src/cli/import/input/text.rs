//! Bytes in any encoding, as a moving window of text.
//!
//! - A byte-order mark or the user names the encoding. Failing that, chardetng guesses it.
//! - No byte is ever replaced. The text before a fault is given, and then the fault.
//! - The window holds about one record, and a record is bounded.

use std::io::Read;

use anyhow::{Result, bail};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::excerpt;
use super::source::Stream;

/// Twice what the largest row takes by default with every quote doubled.
const RECORD_BYTES: usize = 16 << 20;
const NAME_IT: &str = "name the encoding, as in --encoding windows-1252, windows-1250 or shift_jis";
/// A Western domain, as chardetng's hint. Without one it reads `£5` as `Ł5` and `Tromsø` as `Tromsų`.
const LOCALE: &[u8] = b"de";

enum State {
    Unopened,
    Open,
    Ended,
    Failed(String),
}

pub struct Text {
    stream: Stream,
    chunk_bytes: usize,
    /// None while all has been ASCII, which settles nothing.
    decoder: Option<Decoder>,
    /// Set when an encoding other than Unicode is guessed.
    pub warning: Option<String>,
    state: State,
    window: String,
    start: usize,
    line: u64,
    after_cr: bool,
}

impl Text {
    pub fn new(stream: Stream, named: Option<&'static Encoding>, chunk_bytes: usize) -> Self {
        Self {
            stream,
            chunk_bytes,
            decoder: named.map(Encoding::new_decoder),
            warning: None,
            state: State::Unopened,
            window: String::new(),
            start: 0,
            line: 1,
            after_cr: false,
        }
    }

    /// What has been read and not yet passed.
    pub fn rest(&self) -> &str {
        &self.window[self.start..]
    }

    /// Whether nothing follows [`Self::rest`].
    pub fn is_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// The line on which [`Self::rest`] begins.
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn advance(&mut self, bytes: usize) {
        let passed = &self.rest().as_bytes()[..bytes];
        let (ends, last) = (line_ends(passed, self.after_cr), passed.last().copied());
        self.after_cr = last.map_or(self.after_cr, |byte| byte == b'\r');
        self.line += ends;
        self.start += bytes;
    }

    /// Reads ahead, if the window is short. A fault waits until the text before it is used.
    pub fn look_ahead(&mut self) {
        if self.rest().len() < self.chunk_bytes {
            self.read(self.chunk_bytes);
        }
    }

    /// Fails if the text cannot go on past the window.
    pub fn check(&self) -> Result<()> {
        if let State::Failed(why) = &self.state {
            bail!("line {}: {why}", self.line + line_ends(self.rest().as_bytes(), self.after_cr));
        }
        Ok(())
    }

    /// Widens the window, for a record that does not end in it.
    pub fn widen(&mut self) -> Result<()> {
        self.check()?;
        if self.rest().len() > RECORD_BYTES {
            bail!(
                "line {}: the row that begins here does not end within {} MiB; look for a quote or \
                 a bracket that is never closed",
                self.line,
                RECORD_BYTES >> 20
            );
        }
        // A record is parsed afresh after each widening, so the steps grow with it.
        self.read(self.rest().len().clamp(self.chunk_bytes, RECORD_BYTES / 8));
        Ok(())
    }

    fn read(&mut self, wanted: usize) {
        if !matches!(self.state, State::Unopened | State::Open) {
            return;
        }
        self.window.drain(..self.start);
        self.start = 0;
        let mut chunk = Vec::with_capacity(wanted + 4);
        let mut outcome = self.pull(wanted, &mut chunk);
        let near_end = &chunk[chunk.len().saturating_sub(3)..];
        if self.decoder.is_none() && matches!(outcome, Ok(false)) && !near_end.is_ascii() {
            // The first character past ASCII tells the encoding, so it must be seen whole.
            outcome = self.pull(3, &mut chunk);
        }
        let decoded = self.decode(&chunk, matches!(outcome, Ok(true)));
        self.state = match (decoded, outcome) {
            (Err(why), _) => State::Failed(why),
            (_, Err(error)) => State::Failed(format!("cannot read on: {error}")),
            (_, Ok(true)) => State::Ended,
            (_, Ok(false)) => State::Open,
        };
    }

    /// Whether the stream has ended.
    fn pull(&mut self, wanted: usize, chunk: &mut Vec<u8>) -> std::io::Result<bool> {
        Ok(self.stream.by_ref().take(wanted as u64).read_to_end(chunk)? < wanted)
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) -> Result<(), String> {
        if matches!(self.state, State::Unopened) {
            check_is_text(bytes)?;
        }
        let is_guess = self.decoder.is_none();
        if is_guess && bytes.is_ascii() {
            self.window.push_str(&String::from_utf8_lossy(bytes));
            return Ok(());
        }
        let decoder = self.decoder.get_or_insert_with(|| guess(bytes, is_last).new_decoder());
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        // The decoder touches all the spare room that it is given, which a wide window has much of.
        let mut text = String::with_capacity(room.unwrap_or_default());
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
        self.window.push_str(&text);
        let name = decoder.encoding().name();
        if is_guess && decoder.encoding().output_encoding() != UTF_8 {
            let mut cells = text.split([',', ';', '\t', '|', '"', '\r', '\n']);
            self.warning = Some(format!(
                "the file is not UTF-8, and is read as {name}, which gives {}; if that is wrong, \
                 {NAME_IT}",
                excerpt(cells.find(|cell| !cell.is_ascii()).unwrap_or_default())
            ));
        }
        if result != DecoderResult::InputEmpty {
            return Err(format!(
                "the text is not {name} here, as it was taken to be; mend the line, or {NAME_IT}"
            ));
        }
        Ok(())
    }
}

/// Text that begins as UTF-8 is held to it, so that one broken byte is a fault at its line and
/// does not change the reading of all the others.
fn guess(bytes: &[u8], is_last: bool) -> &'static Encoding {
    let first = Encoding::ascii_valid_up_to(bytes);
    let run = bytes[first..].iter().position(u8::is_ascii);
    let (start, rest) = bytes.split_at(run.map_or(bytes.len(), |run| first + run + 1));
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(start, is_last && rest.is_empty());
    if detector.guess(Some(LOCALE), Utf8Detection::Allow) != UTF_8 && !rest.is_empty() {
        detector.feed(rest, is_last);
    }
    detector.guess(Some(LOCALE), Utf8Detection::Allow)
}

fn check_is_text(start: &[u8]) -> Result<(), &'static str> {
    match start {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            Err("this is a workbook or an archive, not text; save it as CSV")
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Err("this is compressed; unpack it into a pipe, and give - as the file")
        }
        _ => Ok(()),
    }
}

/// Counts LF, CRLF and a lone CR as one each.
fn line_ends(bytes: &[u8], after_cr: bool) -> u64 {
    let follows_cr = |at: usize| at.checked_sub(1).map_or(after_cr, |at| bytes[at] == b'\r');
    let ends = memchr::memchr2_iter(b'\r', b'\n', bytes);
    ends.filter(|&at| bytes[at] == b'\r' || !follows_cr(at)).count() as u64
}
