//! What the guard decides. Everything here is pure: no I/O, no clock and no async.
//!
//! A [`Request`] and the known facts go into [`decision::decide`], and a [`Verdict`] comes out. The other modules
//! define the terms that it uses: what an installation is, which objects are the owner's (`inventory`), which edits
//! are harmless (`edit`), and what the fence has learnt (`fence`).

pub mod decision;
pub mod edit;
pub mod fence;
pub mod finding;
pub mod handover;
mod headline;
mod installation;
pub mod inventory;
mod leaders;
mod provenance;
mod recently_refused;
mod request;
pub mod reservation;
mod schema;
mod standing;
mod verdict;

pub use self::{
    edit::Edit,
    installation::{Controller, Installation, NamespaceState, SCAFFOLD_INSTANCES, installations},
    leaders::Leaders,
    provenance::{PROTECT, Provenance, UNPROTECTED},
    recently_refused::{Adopters, RecentlyRefused},
    request::{Change, HelmApply, KUBECTL, Request, Subject},
    schema::SchemaChange,
    standing::Standing,
    verdict::{Answer, Denial, Reason, Verdict},
};
