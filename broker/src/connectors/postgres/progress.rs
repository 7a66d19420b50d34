//! What is stored with the rows, and how to tell that the log alone no longer keeps them true.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::catalog::{Part, Relation};
use super::publication::Publication;
use super::slot::Lsn;

/// Its JSON is a stored format. Each commit writes it, with a `basis` that is already JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress<B = Basis> {
    /// Every transaction that committed before this is applied, and no other.
    pub lsn: Lsn,
    pub basis: B,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Basis {
    /// The cluster and timeline whose log `lsn` is in. It is empty while we have no place there.
    pub log: String,
    /// [`Publication::version`].
    pub publication: String,
    /// By our names.
    pub tables: BTreeMap<String, Copied>,
}

/// A table as it was when it was last read whole.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    pub oid: u32,
    /// Of all that can change its rows with nothing in the stream: its columns and their types, its
    /// partitions, and its place in the publication. It is empty once the stream is in doubt.
    pub digest: String,
}

impl Copied {
    pub fn of(relation: &Relation, publication: &Publication) -> Self {
        let mut hash = Sha256::new();
        let mut add = |number: u64| hash.update(number.to_be_bytes());
        let membership = publication.members.get(&relation.oid).copied();
        add(membership.unwrap_or_default().into());
        for column in &relation.columns {
            add(column.number.into());
            add(column.version);
        }
        // The stream has the TRUNCATE of a table, and not that of one partition.
        // A table that is not published by name can also be made unlogged for a while.
        let is_watched = |part: &&Part| part.oid != relation.oid || membership.is_none();
        for part in relation.parts.iter().filter(is_watched) {
            add(part.oid.into());
            add(part.attachment);
            add(part.file.into());
        }
        let digest = hash.finalize().iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        Self { oid: relation.oid, digest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_postgres_progress_keeps_its_form() {
        let stored = r#"{"lsn":7,"basis":{"log":"1/1","publication":"2/3","tables":{"t":{"oid":4,"digest":"ab"}}}}"#;
        let progress: Progress = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&progress).unwrap(), stored);
    }
}
