//! Cuts SQL into tokens. It accepts any text, and leaves every complaint to the parser.

use std::str::Chars;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A keyword or a name; the grammar reserves none.
    Word,
    Number,
    /// Text in `'`, `"` or backticks, with its quotes.
    Quoted,
    /// Any other one character.
    Symbol,
    /// A quote or a comment that runs to the end of the text.
    Unclosed,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// In bytes.
    pub offset: usize,
}

impl Token<'_> {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, rest: text }
    }

    pub fn next_token(&mut self) -> Token<'a> {
        self.skip_blanks();
        let rest = self.rest;
        let (kind, length) = match rest.chars().next() {
            None => (Kind::End, 0),
            Some(first) if starts_word(first) => (Kind::Word, run(rest, continues_word)),
            Some('0'..='9') => (Kind::Number, number_length(rest)),
            Some('\'' | '"' | '`') => match quoted_length(rest.as_bytes()) {
                Some(length) => (Kind::Quoted, length),
                None => (Kind::Unclosed, rest.len()),
            },
            Some(_) if rest.starts_with("/*") => (Kind::Unclosed, rest.len()),
            Some(other) => (Kind::Symbol, other.len_utf8()),
        };
        self.rest = &rest[length..];
        Token { kind, text: &rest[..length], offset: self.text.len() - rest.len() }
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if ["--", "//", "#"].iter().any(|marker| rest.starts_with(marker)) {
                self.rest = &rest[run(rest, |c| c != '\n' && c != '\r')..];
            } else if let Some((_, after)) =
                rest.strip_prefix("/*").and_then(|body| body.split_once("*/"))
            {
                self.rest = after;
            } else {
                self.rest = rest;
                return;
            }
        }
    }
}

fn starts_word(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_'
}

fn continues_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether `name` can be written without quotes.
pub(super) fn is_word(name: &str) -> bool {
    name.starts_with(starts_word) && name.chars().all(continues_word)
}

/// The length of the prefix whose characters all pass `test`.
fn run(text: &str, test: impl Fn(char) -> bool) -> usize {
    text.find(|c| !test(c)).unwrap_or(text.len())
}

fn number_length(text: &str) -> usize {
    let digits = |text: &str| run(text, |c| c.is_ascii_digit());
    let mut end = digits(text);
    for leads in [&["."][..], &["e", "e+", "e-", "E", "E+", "E-"]] {
        let part = leads.iter().find_map(|lead| {
            let count = digits(text[end..].strip_prefix(lead)?);
            (count > 0).then_some(lead.len() + count)
        });
        end += part.unwrap_or(0);
    }
    end
}

fn quoted_length(text: &[u8]) -> Option<usize> {
    let quote = *text.first()?;
    let mut at = 1;
    loop {
        match *text.get(at)? {
            b'\\' if quote != b'`' => at += 2,
            byte if byte != quote => at += 1,
            _ if text.get(at + 1) == Some(&quote) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

/// What a [`Kind::Quoted`] token stands for, unless it has a bad escape.
pub(super) fn unquote(token: &str) -> Option<String> {
    let mut chars = token.chars();
    let quote = chars.next()?;
    chars.next_back();
    let mut text = String::new();
    while let Some(c) = chars.next() {
        text.push(match c {
            '\\' if quote != '`' => escape(&mut chars)?,
            _ if c == quote => chars.next()?,
            _ => c,
        });
    }
    Some(text)
}

fn escape(chars: &mut Chars<'_>) -> Option<char> {
    let unit = |chars: &mut Chars<'_>| {
        let value = (0..4).try_fold(0, |sum, _| Some(sum * 16 + chars.next()?.to_digit(16)?))?;
        u16::try_from(value).ok()
    };
    match chars.next()? {
        c @ ('\\' | '\'' | '"' | '/') => Some(c),
        'b' => Some('\u{8}'),
        'f' => Some('\u{c}'),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'u' => {
            let first = unit(chars)?;
            char::from_u32(first.into()).or_else(|| {
                *chars = chars.as_str().strip_prefix("\\u")?.chars();
                char::decode_utf16([first, unit(chars)?]).next()?.ok()
            })
        }
        _ => None,
    }
}
