//! The background work, one reconciler in each file.

mod policy;
pub mod record;
pub mod registration;
pub mod reservation;
