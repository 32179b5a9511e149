//! Everything that talks to the API server.

mod api;
pub mod belongings;
pub mod dead_webhooks;
pub mod enforcement;
mod error;
mod events;
mod index;
mod live;
pub mod record_patch;
mod reservations;
mod shared_reads;
mod survey;
pub mod watch;
pub mod watched;

pub use api::{Api, FIELD_MANAGER, collection};
pub use error::ApiError;
pub use events::Events;
pub use index::Snapshot;
pub use live::Live;
pub use reservations::Reservations;
pub use survey::Survey;
pub use watched::Watched;
