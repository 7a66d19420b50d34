//! Reading a subscription straight from the broker: its one reader, and acknowledgements.

use std::sync::Arc;

use erstwhile_schemas::{Cursor, Problem};

use super::{Plan, Subscription};
use crate::Result;
use crate::feed::Place;
use crate::store::Point;

impl Subscription {
    pub fn acknowledge(&self, cursor: &Cursor) -> Result<()> {
        self.check_direct()?;
        let place = Place::in_store(cursor, &self.store)?;
        self.edit(|record, _| {
            if place.generation != record.generation {
                return Err(Problem::conflict(format!(
                    "the cursor is not from {:?} as it now stands: it is from another reader, or \
                     from before a seek; nothing was acknowledged",
                    record.name
                )));
            }
            record.acknowledged = record.acknowledged.max(place.position);
            record.advance(place.point());
            // A reader that was cut off had the event after all.
            record.failure.take_if(|failure| {
                failure.position.is_some_and(|at| Point::after(at) <= place.point())
            });
            Ok(())
        })
    }

    fn check_direct(&self) -> Result<()> {
        if self.state.lock().record.kafka.is_none() {
            return Ok(());
        }
        Err(Problem::conflict(format!(
            "the subscription {:?} publishes to Kafka; read it there, in a consumer group",
            self.name
        )))
    }

    /// Becomes its one direct reader, and fences the one before.
    pub fn attach(self: Arc<Self>) -> Result<Attachment> {
        self.check_direct()?;
        let mut state = self.state.lock();
        state.readers += 1;
        state.has_reader = true;
        let reader = state.readers;
        self.revision.send_modify(|revision| *revision += 1);
        drop(state);
        Ok(Attachment { subscription: self, reader })
    }
}

/// The right to read a subscription straight from the broker.
pub struct Attachment {
    pub subscription: Arc<Subscription>,
    reader: u64,
}

impl Attachment {
    /// Fails if the subscription was deleted, or a newer reader has it.
    pub fn plan(&self) -> Result<Plan> {
        let plan = self.subscription.plan()?;
        if self.subscription.state.lock().readers == self.reader {
            return Ok(plan);
        }
        Err(Problem::conflict(format!(
            "a newer reader has taken over the subscription {:?}, which serves one at a time; \
             give each reader its own, or share one through Kafka",
            self.subscription.name
        )))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut state = self.subscription.state.lock();
        if state.readers == self.reader {
            state.has_reader = false;
        }
    }
}
