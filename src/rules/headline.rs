//! The sentence that opens a denial or a finding, and says whose the controller is.

use crate::{
    config::{Profile, Record},
    text::clipped,
};

impl Record {
    /// Says who the owner is, to someone who knows the guard.
    pub fn headline(&self, profile: &Profile) -> String {
        format!("{} on this cluster {}.", profile.name, self.ownership())
    }

    /// Says that the controller is provided already, to someone who has never heard of the guard.
    pub fn invitation(&self, profile: &Profile) -> String {
        let whose = if self.owner.is_some() { format!(" It {}.", self.ownership()) } else { String::new() };
        format!(
            "{} is already provided on this cluster, so you can simply create its resources.{whose}",
            profile.name
        )
    }

    fn ownership(&self) -> String {
        let contact =
            self.contact.as_deref().map(|to| format!(" (contact: {})", clipped(to))).unwrap_or_default();
        match &self.owner {
            Some(owner) => format!("belongs to \"{owner}\"{contact}"),
            None => format!("has no recorded owner{contact}"),
        }
    }
}
