//! Which cursors are this store's, given the restores that it has come through.

use erstwhile_schemas::{Cursor, Problem};

use super::Place;
use crate::Result;
use crate::store::{Epochs, Point, Store};

impl Place {
    /// The place that `store` gives out for `point`.
    pub fn of(store: &Store, generation: u64, point: Point) -> Self {
        Self::new(store.epochs().at(point.position), generation, point)
    }

    /// Reads a cursor, which must be one that `store` could have issued.
    pub fn in_store(cursor: &Cursor, store: &Store) -> Result<Self> {
        let place = Self::decode(cursor)?;
        let Some(fault) = place.fault(store) else { return Ok(place) };
        Err(Problem::conflict(format!(
            "the cursor {fault}; start from `snapshot`, `earliest`, `latest` or a time instead"
        )))
    }

    /// Why it is no place in `store`, if so, in words that follow a subject.
    pub fn fault(self, store: &Store) -> Option<String> {
        let (Self { epoch, position, .. }, head) = (self, store.head().position);
        if store.epochs().contains(epoch, position) {
            let ahead = || format!("is at position {position}, and this store ends at {head}");
            return (position > head).then(ahead);
        }
        Some(match store.epochs().end_of(epoch) {
            Some(fork) => format!(
                "is at position {position} of a history that was lost: the store was restored from \
                 a backup that ends at position {}, or was copied or repaired there",
                fork.position
            ),
            None if Epochs::are_related(epoch, store.id()) => {
                "is from a history that another restore or copy of this store began".to_owned()
            }
            None => "is from another store".to_owned(),
        })
    }
}
