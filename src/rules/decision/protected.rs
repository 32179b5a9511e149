//! Updates and deletions of the owner's objects. The inventory says which those are, and this says who may write them.

use super::{Facts, Need};
use crate::{
    config::{Profile, Record},
    k8s::object::Kind,
    rules::{
        Provenance, Reason, Request, Subject, Verdict,
        inventory::{Candidate, Detail, Ground},
    },
};

/// True if the stored object may turn out to be the owner's.
pub fn concerns(profile: &Profile, record: &Record, request: &Request) -> bool {
    let Some(stored) = request.stored().filter(|stored| !stored.is_never_protected()) else {
        return false;
    };
    match stored.detail {
        Detail::Custom { .. } if !stored.is_rule_of(profile) => false,
        _ => record.protects || request.deletes_a_namespace() || may_be_marked(profile, record, stored),
    }
}

/// True if the object itself suggests that it is the owner's, whoever the owner turns out to be.
pub fn may_be_marked(profile: &Profile, record: &Record, stored: Candidate<'_>) -> bool {
    let is_controller =
        matches!(stored.detail, Detail::Workload(workload) if profile.runs_controller(workload));
    (is_controller && profile.protects_controllers(record))
        || stored.is_of_the_api(profile)
        || Provenance::of(profile, stored.metadata).asks_for_protection
}

/// Refuses a non-writer's write of an object that is the owner's on these grounds. It needs no live read.
pub fn by_a_non_writer(
    facts: Facts<'_>,
    request: &Request,
    grounds: &[Ground<'_>],
) -> Result<Option<Verdict>, Need> {
    if let Some(ground) = grounds.iter().find(|ground| counts_against(facts, request, **ground)) {
        return Ok(Some(facts.not_a_writer(&request.user, &forbidden_action(request, *ground))));
    }
    if facts.record.protects
        || request.deletes_a_namespace()
        || matches!(request.subject, Subject::ScaleToZero)
    {
        facts.require_inventory()?;
    }
    Ok(None)
}

/// False if this user may make this write in spite of that ground.
fn counts_against(facts: Facts<'_>, request: &Request, ground: Ground<'_>) -> bool {
    let is_by_controller = || facts.record.is_controller(facts.controllers, &request.user);
    match ground {
        Ground::Marked => request.object.kind != Kind::CustomResource || !is_by_controller(),
        Ground::Contains(_) => request.is_deletion(),
        // Whoever made the Namespace goes on managing it.
        Ground::Needed if request.object.kind == Kind::Namespace => {
            request.edit.as_ref().is_none_or(|edit| edit.changes_owner_references) && !is_by_controller()
        }
        Ground::Needed | Ground::CreatedByAWriter => !is_by_controller(),
        Ground::CameWith(bundle) => {
            let is_by_a_hook =
                bundle.hook_prefix().is_some_and(|prefix| request.user.name.starts_with(&prefix));
            !is_by_controller() && !is_by_a_hook
        }
    }
}

/// The words that follow "Only the owner may" in the denial.
fn forbidden_action(request: &Request, ground: Ground<'_>) -> String {
    let object = request.object_name();
    match ground {
        _ if matches!(request.subject, Subject::ScaleToZero) => format!("scale {object} to zero"),
        Ground::Marked => format!("change or delete {object}"),
        Ground::Contains(controller) => format!("delete {object}, which holds {controller}"),
        Ground::Needed => format!("change or delete {object}, which its controller needs"),
        Ground::CreatedByAWriter => format!("change or delete {object}, which the owner has created"),
        Ground::CameWith(_) => format!("change or delete {object}, which came with its controller"),
    }
}

/// Refuses to take the owner's label or release off a marked object. A declared owner's objects do not depend on them.
pub fn takeover(facts: Facts<'_>, request: &Request) -> Option<Verdict> {
    let Facts { profile, record, .. } = facts;
    let stored = request.stored().filter(|_| counts_against(facts, request, Ground::Marked))?;
    let updated = *request.metadata()?.after()?;
    let is_writer = record.has_writer(&request.user);
    let needs_its_label = !(profile.is_declared() || (is_writer && stored.is_of_the_api(profile)));
    let is_owners = |object| Provenance::of(profile, object).is_owners(record);

    (needs_its_label && is_owners(stored.metadata) && !is_owners(updated)).then(|| {
        let conflict = format!("{} is the owner's, and this would take it over", request.object_name());
        let fix = if is_writer { facts.how_to_keep() } else { String::new() };
        facts.deny(Reason::OwnerConflict, &conflict, &fix)
    })
}

/// The warning for whoever writes a marked object, where no writers are listed and so anyone may.
pub fn whose_it_is(facts: Facts<'_>, request: &Request) -> String {
    let schema = match &request.subject {
        Subject::Crd { schema: Some(schema), .. } => format!("; this changes its schema{}", schema.losses()),
        _ => String::new(),
    };
    format!("{} {} is part of it{schema}.", facts.record.headline(facts.profile), request.object_name())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        rules::{Change, PROTECT},
        testing::{Scene, crd, deployment},
    };

    fn role(owner: &str) -> Value {
        let labels = json!({"app.kubernetes.io/managed-by": owner, PROTECT: "node-readiness-controller"});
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
            ("system:serviceaccount:kube-system:generic-garbage-collector", role("acme")),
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
        update(role("ACME")).assert_warns("belongs to \"acme\". ClusterRole manager is part of it");
    }

    #[test]
    fn a_helm_owners_objects_are_known_by_the_releases_name_and_namespace() {
        let scene = Scene::new(&crd(
            "acme",
            &[("writers", "user:provider"), ("instance", "nrc"), ("namespace", "a")],
        ));
        let delete = |name, namespace| {
            let mut role = role("Helm");
            role["metadata"]["annotations"] =
                json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace});
            scene.judge("tenant", Change::Delete(role))
        };
        delete("nrc", "a").assert_denied(Reason::NotAWriter, "Leave it as it is");
        assert_eq!([delete("nrc", "b"), delete("mine", "a")], [Verdict::ALLOW; 2]);
    }

    #[test]
    fn a_declared_owners_controller_and_its_namespace_need_no_label() {
        let record = crd("acme", &[("writers", "user:provider")]);
        let namespace = |name| json!({"kind": "Namespace", "metadata": {"name": name}});
        let running =
            |scene: Scene| scene.running(&deployment("a", "acme")).running(&deployment("b", "team"));
        let declared = running(Scene::declaring(&record));
        let labelled = running(Scene::new(&record));
        for object in [deployment("a", "acme"), namespace("a")] {
            declared
                .judge("tenant", Change::Delete(object.clone()))
                .assert_denied(Reason::NotAWriter, "a/nrc");
            assert_eq!(labelled.judge("tenant", Change::Delete(object)), Verdict::ALLOW);
        }
        for object in [deployment("b", "team"), namespace("b")] {
            assert_eq!(declared.judge("tenant", Change::Delete(object)), Verdict::ALLOW);
        }
    }

    #[test]
    fn nobody_else_may_give_a_protected_namespace_a_key_that_says_whose_it_is() {
        let mut old = role("acme");
        old["kind"] = json!("Namespace");
        let label = |key: &str| {
            let mut new = old.clone();
            new["metadata"]["labels"][key] = json!("x");
            Scene::new(&crd("acme", &[("writers", "user:provider")]))
                .judge("platform", Change::Update { old: old.clone(), new })
        };
        assert_eq!(label("project"), Verdict::ALLOW);
        label("app.kubernetes.io/instance").assert_denied(Reason::NotAWriter, "Namespace manager");
    }
}
