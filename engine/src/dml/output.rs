//! The rows that `SELECT` and `RETURNING` give.

use std::collections::HashSet;

use super::{Candidate, Item, Plan};
use crate::Error;
use crate::codec::quote;
use crate::expr::path::Step;
use crate::expr::{Expr, Scope};
use erstwhile_schemas::excerpt;

impl Plan {
    /// Checks the output, and gives each item its label.
    pub(super) fn name_output(&self) -> Result<Vec<String>, Error> {
        let (items, most) = (&self.dml.clauses.output, self.binding.limits.columns);
        if items.len() > most {
            return Err(Error::too_large(format!(
                "the result has {} columns, and limits.columns is {most}",
                items.len()
            )));
        }
        let mut taken = HashSet::new();
        let mut take = |label: &String| match taken.replace(label.clone()) {
            None => Ok(()),
            Some(_) => Err(Error::invalid(format!(
                "the result has two columns named {}; rename one with AS",
                excerpt(label)
            ))),
        };
        let mut labels = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            labels.push(match item {
                Item::All(qualifier) => {
                    self.check_qualifier(qualifier.as_deref())?;
                    self.binding.schema.columns.labels().iter().try_for_each(&mut take)?;
                    String::new()
                }
                Item::Value(expr, alias) => {
                    self.binding.check(expr)?;
                    let name = alias.as_deref().or_else(|| self.name_of(expr));
                    let label = name.map_or_else(|| format!("\"Column_{}\"", index + 1), quote);
                    take(&label)?;
                    label
                }
            });
        }
        Ok(labels)
    }

    fn check_qualifier(&self, qualifier: Option<&str>) -> Result<(), Error> {
        let table = self.dml.alias.as_ref().unwrap_or(&self.dml.table);
        match qualifier.filter(|qualifier| !qualifier.eq_ignore_ascii_case(table)) {
            Some(other) => Err(Error::invalid(format!(
                "{:?} is not the table or its alias; write * for every column",
                excerpt(other)
            ))),
            None => Ok(()),
        }
    }

    /// A path is called by its last name.
    fn name_of(&self, expr: &Expr) -> Option<&str> {
        let Expr::Path(path) = *expr else { return None };
        let inner = self.binding.steps(path).iter().skip(1).rev().find_map(Step::name);
        let (written, declared) = (self.binding.steps(path).first()?, self.binding.name(path));
        // A column that is asked for by a former name is given under it.
        inner.or(if written.is(declared) { Some(declared) } else { written.name() })
    }

    /// Whether it gives the number of rows that match, in place of them.
    pub fn counts(&self) -> bool {
        self.dml.clauses.count.is_some()
    }

    /// Appends the one row of `count(*)`.
    pub fn write_count(&self, count: u64, out: &mut String) {
        let label = quote(self.dml.clauses.count.as_deref().unwrap_or_default());
        out.extend(["{", &label, ":", itoa::Buffer::new().format(count), "}"]);
    }

    /// Appends the output for `row`, as a JSON object.
    pub fn write_output(&self, row: &Candidate<'_>, out: &mut String) -> Result<(), Error> {
        let (scope, start) = (Scope::new(&self.binding, Some(row)), out.len());
        // Room for a whole row and as much again.
        let most = self.binding.limits.row_bytes.max(row.row.json.len()).saturating_mul(2);
        for (item, label) in self.dml.clauses.output.iter().zip(&self.labels) {
            out.push(if out.len() == start { '{' } else { ',' });
            match item {
                Item::All(_) => {
                    let members = row.row.json.strip_prefix('{').and_then(|j| j.strip_suffix('}'));
                    out.push_str(members.unwrap_or_default());
                }
                Item::Value(expr, _) => {
                    let json = scope.json(expr).map_err(|error| row.blame(error))?;
                    out.extend([label.as_str(), ":", &*json]);
                }
            }
            if out.len() - start > most {
                let detail = "the result's row is more than twice limits.row_bytes; select less";
                return Err(row.blame(Error::too_large(detail)));
            }
        }
        out.push('}');
        Ok(())
    }
}
