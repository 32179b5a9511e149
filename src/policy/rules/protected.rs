//! The owner's protected objects. The first rule that applies decides.

use super::{Facts, Need};
use crate::{
    object::{Kind, Meta, Workload},
    policy::{
        CONTROL_PLANE, Change, Controller, Profile, Provenance, Reason, Record, Request, Subject, User,
        Verdict,
    },
};

/// Grouped by API group, as the registration lists them.
pub const KINDS: [Kind; 13] = [
    Kind::CustomResourceDefinition,
    Kind::ApiService,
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

/// The write, if it is to an object that the record may turn out to protect.
pub fn change<'a>(profile: &Profile, record: &Record, request: &'a Request) -> Option<Change<&'a Meta>> {
    let change = request.metadata()?;
    // Once its deletion has been allowed, kubelets and finalizers must be able to finish it.
    let old = change.before().filter(|old| !old.is_terminating())?;
    let is_candidate = match &request.subject {
        Subject::Workload { change, .. } if change.latest().is_managed_pod() => false,
        Subject::Workload { change, .. }
            if (profile.owner.is_some() || record.protects) && profile.runs_controller(change.before()?) =>
        {
            true
        }
        Subject::Crd { .. } if old.name == profile.crd => false,
        _ => is_of_its_api(profile, request) || Provenance::of(profile, old).asks_for_protection,
    };
    is_candidate.then_some(change)
}

/// The operator's other CRDs and its APIServices follow the record, and need no label.
fn is_of_its_api(profile: &Profile, request: &Request) -> bool {
    matches!(request.subject, Subject::Crd { .. } | Subject::ApiService { names_a_service: true, .. })
        && profile.covers_group_of(&request.object.name)
}

pub fn deletes_a_namespace(request: &Request) -> bool {
    request.object.kind == Kind::Namespace && matches!(request.subject, Subject::Other(Change::Delete(_)))
}

/// What it lets through goes on to `other_rules`.
pub fn decide(
    facts: Facts<'_>,
    request: &Request,
    other_rules: impl FnOnce() -> Result<Verdict, Need>,
) -> Result<Verdict, Need> {
    let Facts { profile, record, .. } = facts;
    let is_protected = |change: &Change<&Meta>| match &request.subject {
        Subject::Workload { change, .. } => {
            change.before().is_some_and(|old| is_protected_workload(facts, old))
        }
        _ if is_of_its_api(profile, request) => record.owner.is_some() && !record.is_implicit,
        _ => change.before().is_some_and(|old| Provenance::of(profile, old).is_protected(record)),
    };
    let Some(change) = change(profile, record, request).filter(is_protected) else { return other_rules() };
    let (user, object) = (&request.user, &request.object);
    if is_control_plane(user) {
        return Ok(Verdict::ALLOW);
    }
    if record.shuts_out(user) {
        return Ok(facts.not_a_writer(user, &format!("change or delete {object}")));
    }
    let is_owners = |object: &&Meta| Provenance::of(profile, object).is_owners(record);
    let takes_it_over =
        change.before().is_some_and(is_owners) && change.after().is_some_and(|new| !is_owners(new));
    // What needs no label can lose it to a writer's tool, and stays protected.
    let needs_its_label =
        profile.owner.is_none() && !(is_of_its_api(profile, request) && record.has_writer(user));
    if takes_it_over && needs_its_label {
        let conflict = format!("{object} is the owner's, and this would take it over");
        let fix = if record.has_writer(user) { facts.how_to_keep() } else { String::new() };
        return Ok(facts.deny(Reason::OwnerConflict, &conflict, &fix));
    }
    let verdict = other_rules()?;
    if !record.writers.is_empty() {
        return Ok(verdict);
    }
    let schema = match &request.subject {
        Subject::Crd { schema: Some(schema), .. } => format!("; this changes its schema{}", schema.losses()),
        _ => String::new(),
    };
    Ok(verdict.also_warning(&format!("{} {object} is part of it{schema}.", record.headline(profile))))
}

pub fn namespace(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let Request { user, object, .. } = request;
    let lives_there = |each: &Controller| {
        each.workload.namespace == object.name && each.is_protected(facts.profile, facts.record)
    };
    if !deletes_a_namespace(request) || !is_shut_out(facts, user) {
        return Ok(Verdict::ALLOW);
    }
    // A broken watch shows no controller there, which does not mean that there is none.
    let listed = match facts.controllers_in(&object.name) {
        Err(Need::Unobtainable(_)) => Vec::new(),
        listed => listed?,
    };
    let controllers = [facts.controllers, &listed].concat();
    if let Some(controller) = facts.with_controllers(&controllers).find_existing(lives_there)? {
        return Ok(facts.not_a_writer(user, &format!("delete {object}, which holds {}", controller.workload)));
    }
    Ok(Verdict::ALLOW)
}

pub fn scale_to_zero(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let is_protected =
        |workload: &Workload| !workload.meta.is_terminating() && is_protected_workload(facts, workload);
    if is_shut_out(facts, &request.user) && facts.scaled()?.is_some_and(is_protected) {
        return Ok(facts.not_a_writer(&request.user, &format!("scale {} to zero", request.object)));
    }
    Ok(Verdict::ALLOW)
}

fn is_protected_workload(Facts { profile, record, .. }: Facts<'_>, workload: &Workload) -> bool {
    Provenance::of(profile, &workload.meta).is_protected(record)
        || Controller::run_by(profile, workload).is_some_and(|each| each.is_protected(profile, record))
}

pub fn is_control_plane(user: &User) -> bool {
    CONTROL_PLANE.iter().any(|each| each.is(user))
}

fn is_shut_out(facts: Facts<'_>, user: &User) -> bool {
    facts.record.shuts_out(user) && !is_control_plane(user)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::{
        PROTECT,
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
