//! The grammar of identity columns.

use std::mem::discriminant;
use std::str::FromStr;

use super::parser::{Parsed, Parser};
use crate::IdentityMode;
use crate::generator::{IdentityClause, Setting};

impl Parser<'_> {
    /// `GENERATED ... AS IDENTITY`, and its settings if there are any.
    pub fn identity(&mut self) -> Parsed<IdentityClause> {
        self.expect("GENERATED")?;
        let mode = if self.eat("ALWAYS")? {
            IdentityMode::Always
        } else {
            self.expect("BY DEFAULT")?;
            match self.eat("ON NULL")? {
                true => IdentityMode::ByDefaultOnNull,
                false => IdentityMode::ByDefault,
            }
        };
        self.expect("AS IDENTITY")?;
        let mut settings: Vec<Setting> = Vec::new();
        let mut more = self.eat_symbol("(");
        while more {
            let (start, setting) = (self.token, self.sequence_setting()?);
            if settings.iter().any(|other| discriminant(other) == discriminant(&setting)) {
                return Err(self.invalid(start, "this setting is given twice; keep one"));
            }
            settings.push(setting);
            more = !self.eat_symbol(")");
        }
        Ok(IdentityClause { mode, settings })
    }

    fn sequence_setting(&mut self) -> Parsed<Setting> {
        const LONG: &str = "a whole number of at most 64 bits";
        let negated = self.eat("NO")?;
        Ok(if !negated && self.eat("START WITH")? {
            Setting::Start(self.sequence_number(LONG)?)
        } else if !negated && self.eat("INCREMENT BY")? {
            Setting::Increment(self.sequence_number(LONG)?)
        } else if self.eat("MINVALUE")? {
            Setting::Min(if negated { None } else { Some(self.sequence_number(LONG)?) })
        } else if self.eat("MAXVALUE")? {
            Setting::Max(if negated { None } else { Some(self.sequence_number(LONG)?) })
        } else if self.eat("CACHE")? {
            Setting::Cache(if negated { 0 } else { self.sequence_number("a count of values")? })
        } else {
            self.expect("CYCLE")?;
            Setting::Cycle(!negated)
        })
    }

    fn sequence_number<T: FromStr>(&mut self, expected: &'static str) -> Parsed<T> {
        let sign = if self.at("-") || self.at("+") { self.advance().text } else { "" };
        let number = self.at_whole_number().then(|| format!("{sign}{}", self.token.text));
        let Some(number) = number.and_then(|number| number.parse().ok()) else {
            return Err(self.wanted(expected));
        };
        self.advance();
        Ok(number)
    }
}
