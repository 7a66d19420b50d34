//! What DDL does, or leaves undone, that its author may not expect.

use erstwhile_engine::Ddl;
use erstwhile_schemas::ImageMode;

use super::Database;
use crate::store::Table;

/// The warnings for `ddl`, which has been committed. `before` is the table as it was.
pub fn after(db: &Database, ddl: &Ddl, before: Option<&Table>) -> Vec<String> {
    let catalog = db.store.catalog();
    let now = catalog.find(ddl.table()).map(|table| &**table);
    let mut warnings = match (ddl, before, now) {
        (Ddl::Create(create), Some(table), _) => {
            let wanted = catalog.define(create, &db.limits);
            let existing = &table.definition;
            let same = wanted.is_ok_and(|wanted| {
                wanted.same_columns(existing)
                    && wanted.versioning == existing.versioning
                    && (wanted.row_ttl, wanted.image_ttl) == (existing.row_ttl, existing.image_ttl)
            });
            let warning =
                format!("{} exists with another definition, and was left as it is", table.name());
            if same { Vec::new() } else { vec![warning] }
        }
        (Ddl::Drop { .. }, Some(table), _) => {
            let warn = |(name, _)| {
                format!(
                    "the subscription \"{name}\" includes {}, and will fail at this position; resume it to go on",
                    table.name()
                )
            };
            db.subscriptions.including(table).into_iter().map(warn).collect()
        }
        (_, _, Some(table)) if table.definition.image_ttl.is_none() => {
            let including = db.subscriptions.including(table).into_iter();
            let warn = |(name, _)| {
                format!(
                    "the subscription \"{name}\" requires images, and will fail at the next update or delete of {} \
                     while they are off",
                    table.name()
                )
            };
            including.filter(|(_, mode)| *mode == ImageMode::Required).map(warn).collect()
        }
        _ => Vec::new(),
    };
    warnings.extend(now.and_then(|now| match (ddl, before) {
        (Ddl::Create(create), None) if create.widens_key() => Some(format!(
            "a period's start is part of the key, so that of {} is ({}), and its periods may \
             overlap; a key that ends with the period's name and WITHOUT OVERLAPS forbids that",
            now.name(),
            now.schema().key_names().join(", ")
        )),
        _ => lost_history(before?, now),
    }));
    warnings
}

fn lost_history(before: &Table, now: &Table) -> Option<String> {
    let (name, was) = (now.name(), before.definition.versioning?);
    let Some(versioning) = now.definition.versioning else {
        return Some(format!(
            "the history of {name} is discarded, and adding versioning again does not bring it back"
        ));
    };
    let retain = versioning.retain.filter(|retain| was.retain.is_none_or(|was| *retain < was))?;
    Some(format!("versions of {name} that ended more than {retain} ago are discarded"))
}
