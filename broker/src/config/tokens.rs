//! The settings of a token.

use std::fmt;

use serde::Deserialize;

use super::Secret;

/// An entry under `[tokens]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `scope` and `secret`")]
pub struct TokenConfig {
    pub scope: Scope,
    pub secret: Secret,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Scope {
    Read,
    Write,
    Admin,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

impl TryFrom<String> for Scope {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut all = [Self::Read, Self::Write, Self::Admin].into_iter();
        all.find(|scope| scope.to_string() == text).ok_or("a scope is read, write or admin")
    }
}
