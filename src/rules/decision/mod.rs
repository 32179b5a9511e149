//! The order of the rules. `serve` and `check` both come through [`decide`].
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
pub mod new_rule;
mod protected;
mod shared_account;
mod shared_crd;

pub use declared::OWNER_IS_DECLARED;
pub use facts::{Facts, Fetched, Learnt, Need};

use self::crd::CrdWrite;
use super::{Change, Request, Subject, Verdict, inventory::Ground};
use crate::config::{Profile, Record, is_control_plane};

/// True if the request may concern this profile. If not, no facts need to be gathered.
pub fn concerns(profile: &Profile, record: &Record, request: &Request) -> bool {
    match &request.subject {
        Subject::Crd { .. } if request.object.name == profile.crd => true,
        Subject::Lease(_) => profile.leases().contains(&request.object.name),
        Subject::Status { crd, .. } => profile.owns_status && *crd == profile.crd,
        Subject::Node(change) => {
            fence_by_identity::is_the_controllers_kind_of_write(profile, request, change)
        }
        Subject::ScaleToZero => true,
        _ if new_rule::created(profile, request).is_some() => true,
        Subject::Workload { change, .. } if controller::concerns(profile, change) => true,
        _ => protected::concerns(profile, record, request),
    }
}

/// Returns the verdict, or the next fact that has to be fetched.
pub fn decide<'a>(facts: Facts<'a>, request: &'a Request) -> Result<Verdict, Need> {
    let facts = facts.evaluating(request);
    if changes_nothing(facts.profile, request) || !concerns(facts.profile, facts.record, request) {
        return Ok(Verdict::ALLOW);
    }
    if is_harmless(facts.profile, request) {
        return Ok(controller::warn_if_foreign(facts, request));
    }
    if !may_pass_on_the_cached_record(facts, request) {
        facts.require_record()?;
    }

    let verdict = match &request.subject {
        Subject::Crd { change, schema, helm_apply } if request.object.name == facts.profile.crd => {
            let schema = schema.as_ref();
            let helm_apply = helm_apply.as_ref();
            crd_with_the_record(facts, CrdWrite { request, change, schema, helm_apply })?
        }
        Subject::Lease(change) if !facts.record.fences_by_identity() => {
            fence_by_namespace::lease(facts, &request.user, change)?
        }
        Subject::Lease(_) | Subject::Status { .. } => fence_by_identity::lease_or_status(facts, request)?,
        Subject::Node(_) => fence_by_identity::taint(facts, request)?,
        Subject::CustomResource { change: Change::Create(_), .. } => new_rule::creation(facts, request),
        _ => any_other_object(facts, request)?,
    };

    if verdict.denial().is_some() {
        facts.require_record()?;
        // The advice on `helm uninstall` depends on what other replicas have refused this release.
        let is_by_helm = matches!(request.metadata(), Some(Change::Create(new)) if new.release().is_some());
        if is_by_helm && !request.is_by_a_person() {
            facts.require_shared_state()?;
        }
    }
    Ok(verdict)
}

/// Decides by the given facts alone, for a caller that has just read them all.
pub fn decide_at_once<'a>(facts: Facts<'a>, request: &'a Request) -> Verdict {
    decide(facts.trusting_the_cache(), request).unwrap_or(Verdict::ALLOW)
}

fn crd_with_the_record(facts: Facts<'_>, write: CrdWrite<'_>) -> Result<Verdict, Need> {
    if shared_crd::is_bundled_again(facts, write.request) {
        Ok(Verdict::ALLOW)
    } else if facts.profile.is_declared() {
        Ok(declared::write_of_the_crd(facts, write))
    } else {
        crd::write_of_the_crd(facts, write)
    }
}

/// The rules for protected objects, and then those for controllers.
fn any_other_object(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let grounds = match (&request.subject, request.stored()) {
        (Subject::ScaleToZero, _) => facts.inventory.grounds_of_workload(&request.object),
        (_, Some(stored)) => facts.inventory.grounds(stored),
        (_, None) => return controller::write_of_a_workload(facts, request),
    };
    let is_marked = grounds.contains(&Ground::Marked);

    if is_control_plane(&request.user) {
        return Ok(Verdict::ALLOW);
    }
    if facts.record.shuts_out(&request.user) {
        if let Some(denial) = protected::by_a_non_writer(facts, request, &grounds)? {
            return Ok(denial);
        }
    } else if !grounds.is_empty() {
        if let Some(denial) = shared_account::harm_by_a_copy(facts, request)? {
            return Ok(denial);
        }
        if is_marked && let Some(denial) = protected::takeover(facts, request) {
            return Ok(denial);
        }
    }

    let verdict = controller::write_of_a_workload(facts, request)?;
    if is_marked && facts.record.writers.is_empty() && request.stored().is_some() {
        return Ok(verdict.also_warning(&protected::whose_it_is(facts, request)));
    }
    Ok(verdict)
}

/// True for requests that are frequent or mostly unrelated. Only their refusal waits for a live read of the record.
fn may_pass_on_the_cached_record(facts: Facts<'_>, request: &Request) -> bool {
    match request.subject {
        Subject::Lease(_) | Subject::Status { .. } | Subject::Node(_) | Subject::ScaleToZero => true,
        Subject::Other(_) | Subject::Binding(_) | Subject::CustomResource { .. } => {
            !request.stored().is_some_and(|it| protected::may_be_marked(facts.profile, facts.record, it))
        }
        Subject::Crd { .. } | Subject::ApiService { .. } | Subject::Workload { .. } => false,
    }
}

fn changes_nothing(profile: &Profile, request: &Request) -> bool {
    request.edit.as_ref().is_some_and(|edit| edit.is_no_op) && !is_helm_installing(profile, request)
}

/// True for an update that passes from anyone.
fn is_harmless(profile: &Profile, request: &Request) -> bool {
    let (Some(edit), Some(_)) = (&request.edit, request.metadata()) else { return false };
    edit.is_harmless(profile, request.object.kind)
        && !is_helm_installing(profile, request)
        && !shared_crd::changes_the_record(profile, request)
}

/// True if Helm 4 applies the CRD, which is how it begins an install. Even if nothing changes, that is where to
/// stop it.
fn is_helm_installing(profile: &Profile, request: &Request) -> bool {
    matches!(request.subject, Subject::Crd { helm_apply: Some(_), .. })
        && request.object.name == profile.crd
        && profile.has_controller()
        && !request.through_subresource
}
