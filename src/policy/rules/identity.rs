//! The fence by identity: once the record says whom the controller runs as, no one else may do its work.

use super::{Facts, Need};
use crate::{
    object::{API_SERVER, Lease, Taint},
    policy::{Change, Controller, Profile, Reason, Record, Request, Subject, Verdict, fence::Phase},
    text::clipped,
};

/// Every Node starts with it. Up to v0.3 node-readiness-controller writes the whole list from its cache,
/// without a lock, and so drops this taint or brings it back by accident.
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";

pub(super) fn lease(facts: Facts<'_>, request: &Request, change: &Change<Lease>) -> Result<Verdict, Need> {
    match change.after().filter(|new| new.renews(change.before())) {
        Some(new) => {
            only_the_owners(facts, request, Some(new), &format!("lead in namespace {}", new.namespace))
        }
        None => Ok(Verdict::ALLOW),
    }
}

pub(super) fn status(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let action = format!("write the status of {}", clipped(&request.object.name));
    only_the_owners(facts, request, None, &action)
}

/// It adds or removes one of the controller's taints, and touches no other taint and no label.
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

/// Kubelets, autoscalers and people set these taints too, so only a known rival is refused.
pub(super) fn taint(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let user = &request.user;
    if request.is_by_a_person() || user.is_kubelet() || may_act(facts, request) {
        return Ok(Verdict::ALLOW);
    }
    let runs_a_duplicate =
        |each: &Controller| each.user_name == user.name && facts.record.is_foreign(&each.installation);
    if !facts.recent.rivals.iter().any(|name| *name == clipped(&user.name))
        && facts.find_existing(runs_a_duplicate)?.is_none()
    {
        facts.require_rivals()?;
        return Ok(Verdict::ALLOW);
    }
    only_the_owners(facts, request, None, &format!("change its taints on {}", request.object))
}

/// Whether this verdict shows its requester to be a copy of the controller.
pub fn makes_a_rival(record: &Record, request: &Request, verdict: &Verdict) -> bool {
    matches!(request.subject, Subject::Lease(_) | Subject::Status { .. })
        && record.fences_by_identity()
        && verdict.denial().is_some()
        && !request.is_by_a_person()
}

/// A static Pod often has the admin's kubeconfig, so a writer passes only as a person. Under
/// coordinated leader election the API server writes the Lease.
fn may_act(Facts { record, controllers, .. }: Facts<'_>, request: &Request) -> bool {
    let user = &request.user;
    !record.fences_by_identity()
        || user.name == API_SERVER
        || (request.is_by_a_person() && record.has_writer(user))
        || record.controller_identities(controllers).iter().any(|each| each.is(user))
}

fn only_the_owners(
    facts: Facts<'_>,
    request: &Request,
    lease: Option<&Lease>,
    action: &str,
) -> Result<Verdict, Need> {
    if may_act(facts, request) {
        return Ok(Verdict::ALLOW);
    }
    let user = &request.user;
    // It may belong to a controller of the owner's that a broken watch has not shown.
    if user
        .service_account()
        .is_some_and(|(namespace, _)| facts.record.namespace.as_deref() == Some(namespace))
    {
        match facts.require_watches() {
            Err(Need::Unobtainable(cause)) => {
                return Ok(Verdict::warn([format!("taken for the owner's controller: {cause}")]));
            }
            watches => watches?,
        }
    }
    let conflict =
        format!("\"{}\" is not the owner's controller, so it may not {action}", clipped(&user.name));
    let mend = format!("If it is the owner's, {}.", facts.how_to_record(user));
    let (reason, has_given_way) = match lease {
        Some(lease) => (Reason::LeaderElsewhere, facts.recent.unfenced_leases.contains(&lease.name)),
        None => (Reason::NotTheController, facts.recent.fence == Phase::GivenWay),
    };
    if has_given_way {
        return Ok(Verdict::warn([format!("admitted only because nobody else leads: {conflict}. {mend}")]));
    }
    Ok(facts.deny(reason, &conflict, &mend))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::testing::{LEASE, Scene, crd, deployment, request};

    const OURS: &str = "readiness.k8s.io/network";

    fn node(keys: &[&str]) -> Value {
        let taints: Value = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        json!({"kind": "Node", "metadata": {"name": "n"}, "spec": {"taints": taints}})
    }

    fn scene() -> Scene {
        let mut scene = Scene::new(&crd("acme", &[("writers", "user:provider"), ("runs-as", "user:nrc")]));
        scene.recent.rivals =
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
        let mut given_way = scene();
        given_way.recent.fence = Phase::GivenWay;
        given_way.decide(&lift("system:serviceaccount:b:default")).assert_warns("nobody else leads");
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
}
