//! The rules. `serve`, `check` and `status` all come through here.

mod controller;
mod crd;

use super::{Controller, Denial, Profile, Reason, Record, Request, Subject, User, Verdict};
use crate::text::{clipped, printable};

/// What is known about the cluster when a request is judged.
#[derive(Debug, Clone, Copy)]
pub struct Facts<'a> {
    pub profile: &'a Profile,
    pub record: &'a Record,
    /// The controllers of every installation that exists.
    pub existing: &'a [Controller],
}

/// Whether the profile has anything to say. If not, no facts need to be gathered.
pub fn concerns(profile: &Profile, request: &Request) -> bool {
    match &request.subject {
        Subject::Crd { .. } => request.object.name == profile.crd,
        Subject::Workload { change, .. } => controller::concerns(profile, change),
        Subject::Other(_) => false,
    }
}

pub fn decide(facts: Facts<'_>, request: &Request) -> Verdict {
    if !concerns(facts.profile, request) {
        return Verdict::ALLOW;
    }
    let user = &request.user;
    match &request.subject {
        Subject::Crd { change, schema_changed, helm_apply } => {
            crd::decide(facts, user, change, *schema_changed, helm_apply.as_ref())
        }
        Subject::Workload { change, pods_changed } => controller::decide(facts, user, change, *pods_changed),
        Subject::Other(_) => Verdict::ALLOW,
    }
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
