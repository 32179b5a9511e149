//! What the guard decides. Everything here is pure: no async, no clock, no client.

mod adopters;
pub mod config;
mod declaration;

pub mod edit;
pub mod fence;
pub mod handover;
pub mod image;
mod installation;
pub mod inventory;
mod leaders;
mod mode;
mod owner;
mod profile;
mod provenance;
pub mod record;
mod request;
pub mod reservation;
pub mod rules;
mod tenants;
mod user;
mod verdict;

#[cfg(test)]
pub mod testing;

pub use crate::object::User;
pub use adopters::Adopters;
pub use declaration::{Declaration, FenceSetting};
pub use edit::Edit;
pub use installation::{Controller, Installation, NamespaceState, SCAFFOLD_INSTANCES, installations};
pub use leaders::Leaders;
pub use mode::{Answer, Mode};
pub use owner::Owner;
pub use profile::Profile;
pub use provenance::{PROTECT, Provenance};
pub use record::{Record, Standing};
pub use request::{Change, HelmApply, KUBECTL, Request, SchemaChange, Subject};
pub use tenants::{RequestedMode, TenantEntry};
pub use user::{CONTROL_PLANE, Exemptions, Writer};
pub use verdict::{Denial, Reason, Verdict};
