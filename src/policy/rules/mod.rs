//! The rules. `serve`, `check` and `status` all come through here.

mod controller;
mod crd;
mod declared;
mod facts;
mod lease;
mod mending;
pub mod protected;

pub use facts::{Confirmed, Facts, Need};

use super::{Denial, Profile, Reason, Record, Request, Subject, User, Verdict};
use crate::text::{clipped, printable};

/// Whether the profile has anything to say. If not, no facts need to be gathered.
pub fn concerns(profile: &Profile, request: &Request) -> bool {
    match &request.subject {
        Subject::Crd { .. } => request.object.name == profile.crd,
        Subject::Lease(_) => profile.lease.as_ref() == Some(&request.object.name),
        Subject::Workload { change, .. } if controller::concerns(profile, change) => true,
        Subject::Workload { .. } | Subject::Other(_) => protected::change(profile, request).is_some(),
    }
}

/// The verdict, or the next fact that it depends on.
pub fn decide(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    if !concerns(facts.profile, request) || is_harmless(facts.profile, request) {
        return Ok(Verdict::ALLOW);
    }
    if let Some(crd) = request.stored_crd() {
        return by_subject(facts.with_record(&facts.profile.record(Some(crd))), request);
    }
    // Leaders renew every two seconds, so only a refusal is worth reads.
    if matches!(request.subject, Subject::Lease(_))
        && let allowed @ Ok(Verdict::Allow { .. }) = by_subject(facts.on_trust(), request)
    {
        return allowed;
    }
    facts.require_record()?;
    by_subject(facts, request)
}

/// For a caller that has just read all the facts, and so can be asked for none.
pub fn decide_at_once(facts: Facts<'_>, request: &Request) -> Verdict {
    decide(facts.on_trust(), request).unwrap_or(Verdict::ALLOW)
}

/// Updates that pass from anyone, whatever the record says.
fn is_harmless(profile: &Profile, request: &Request) -> bool {
    let Some(edit) = &request.edit else { return false };
    match &request.subject {
        Subject::Crd { change, .. } if request.through_subresource => {
            !change.differs(|crd| Record::read(profile, Some(crd))) && !edit.changes_release()
        }
        Subject::Crd { helm_apply: Some(_), .. } => false,
        _ if request.through_subresource => !edit.relabels(),
        // Storage migrators and key rotation write every object back.
        _ => edit.is_empty(),
    }
}

fn by_subject(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    if let Some(verdict) = protected::decide(facts, request) {
        return Ok(verdict);
    }
    let user = &request.user;
    match &request.subject {
        Subject::Crd { change, schema_changed, helm_apply } => {
            let write = crd::CrdWrite {
                request,
                change,
                schema_changed: *schema_changed,
                helm_apply: helm_apply.as_ref(),
            };
            if facts.profile.owner.is_some() {
                Ok(declared::decide(facts, write))
            } else {
                crd::decide(facts, write)
            }
        }
        Subject::Workload { change, pods_changed } => controller::decide(facts, user, change, *pods_changed),
        Subject::Lease(change) => lease::decide(facts, user, change),
        Subject::Other(_) => Ok(Verdict::ALLOW),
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
        let next_step = format!(
            "Ask the owner to make the change. If you act for the owner, {}.",
            self.how_to_list(user)
        );
        self.deny(Reason::NotAWriter, &conflict, &next_step)
    }
}
