//! What guards one cluster.

pub mod cache;
pub mod duplicates;
mod events;
mod fresh;
mod index;
pub mod judge;
mod reservations;
mod shared_reads;

pub use cache::ProfileCache;
pub use events::Events;
pub use fresh::FreshReads;
pub use index::Snapshot;
pub use reservations::Reservations;
