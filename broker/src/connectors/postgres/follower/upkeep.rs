//! Alters the broker's own publication, on a session of its own.

use crate::connectors::postgres::connection::Dialer;
use crate::ingest::Failure;

/// A statement on the publication gives way to the application's locks. Autovacuum gives way to it
/// after a second.
const UPKEEP_LOCK_TIMEOUTS: [&str; 2] = ["20ms", "1500ms"];

/// Runs each of `statements`, and tells whether any succeeded. Those that fail are planned again.
pub(super) async fn keep_up(dialer: &Dialer, mut statements: Vec<String>) -> bool {
    let Ok(mut connection) = dialer.pinned(false).await else { return false };
    let count = statements.len();
    for lock_timeout in UPKEEP_LOCK_TIMEOUTS {
        let mut failed = Vec::new();
        for statement in statements {
            if let Err(error) = connection
                .query(&format!("SET LOCAL lock_timeout = '{lock_timeout}'; {statement}"))
                .await
            {
                tracing::debug!(
                    statement,
                    "cannot alter the publication yet: {}",
                    Failure::from(error).problem()
                );
                failed.push(statement);
            }
        }
        statements = failed;
        // The tables that are published need not wait for those that are locked.
        if statements.len() < count {
            break;
        }
    }
    connection.close().await;
    statements.len() < count
}
