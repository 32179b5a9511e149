//! What the guard decides. Everything here is pure: no async, no clock, no client.

pub mod config;
pub mod finding;
pub mod handover;
pub mod image;
mod installation;
mod leaders;
mod mode;
mod owner;
mod profile;
pub mod record;
mod request;
pub mod reservation;
pub mod rules;
mod user;
mod verdict;

#[cfg(test)]
pub mod testing;

pub use finding::Finding;
pub use installation::{Controller, Installation};
pub use leaders::Leaders;
pub use mode::{Answer, Mode};
pub use owner::Owner;
pub use profile::Profile;
pub use record::{Record, Standing};
pub use request::{Change, HelmApply, RawObject, Request, Subject};
pub use user::{Exemptions, User, Writer};
pub use verdict::{Denial, Reason, Verdict};
