//! The fence by identity: once the record says whom the controller runs as, no one else may do its work.

use super::{Facts, Need};
use crate::{
    config::Profile,
    k8s::object::{API_SERVER, Lease, Taint, User},
    rules::{Change, Controller, Reason, Request, Subject, Verdict, fence::Gate},
    text::clipped,
};

/// Every Node starts with this taint, and a change of it is ignored. Up to v0.3, node-readiness-controller writes
/// the whole list of taints from its cache, and so drops or restores this one by accident.
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// For a write that only a controller makes: the gate that it has to pass, and the Lease if it writes one.
fn gate<'a>(facts: Facts<'_>, request: &'a Request) -> Option<(Gate, Option<&'a Lease>)> {
    match &request.subject {
        // A backup tool restores Leases too. Nobody leads under one that has run out.
        Subject::Lease(Change::Create(restored))
            if facts.record.has_writer(&request.user) && restored.was_created_expired() =>
        {
            None
        }
        Subject::Lease(change) => {
            let new = change.after().filter(|new| new.renews(change.before()))?;
            Some((Gate::of_lease(&new.name), Some(new)))
        }
        // It restores a rule's status too.
        Subject::Status { is_first: true, .. } if facts.record.has_writer(&request.user) => None,
        Subject::Status { .. } => Some((Gate::of_work(facts.profile), None)),
        _ => None,
    }
}

pub(super) fn lease_or_status(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let Some((gate, lease)) = gate(facts, request) else { return Ok(Verdict::ALLOW) };
    let (reason, action) = match lease {
        Some(lease) => (Reason::LeaderElsewhere, format!("lead in namespace {}", lease.namespace)),
        None => (Reason::NotTheController, format!("write the status of {}", clipped(&request.object.name))),
    };
    only_the_owners(facts, request, &gate, reason, &action)
}

/// True if the write adds or removes one of the controller's taints, and touches no other taint and no label.
pub(super) fn is_the_controllers_kind_of_write(
    profile: &Profile,
    request: &Request,
    change: &Change<Vec<Taint>>,
) -> bool {
    let is_ours = |taint: &Taint| profile.taints.iter().any(|prefix| taint.key.starts_with(prefix));
    let is_other = |taint: &&Taint| !is_ours(taint) && taint.key != NOT_READY;
    let Change::Update { old, new } = change else { return false };
    let has_more =
        |one: &[Taint], other: &[Taint]| one.iter().any(|each| is_ours(each) && !other.contains(each));
    (has_more(old, new) || has_more(new, old))
        && old.iter().filter(is_other).eq(new.iter().filter(is_other))
        && request.edit.as_ref().is_some_and(|edit| edit.labels.is_empty())
}

/// Judges a change of taints. Kubelets, autoscalers and people set them too, so only a known rival is refused.
pub(super) fn taint(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let user = &request.user;
    if request.is_by_a_person() || user.is_kubelet() || may_act(facts, request) {
        return Ok(Verdict::ALLOW);
    }
    let runs_a_duplicate = |each: &Controller| each.user_name == user.name && facts.record.is_foreign(each);
    if !is_rival(facts, user) && facts.find_existing(runs_a_duplicate)?.is_none() {
        facts.require_shared_state()?;
        return Ok(Verdict::ALLOW);
    }
    let action = format!("change its taints on {}", request.object);
    only_the_owners(facts, request, &Gate::of_work(facts.profile), Reason::NotTheController, &action)
}

/// What a real write, as opposed to a dry run, shows about its author.
pub enum Observation<'a> {
    Controller(Gate),
    Rival(Gate, Option<&'a Lease>),
    /// It is the only controller that can be at work, so the gate fails open for it.
    OnlyController(Gate),
}

pub fn observe<'a>(facts: Facts<'_>, request: &'a Request, verdict: &Verdict) -> Option<Observation<'a>> {
    let is_telling = facts.record.fences_by_identity() && !request.is_by_a_person();
    // The rules ask for the bindings last, when nothing else speaks against failing open.
    if is_telling && facts.is_runs_as_unbound() == Ok(true) && verdict.denial().is_none() {
        let gate = gate(facts, request).map_or_else(|| Gate::of_work(facts.profile), |(gate, _)| gate);
        return Some(Observation::OnlyController(gate));
    }
    let (gate, lease) = gate(facts, request).filter(|_| is_telling)?;
    match verdict {
        Verdict::Deny(_) => Some(Observation::Rival(gate, lease)),
        Verdict::Allow { .. } => facts
            .record
            .is_controller(facts.controllers, &request.user)
            .then_some(Observation::Controller(gate)),
    }
}

/// True for those who may do the controller's work.
///
/// A writer passes only with kubectl, because a static Pod often has the admin's kubeconfig. The API server passes
/// because it writes the Lease under coordinated leader election.
fn may_act(Facts { record, controllers, .. }: Facts<'_>, request: &Request) -> bool {
    let user = &request.user;
    !record.fences_by_identity()
        || user.name == API_SERVER
        || (request.is_by_a_person() && record.has_writer(user))
        || record.is_controller(controllers, user)
}

fn only_the_owners(
    facts: Facts<'_>,
    request: &Request,
    gate: &Gate,
    reason: Reason,
    action: &str,
) -> Result<Verdict, Need> {
    let Facts { record, learnt, .. } = facts;
    let user = &request.user;
    if may_act(facts, request) {
        return Ok(Verdict::ALLOW);
    }
    // The account may be that of an owner's controller which the watch has not shown yet.
    if let Some((namespace, _)) = user.service_account().filter(|(home, _)| record.allows_namespace(home)) {
        match facts.controllers_in(namespace) {
            Ok(controllers) if record.is_controller(&controllers, user) => return Ok(Verdict::ALLOW),
            Err(Need::Unobtainable(cause)) if record.namespace.is_some() && !is_rival(facts, user) => {
                return Ok(Verdict::warn([format!("taken for the owner's controller: {cause}")]));
            }
            Ok(_) | Err(Need::Unobtainable(_)) => {}
            Err(need) => return Err(need),
        }
    }
    // Another replica may have confirmed the gate, or let it fail open.
    if !learnt.fence.confirmed().contains(gate) {
        facts.require_shared_state()?;
    }
    let conflict =
        format!("\"{}\" is not the owner's controller, so it may not {action}", clipped(&user.name));
    let fix = format!("If it is the owner's, {}.", facts.how_to_record(&user.name));
    if learnt.fence.admits(gate, &user.name) || is_the_only_possible_controller(facts, user)? {
        return Ok(Verdict::warn([format!(
            "admitted only because the fence has failed open: {conflict}. {fix}"
        )]));
    }
    Ok(facts.deny(reason, &conflict, &fix))
}

/// True if the user runs the cluster's only controller, while `runsAs` names only service accounts that have no
/// rights. `runsAs` is then a mistake, and refusing this controller would leave none at work.
fn is_the_only_possible_controller(facts: Facts<'_>, user: &User) -> Result<bool, Need> {
    let Facts { profile, record, controllers, learnt, .. } = facts;
    let may_be_a_mistake = !profile.has_strict_fence()
        && learnt.fence.confirmed().is_empty()
        && facts.inventory.bindings.is_empty()
        && record.runs_as.iter().all(|identity| identity.namespace().is_some());
    if !may_be_a_mistake || controllers.iter().any(|each| each.user_name != user.name) {
        return Ok(false);
    }
    if facts.find_existing(|_| true)?.is_none() {
        return Ok(false);
    }
    match facts.require_watches() {
        Err(Need::Unobtainable(_)) => Ok(false),
        watches => watches.and_then(|()| facts.is_runs_as_unbound()),
    }
}

fn is_rival(facts: Facts<'_>, user: &User) -> bool {
    facts.learnt.rivals.iter().any(|name| *name == clipped(&user.name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{LEASE, Scene, crd, deployment, request, rule};

    const OURS: &str = "readiness.k8s.io/network";

    fn node(keys: &[&str]) -> Value {
        let taints: Value = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        json!({"kind": "Node", "metadata": {"name": "n"}, "spec": {"taints": taints}})
    }

    fn scene() -> Scene {
        let mut scene = Scene::new(&crd("acme", &[("writers", "user:provider"), ("runs-as", "user:nrc")]));
        scene.learnt.rivals =
            ["copy", "nrc", "system:node:n", "system:serviceaccount:a:default"].map(str::to_owned).into();
        scene.running(&deployment("a", "acme")).running(&deployment("b", "team"))
    }

    #[test]
    fn only_a_rival_is_refused_a_taint() {
        let lift = |by| request(by, Change::Update { old: node(&[OURS, "other"]), new: node(&["other"]) });
        for rival in ["copy", "system:serviceaccount:b:default"] {
            scene()
                .decide(&lift(rival))
                .assert_denied(Reason::NotTheController, &format!("--runs-as user:{rival}"));
        }
        for other in ["nrc", "provider", "karpenter", "system:node:n", "system:serviceaccount:a:default"] {
            assert_eq!(scene().decide(&lift(other)), Verdict::ALLOW, "{other}");
        }
        assert_eq!(
            scene().decide(&Request { field_manager: "kubectl-taint".to_owned(), ..lift("copy") }),
            Verdict::ALLOW
        );
        let stale = Change::Update { old: node(&[OURS, NOT_READY]), new: node(&[]) };
        scene().judge("copy", stale).assert_denied(Reason::NotTheController, "Node n");
    }

    #[test]
    fn a_write_that_does_anything_else_to_the_node_is_not_the_controllers() {
        let mut relabelled = node(&[]);
        relabelled["metadata"]["labels"] = json!({"pool": "a"});
        for new in [node(&["other"]), node(&[OURS, "other"]), relabelled] {
            assert_eq!(scene().judge("copy", Change::Update { old: node(&[OURS]), new }), Verdict::ALLOW);
        }
    }

    #[test]
    fn a_writer_leads_only_by_hand_and_the_api_server_always() {
        let lease = json!({"kind": "Lease", "metadata": {"name": LEASE, "namespace": "b"}, "spec": {"holderIdentity": "pod"}});
        let lead = |by, manager: &str| {
            let request = request(by, Change::Create(lease.clone()));
            scene().decide(&Request { field_manager: manager.to_owned(), ..request })
        };
        lead("provider", "").assert_denied(Reason::LeaderElsewhere, "--runs-as user:provider");
        lead("tenant", "kubectl-create").assert_denied(Reason::LeaderElsewhere, "tenant");
        assert_eq!([lead("provider", "kubectl-create"), lead(API_SERVER, "")], [Verdict::ALLOW; 2]);
    }

    #[test]
    fn a_writer_may_give_a_rule_its_first_status_and_that_shows_nothing() {
        let scene = scene();
        let write = |by, is_first| Request {
            subject: Subject::Status { crd: scene.facts().profile.crd.clone(), is_first },
            ..request(by, Change::Create(rule("network", "a")))
        };
        assert_eq!(scene.decide(&write("provider", true)), Verdict::ALLOW);
        assert!(observe(scene.facts(), &write("provider", true), &Verdict::ALLOW).is_none());
        for (by, is_first) in [("provider", false), ("tenant", true)] {
            scene.decide(&write(by, is_first)).assert_denied(Reason::NotTheController, by);
        }
    }

    #[test]
    fn a_writer_may_restore_a_lease_that_has_run_out_and_that_shows_nothing() {
        let scene = scene();
        let create = |by, renewed: &str| {
            let spec = json!({"holderIdentity": "pod", "leaseDurationSeconds": 15, "renewTime": renewed});
            let metadata =
                json!({"name": LEASE, "namespace": "a", "creationTimestamp": "2026-01-01T12:00:00Z"});
            request(by, Change::Create(json!({"kind": "Lease", "metadata": metadata, "spec": spec})))
        };
        let restore = create("provider", "2026-01-01T11:59:00Z");
        assert_eq!(scene.decide(&restore), Verdict::ALLOW);
        assert!(observe(scene.facts(), &restore, &Verdict::ALLOW).is_none());

        for (by, renewed) in [
            ("provider", "2026-01-01T11:59:50Z"),
            ("provider", "2026-01-02T00:00:00Z"),
            ("tenant", "2026-01-01T11:59:00Z"),
        ] {
            scene.decide(&create(by, renewed)).assert_denied(Reason::LeaderElsewhere, by);
        }
    }
}
