//! What a repair does to subscriptions.

use erstwhile_schemas::Problem;

use crate::Result;
use crate::store::{Divergence, Store};

/// Stops every subscription if its readers may hold what the store has lost. Gives their names.
pub fn stop_after_repair(store: &Store, divergence: Divergence) -> Result<Vec<String>> {
    let mut records = store.subscriptions()?;
    for record in &mut records {
        // It was derived from times and images that may have changed.
        record.unread_images = Default::default();
        // The positions past the head will be those of other changes.
        record.accepted_loss = record.accepted_loss.map(|last| last.min(store.head().position));
    }
    let lost = match divergence {
        Divergence::None => return Ok(store.save_subscriptions(&records).map(|()| Vec::new())?),
        Divergence::PastHead => format!("the changes after position {}", store.head().position),
        Divergence::Anywhere => "some of its rows or history, with no event".to_owned(),
    };
    for record in &mut records {
        if let Some(kafka) = &mut record.kafka {
            // A seek from before the loss gives no right to replace what was published since.
            kafka.takes_over = false;
        }
        record.failure = Some(Problem::conflict(format!(
            "the store was repaired, and has lost {lost}. The readers of {:?} may still hold that. \
             Seek it to `snapshot` to rebuild them; or to {} to go on, which may repeat events",
            record.name,
            record.point().whole_through().max(store.floor().position) + 1
        )));
    }
    store.save_subscriptions(&records)?;
    Ok(records.into_iter().map(|record| record.name).collect())
}
