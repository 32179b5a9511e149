//! Objects that the owner has labelled as protected. The first rule that applies decides.

use super::Facts;
use crate::{
    object::{Kind, Meta},
    policy::{Change, Owner, Profile, Reason, Request, Subject, Verdict},
};

pub const LABEL: &str = "node-readiness-guard/protect";

/// Grouped by API group, as the registration lists them.
pub const KINDS: [Kind; 11] = [
    Kind::Namespace,
    Kind::ServiceAccount,
    Kind::Service,
    Kind::Pod,
    Kind::Role,
    Kind::ClusterRole,
    Kind::RoleBinding,
    Kind::ClusterRoleBinding,
    Kind::Deployment,
    Kind::DaemonSet,
    Kind::StatefulSet,
];

/// They only carry out what someone else was allowed to ask for.
const CONTROL_PLANE: [&str; 4] = [
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:clusterrole-aggregation-controller",
];

/// The write, if it is to an object that asks for this profile's protection.
pub fn change<'a>(profile: &Profile, request: &'a Request) -> Option<Change<&'a Meta>> {
    let change = match &request.subject {
        Subject::Other(change) => change.as_ref(),
        Subject::Workload { change, .. } if !change.latest().is_managed_pod() => {
            change.as_ref().map(|workload| &workload.meta)
        }
        _ => return None,
    };
    // Once its deletion has been allowed, kubelets and finalizers must be able to finish it.
    let is_marked =
        change.before().is_some_and(|old| old.label(LABEL) == Some(&profile.name) && !old.is_terminating());
    is_marked.then_some(change)
}

/// `None` leaves the request to the other rules.
pub fn decide(facts: Facts<'_>, request: &Request) -> Option<Verdict> {
    let change = change(facts.profile, request)?;
    let owner_of = |meta: &&Meta| meta.label(&facts.profile.owner_label).map(Owner::new);
    let owner =
        change.before().and_then(owner_of).filter(|owner| facts.record.owner.as_ref() == Some(owner))?;
    if CONTROL_PLANE.contains(&request.user.name.as_str()) {
        return Some(Verdict::ALLOW);
    }
    if facts.profile.owner.is_some() && facts.record.has_writer(&request.user) {
        return None;
    }
    if facts.record.shuts_out(&request.user) {
        return Some(facts.not_a_writer(&request.user, &format!("change or delete {}", request.object)));
    }
    (owner_of(change.after()?) != Some(owner)).then(|| {
        let conflict = format!("{} is the owner's, and this would take it over", request.object);
        facts.deny(Reason::OwnerConflict, &conflict, super::ASK_THE_OWNER)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::testing::{Scene, crd};

    fn role(owner: &str) -> Value {
        let labels = json!({"app.kubernetes.io/managed-by": owner, LABEL: "node-readiness-controller"});
        json!({"kind": "ClusterRole", "metadata": {"name": "manager", "labels": labels}})
    }

    #[test]
    fn protection_holds_only_for_the_present_owners_living_objects() {
        let scene = Scene::new(&crd("acme", &[("writers", "user:provider")]));
        let delete = |user, object| scene.judge(user, Change::Delete(object));
        delete("tenant", role("acme")).assert_denied(Reason::NotAWriter, "ClusterRole manager");
        let mut terminating = role("acme");
        terminating["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        for (user, object) in [
            ("provider", role("acme")),
            (CONTROL_PLANE[1], role("acme")),
            ("tenant", role("former")),
            ("tenant", terminating),
        ] {
            assert_eq!(delete(user, object), Verdict::ALLOW, "{user}");
        }
    }

    #[test]
    fn without_writers_only_the_owner_label_is_held() {
        let update =
            |new| Scene::new(&crd("acme", &[])).judge("tenant", Change::Update { old: role("acme"), new });
        update(role("kustomize")).assert_denied(Reason::OwnerConflict, "take it over");
        assert_eq!(update(role("ACME")), Verdict::ALLOW);
    }
}
