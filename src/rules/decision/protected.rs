//! Updates and deletions of the owner's objects. The inventory says which those are, and this says who may write them.

use std::slice;

use super::{Facts, Need, shared_account};
use crate::{
    config::{CONTROL_PLANE, Profile, Record},
    k8s::object::{Kind, User},
    rules::{
        Controller, Provenance, Reason, Request, Subject, Verdict,
        inventory::{self, Candidate, Detail, Ground, Inventory},
    },
};

/// True if the stored object may turn out to be the owner's.
pub fn concerns(profile: &Profile, record: &Record, request: &Request) -> bool {
    let Some(stored) = request.stored().filter(|stored| !stored.metadata.is_terminating()) else {
        return false;
    };
    match stored.detail {
        Detail::Workload(pod) if pod.is_managed_pod() => false,
        Detail::ResourceOf(crd) if crd != profile.crd => false,
        _ => record.protects || deletes_a_namespace(request) || may_be_marked(profile, record, stored),
    }
}

/// True if the object itself suggests that it is the owner's, whoever the owner turns out to be.
pub fn may_be_marked(profile: &Profile, record: &Record, stored: Candidate<'_>) -> bool {
    let is_controller =
        matches!(stored.detail, Detail::Workload(workload) if profile.runs_controller(workload));
    (is_controller && (!profile.ownership().goes_by_labels || record.protects))
        || inventory::is_of_the_api(profile, stored)
        || Provenance::of(profile, stored.metadata).asks_for_protection
}

pub fn deletes_a_namespace(request: &Request) -> bool {
    request.object.kind == Kind::Namespace && request.is_deletion()
}

/// Judges a write of an object that may be the owner's. A write that passes here is then judged by `other_rules`.
pub fn decide(
    facts: Facts<'_>,
    request: &Request,
    other_rules: impl FnOnce() -> Result<Verdict, Need>,
) -> Result<Verdict, Need> {
    let Some(stored) = request.stored() else { return other_rules() };
    let Facts { profile, record, .. } = facts;
    let grounds = facts.inventory().grounds(stored);
    let is_marked = grounds.contains(&Ground::Marked);

    if is_control_plane(&request.user) {
        return if is_marked { Ok(Verdict::ALLOW) } else { other_rules() };
    }
    if record.shuts_out(&request.user) {
        let verdict = by_a_non_writer(facts, request, stored)?;
        return if verdict == Verdict::ALLOW { other_rules() } else { Ok(verdict) };
    }
    if !grounds.is_empty()
        && let Some(denial) = shared_account::decide(facts, request, stored.metadata)?
    {
        return Ok(denial);
    }
    if !is_marked {
        return other_rules();
    }
    if let Some(denial) = takeover(facts, request, stored) {
        return Ok(denial);
    }

    let verdict = other_rules()?;
    if !record.writers.is_empty() {
        return Ok(verdict);
    }
    let schema = match &request.subject {
        Subject::Crd { schema: Some(schema), .. } => format!("; this changes its schema{}", schema.losses()),
        _ => String::new(),
    };
    let object = request.object_name();
    Ok(verdict.also_warning(&format!("{} {object} is part of it{schema}.", record.headline(profile))))
}

pub fn scale_to_zero(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    if !facts.record.shuts_out(&request.user) || is_control_plane(&request.user) {
        return Ok(Verdict::ALLOW);
    }
    let Some(workload) = facts.scaled()? else { return Ok(Verdict::ALLOW) };
    let stored =
        Candidate { kind: workload.kind, metadata: &workload.meta, detail: Detail::Workload(workload) };
    by_a_non_writer(facts, request, stored)
}

fn by_a_non_writer(facts: Facts<'_>, request: &Request, stored: Candidate<'_>) -> Result<Verdict, Need> {
    let refuse = |ground| facts.not_a_writer(&request.user, &forbidden_action(request, ground));
    let ground_against = |controllers| {
        let grounds = Inventory { controllers, ..facts.inventory() }.grounds(stored);
        grounds.into_iter().find(|ground| counts_against(facts, request, *ground))
    };

    // Some grounds hold without any controller. They need no live read to confirm that one exists.
    let lone_ground = ground_against(&[]);
    if let Some(ground) = lone_ground.filter(|ground| *ground != Ground::BoundRole) {
        return Ok(refuse(ground));
    }

    let controllers = controllers_at_stake(facts, request)?;
    let ground_from = |controller: &Controller| {
        let grounds =
            Inventory { controllers: slice::from_ref(controller), ..facts.inventory() }.grounds(stored);
        let is_firm =
            |ground: &Ground<'_>| *ground != Ground::BoundRole && counts_against(facts, request, *ground);
        grounds.into_iter().find(is_firm).map(|ground| forbidden_action(request, ground))
    };
    let existing = facts.with_controllers(&controllers).find_existing(|each| ground_from(each).is_some())?;
    if let Some(action) = existing.and_then(ground_from) {
        return Ok(facts.not_a_writer(&request.user, &action));
    }

    let Some(bound_role) = lone_ground else { return Ok(Verdict::ALLOW) };
    match facts.bindings_of_role() {
        Ok(bindings) if inventory::is_shared_role(facts.record, bindings) => Ok(Verdict::ALLOW),
        Ok(_) => Ok(refuse(bound_role)),
        Err(Need::Unobtainable(cause)) => Ok(Verdict::warn([format!(
            "the owner's {} uses {}. This is admitted only because the guard cannot tell whether others do too: {cause}",
            facts.profile.name, request.object
        )])),
        Err(need) => Err(need),
    }
}

/// The cached controllers. A broken watch may hide one, so a Namespace that is being deleted is also looked into.
fn controllers_at_stake(facts: Facts<'_>, request: &Request) -> Result<Vec<Controller>, Need> {
    let inside = if deletes_a_namespace(request) {
        facts.controllers_in(&request.object.name)
    } else {
        Ok(Vec::new())
    };
    match inside {
        Err(Need::Unobtainable(_)) => Ok(facts.controllers.to_vec()),
        inside => Ok([facts.controllers, &inside?].concat()),
    }
}

/// False if this user may make this write in spite of that ground.
fn counts_against(facts: Facts<'_>, request: &Request, ground: Ground<'_>) -> bool {
    let user = &request.user;
    let is_controller =
        || facts.record.controller_identities(facts.controllers).iter().any(|each| each.is(user));
    match ground {
        Ground::Marked => request.object.kind != Kind::CustomResource || !is_controller(),
        Ground::Contains(_) => request.is_deletion(),
        Ground::Needed | Ground::BoundRole => !is_controller(),
        // Helm's hooks and other operators beside the controller write these.
        Ground::CameWith(home) => {
            !is_controller() && user.service_account().is_none_or(|(own, _)| own != home)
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
        Ground::Needed | Ground::BoundRole => {
            format!("change or delete {object}, which its controller needs")
        }
        Ground::CameWith(_) => format!("change or delete {object}, which came with its controller"),
    }
}

/// Refuses to take the owner's label or release off an object whose protection depends on it.
fn takeover(facts: Facts<'_>, request: &Request, stored: Candidate<'_>) -> Option<Verdict> {
    let Facts { profile, record, .. } = facts;
    let is_writer = record.has_writer(&request.user);
    let needs_its_label =
        facts.ownership.goes_by_labels && !(is_writer && inventory::is_of_the_api(profile, stored));
    let is_owners = |object| Provenance::of(profile, object).is_owners(record);
    let updated = *request.metadata()?.after()?;

    (needs_its_label && is_owners(stored.metadata) && !is_owners(updated)).then(|| {
        let conflict = format!("{} is the owner's, and this would take it over", request.object_name());
        let fix = if is_writer { facts.how_to_keep() } else { String::new() };
        facts.deny(Reason::OwnerConflict, &conflict, &fix)
    })
}

fn is_control_plane(user: &User) -> bool {
    CONTROL_PLANE.iter().any(|each| each.is(user))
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
        let (declared, labelled) = (running(Scene::declaring(&record)), running(Scene::new(&record)));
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
