//! What an engine is told to enforce.

use super::OwnRegistration;
use crate::{
    config::{Exemptions, Mode, Profile},
    webhook::registration::FailurePolicy,
};
use std::sync::Arc;

#[derive(Clone)]
pub struct Settings {
    pub profiles: Vec<Arc<Profile>>,
    pub exemptions: Exemptions,
    pub mode: Mode,
    pub failure_policy: FailurePolicy,
    /// `None` leaves the registration to someone else.
    pub registration: Option<OwnRegistration>,
}
