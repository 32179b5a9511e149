//! What the guard is told.

mod declaration;
mod file;
mod identity;
pub mod image;
mod mode;
mod owner;
mod ownership;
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
    identity::{CONTROL_PLANE, Exemptions, Identity},
    mode::Mode,
    owner::Owner,
    ownership::Ownership,
    profile::Profile,
    record::Record,
    tenants::{RequestedMode, TenantEntry},
};
