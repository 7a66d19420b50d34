//! The interactive shell of `erstwhile sql`.

use std::path::PathBuf;

use anyhow::Context;
use erstwhile_engine::split_statements;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::output::{note, warn};
use super::sql::{Session, report};

const HELP: &str = "\
A statement ends with a semicolon. Ctrl-C discards it, and Ctrl-D or exit leaves.

  SHOW TABLES;
  DESCRIBE bags;
  CREATE TABLE bags (id LONG, gate STRING, PRIMARY KEY (id));
  INSERT INTO bags VALUES (7, 'B2');
  UPDATE bags SET gate = 'C3' WHERE id = 7 RETURNING *;
  SELECT id, gate FROM bags WHERE id >= 7 LIMIT 10;
  ALTER TABLE bags ENABLE BEFORE IMAGE USING TTL 48 HOURS;
  ALTER TABLE bags (ADD weight DOUBLE, DROP gate);
  DROP TABLE bags;";

pub async fn run(session: &Session) -> anyhow::Result<()> {
    // A wrong address is better found now than after a long statement is typed.
    session.client.tables().await?;
    let config = rustyline::Config::builder().max_history_size(1000)?.build();
    let mut editor = DefaultEditor::with_config(config).context("cannot use the terminal")?;
    let mut history = history_file();
    if let Some(path) = &history {
        // There is none the first time.
        let _ = editor.load_history(path);
    }
    note(format_args!("End a statement with a semicolon. Type help for examples, exit to leave."));
    let mut script = String::new();
    loop {
        let prompt = if script.is_empty() { "erstwhile> " } else { "        -> " };
        let line = match editor.readline(prompt) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                script.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error).context("cannot read from the terminal"),
        };
        match line.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
            "exit" | "quit" | "\\q" if script.is_empty() => return Ok(()),
            "help" | "\\?" if script.is_empty() => note(format_args!("{HELP}")),
            _ => script += &(line + "\n"),
        }
        let split = split_statements(&script);
        if split.rest.is_some() {
            continue;
        }
        if !split.complete.is_empty() {
            editor.add_history_entry(script.trim())?;
            if let Some(Err(error)) = history.as_ref().map(|path| editor.append_history(path)) {
                warn(&[format!("the history is not being saved: {error}")]);
                history = None;
            }
            if let Err(error) = session.run_script(&script).await {
                report(&error);
            }
        }
        script.clear();
    }
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
    let folder =
        state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("erstwhile");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("sql_history"))
}
