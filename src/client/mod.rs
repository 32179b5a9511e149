//! Calls to one API server.

mod api;
mod error;
pub mod record_patch;
pub mod watch;

pub use api::{Api, FIELD_MANAGER, collection};
pub use error::ApiError;
