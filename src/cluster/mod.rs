//! Everything that talks to the API server.

mod api;
mod error;
mod shared_reads;

pub use api::{Api, collection};
pub use error::ApiError;
pub use shared_reads::SharedReads;
