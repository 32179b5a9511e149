//! Picks the rule for a request. `serve` and `check` both come through [`decide`].
//!
//! A rule returns a verdict, or the [`Need`] of a fact that it lacks. The caller then fetches that fact and asks
//! again. So the rules do no I/O, and nothing is fetched that the verdict does not depend on.

mod controller;
mod crd;
mod declared;

mod facts;
pub mod fence_by_identity;
mod fence_by_namespace;
mod fixes;
mod messages;
mod protected;
mod shared_account;
mod shared_crd;

pub use declared::OWNER_IS_DECLARED;
pub use facts::{Facts, Fetched, Learnt, Need};

use super::{Change, Request, Subject, Verdict};
use crate::config::{Profile, Record};

/// True if the request may concern this profile. If not, no facts need to be gathered.
pub fn concerns(profile: &Profile, record: &Record, request: &Request) -> bool {
    match &request.subject {
        Subject::Crd { .. } if request.object.name == profile.crd => true,
        Subject::Lease(_) => profile.leases().contains(&request.object.name),
        Subject::Status { crd } => profile.owns_status && *crd == profile.crd,
        Subject::Node(change) => {
            fence_by_identity::is_the_controllers_kind_of_write(profile, request, change)
        }
        Subject::ScaleToZero => true,
        Subject::Workload { change, .. } if controller::concerns(profile, change) => true,
        _ => protected::concerns(profile, record, request),
    }
}

/// Returns the verdict, or the next fact that has to be fetched.
pub fn decide<'a>(facts: Facts<'a>, request: &'a Request) -> Result<Verdict, Need> {
    let is_no_op = request.edit.as_ref().is_some_and(|edit| edit.is_no_op)
        && !is_helm_installing(facts.profile, request);
    if is_no_op || !concerns(facts.profile, facts.record, request) {
        return Ok(Verdict::ALLOW);
    }
    let facts = facts.evaluating(request);
    if is_harmless(facts.profile, request) {
        // Someone who edits a duplicate is still warned that it is one. The cache is good enough for a warning.
        let Subject::Workload { change, .. } = &request.subject else { return Ok(Verdict::ALLOW) };
        let verdict = controller::decide(facts.trusting_the_cache(), &request.user, change, false)?;
        return Ok(if verdict.denial().is_some() { Verdict::ALLOW } else { verdict });
    }
    if let Some(crd) = request.stored_crd(facts.profile) {
        return by_subject(facts.with_record(&facts.profile.record(Some(crd))), request);
    }
    // These requests are frequent or mostly unrelated. They pass on the cached record, and only a refusal reads it
    // live.
    let may_be_marked =
        request.stored().is_some_and(|stored| protected::may_be_marked(facts.profile, facts.record, stored));
    let first_look = match request.subject {
        Subject::Lease(_) if !facts.record.fences_by_identity() => Some(facts.trusting_the_cache()),
        Subject::Lease(_) | Subject::Status { .. } | Subject::Node(_) | Subject::ScaleToZero => Some(facts),
        Subject::Other(_) | Subject::Binding(_) | Subject::CustomResource { .. } if !may_be_marked => {
            Some(facts)
        }
        _ => None,
    };
    if let Some(allowed @ Verdict::Allow { .. }) =
        first_look.map(|facts| by_subject(facts, request)).transpose()?
    {
        return Ok(allowed);
    }
    facts.require_record()?;
    let verdict = by_subject(facts, request)?;
    // The advice on `helm uninstall` depends on what other replicas have refused this release.
    let is_by_helm = matches!(request.metadata(), Some(Change::Create(new)) if new.release().is_some());
    if is_by_helm && verdict.denial().is_some() && !request.is_by_a_person() {
        facts.require_shared_state()?;
    }
    Ok(verdict)
}

/// Decides by the given facts alone, for a caller that has just read them all.
pub fn decide_at_once<'a>(facts: Facts<'a>, request: &'a Request) -> Verdict {
    decide(facts.trusting_the_cache(), request).unwrap_or(Verdict::ALLOW)
}

/// True if Helm 4 applies the CRD, which is how it begins an install. Even if nothing changes, that is where to
/// stop it.
fn is_helm_installing(profile: &Profile, request: &Request) -> bool {
    matches!(request.subject, Subject::Crd { helm_apply: Some(_), .. })
        && request.object.name == profile.crd
        && profile.has_controller()
        && !request.through_subresource
}

/// True for an update that passes from anyone.
fn is_harmless(profile: &Profile, request: &Request) -> bool {
    let (Some(edit), Some(_)) = (&request.edit, request.metadata()) else { return false };
    edit.is_harmless(profile, request.object.kind)
        && !is_helm_installing(profile, request)
        && !shared_crd::changes_the_record(profile, request)
}

fn by_subject(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let user = &request.user;
    match &request.subject {
        Subject::Crd { .. } if shared_crd::is_bundled_again(facts, request) => Ok(Verdict::ALLOW),
        Subject::Crd { change, schema, helm_apply } if request.object.name == facts.profile.crd => {
            let write =
                crd::CrdWrite { request, change, schema: schema.as_ref(), helm_apply: helm_apply.as_ref() };
            if facts.ownership.is_kept_on_the_crd {
                crd::decide(facts, write)
            } else {
                Ok(declared::decide(facts, write))
            }
        }
        Subject::Workload { change, pods_changed } => {
            protected::decide(facts, request, || controller::decide(facts, user, change, *pods_changed))
        }
        Subject::Crd { .. }
        | Subject::ApiService { .. }
        | Subject::Binding(_)
        | Subject::CustomResource { .. }
        | Subject::Other(_) => protected::decide(facts, request, || Ok(Verdict::ALLOW)),
        Subject::ScaleToZero => protected::scale_to_zero(facts, request),
        Subject::Lease(change) if !facts.record.fences_by_identity() => {
            fence_by_namespace::decide(facts, user, change)
        }
        Subject::Lease(_) | Subject::Status { .. } => fence_by_identity::lease_or_status(facts, request),
        Subject::Node(_) => fence_by_identity::taint(facts, request),
    }
}
