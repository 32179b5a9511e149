//! The rivals: identities that the fence has refused, and that have so shown themselves to be a copy of the controller.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rules::RecentlyRefused;

/// Stored as JSON, which later releases read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rivals {
    /// A fingerprint of the owner's identities when these were refused. Under other identities they may be no rivals.
    pub(super) identities: String,
    #[serde(rename = "rivals")]
    pub(super) refused: RecentlyRefused<30>,
}

impl Rivals {
    /// Takes in the stored rivals. Returns whether they lack one of these.
    pub(super) fn merge(&mut self, stored: &Self, now: Timestamp) -> bool {
        let none = RecentlyRefused::default();
        self.refused.merge(if self.identities == stored.identities { &stored.refused } else { &none }, now)
    }
}
