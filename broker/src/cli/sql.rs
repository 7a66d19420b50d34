//! `erstwhile sql`: runs statements one by one, and stops at the first that fails.

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use erstwhile_engine::split_statements;
use erstwhile_schemas::{Commit, Span};
use erstwhile_sdk::{Client, Row, Sql, SqlReply};
use serde_json::value::RawValue;
use unicode_width::UnicodeWidthStr;

use super::connection::Connection;
use super::output::{CYAN, ClosedPipe, Output, RED, note, paragraph, printable, warn};
use super::{grid, shell};

/// Rows with more names among them than this are shown as JSON.
const MAX_COLUMNS: usize = 100;
const MAX_SCRIPT_BYTES: u64 = 256 << 20;
/// How many characters of a long line are shown on each side of a syntax error.
const EXCERPT_REACH: usize = 60;

#[derive(clap::Args)]
#[command(
    after_help = "With no statement and no file it reads standard input, or opens a shell on a terminal.

Examples:
  erstwhile sql 'CREATE TABLE bags (id LONG, gate STRING, PRIMARY KEY (id)) ENABLE BEFORE IMAGE'
  erstwhile sql 'SELECT * FROM bags WHERE gate = ? AND id > ?' --param B2 --param 7
  erstwhile sql -f schema.sql"
)]
pub struct Args {
    /// One statement, or several separated by semicolons
    statement: Option<String>,
    /// Read the statements from this file; - is standard input
    #[arg(short, long, conflicts_with = "statement")]
    file: Option<PathBuf>,
    /// The value of the next `?`: JSON if it reads as JSON, and otherwise text
    #[arg(long = "param", value_name = "VALUE", value_parser = parameter, allow_hyphen_values = true)]
    params: Vec<Box<RawValue>>,
    /// How long a query FOR SYSTEM_TIME waits for a time that is not yet known, such as 5s
    #[arg(long, value_name = "DURATION")]
    wait: Option<Span>,
    #[command(flatten)]
    connection: Connection,
}

fn parameter(text: &str) -> serde_json::Result<Box<RawValue>> {
    serde_json::from_str(text).or_else(|_| serde_json::value::to_raw_value(text))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, json) = (args.connection.client()?, args.connection.json);
    let session = Session { client, json, params: args.params, wait: args.wait };
    let script = match (args.statement, args.file) {
        (Some(statement), _) => statement,
        (None, Some(path)) if path.as_os_str() != "-" => std::fs::File::open(&path)
            .map_err(anyhow::Error::from)
            .and_then(read_script)
            .with_context(|| format!("cannot read {}", path.display()))?,
        (None, None) if io::stdin().is_terminal() => {
            ensure!(session.params.is_empty(), "--param needs a statement; the shell takes none");
            return shell::run(&session).await;
        }
        (None, _) => read_script(io::stdin()).context("cannot read standard input")?,
    };
    session.run_script(script.trim_start_matches('\u{feff}')).await
}

fn read_script(source: impl Read) -> anyhow::Result<String> {
    let mut script = Vec::new();
    let length = source.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut script)?;
    ensure!(length as u64 <= MAX_SCRIPT_BYTES, "a script may have at most 256 MiB; split it");
    String::from_utf8(script).context("a script must be UTF-8")
}

pub struct Session {
    pub client: Client,
    json: bool,
    params: Vec<Box<RawValue>>,
    wait: Option<Span>,
}

impl Session {
    /// The last statement needs no semicolon.
    pub async fn run_script(&self, script: &str) -> anyhow::Result<()> {
        let split = split_statements(script);
        let statements: Vec<_> = split.complete.into_iter().chain(split.rest).collect();
        ensure!(
            self.params.is_empty() || statements.len() == 1,
            "--param needs exactly one statement, and there are {}",
            statements.len()
        );
        for statement in &statements {
            let request = self.params.iter().fold(self.client.sql(statement.text), Sql::param);
            let request =
                self.wait.iter().fold(request, |request, &wait| request.wait(wait.into()));
            let reply = request.await.map_err(|error| {
                locate(error, statement.text, statement.line as usize, statements.len() > 1)
            })?;
            match self.show(&reply) {
                // A script must not stop halfway, and succeed, because nobody reads its output.
                Err(error) if error.is::<ClosedPipe>() => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn show(&self, reply: &SqlReply) -> anyhow::Result<()> {
        let output = Output::new();
        warn(reply.warnings.as_deref().unwrap_or_default());
        if self.json {
            return output.json(reply);
        }
        if let Some(rows) = &reply.rows {
            output.write(&table(output, rows))?;
        }
        match reply.commit {
            Some(Commit { changes: 0, .. }) => output.line("Nothing changed."),
            Some(Commit { changes: 1, position, .. }) => {
                output.line(&format!("Committed at position {position}."))
            }
            Some(Commit { changes, position, .. }) => {
                output.line(&format!("Committed {changes} changes, through position {position}."))
            }
            None => Ok(()),
        }
    }
}

fn table(output: Output, rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No rows.\n".to_owned();
    }
    // The rows of a JSON collection differ in their fields.
    let mut seen = HashSet::new();
    let names = rows.iter().flat_map(Row::fields).map(|field| field.0);
    let heads: Vec<_> = names.filter(|name| seen.insert(name.clone())).collect();
    if heads.len() > MAX_COLUMNS {
        return rows.iter().map(|row| format!("{}\n", printable(row.as_json()))).collect();
    }
    let cell = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
    let cells = |row: &Row| {
        let fields: HashMap<_, _> = row.fields().collect();
        heads.iter().map(|name| cell(fields.get(&**name).unwrap_or(&""))).collect()
    };
    grid::render(output, &heads, &rows.iter().map(cells).collect::<Vec<_>>())
}

/// A failure at one character of a script.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct SyntaxError {
    message: String,
    line: usize,
    /// The printable text of the line, on each side of the fault.
    left: String,
    right: String,
}

/// Says where in the script `error` lies, given the statement and the line on which it begins.
fn locate(
    error: erstwhile_sdk::Error,
    statement: &str,
    first_line: usize,
    is_one_of_many: bool,
) -> anyhow::Error {
    let place = error.problem().and_then(|problem| Some((problem.line?, problem.column?)));
    let Some((line, column)) = place.map(|(line, column)| (line as usize, column as usize)) else {
        let error = anyhow::Error::from(error);
        return if is_one_of_many { error.context(format!("line {first_line}")) } else { error };
    };
    let source = statement.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let fault = column.saturating_sub(1);
    let piece = |start: usize, length: usize| {
        let text: String = source.chars().skip(start).take(length).collect();
        printable(&text.replace('\t', "    ")).into_owned()
    };
    let start = fault.saturating_sub(EXCERPT_REACH);
    let ellipsis = if start > 0 { "…" } else { "" };
    // The broker counts lines within the statement, and the user within the script.
    let script_line = (first_line + line).saturating_sub(1);
    let message =
        error.to_string().replacen(&format!("line {line}"), &format!("line {script_line}"), 1);
    let left = format!("{ellipsis}{}", piece(start, fault - start));
    SyntaxError { message, line: script_line, left, right: piece(fault, EXCERPT_REACH) }.into()
}

/// Prints any error as one line on standard error, and under a syntax error the text at fault.
pub fn report(error: &anyhow::Error) {
    let red = RED.bold();
    note(format_args!("{red}error:{red:#} {}", paragraph(&format!("{error:#}"))));
    if let Some(SyntaxError { line, left, right, .. }) = error.downcast_ref() {
        let (margin, indent) = (" ".repeat(line.to_string().len()), " ".repeat(left.width()));
        note(format_args!(" {CYAN}{line} |{CYAN:#} {left}{right}"));
        note(format_args!(" {CYAN}{margin} |{CYAN:#} {indent}{red}^{red:#}"));
    }
}
