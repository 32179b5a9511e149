//! Everything that talks to the API server.

mod api;
mod error;
mod events;
mod index;
mod live;
mod reservations;
mod shared_reads;
pub mod watch;
pub mod watched;

pub use api::{Api, collection};
pub use error::ApiError;
pub use events::Events;
pub use index::Snapshot;
pub use live::Live;
pub use reservations::Reservations;
pub use watched::Watched;
