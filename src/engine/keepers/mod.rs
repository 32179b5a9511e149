//! The tasks that put back what someone has changed.

mod mirror;
mod policy;
pub mod registration;
