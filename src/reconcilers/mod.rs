//! The background work, one reconciler in each file.

pub mod fence;
mod policy;
pub mod record;
pub mod registration;
pub mod reservation;
