//! What logical replication needs of the server, the role and the tables. Each refusal gives the
//! statement that ends it, and all of them come at once.

use std::collections::HashSet;

use erstwhile_schemas::SourceTable;
use serde::Deserialize;

use super::catalog::{self, Part, Relation, column_list};
use super::connection::Connection;
use super::publication::Publication;
use crate::sources::{Failure, Link};

/// The first that can publish a partitioned table under its own name.
const MIN_VERSION: u32 = 13;

const SERVER: &str = "
    SELECT current_setting('server_version_num')::int / 10000 AS version,
      current_setting('wal_level') AS wal_level,
      pg_is_in_recovery() AS is_standby,
      quote_ident(rolname) AS role,
      rolsuper OR rolreplication OR EXISTS (
        SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'MEMBER')
      ) AS can_replicate,
      has_database_privilege(current_database(), 'CREATE') AS can_create
    FROM pg_roles WHERE rolname = current_user";

#[derive(Deserialize)]
struct Facts {
    version: u32,
    wal_level: String,
    is_standby: bool,
    role: String,
    can_replicate: bool,
    can_create: bool,
}

/// A server that passed.
pub struct Checked {
    /// In the source's order.
    pub tables: Vec<CheckedTable>,
    pub publication: String,
    /// What has yet to be run to make the publication whole.
    pub statement: Option<String>,
}

pub struct CheckedTable {
    /// In the source's names.
    pub key: Vec<String>,
    /// No two rows have the same key, even within a transaction.
    pub is_key_enforced: bool,
    /// Their oids, if it is partitioned.
    pub partitions: Option<HashSet<u32>>,
}

impl CheckedTable {
    fn new(relation: &Relation, key: Vec<String>) -> Self {
        let mut immediate = relation.unique_keys.iter().filter(|unique| !unique.is_deferrable);
        let is_key_enforced =
            immediate.any(|unique| unique.columns.iter().all(|name| key.contains(name)));
        let oids = || relation.parts.iter().map(|part| part.oid).collect();
        Self { key, is_key_enforced, partitions: (relation.kind == 'p').then(oids) }
    }
}

/// It changes nothing.
pub async fn check(link: &Link, connection: &mut Connection) -> Result<Checked, Failure> {
    let facts = connection.select::<Facts>(SERVER).await?.pop();
    let facts = facts.ok_or_else(|| Failure::retry("the role is gone from the server"))?;
    if facts.version < MIN_VERSION {
        return Err(Failure::fixable(format!(
            "the server is PostgreSQL {}, and replication needs {MIN_VERSION} or later",
            facts.version
        )));
    }
    let mut faults = server_faults(&facts);
    let relations = catalog::describe(connection, link.tables()).await?;
    let mut tables = Vec::new();
    for (place, (relation, table)) in relations.iter().zip(link.tables()).enumerate() {
        faults.extend(relation.missing_grants());
        faults.extend(overlap(relation, &relations[..place]));
        faults.extend(generated_identity(relation, facts.version));
        match stream_key(relation, table) {
            Ok(key) => tables.push(CheckedTable::new(relation, key)),
            Err(fault) => faults.push(fault),
        }
    }
    let can_publish = facts.can_create && relations.iter().all(|relation| relation.is_owned);
    let plan = Publication::plan(link, connection, &relations, can_publish).await?;
    faults.extend(plan.faults);
    refuse(faults)?;
    Ok(Checked { tables, publication: plan.name, statement: plan.statement })
}

pub fn refuse(faults: Vec<String>) -> Result<(), Failure> {
    if faults.is_empty() { Ok(()) } else { Err(Failure::fixable(faults.join("\n"))) }
}

fn server_faults(facts: &Facts) -> Vec<String> {
    let Facts { wal_level, role, .. } = facts;
    let mut faults = Vec::new();
    if facts.is_standby {
        faults.push("the server is a standby; give the primary's URL, or use the kind scan".into());
    }
    if wal_level != "logical" {
        faults.push(format!(
            "wal_level is {wal_level}; restart the server after you run: \
             ALTER SYSTEM SET wal_level = logical;"
        ));
    }
    if !facts.can_replicate {
        faults.push(format!("{role} may not replicate; run: ALTER ROLE {role} REPLICATION;"));
    }
    faults
}

/// The log gives each change under one name.
fn overlap(relation: &Relation, earlier: &[Relation]) -> Option<String> {
    let holds = |a: &Relation, b: &Relation| a.oid == b.oid || b.ancestors.contains(&a.oid);
    let other = earlier.iter().find(|other| holds(other, relation) || holds(relation, other))?;
    Some(format!("{} and {} share their rows; list only one of them", other.name, relation.name))
}

/// From version 18, publishing such a table makes its updates fail.
fn generated_identity(relation: &Relation, version: u32) -> Option<String> {
    let generates = relation.columns.iter().any(|column| column.is_generated);
    let part = relation.parts.iter().find(|part| part.logs_whole_rows);
    let name = &part.filter(|_| generates && version >= 18)?.name;
    Some(format!(
        "{name} has generated columns and REPLICA IDENTITY FULL; give it a primary key, and run: \
         ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
    ))
}

/// The key by which the table is followed. The log must give it for each updated or deleted row:
/// PostgreSQL refuses those statements on a published table that has no replica identity.
pub fn stream_key(relation: &Relation, table: &SourceTable) -> Result<Vec<String>, String> {
    let name = &relation.name;
    if !matches!(relation.kind, 'r' | 'p') {
        return Err(format!("{name} is not a table, so it is not logged; use the kind scan"));
    }
    if let Some(Part { name, .. }) = relation.parts.iter().find(|part| !part.is_logged) {
        return Err(format!(
            "{name} is not logged; use the kind scan, or run: ALTER TABLE {name} SET LOGGED;"
        ));
    }
    let primary = relation.unique_keys.iter().find(|key| key.is_primary);
    // A new partition inherits the primary key, and no other replica identity.
    if relation.kind == 'p' && primary.is_none_or(|key| key.is_deferrable) {
        return Err(format!(
            "{name} is partitioned, so it needs a primary key that is not DEFERRABLE; with its \
             key's columns, run: ALTER TABLE {name} ADD PRIMARY KEY (...);"
        ));
    }
    let candidates = match table.key.is_empty() {
        true => {
            let immediate = relation.unique_keys.iter().filter(|key| !key.is_deferrable);
            immediate.map(|key| key.columns.clone()).collect()
        }
        false => vec![relation.named_key(&table.key)?],
    };
    let misfit = |key: &[String]| relation.parts.iter().find(|part| !is_logged_by(key, part));
    let Some(key) = candidates.iter().find(|key| misfit(key).is_none()).or(candidates.first())
    else {
        return Err(format!(
            "{name} has no primary key, or a DEFERRABLE one; with its key's columns, run: \
             ALTER TABLE {name} ADD PRIMARY KEY (...); or name them in the table's \"key\" (--key)"
        ));
    };
    if relation.columns.iter().any(|column| column.is_generated && key.contains(&column.name)) {
        return Err(format!("{name} has a generated column in its key; use the kind scan"));
    }
    let Some(Part { name: part, .. }) = misfit(key) else { return Ok(key.clone()) };
    let is_primary =
        primary.is_some_and(|primary| !primary.is_deferrable && primary.columns == *key);
    Err(format!(
        "the log does not name the rows of {part} by ({}); run: ALTER TABLE {part} REPLICA \
         IDENTITY {};",
        column_list(key),
        if is_primary { "DEFAULT" } else { "FULL" }
    ))
}

fn is_logged_by(key: &[String], part: &Part) -> bool {
    part.logs_whole_rows
        || (key.len() == part.identity.len() && key.iter().all(|name| part.identity.contains(name)))
}
