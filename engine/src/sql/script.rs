//! Cuts a script into statements without reading them.

use super::lexer::{Kind, Lexer};

/// The statements of a script.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script<'a> {
    /// Those that end in `;`, without it. Empty ones are left out.
    pub complete: Vec<ScriptStatement<'a>>,
    /// What follows the last `;`, unless that is only blanks and closed comments.
    pub rest: Option<ScriptStatement<'a>>,
}

/// One statement of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScriptStatement<'a> {
    /// Its text, from its first token.
    pub text: &'a str,
    /// The line of the script on which `text` starts, from 1.
    pub line: u32,
}

/// Cuts `script` at each `;` that is outside quotes and comments.
pub fn split_statements(script: &str) -> Script<'_> {
    let (mut counted, mut line) = (0, 1_u32);
    let mut statement = |start: usize, end: usize| {
        let breaks = script[counted..start].matches('\n').count();
        line = line.saturating_add(u32::try_from(breaks).unwrap_or(u32::MAX));
        counted = start;
        ScriptStatement { text: &script[start..end], line }
    };
    let mut lexer = Lexer::new(script);
    let mut complete = Vec::new();
    let (mut start, mut end) = (None, 0);
    loop {
        let token = lexer.next_token();
        if token.kind == Kind::End {
            return Script { complete, rest: start.map(|start| statement(start, script.len())) };
        } else if token.is(";") {
            complete.extend(start.take().map(|start| statement(start, end)));
        } else {
            start.get_or_insert(token.offset);
            end = token.offset + token.text.len();
        }
    }
}
