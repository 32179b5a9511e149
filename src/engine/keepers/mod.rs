//! The tasks that put back what someone has changed.

mod mirror;
pub mod record;
pub mod registration;
