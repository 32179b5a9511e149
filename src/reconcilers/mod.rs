//! The background work, one reconciler in each file.

pub mod record;
