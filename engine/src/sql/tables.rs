//! The grammar of `CREATE TABLE` and `ALTER TABLE`.

use std::collections::HashMap;

use super::lexer::{Kind, Token};
use super::parser::{Parsed, Parser};
use super::{
    Alteration, Change, ColumnChange, CreateTable, Freeze, Images, Options, PeriodClause, Step,
    Within,
};
use crate::types::{Type, fold};
use erstwhile_schemas::Span;

const UNSUPPORTED_OPTIONS: &[(&str, &str)] = &[
    ("IN REGIONS", "IN REGIONS"),
    ("ADD REGIONS", "ADD REGIONS"),
    ("DROP REGIONS", "DROP REGIONS"),
    ("WITH ( SYSTEM_VERSIONING", "SYSTEM_VERSIONING = ON (write WITH SYSTEM VERSIONING)"),
    ("SET ( SYSTEM_VERSIONING", "SET SYSTEM_VERSIONING (write ADD or DROP SYSTEM VERSIONING)"),
    ("ADD VERSIONING", "a history table (write ADD SYSTEM VERSIONING, which needs none)"),
    ("ADD PERIOD", LATER_PERIOD),
    ("DROP PERIOD", LATER_PERIOD),
];

const LATER_PERIOD: &str = "adding or dropping a PERIOD (it is part of the key, so declare it in \
                            CREATE TABLE; for system time, write ADD SYSTEM VERSIONING)";

#[derive(Default)]
struct PrimaryKey<'a> {
    names: Vec<String>,
    shard_len: usize,
    /// By folded name, with where each was given.
    sizes: HashMap<String, (u8, Token<'a>)>,
    /// The name before `WITHOUT OVERLAPS`.
    period: Option<(String, Token<'a>)>,
}

impl PrimaryKey<'_> {
    /// Checks what the key says of the table's `period`, and notes it there.
    fn claim(&self, period: Option<&mut PeriodClause>, parser: &Parser<'_>) -> Parsed<()> {
        let Some((name, token)) = &self.period else { return Ok(()) };
        let Some(period) = period.filter(|period| fold(&period.name) == fold(name)) else {
            let detail = format!("there is no period {name:?}; declare it with PERIOD FOR");
            return Err(parser.invalid(*token, detail));
        };
        let bounds = [fold(&period.from), fold(&period.to)];
        if let Some(column) = self.names.iter().find(|column| bounds.contains(&fold(column))) {
            let detail = format!("the period stands for {column:?} in the key; leave that out");
            return Err(parser.invalid(*token, detail));
        }
        period.without_overlaps = true;
        Ok(())
    }
}

impl<'a> Parser<'a> {
    pub fn create_table(&mut self) -> Parsed<CreateTable> {
        let if_not_exists = self.condition("IF NOT EXISTS")?;
        let name = self.table_name()?;
        self.refuse(UNSUPPORTED_OPTIONS)?;
        let comment = self.comment()?;
        let opening = self.token;
        let (mut columns, mut key, mut period) = (Vec::new(), None, None);
        self.list(self.limits.columns.saturating_add(2), |parser| {
            let start = parser.token;
            // No column's type begins with a parenthesis, so that is a key that lacks its KEY.
            if parser.at("PRIMARY KEY") || parser.at("PRIMARY (") {
                if key.is_some() {
                    return Err(parser.invalid(parser.token, "a table has only one PRIMARY KEY"));
                }
                key = Some(parser.primary_key()?);
            } else if parser.at_period() {
                if period.replace(parser.period()?).is_some() {
                    return Err(parser.invalid(start, "a table has only one PERIOD"));
                }
            } else {
                parser.note("PRIMARY KEY");
                columns.push(parser.field(0)?);
            }
            Ok(())
        })?;
        let Some(key) = key else {
            let detail = "this table has no key; add PRIMARY KEY (column, ...) to its columns";
            return Err(self.invalid(opening, detail));
        };
        key.claim(period.as_mut(), self)?;
        let PrimaryKey { names: key, shard_len, sizes, .. } = key;
        for column in &mut columns {
            let Some(&(size, token)) = sizes.get(&fold(&column.name)) else { continue };
            if column.ty != Type::Integer {
                return Err(self.invalid(token, "only an INTEGER has a size in the key"));
            }
            column.key_size = Some(size);
        }
        let (mut collection, mut freeze, mut versioning) = (false, None, None);
        let options = self.options(|parser| {
            if !collection && parser.eat("AS JSON COLLECTION")? {
                collection = true;
            } else if parser.at("WITH SYSTEM") {
                let start = parser.advance();
                if versioning.replace(parser.versioning()?).is_some() {
                    return Err(parser.invalid(start, "SYSTEM VERSIONING is given twice; keep one"));
                }
            } else if freeze.is_none() && parser.eat("WITH SCHEMA FROZEN")? {
                freeze = Some(Freeze { force: parser.eat("FORCE")? });
            } else {
                if versioning.is_none() {
                    parser.note("WITH SYSTEM VERSIONING");
                }
                return Ok(false);
            }
            Ok(true)
        })?;
        Ok(CreateTable {
            name,
            if_not_exists,
            comment,
            columns,
            key,
            shard_len,
            collection,
            options,
            freeze,
            period,
            versioning,
        })
    }

    fn primary_key(&mut self) -> Parsed<PrimaryKey<'a>> {
        self.expect("PRIMARY KEY")?;
        let (most, mut key) = (self.limits.columns, PrimaryKey::default());
        self.list(most, |parser| {
            if !parser.at("SHARD (") || parser.at_sized_column() {
                parser.key_column(&mut key)?;
            } else if key.names.is_empty() {
                parser.advance();
                key.shard_len = parser.list(most, |parser| parser.key_column(&mut key))?.len();
                if let Some((_, token)) = key.period {
                    return Err(
                        parser.invalid(token, "a period cannot be in SHARD (...); put it after")
                    );
                }
                // The comma after it is optional.
                if matches!(parser.token.kind, Kind::Word | Kind::Quoted) {
                    parser.key_column(&mut key)?;
                }
            } else {
                return Err(parser.invalid(parser.token, "SHARD (...) must come first in the key"));
            }
            Ok(())
        })?;
        Ok(key)
    }

    /// Whether what comes next is a column that is called `shard`, with its size.
    fn at_sized_column(&self) -> bool {
        (1..=5).any(|size| self.at(&format!("SHARD ( {size}")))
    }

    fn key_column(&mut self, key: &mut PrimaryKey<'a>) -> Parsed<()> {
        if let Some((_, token)) = key.period {
            return Err(self.invalid(token, "a period WITHOUT OVERLAPS must come last in the key"));
        }
        let (start, name) = (self.token, self.name("a column name")?);
        if self.at("WITHOUT OVERLAPS") {
            key.period = Some((name, start));
            return self.expect("WITHOUT OVERLAPS");
        }
        let token = self.token;
        if let Some(size) = self.size(1..=5, "a size from 1 to 5")? {
            key.sizes.insert(fold(&name), (size, token));
        }
        key.names.push(name);
        Ok(())
    }

    pub fn alteration(&mut self) -> Parsed<Alteration> {
        if self.at("(") {
            // Enough to rename, convert and forget every column, and to set the key.
            let most = self.limits.columns.saturating_mul(3).saturating_add(1);
            let changes = self.list(most, Self::column_change)?;
            return Ok(Alteration(Change::Columns(changes)));
        }
        self.note("(ADD ...)");
        self.note("(DROP ...)");
        self.note("(MODIFY ...)");
        if self.eat("RENAME COLUMN")? {
            return Ok(Alteration(Change::Columns(vec![self.rename()?])));
        }
        let options = self.options(|_| Ok(false))?;
        Ok(Alteration(if options != Options::default() {
            Change::Options(options)
        } else if self.at("ADD SYSTEM") {
            self.advance();
            Change::Versioning(Some(self.versioning()?))
        } else if self.at("DROP SYSTEM") {
            self.expect("DROP SYSTEM VERSIONING")?;
            Change::Versioning(None)
        } else if self.eat("FREEZE SCHEMA")? {
            Change::Freeze(Freeze { force: self.eat("FORCE")? })
        } else {
            self.note("ADD SYSTEM VERSIONING");
            self.note("DROP SYSTEM VERSIONING");
            self.expect("UNFREEZE SCHEMA")?;
            Change::Unfreeze
        }))
    }

    fn column_change(&mut self) -> Parsed<ColumnChange> {
        self.refuse(&[("ADD PERIOD FOR", LATER_PERIOD), ("DROP PERIOD FOR", LATER_PERIOD)])?;
        if self.eat("ADD")? {
            let (within, name) = self.schema_path()?;
            let depth = within.as_ref().map_or(0, |within| within.steps.len() + 1);
            let field = self.field_named(name, depth)?;
            if within.is_some() || !self.at("BACKFILL") {
                return Ok(ColumnChange::Add(within, field));
            }
            self.advance();
            let json = if self.eat("UNKNOWN")? { None } else { Some(self.string()?) };
            Ok(ColumnChange::Backfill(field, json))
        } else if self.eat("DROP")? {
            let (within, name) = self.schema_path()?;
            Ok(ColumnChange::Drop(within, name))
        } else if self.eat("RENAME COLUMN")? {
            self.rename()
        } else if let Some(change) = self.source_change()? {
            Ok(change)
        } else {
            self.expect("MODIFY")?;
            let name = self.name("a column name")?;
            if self.eat("DROP IDENTITY")? {
                Ok(ColumnChange::Modify(name, None))
            } else if self.at("GENERATED") {
                Ok(ColumnChange::Modify(name, Some(self.identity()?)))
            } else {
                self.note("GENERATED");
                Ok(ColumnChange::Widen(name, self.column_type(0)?))
            }
        }
    }

    fn rename(&mut self) -> Parsed<ColumnChange> {
        let from = self.name("a column name")?;
        self.expect("TO")?;
        Ok(ColumnChange::Rename(from, self.name("a column name")?))
    }

    /// A change that only sources make, and that no error therefore suggests.
    fn source_change(&mut self) -> Parsed<Option<ColumnChange>> {
        let name = |parser: &mut Self| parser.name("a column name");
        Ok(Some(if self.at("CONVERT") {
            self.advance();
            ColumnChange::Convert(name(self)?, self.column_type(0)?, self.source_type()?)
        } else if self.at("FORGET") {
            self.advance();
            ColumnChange::Forget(name(self)?)
        } else if self.at("PRIMARY") {
            self.expect("PRIMARY KEY")?;
            ColumnChange::Key(self.list(self.limits.columns, name)?)
        } else {
            return Ok(None);
        }))
    }

    /// A column's name, or the way to a record and the name of a field there.
    fn schema_path(&mut self) -> Parsed<(Option<Within>, String)> {
        let (column, mut steps) = (self.name("a column name")?, Vec::new());
        while self.at(".") || self.at("[") {
            self.deeper(steps.len())?;
            steps.push(if self.advance().is("[") {
                self.expect("]")?;
                Step::Elements
            } else if self.at("VALUES (") {
                self.expect("VALUES ( )")?;
                Step::Values
            } else {
                Step::Field(self.name("a field name")?)
            });
        }
        match steps.pop() {
            None => Ok((None, column)),
            Some(Step::Field(name)) => Ok((Some(Within { column, steps }), name)),
            Some(_) => Err(self.wanted("\".\" and a field name")),
        }
    }

    /// The options in any order, among those that `other` takes. It tells whether it took one.
    fn options(&mut self, mut other: impl FnMut(&mut Self) -> Parsed<bool>) -> Parsed<Options> {
        let mut options = Options::default();
        loop {
            self.refuse(UNSUPPORTED_OPTIONS)?;
            let start = self.token;
            let (repeated, what) = if let Some(ttl) = self.ttl()? {
                (options.row_ttl.replace(ttl).is_some(), "the row TTL")
            } else if self.eat("ENABLE BEFORE IMAGE")? {
                // A TTL straight after the clause is the images'; any other is the rows'.
                let clause = self.token;
                let images = Images::on(self.ttl()?).map_err(|why| self.locate(clause, why))?;
                (options.images.replace(images).is_some(), "BEFORE IMAGE")
            } else if self.eat("DISABLE BEFORE IMAGE")? {
                (options.images.replace(Images::Off).is_some(), "BEFORE IMAGE")
            } else if other(self)? {
                continue;
            } else {
                return Ok(options);
            };
            if repeated {
                return Err(self.invalid(start, format!("{what} is given twice; keep one")));
            }
        }
    }

    fn ttl(&mut self) -> Parsed<Option<Span>> {
        self.eat("USING TTL")?.then(|| self.span()).transpose()
    }

    /// A whole number, and its unit.
    pub(super) fn span(&mut self) -> Parsed<Span> {
        if !self.at_whole_number() {
            return Err(self.wanted("a whole number"));
        }
        let count = self.advance();
        for unit in ["SECONDS", "MINUTES", "HOURS", "DAYS"] {
            if self.token.is(unit) || self.token.is(unit.trim_end_matches('S')) {
                self.advance();
                let span = format!("{} {unit}", count.text).parse::<Span>();
                return span.map_err(|why| self.invalid(count, why.detail));
            }
            self.note(unit);
        }
        Err(self.unexpected())
    }
}
