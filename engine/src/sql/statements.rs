//! The grammar of statements, as far as their tables' names.

use super::lexer::Kind;
use super::parser::{Parsed, Parser};
use super::{Ddl, Statement};
use crate::dml;

const TABLE_NAME_BYTES: usize = 128;
/// What Oracle NoSQL calls the namespace of the tables that name none.
const DEFAULT_NAMESPACE: &str = "sysdefault";

const UNSUPPORTED_STATEMENTS: &[(&str, &str)] = &[
    ("DECLARE", "DECLARE (write ? for each parameter)"),
    ("GRANT", "GRANT"),
    ("REVOKE", "REVOKE"),
    ("SET LOCAL", "SET LOCAL REGION"),
];

/// What may follow CREATE, ALTER, DROP, SHOW or DESCRIBE in Oracle NoSQL, other than a table.
const UNSUPPORTED_OBJECTS: &[(&str, &str)] = &[
    ("INDEX", "an INDEX"),
    ("INDEXES", "an INDEX"),
    ("FULLTEXT", "a FULLTEXT INDEX"),
    ("REGION", "a REGION"),
    ("REGIONS", "a REGION"),
    ("NAMESPACE", "a NAMESPACE of its own (any table may be named ns:table without one)"),
    ("NAMESPACES", "a NAMESPACE of its own (SHOW TABLES gives each name as ns:table)"),
    ("USER", "a USER"),
    ("USERS", "a USER"),
    ("ROLE", "a ROLE"),
    ("ROLES", "a ROLE"),
    ("AS JSON", "AS JSON"),
];

impl Parser<'_> {
    pub fn statement(&mut self) -> Parsed<Statement> {
        self.refuse(UNSUPPORTED_STATEMENTS)?;
        if let Some(statement) = dml::statement(self)? {
            Ok(statement)
        } else if self.eat("CREATE")? {
            self.object("TABLE")?;
            Ok(Statement::Ddl(Ddl::Create(self.create_table()?)))
        } else if self.eat("ALTER")? {
            self.object("TABLE")?;
            let table = self.table_name()?;
            Ok(Statement::Ddl(Ddl::Alter { table, alteration: self.alteration()? }))
        } else if self.eat("DROP")? {
            self.object("TABLE")?;
            let if_exists = self.condition("IF EXISTS")?;
            Ok(Statement::Ddl(Ddl::Drop { table: self.table_name()?, if_exists }))
        } else if self.eat("SHOW")? {
            self.object("TABLES")?;
            Ok(Statement::ShowTables)
        } else if self.token.is("DESC") || self.token.is("DESCRIBE") {
            self.advance();
            // On its own, any word is the table's name.
            if self.following().kind == Kind::Word {
                self.refuse(UNSUPPORTED_OBJECTS)?;
                self.eat("TABLE")?;
            }
            Ok(Statement::Describe { table: self.table_name()? })
        } else {
            Err(self.wanted("DESCRIBE"))
        }
    }

    fn object(&mut self, keyword: &'static str) -> Parsed<()> {
        self.refuse(UNSUPPORTED_OBJECTS)?;
        self.expect(keyword)
    }

    /// Takes a phrase that begins with `IF`, unless that word is the table's name.
    pub fn condition(&mut self, phrase: &'static str) -> Parsed<bool> {
        Ok(self.following().kind == Kind::Word && self.eat(phrase)?)
    }

    /// `table`, `parent.child`, or either after `namespace:`.
    pub fn table_name(&mut self) -> Parsed<String> {
        let (start, mut name) = (self.token, String::new());
        loop {
            if self.token.kind != Kind::Word {
                return Err(self.wanted("a table name"));
            }
            name.push_str(self.advance().text);
            if name.len() > TABLE_NAME_BYTES {
                let detail = format!("a table name may have at most {TABLE_NAME_BYTES} characters");
                return Err(self.invalid(start, detail));
            }
            let goes_on = self.at(".") || (self.at(":") && !name.contains(':'));
            if !goes_on {
                break;
            }
            name.push_str(self.advance().text);
        }
        Ok(match name.split_once(':') {
            Some((namespace, table)) if namespace.eq_ignore_ascii_case(DEFAULT_NAMESPACE) => {
                table.into()
            }
            _ => name,
        })
    }
}
