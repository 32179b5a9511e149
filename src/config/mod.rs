//! What the guard is told: which operators to guard, and who owns them.
//!
//! `file` parses the configuration into [`Profile`]s. A profile may have a [`Declaration`] of its owner, whose main
//! part is the [`Record`]. The same record can be stored on the operator's CRD, and be read from there. All of it
//! is plain data.

mod declaration;
mod file;
mod identity;
pub mod image;
mod mode;
mod owner;
mod profile;
pub mod record;
mod tenants;

#[cfg(test)]
pub use self::file::MOST_PROFILES;
#[cfg(any(test, fuzzing))]
pub use self::file::parse;
pub use self::{
    declaration::{Declaration, FenceSetting},
    file::{BUILT_IN, Config},
    identity::{CONTROL_PLANE_ACCOUNTS, CONTROL_PLANE_PROGRAMS, Exemptions, Identity, is_control_plane},
    mode::Mode,
    owner::Owner,
    profile::{Profile, is_listed},
    record::Record,
    tenants::{RequestedMode, TenantEntry},
};
