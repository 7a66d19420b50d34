//! The `FOR` clauses: which times a statement reads, or changes.

use jiff::civil::{DateTime, date};

use super::edit::{self, Change};
use super::{Candidate, NewRow, Plan, Verb};
use crate::codec::scalars;
use crate::expr::{Binding, Expr, Grammar, Origin, Scope, Value};
use crate::sql::Parsed;
use crate::types::{about, fold};
use crate::{Error, Period, TableDef};
use erstwhile_schemas::Time;

/// The versions that `FOR SYSTEM_TIME` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemTime {
    /// The one that was current then.
    AsOf(Time),
    /// Those that were current at some time from the first, and before the second.
    FromTo(Time, Time),
    /// Those that were current at some time from the first, through the second.
    Between(Time, Time),
    /// All that are kept.
    All,
}

impl SystemTime {
    /// Whether it asks for a version that lived from `start` until `end`, or that still lives.
    pub fn includes(self, start: Time, end: Option<Time>) -> bool {
        let window = match self {
            Self::AsOf(at) => Window::AsOf(at),
            Self::FromTo(from, to) => Window::FromTo(from, to),
            Self::Between(from, through) => Window::Between(from, through),
            Self::All => Window::All,
        };
        window.includes(start, end)
    }

    /// Versions begin and end on whole microseconds. Each instant is moved to the one that selects
    /// the same versions, and an empty range stays empty.
    fn of(window: Window<DateTime>) -> Self {
        let micros = |instant: DateTime, up: bool| {
            let nanos = instant.duration_since(date(1970, 1, 1).into()).as_nanos();
            let micros = (nanos + if up { 999 } else { 0 }).div_euclid(1000);
            Time::from_unix_micros(micros.try_into().unwrap_or(i64::MAX))
        };
        match window {
            Window::AsOf(at) => Self::AsOf(micros(at, false)),
            Window::FromTo(a, b) => Self::FromTo(micros(a, false), micros(b, a < b)),
            Window::Between(a, b) => Self::Between(micros(a, a > b), micros(b, false)),
            Window::All => Self::All,
        }
    }
}

/// A stretch of either kind of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Window<T> {
    AsOf(T),
    FromTo(T, T),
    Between(T, T),
    All,
}

impl<T: Copy + Ord> Window<T> {
    fn includes(self, start: T, end: Option<T>) -> bool {
        let lasts_past = |instant| end.is_none_or(|end| end > instant);
        match self {
            Self::AsOf(at) => start <= at && lasts_past(at),
            Self::FromTo(from, to) => from < to && start < to && lasts_past(from),
            Self::Between(from, through) => from <= through && start <= through && lasts_past(from),
            Self::All => true,
        }
    }
}

impl Window<Expr> {
    fn read(grammar: &mut Grammar<'_, '_>) -> Parsed<Self> {
        let contained = "CONTAINED IN (write FROM a TO b, and compare the bounds in WHERE)";
        grammar.parser.refuse(&[("CONTAINED", contained)])?;
        if grammar.parser.eat("AS OF")? {
            return grammar.concatenation().map(Self::AsOf);
        }
        if grammar.parser.eat("BETWEEN")? {
            return ends(grammar, "AND").map(|[from, through]| Self::Between(from, through));
        }
        grammar.parser.expect("FROM")?;
        ends(grammar, "TO").map(|[from, to]| Self::FromTo(from, to))
    }

    fn instants(&self, binding: &Binding, name: &str) -> Result<Window<DateTime>, Error> {
        let at = |expr| instant(&Scope::new(binding, None).value(expr)?, name);
        Ok(match self {
            Self::AsOf(instant) => Window::AsOf(at(instant)?),
            Self::FromTo(from, to) => Window::FromTo(at(from)?, at(to)?),
            Self::Between(from, through) => Window::Between(at(from)?, at(through)?),
            Self::All => Window::All,
        })
    }
}

fn ends(grammar: &mut Grammar<'_, '_>, between: &'static str) -> Parsed<[Expr; 2]> {
    let first = grammar.concatenation()?;
    grammar.parser.expect(between)?;
    Ok([first, grammar.concatenation()?])
}

fn instant(value: &Value<'_>, clause: &str) -> Result<DateTime, Error> {
    value.instant().or_else(|| scalars::timestamp(value.as_text()?)).ok_or_else(|| {
        Error::invalid(format!(
            "FOR {clause} takes a date or a time, such as '2026-12-25T09:00:00Z', found {}",
            value.shown()
        ))
    })
}

/// The `FOR` clauses of a statement, as they were written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TimeClauses {
    system: Option<Window<Expr>>,
    /// With the period's name. In `UPDATE` and `DELETE` it is the portion.
    application: Option<(String, Window<Expr>)>,
}

impl TimeClauses {
    /// Reads those that come next, and that `verb` can have.
    pub fn read(&mut self, grammar: &mut Grammar<'_, '_>, verb: Verb) -> Parsed<()> {
        loop {
            let (start, parser) = (grammar.parser.token, &mut *grammar.parser);
            let is_portion = parser.at("FOR PORTION OF");
            let is_ours = match verb {
                Verb::Select => parser.at("FOR") && !is_portion && !parser.at("FOR UPDATE"),
                Verb::Update | Verb::Delete => is_portion,
                Verb::Insert | Verb::Upsert => false,
            };
            if !is_ours {
                return Ok(());
            }
            parser.expect(if is_portion { "FOR PORTION OF" } else { "FOR" })?;
            let repeated = if !is_portion && parser.eat("SYSTEM_TIME")? {
                let window = if parser.eat("ALL")? { Window::All } else { Window::read(grammar)? };
                self.system.replace(window).is_some()
            } else {
                let name = parser.name("a period's name")?;
                if is_portion && !parser.at("FROM") {
                    return Err(parser.wanted("FROM"));
                }
                self.application.replace((name, Window::read(grammar)?)).is_some()
            };
            if repeated {
                let detail = "this kind of time is given twice; keep one FOR clause for it";
                return Err(grammar.parser.invalid(start, detail));
            }
        }
    }

    pub fn has_system_time(&self) -> bool {
        self.system.is_some()
    }

    /// What no row that the statement applies to starts later than.
    pub fn latest_start(&self) -> Option<&Expr> {
        match &self.application.as_ref()?.1 {
            Window::AsOf(last) | Window::FromTo(_, last) | Window::Between(_, last) => Some(last),
            Window::All => None,
        }
    }
}

/// The `FOR` clauses of a statement, checked against its table.
#[derive(Default)]
pub(super) struct Times {
    system: Option<SystemTime>,
    application: Option<Window<DateTime>>,
    /// The ends of `FOR PORTION OF`, as the period's columns store them.
    portion: Option<[String; 2]>,
}

impl Times {
    pub fn new(
        clauses: &TimeClauses,
        verb: Verb,
        table: &TableDef,
        binding: &Binding,
    ) -> Result<Self, Error> {
        let mut times = Self::default();
        if let Some(window) = &clauses.system {
            if table.versioning.is_none() {
                return Err(Error::conflict(format!(
                    "{0} keeps no history; to keep it from now on, run ALTER TABLE {0} ADD SYSTEM \
                     VERSIONING",
                    table.name
                )));
            }
            times.system = Some(SystemTime::of(window.instants(binding, "SYSTEM_TIME")?));
        }
        let Some((name, window)) = &clauses.application else { return Ok(times) };
        let period = period_named(table, name)?;
        times.application = Some(window.instants(binding, period.name())?);
        if let (Verb::Update | Verb::Delete, Window::FromTo(from, to)) = (verb, window) {
            // The ends become values of rows, and so are rounded as those are.
            let stored = |expr, column| {
                let json = Scope::new(binding, None).json(expr)?;
                table.schema.encode_value(column, &json, &binding.limits).map_err(|mut error| {
                    error.detail = format!("FOR PORTION OF {}: {}", period.name(), error.detail);
                    error
                })
            };
            let ends = [stored(from, period.columns[0])?, stored(to, period.columns[1])?];
            times.application =
                Some(Window::FromTo(stored_instant(&ends[0])?, stored_instant(&ends[1])?));
            times.portion = Some(ends);
        }
        Ok(times)
    }
}

fn period_named<'t>(table: &'t TableDef, name: &str) -> Result<&'t Period, Error> {
    let advice = match table.schema.period() {
        Some(period) if fold(period.name()) == fold(name) => return Ok(period),
        Some(period) => format!("its period is {:?}", period.name()),
        None => "a table gets one from PERIOD FOR in CREATE TABLE".into(),
    };
    Err(Error::invalid(format!("{} has no period {name:?}; {advice}", table.name)))
}

fn stored_instant(json: &str) -> Result<DateTime, Error> {
    instant(&Value::read(json.into(), None), "a period")
}

/// A part of a row that `UPDATE` or `DELETE` applies to.
#[derive(Debug)]
pub struct Piece {
    /// With its own period.
    pub row: NewRow,
    /// Whether it is the part that is updated or deleted. Any other is left as it was.
    pub is_target: bool,
}

impl Plan {
    /// What `FOR SYSTEM_TIME` asks for. Without that clause, it reads the current rows.
    pub fn system_time(&self) -> Option<SystemTime> {
        self.times.system
    }

    /// The JSON of the start and of the end of the period of `row`.
    fn bounds<'a>(&self, period: &Period, row: &Candidate<'a>) -> Result<[&'a str; 2], Error> {
        let read = |column| row.row.read(&self.binding.schema, Origin::Column(column), "");
        Ok([read(period.columns[0])?, read(period.columns[1])?])
    }

    /// Whether the period of `row` meets the application time that the statement names.
    pub(super) fn is_in_time(&self, row: &Candidate<'_>) -> Result<bool, Error> {
        let Some((window, period)) = self.times.application.zip(self.binding.schema.period())
        else {
            return Ok(true);
        };
        let [start, end] = self.bounds(period, row)?;
        Ok(window.includes(stored_instant(start)?, Some(stored_instant(end)?)))
    }

    /// Refuses a change to the column at `column`, if `FOR PORTION OF` sets it.
    pub(super) fn check_not_cut(&self, column: usize) -> Result<(), Error> {
        match self.binding.schema.period().filter(|_| self.times.portion.is_some()) {
            Some(period) if period.columns.contains(&column) => {
                let name = &self.binding.schema.columns()[column].name;
                let detail = format!(
                    "FOR PORTION OF {} sets {name:?} itself; change it in an UPDATE without that \
                     clause",
                    period.name()
                );
                Err(about(name, Error::invalid(detail)))
            }
            _ => Ok(()),
        }
    }

    /// What `UPDATE` or `DELETE` cuts `row`, which matches, into, in order of time. Without
    /// `FOR PORTION OF`, the one piece is the whole row. An updated piece has its new values.
    pub fn pieces(&self, row: &Candidate<'_>) -> Result<Vec<Piece>, Error> {
        let (schema, old) = (&self.binding.schema, row.row.json);
        let target = match self.verb() {
            Verb::Update => self.updated(row)?,
            _ => NewRow { json: old.into(), ttl: None },
        };
        let Some(([from, to], period)) = self.times.portion.as_ref().zip(schema.period()) else {
            return Ok(vec![Piece { row: target, is_target: true }]);
        };
        let (from, to, [start, end]) = (from.as_str(), to.as_str(), self.bounds(period, row)?);
        // `PUT` on the whole row can reach any column.
        let updated = schema.period_of(period, &target.json)?;
        for ((column, was), is) in period.columns.into_iter().zip([start, end]).zip(updated) {
            if was != is {
                self.check_not_cut(column)?;
            }
        }
        let cut = |json: &str, start: &str, end: &str| {
            let set = |json: &str, name: &str, value: &str| {
                edit::in_member(json, (name, None), &[], &Change::Set(value.into()))
            };
            set(&set(json, period.from_column(), start)?, period.to_column(), end)
        };
        let leftover = |json| Piece { row: NewRow { json, ttl: None }, is_target: false };
        let mut pieces = Vec::with_capacity(3);
        if start < from {
            pieces.push(leftover(cut(old, start, from)?));
        }
        let json = cut(&target.json, start.max(from), end.min(to))?;
        pieces.push(Piece { row: NewRow { json, ttl: target.ttl }, is_target: true });
        if to < end {
            pieces.push(leftover(cut(old, to, end)?));
        }
        Ok(pieces)
    }
}
