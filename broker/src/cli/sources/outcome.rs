//! Whether a command has left a source, or a table that it concerns, failed.

use std::collections::BTreeSet;

use anyhow::bail;
use erstwhile_sdk::{Client, Source, SourceState, TableState, TableStatus};

use super::show::{failed, first_lines, table_error};
use crate::cli::output::warn;

/// Whose failure is the command's too, besides the source's own.
pub enum Concern {
    Source,
    /// Every table but a pattern's match that has no copy.
    Copies,
    Tables(Vec<String>),
}

/// The names of the tables that a source fills.
pub async fn copies(client: &Client, source: &str) -> anyhow::Result<BTreeSet<String>> {
    let tables = client.tables().await?.into_iter();
    Ok(tables.filter(|table| table.source.as_deref() == Some(source)).map(|it| it.name).collect())
}

/// Fails with what the command concerns, and warns of the rest.
pub async fn check(client: &Client, source: &Source, concern: &Concern) -> anyhow::Result<()> {
    let copies = match concern {
        Concern::Copies if failed(source).next().is_some() => copies(client, &source.name).await?,
        _ => BTreeSet::new(),
    };
    let (ours, others): (Vec<_>, Vec<_>) =
        failed(source).partition(|table| concern.includes(source, table, &copies));
    warn(&first_lines(source, source.warnings.iter().cloned()));
    let not_followed = |table| format!("not following {}", table_error(table));
    warn(&first_lines(source, others.into_iter().map(not_followed)));
    verdict(source, &ours)
}

impl Concern {
    fn includes(&self, source: &Source, table: &TableStatus, copies: &BTreeSet<String>) -> bool {
        let is_it = |name: &String| name.eq_ignore_ascii_case(&table.name);
        // A match may have failed because its copy's name is another table's.
        let has_name_to_itself = || {
            let mut tables = source.table_states.iter();
            !tables.any(|other| other.state != TableState::Failed && is_it(&other.name))
        };
        let mut named = source.settings.tables.iter().map(|named| &named.to);
        match self {
            Self::Source => false,
            Self::Copies => (copies.iter().any(is_it) || named.any(is_it)) && has_name_to_itself(),
            Self::Tables(names) => names.iter().any(is_it) && has_name_to_itself(),
        }
    }
}

fn verdict(source: &Source, tables: &[&TableStatus]) -> anyhow::Result<()> {
    let name = &source.name;
    if source.state == SourceState::Failed {
        let cause = source.error.as_ref().map(|problem| format!(": {problem}"));
        bail!("the source {name} has failed{}", cause.unwrap_or_default());
    }
    match tables {
        [] => Ok(()),
        [table] => bail!("a table of the source {name} has failed: {}", table_error(table)),
        _ => {
            let errors = first_lines(source, tables.iter().copied().map(table_error)).join("\n");
            bail!("{} tables of the source {name} have failed:\n{errors}", tables.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use erstwhile_schemas::{Problem, SourceKind, SourceSettings, SourceTable};

    use super::*;

    fn shop() -> Source {
        let settings = SourceSettings::new(SourceKind::Postgres, "postgres://db/shop")
            .table(SourceTable::new("sales.named").to("named"))
            .table(SourceTable::new("*.*"));
        let mut source = Source::new("shop".into(), settings, SourceState::Running);
        for from in ["sales.named", "public.copied", "public.keyless", "other.fine"] {
            let name = from.split_once('.').unwrap().1;
            let mut table = TableStatus::new(name.into(), from.into(), TableState::Failed);
            table.error = Some(Problem::invalid("it is broken"));
            source.table_states.push(table);
        }
        let fine = TableStatus::new("fine".into(), "public.fine".into(), TableState::Running);
        source.table_states.push(fine);
        source
    }

    #[test]
    fn a_match_with_no_copy_fails_only_a_command_that_names_it() {
        let (source, copies) = (shop(), BTreeSet::from(["copied".into(), "fine".into()]));
        let concerned = |concern: Concern| -> Vec<_> {
            let tables = failed(&source).filter(|table| concern.includes(&source, table, &copies));
            tables.map(|table| table.name.as_str()).collect()
        };
        assert_eq!(concerned(Concern::Copies), ["named", "copied"]);
        assert_eq!(concerned(Concern::Tables(vec!["KEYLESS".into(), "fine".into()])), ["keyless"]);
        assert!(concerned(Concern::Source).is_empty());
    }

    #[test]
    fn the_error_is_the_sources_or_else_its_tables() {
        let mut source = shop();
        assert!(verdict(&source, &[]).is_ok());
        let error = verdict(&source, &[&source.table_states[1]]).unwrap_err().to_string();
        assert!(error.ends_with("has failed: copied: it is broken (invalid)"), "{error}");
        (source.state, source.error) = (SourceState::Failed, Some(Problem::invalid("no slot")));
        let error = verdict(&source, &[]).unwrap_err().to_string();
        assert_eq!(error, "the source shop has failed: no slot (invalid)");
    }
}
