//! The parser's place in a statement, and its errors.
//!
//! Each failed attempt at the current token is noted, so an error lists everything that could have
//! stood there.

use super::lexer::{Kind, Lexer, Token, unquote};
use crate::{Error, Limits};
use erstwhile_schemas::excerpt;

pub(crate) type Parsed<T> = Result<T, Error>;

pub(crate) struct Parser<'a> {
    text: &'a str,
    lexer: Lexer<'a>,
    expected: Vec<&'static str>,
    pub token: Token<'a>,
    pub limits: &'a Limits,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, limits: &'a Limits) -> Self {
        let mut lexer = Lexer::new(text);
        let token = lexer.next_token();
        Self { text, lexer, expected: Vec::new(), token, limits }
    }

    /// Moves on, and returns the token that was current.
    pub fn advance(&mut self) -> Token<'a> {
        self.expected.clear();
        std::mem::replace(&mut self.token, self.lexer.next_token())
    }

    /// The token after the current one.
    pub fn following(&self) -> Token<'a> {
        self.lexer.clone().next_token()
    }

    /// Whether the tokens of `phrase`, which spaces separate, come next.
    pub fn at(&self, phrase: &str) -> bool {
        let mut words = phrase.split(' ');
        let mut ahead = self.lexer.clone();
        words.next().is_some_and(|first| self.token.is(first))
            && words.all(|word| ahead.next_token().is(word))
    }

    pub fn note(&mut self, expected: &'static str) {
        if !self.expected.contains(&expected) {
            self.expected.push(expected);
        }
    }

    /// Takes `phrase` if its first word is next. The rest must then follow.
    pub fn eat(&mut self, phrase: &'static str) -> Parsed<bool> {
        let (first, rest) = phrase.split_once(' ').unwrap_or((phrase, ""));
        if !self.token.is(first) {
            self.note(phrase);
            return Ok(false);
        }
        self.advance();
        if !rest.is_empty() {
            self.expect(rest)?;
        }
        Ok(true)
    }

    pub fn expect(&mut self, phrase: &'static str) -> Parsed<()> {
        if self.eat(phrase)? { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn eat_symbol(&mut self, symbol: &'static str) -> bool {
        self.eat(symbol) == Ok(true)
    }

    pub fn end(&mut self) -> Parsed<()> {
        match self.token.kind {
            Kind::End => Ok(()),
            _ => Err(self.wanted("the end of the statement")),
        }
    }

    /// `(item, item, ...)`, with at least one item and at most `most`, as `limits.columns` sets.
    pub fn list<T>(
        &mut self,
        most: usize,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect("(")?;
        let mut items = Vec::new();
        loop {
            if items.len() >= most {
                let limit = self.limits.columns;
                let detail = format!("this list is too long, as limits.columns is {limit}");
                return Err(self.locate(self.token, Error::too_large(detail)));
            }
            items.push(item(self)?);
            if !self.eat_symbol(",") {
                self.expect(")")?;
                return Ok(items);
            }
        }
    }

    /// Takes the current token, which is quoted, and returns its text.
    pub fn quoted(&mut self) -> Parsed<String> {
        let token = self.advance();
        unquote(token.text).ok_or_else(|| {
            let escapes = r#"\\, \', \", \/, \b, \f, \n, \r, \t or \u and a whole character"#;
            self.invalid(token, format!("this text has a bad escape; expected {escapes}"))
        })
    }

    /// Refuses by name any of `features`, each a phrase and its name, that comes next.
    pub fn refuse(&self, features: &[(&str, &str)]) -> Parsed<()> {
        match features.iter().find(|feature| self.at(feature.0)) {
            Some((_, name)) => Err(self.unsupported(name)),
            None => Ok(()),
        }
    }

    pub fn unsupported(&self, feature: &str) -> Error {
        self.invalid(self.token, format!("{feature} is not supported in this release"))
    }

    pub fn wanted(&mut self, expected: &'static str) -> Error {
        self.note(expected);
        self.unexpected()
    }

    pub fn unexpected(&self) -> Error {
        let mut expected = String::new();
        for (index, item) in self.expected.iter().enumerate() {
            if index > 0 {
                expected.push_str(if index + 1 == self.expected.len() { " or " } else { ", " });
            }
            match item.len() {
                1 => expected.push_str(&format!("{item:?}")),
                _ => expected.push_str(item),
            }
        }
        let found = match self.token.kind {
            Kind::End => "the end of the statement".into(),
            Kind::Unclosed if self.token.text.starts_with('/') => "an unclosed comment".into(),
            Kind::Unclosed => "an unclosed quote".into(),
            _ => format!("{:?}", excerpt(self.token.text)),
        };
        self.invalid(self.token, format!("expected {expected}, found {found}"))
    }

    pub fn invalid(&self, token: Token<'_>, detail: impl Into<String>) -> Error {
        self.locate(token, Error::invalid(detail))
    }

    /// Places `error` at `token`. Columns count characters.
    pub fn locate(&self, token: Token<'_>, mut error: Error) -> Error {
        let before = self.text[..token.offset].trim_start_matches('\u{feff}');
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        error.line = u32::try_from(line).ok();
        error.column = u32::try_from(column).ok();
        error.detail = format!("line {line}, column {column}: {}", error.detail);
        error
    }
}
