//! Passwords and tokens: where they come from, and keeping them out of what is shown.

use std::collections::BTreeMap;

use erstwhile_schemas::{Problem, SourceSettings};

use super::address::{self, Address};
use crate::Result;
use crate::config::Secret;

/// What replies show in place of a secret.
pub const MASK: &str = "****";
/// A shorter one would match innocent words, and the gaps would give it away.
const MIN_SCRUBBED_BYTES: usize = 6;

/// The source's password or token, if it has one.
pub fn resolve(
    settings: &SourceSettings,
    address: &Address,
    secrets: &BTreeMap<String, Secret>,
) -> Result<Option<String>> {
    let Some(name) = &settings.secret else {
        return Ok(address.password.clone().or_else(|| settings.token.clone()));
    };
    // The name is not quoted, in case it is the password itself.
    let secret = secrets.get(name).ok_or_else(|| {
        let known: Vec<_> = secrets.keys().map(String::as_str).collect();
        Problem::invalid(format!(
            "`secret` must name an entry under [secrets] in the broker's --config file, which has {}",
            if known.is_empty() { "none".to_owned() } else { known.join(", ") }
        ))
    });
    secret?.read(name).map(Some)
}

pub fn masked(settings: SourceSettings) -> SourceSettings {
    let mut shown = settings;
    shown.url = address::masked(&shown.url);
    shown.token = shown.token.map(|_| MASK.to_owned());
    shown
}

/// Takes `secret` out of a problem. No message of ours has it, but a server's may.
pub fn scrub(problem: &mut Problem, secret: &str, public_url: &str) {
    if secret.len() >= MIN_SCRUBBED_BYTES && !public_url.contains(secret) {
        problem.detail = problem.detail.replace(secret, MASK);
    }
}
