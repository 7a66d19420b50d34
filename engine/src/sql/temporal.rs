//! The grammar of periods and of system versioning, in `CREATE TABLE` and `ALTER TABLE`.

use super::PeriodClause;
use super::parser::{Parsed, Parser};
use crate::Versioning;
use erstwhile_schemas::Span;

const SYSTEM_PERIOD: &str = "a declared SYSTEM_TIME period (end the statement with WITH SYSTEM \
                             VERSIONING, which gives each row a row_start and a row_end)";

impl Parser<'_> {
    /// Whether a period is next. Neither second word is a type, so a column may be called `period`.
    pub(super) fn at_period(&self) -> bool {
        ["PERIOD FOR", "PERIOD BUSINESS_TIME", "PERIOD SYSTEM_TIME"].iter().any(|at| self.at(at))
    }

    /// `PERIOD FOR name (from, to)`, or Db2's `PERIOD BUSINESS_TIME (from, to)`.
    pub(super) fn period(&mut self) -> Parsed<PeriodClause> {
        self.expect("PERIOD")?;
        self.eat("FOR")?;
        let (token, name) = (self.token, self.name("a period's name")?);
        if name.eq_ignore_ascii_case("SYSTEM_TIME") {
            let detail = format!("{SYSTEM_PERIOD} is not supported in this release");
            return Err(self.invalid(token, detail));
        }
        self.expect("(")?;
        let from = self.name("a column name")?;
        self.expect(",")?;
        let to = self.name("a column name")?;
        self.refuse(&[(
            "INCLUSIVE",
            "an INCLUSIVE end (store the first instant after the period)",
        )])?;
        self.expect(")")?;
        Ok(PeriodClause { name, from, to, without_overlaps: false })
    }

    /// `SYSTEM VERSIONING [RETAIN n UNIT]`.
    pub(super) fn versioning(&mut self) -> Parsed<Versioning> {
        self.expect("SYSTEM VERSIONING")?;
        let token = self.token;
        let retain = if self.eat("RETAIN")? { Some(self.span()?) } else { None };
        if retain == Some(Span::ZERO) {
            let detail = "RETAIN cannot be 0; give at least 1 second, or leave it out to keep \
                          history for ever";
            return Err(self.invalid(token, detail));
        }
        Ok(Versioning { retain })
    }
}
