//! The grammar of statements on rows.

use super::{Clauses, Dml, Edit, Item, TtlClause, Verb};
use crate::expr::{Expr, Grammar};
use crate::sql::{Kind, Parsed, Parser};
use crate::{Error, Statement};

const VERBS: [(&str, Verb); 5] = [
    ("SELECT", Verb::Select),
    ("INSERT INTO", Verb::Insert),
    ("UPSERT INTO", Verb::Upsert),
    ("UPDATE", Verb::Update),
    ("DELETE FROM", Verb::Delete),
];

/// The words that may follow a table's name, and so are no alias without `AS`.
const CLAUSE_WORDS: [&str; 13] = [
    "FOR",
    "WHERE",
    "ORDER",
    "LIMIT",
    "OFFSET",
    "SET",
    "ADD",
    "PUT",
    "REMOVE",
    "VALUES",
    "RETURNING",
    "DEFAULT",
    "SELECT",
];

const UNSUPPORTED: &[(&str, &str)] = &[
    (",", "a join (more than one table)"),
    ("JOIN", "a join (JOIN)"),
    ("INNER", "a join (INNER JOIN)"),
    ("LEFT", "a join (LEFT JOIN)"),
    ("RIGHT", "a join (RIGHT JOIN)"),
    ("FULL", "a join (FULL JOIN)"),
    ("CROSS", "a join (CROSS JOIN)"),
    ("NATURAL", "a join (NATURAL JOIN)"),
    ("FROM", "a join (UPDATE ... FROM)"),
    ("GROUP BY", "GROUP BY"),
    ("HAVING", "HAVING"),
    ("UNION", "UNION"),
    ("INTERSECT", "INTERSECT"),
    ("EXCEPT", "EXCEPT"),
    ("FOR SYSTEM_TIME", "FOR SYSTEM_TIME here (it follows the table's name in a SELECT)"),
    ("FOR PORTION", "FOR PORTION OF here (it follows the table's name in UPDATE or DELETE)"),
    ("AS OF TIMESTAMP", "AS OF on its own (write FOR SYSTEM_TIME AS OF)"),
    ("AS OF SYSTEM", "AS OF SYSTEM TIME (write FOR SYSTEM_TIME AS OF)"),
    ("FOR UPDATE", "FOR UPDATE"),
    ("ON CONFLICT", "ON CONFLICT (write UPSERT)"),
    ("ON DUPLICATE", "ON DUPLICATE KEY (write UPSERT)"),
    ("JSON MERGE", "JSON MERGE (send a patch to /v1/write)"),
];

/// Reads a statement on rows, if one is next.
pub fn statement(parser: &mut Parser<'_>) -> Parsed<Option<Statement>> {
    if parser.eat("TRUNCATE")? {
        // On its own, any word is the table's name.
        if parser.following().kind == Kind::Word {
            parser.eat("TABLE")?;
        }
        return Ok(Some(Statement::Truncate { table: parser.table_name()? }));
    }
    for (phrase, verb) in VERBS {
        if parser.eat(phrase)? {
            let reader = Reader { grammar: Grammar::new(parser), clauses: Clauses::default() };
            return Ok(Some(Statement::Dml(Box::new(reader.read(verb)?))));
        }
    }
    Ok(None)
}

struct Reader<'p, 'a> {
    grammar: Grammar<'p, 'a>,
    clauses: Clauses,
}

impl Reader<'_, '_> {
    fn read(mut self, verb: Verb) -> Parsed<Dml> {
        if verb == Verb::Select {
            self.selection()?;
        }
        let (table, alias) = self.table(verb)?;
        match verb {
            Verb::Insert | Verb::Upsert => self.values()?,
            Verb::Update => self.edits().and_then(|()| self.condition())?,
            Verb::Select | Verb::Delete => self.condition()?,
        }
        self.grammar.parser.refuse(UNSUPPORTED)?;
        if verb == Verb::Select {
            self.order_and_window()?;
        } else if self.grammar.parser.eat("RETURNING")? {
            self.clauses.output = self.grammar.separated(item)?;
        }
        Ok(Dml { verb, table, alias, terms: self.grammar.terms.into(), clauses: self.clauses })
    }

    fn selection(&mut self) -> Parsed<()> {
        let grammar = &mut self.grammar;
        if !grammar.parser.at("DISTINCT FROM") && !grammar.parser.at("DISTINCT ,") {
            grammar.parser.refuse(&[("DISTINCT", "DISTINCT")])?;
        }
        if grammar.parser.at("count ( * )") {
            grammar.parser.expect("count ( * )")?;
            self.clauses.count = Some(item_alias(grammar)?.unwrap_or_else(|| "Column_1".into()));
            grammar.parser.refuse(&[(",", "count(*) beside other columns (GROUP BY)")])?;
        } else {
            self.clauses.output = grammar.separated(item)?;
        }
        grammar.parser.expect("FROM")?;
        grammar.parser.refuse(&[("(", "a subquery"), ("NESTED TABLES", "a join (NESTED TABLES)")])
    }

    /// The standard has the `FOR` clauses before the alias. They may also follow it.
    fn table(&mut self, verb: Verb) -> Parsed<(String, Option<String>)> {
        let Self { grammar, clauses } = self;
        let table = grammar.parser.table_name()?;
        clauses.times.read(grammar, verb)?;
        grammar.parser.refuse(UNSUPPORTED)?;
        let token = grammar.parser.token;
        let is_alias = token.kind == Kind::Word && !CLAUSE_WORDS.iter().any(|word| token.is(word));
        let has_alias = grammar.take("AS") || is_alias || grammar.at_variable();
        let alias = has_alias.then(|| grammar.name("an alias")).transpose()?;
        clauses.times.read(grammar, verb)?;
        grammar.parser.refuse(UNSUPPORTED)?;
        Ok((table, alias))
    }

    fn condition(&mut self) -> Parsed<()> {
        if self.grammar.parser.eat("WHERE")? {
            self.clauses.condition = Some(self.grammar.expression()?);
        }
        Ok(())
    }

    fn order_and_window(&mut self) -> Parsed<()> {
        let Self { grammar, clauses } = self;
        if grammar.parser.eat("ORDER BY")? {
            clauses.order = grammar.separated(|grammar| {
                let column = grammar.expression()?;
                grammar.parser.refuse(&[("DESC", "ORDER BY ... DESC (rows come in key order)")])?;
                grammar.take("ASC");
                Ok(column)
            })?;
        }
        loop {
            if clauses.limit.is_none() && grammar.parser.eat("LIMIT")? {
                clauses.limit = Some(grammar.expression()?);
            } else if clauses.offset.is_none() && grammar.parser.eat("OFFSET")? {
                clauses.offset = Some(grammar.expression()?);
            } else {
                return Ok(());
            }
        }
    }

    fn values(&mut self) -> Parsed<()> {
        let Self { grammar, clauses } = self;
        if grammar.parser.at("(") {
            let most = grammar.parser.limits.columns;
            clauses.columns = grammar.parser.list(most, |parser| parser.name("a column name"))?;
        }
        grammar.parser.refuse(&[("SELECT", "INSERT ... SELECT")])?;
        grammar.parser.expect("VALUES")?;
        clauses.values = grammar.separated(|grammar| grammar.list(value_or_default))?;
        grammar.parser.limits.check_rows(clauses.values.len())?;
        if grammar.parser.eat("SET TTL")? {
            clauses.ttl = Some(ttl(grammar)?);
        }
        Ok(())
    }

    /// A clause's keyword may be left out after a comma, and is then that of the clause before.
    fn edits(&mut self) -> Parsed<()> {
        let mut keyword = None;
        loop {
            let parser = &mut *self.grammar.parser;
            parser.refuse(UNSUPPORTED)?;
            let next = parser.following();
            let is_path = ["=", ".", "[", ","].iter().any(|symbol| next.is(symbol));
            for word in ["SET", "ADD", "PUT", "REMOVE"] {
                if !is_path && parser.eat(word)? {
                    keyword = Some(word);
                    break;
                }
            }
            let Some(keyword) = keyword else { return Err(parser.wanted("SET")) };
            self.edit(keyword)?;
            let parser = &mut *self.grammar.parser;
            if self.clauses.edits.len() > parser.limits.columns {
                let detail = "the statement has more changes than limits.columns";
                return Err(parser.locate(parser.token, Error::too_large(detail)));
            }
            if !parser.eat_symbol(",") && !parser.at("SET TTL") {
                return Ok(());
            }
        }
    }

    fn edit(&mut self, keyword: &str) -> Parsed<()> {
        let Self { grammar, clauses } = self;
        let (start, next) = (grammar.parser.token, grammar.parser.following());
        if keyword == "SET" && start.is("TTL") && !["=", ".", "["].iter().any(|mark| next.is(mark))
        {
            grammar.parser.advance();
            return match clauses.ttl.replace(ttl(grammar)?) {
                Some(_) => Err(grammar.parser.invalid(start, "TTL is given twice; keep one")),
                None => Ok(()),
            };
        }
        let target = grammar.path()?;
        grammar.target = Some(target);
        let edit = match keyword {
            "SET" => {
                grammar.parser.expect("=")?;
                value_or_default(grammar)?.map_or(Edit::SetDefault, Edit::Set)
            }
            "ADD" => Edit::Add(place(grammar.parser), grammar.expression()?),
            "PUT" => Edit::Put(grammar.expression()?),
            _ => Edit::Remove,
        };
        grammar.target = None;
        clauses.edits.push((target, edit));
        Ok(())
    }
}

/// The place in `ADD path 0 value`: a whole number that another value follows.
fn place(parser: &mut Parser<'_>) -> Option<usize> {
    let next = parser.following();
    let is_value = match next.kind {
        Kind::Word => !["WHERE", "RETURNING", "SET", "N"].iter().any(|word| next.is(word)),
        Kind::Symbol => ["{", "[", "(", "?"].iter().any(|symbol| next.is(symbol)),
        kind => matches!(kind, Kind::Number | Kind::Quoted),
    };
    let place = parser.token.text.parse().ok().filter(|_| is_value)?;
    parser.advance();
    Some(place)
}

fn value_or_default(grammar: &mut Grammar<'_, '_>) -> Parsed<Option<Expr>> {
    if grammar.take("DEFAULT") { Ok(None) } else { grammar.expression().map(Some) }
}

fn ttl(grammar: &mut Grammar<'_, '_>) -> Parsed<TtlClause> {
    if grammar.parser.eat("USING TABLE DEFAULT")? {
        return Ok(TtlClause::TableDefault);
    }
    let count = grammar.expression()?;
    for unit in ["SECONDS", "MINUTES", "HOURS", "DAYS"] {
        if grammar.take(unit.trim_end_matches('S')) || grammar.parser.eat(unit)? {
            return Ok(TtlClause::For(count, unit));
        }
    }
    Err(grammar.parser.unexpected())
}

fn item(grammar: &mut Grammar<'_, '_>) -> Parsed<Item> {
    if grammar.parser.eat_symbol("*") {
        return Ok(Item::All(None));
    }
    let token = grammar.parser.token;
    if token.kind == Kind::Word && grammar.parser.at(&format!("{} . *", token.text)) {
        grammar.parser.advance();
        grammar.parser.expect(". *")?;
        return Ok(Item::All(Some(token.text.into())));
    }
    Ok(Item::Value(grammar.expression()?, item_alias(grammar)?))
}

fn item_alias(grammar: &mut Grammar<'_, '_>) -> Parsed<Option<String>> {
    let token = grammar.parser.token;
    let has_alias = grammar.take("AS") || (token.kind == Kind::Word && !token.is("FROM"));
    has_alias.then(|| grammar.parser.name("an alias")).transpose()
}
