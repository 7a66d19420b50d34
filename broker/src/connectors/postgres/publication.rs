//! The publication, which tells the server which tables to send.
//!
//! A role that may do so gets one of its own, named as its slot is. Otherwise an administrator
//! makes `erstwhile_NAME`, which is never altered or dropped from here.

use std::collections::HashMap;

use postgres_protocol::escape::escape_literal;
use serde::Deserialize;

use super::catalog::Relation;
use super::connection::Connection;
use super::slot;
use crate::sources::{Failure, Link};

const MAX_NAME_BYTES: usize = 63;
const OPTIONS: &str = "publish_via_partition_root = true";

#[derive(Deserialize)]
pub struct Publication {
    /// It changes when the publication is made anew, or its options are set.
    pub version: String,
    /// By a table's oid, a number that changes if it leaves the publication and comes back.
    pub members: HashMap<u32, u32>,
    sends_every_change: bool,
    sends_roots: bool,
    sends_generated: bool,
}

/// The publication to use, and what it lacks.
pub struct Plan {
    pub name: String,
    /// For the broker to run.
    pub statement: Option<String>,
    /// For an administrator to mend.
    pub faults: Vec<String>,
}

#[derive(Deserialize)]
struct Published {
    oid: u32,
    is_filtered: bool,
}

impl Publication {
    pub async fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>, Failure> {
        let sql = format!(
            "SELECT format('%s/%s', p.oid, p.xmin) AS version,
               (SELECT coalesce(json_object_agg(prrelid::int8, r.oid::int8), '{{}}')
                FROM pg_publication_rel r WHERE prpubid = p.oid) AS members,
               pubinsert AND pubupdate AND pubdelete AND pubtruncate AS sends_every_change,
               pubviaroot AS sends_roots,
               to_jsonb(p) @> '{{\"pubgencols\": \"s\"}}' AS sends_generated
             FROM pg_publication p WHERE pubname = {}",
            escape_literal(name)
        );
        Ok(connection.select(&sql).await?.pop())
    }

    pub async fn plan(
        link: &Link,
        connection: &mut Connection,
        relations: &[Relation],
        can_publish: bool,
    ) -> Result<Plan, Failure> {
        // Both names are lower-case words, which need no quotes.
        let (own, mut given) = (slot::name(link), format!("erstwhile_{}", slot::word(link.name())));
        given.truncate(MAX_NAME_BYTES);
        let (name, found) = match Self::find(connection, &own).await? {
            Some(found) => (own.clone(), Some(found)),
            None => match Self::find(connection, &given).await? {
                None if can_publish => (own.clone(), None),
                found => (given, found),
            },
        };
        let mut faults = Vec::new();
        let statement = match found {
            None => {
                let tables = table_list(relations.iter());
                Some(format!("CREATE PUBLICATION {name} FOR TABLE {tables} WITH ({OPTIONS});"))
            }
            Some(found) => {
                let published = published(connection, &name).await?;
                faults = found.faults(&name, relations, &published);
                let is_missing = |table: &&Relation| {
                    !found.members.contains_key(&table.oid) && !published.contains_key(&table.oid)
                };
                let missing = table_list(relations.iter().filter(is_missing));
                (!missing.is_empty())
                    .then(|| format!("ALTER PUBLICATION {name} ADD TABLE {missing};"))
            }
        };
        if name == own && can_publish {
            return Ok(Plan { name, statement, faults });
        }
        faults.extend(statement.map(|statement| {
            format!("the tables must be published; as their owner, run: {statement}")
        }));
        Ok(Plan { name, statement: None, faults })
    }

    fn faults(
        &self,
        name: &str,
        relations: &[Relation],
        published: &HashMap<u32, bool>,
    ) -> Vec<String> {
        let mut options = Vec::new();
        if !self.sends_every_change {
            options.push("publish = 'insert, update, delete, truncate'");
        }
        if !self.sends_roots && relations.iter().any(|relation| relation.kind == 'p') {
            options.push(OPTIONS);
        }
        if self.sends_generated {
            options.push("publish_generated_columns = none");
        }
        let mut faults = Vec::new();
        if !options.is_empty() {
            faults.push(format!(
                "the publication {name} does not send the changes that are needed; run: \
                 ALTER PUBLICATION {name} SET ({});",
                options.join(", ")
            ));
        }
        for relation in relations {
            let table = relation.only();
            if published.get(&relation.oid) == Some(&true) {
                faults.push(format!(
                    "the publication {name} leaves out rows or columns of {}; run: ALTER \
                     PUBLICATION {name} DROP TABLE {table}; ALTER PUBLICATION {name} ADD TABLE {table};",
                    relation.name
                ));
            }
            let is_published = |oid| published.contains_key(oid);
            if self.sends_roots && relation.ancestors.iter().any(is_published) {
                faults.push(format!(
                    "the publication {name} sends {} as part of its partitioned table; list that \
                     table instead",
                    relation.name
                ));
            }
        }
        faults
    }
}

/// The oids of the tables that it sends, each with whether that is only in part.
async fn published(connection: &mut Connection, name: &str) -> Result<HashMap<u32, bool>, Failure> {
    // The filters came with version 15, so they are looked for by name.
    let sql = format!(
        "SELECT c.oid::int8,
           coalesce(to_jsonb(m) ->> 'prqual', to_jsonb(m) ->> 'prattrs') IS NOT NULL AS is_filtered
         FROM pg_publication_tables t
         JOIN pg_publication p USING (pubname)
         JOIN pg_namespace n ON n.nspname = t.schemaname
         JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
         LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = c.oid
         WHERE pubname = {}",
        escape_literal(name)
    );
    let tables = connection.select::<Published>(&sql).await?;
    Ok(tables.into_iter().map(|table| (table.oid, table.is_filtered)).collect())
}

fn table_list<'a>(relations: impl Iterator<Item = &'a Relation>) -> String {
    relations.map(Relation::only).collect::<Vec<_>>().join(", ")
}
