//! The rules. `serve`, `check` and `status` all come through here.

mod controller;
mod crd;
mod lease;
pub mod protected;

pub use controller::{already_installed, being_installed};

use super::{Controller, Denial, Profile, Reason, Record, Request, Subject, User, Verdict};
use crate::{
    object::Lease,
    text::{clipped, printable},
};

/// What is known about the cluster when a request is judged.
#[derive(Debug, Clone, Copy)]
pub struct Facts<'a> {
    pub profile: &'a Profile,
    pub record: &'a Record,
    /// The controllers of every installation that exists.
    pub existing: &'a [Controller],
    /// The leader Leases that are live.
    pub leaders: &'a [Lease],
}

/// Whether the profile has anything to say. If not, no facts need to be gathered.
pub fn concerns(profile: &Profile, request: &Request) -> bool {
    match &request.subject {
        Subject::Crd { .. } => request.object.name == profile.crd,
        Subject::Lease(_) => profile.lease.as_ref() == Some(&request.object.name),
        Subject::Workload { change, .. } if controller::concerns(profile, change) => true,
        Subject::Workload { .. } | Subject::Other(_) => protected::change(profile, request).is_some(),
    }
}

pub fn decide(facts: Facts<'_>, request: &Request) -> Verdict {
    if !concerns(facts.profile, request) {
        return Verdict::ALLOW;
    }
    if let Some(verdict) = protected::decide(facts, request) {
        return verdict;
    }
    let user = &request.user;
    match &request.subject {
        Subject::Crd { change, schema_changed, helm_apply } => {
            crd::decide(facts, user, change, *schema_changed, helm_apply.as_ref())
        }
        Subject::Workload { change, pods_changed } => controller::decide(facts, user, change, *pods_changed),
        Subject::Lease(change) => lease::decide(facts, user, change),
        Subject::Other(_) => Verdict::ALLOW,
    }
}

/// Whether `facts.existing` can turn the verdict, and not merely add a warning.
pub fn hinges_on_installations(Facts { profile, record, .. }: Facts<'_>, request: &Request) -> bool {
    match &request.subject {
        Subject::Crd { change, .. } => {
            record.owner.is_none() && Record::read(profile, change.after()).owner.is_some()
        }
        Subject::Workload { change, .. } => {
            controller::arrival(profile, record, change).is_some_and(|arriving| {
                !record.is_foreign(&arriving.installation) && !record.shuts_out(&request.user)
            })
        }
        Subject::Lease(_) => true,
        Subject::Other(_) => false,
    }
}

/// The arriving controller, if its installation does not exist yet and so may be racing another.
pub fn new_installation(facts: Facts<'_>, request: &Request) -> Option<Controller> {
    let Subject::Workload { change, .. } = &request.subject else { return None };
    controller::arrival(facts.profile, facts.record, change)
        .filter(|arriving| facts.existing.iter().all(|each| each.installation != arriving.installation))
}

const ASK_THE_OWNER: &str = "Use the owner's installation, or ask the owner to hand it over.";

impl Facts<'_> {
    fn deny(self, reason: Reason, conflict: &str, next_step: &str) -> Verdict {
        // kubectl goes on after a denial, and undoing the whole file would remove the owner's objects.
        let caution = match reason {
            Reason::InvalidRecord | Reason::LeaderElsewhere | Reason::OwnedCrdDeletion => "",
            _ => {
                " Objects applied before this one may be shared with the running installation: do not delete them."
            }
        };
        let explanation = format!("{} {conflict}. {next_step}{caution}", self.record.headline(self.profile));
        Verdict::Deny(Denial { reason, explanation: printable(&explanation).into_owned() })
    }

    /// Never lists the writers: that would say whom to impersonate.
    fn not_a_writer(self, user: &User, action: &str) -> Verdict {
        let conflict =
            format!("Only the owner's writers may {action}, and \"{}\" is not one", clipped(&user.name));
        self.deny(Reason::NotAWriter, &conflict, "Ask the owner to make the change, or to hand it over.")
    }
}
