//! The broker's tokens.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use crate::config::{Scope, TokenConfig};

pub struct Token {
    pub name: String,
    pub scope: Scope,
    /// Digests have one length, so comparing them does not tell a secret's.
    digest: [u8; 32],
}

pub struct Tokens(Vec<Arc<Token>>);

impl Tokens {
    pub fn load(entries: &BTreeMap<String, TokenConfig>) -> anyhow::Result<Self> {
        let mut tokens = Self(Vec::new());
        for (name, TokenConfig { scope, secret }) in entries {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            ensure!(
                (1..=63).contains(&name.len()) && name.bytes().all(is_plain),
                "a name under [tokens] must be 1 to 63 letters, digits, hyphens or underscores"
            );
            let text = secret.read(name).map_err(|problem| anyhow!(problem.detail))?;
            ensure!(
                (16..=1024).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_graphic()),
                "the secret of the token {name:?}, in {}, must be 16 to 1,024 ASCII characters \
                 with no spaces; `openssl rand -hex 32` makes one",
                secret.place()
            );
            if let Some(other) = tokens.find(text.as_bytes()) {
                bail!(
                    "the tokens {:?} and {name:?} have one secret; give each its own",
                    other.name
                );
            }
            let digest = Sha256::digest(text).into();
            tokens.0.push(Arc::new(Token { name: name.clone(), scope: *scope, digest }));
        }
        Ok(tokens)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, secret: &[u8]) -> Option<Arc<Token>> {
        let (digest, mut found) = (Sha256::digest(secret), u64::MAX);
        for (index, token) in (0..).zip(&self.0) {
            found.conditional_assign(&index, token.digest[..].ct_eq(&digest[..]));
        }
        self.0.get(usize::try_from(found).ok()?).cloned()
    }
}
