//! Delivery of subscriptions to systems outside the broker.

pub mod kafka;
