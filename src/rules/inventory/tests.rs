use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    k8s::object::{Kind, ObjectRef},
    rules::{
        Change::{Delete, Update},
        Reason, Verdict,
    },
    testing::{Scene, crd, deployment},
};

fn scene(runs_as: &str) -> Scene {
    Scene::declaring(&crd("acme", &[("writers", "user:provider"), ("runs-as", runs_as), ("protect", "true")]))
}

fn object(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

fn merged(mut object: Value, metadata: &Value) -> Value {
    json_patch::merge(&mut object["metadata"], metadata);
    object
}

fn of_release(object: Value, name: &str, chart: Option<&str>) -> Value {
    let annotations = json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": "a"});
    merged(object, &json!({"annotations": annotations, "labels": {"helm.sh/chart": chart}}))
}

fn refuses(scene: &Scene, user: &str, object: Value) -> bool {
    assert_eq!(scene.judge("provider", Delete(object.clone())), Verdict::ALLOW);
    scene.judge(user, Delete(object)).denial().is_some_and(|denial| denial.reason == Reason::NotAWriter)
}

fn is_protected(scene: &Scene, object: Value) -> bool {
    refuses(scene, "tenant", object)
}

#[test]
fn a_binding_is_protected_if_it_names_the_controller_alone() {
    let scene = scene("user:system:serviceaccount:a:nrc,user:hosted/*,group:system:serviceaccounts:b");
    let account = |namespace: &str| json!({"kind": "ServiceAccount", "name": "nrc", "namespace": namespace});
    let named = |kind: &str, name: &str| json!({"kind": kind, "name": name});
    for (subjects, owners, expected) in [
        (json!([account("a"), named("User", "hosted/1")]), json!([]), true),
        (json!([account(""), account("b")]), json!([]), true),
        (json!([named("Group", "system:serviceaccounts:b")]), json!([]), true),
        (json!([account("a"), account("c")]), json!([]), false),
        (json!([named("Group", "hosted/1")]), json!([]), false),
        (json!([account("a")]), json!([{}]), false),
        (json!(null), json!([]), false),
    ] {
        let metadata = json!({"name": "b", "namespace": "a", "ownerReferences": owners});
        let binding = json!({"kind": "RoleBinding", "metadata": metadata, "subjects": subjects});
        assert_eq!(is_protected(&scene, binding), expected, "{subjects}");
    }
}

#[test]
fn an_account_is_protected_while_the_owner_runs_as_it_and_never_if_it_is_the_default() {
    for name in ["nrc", "default", "kube-proxy"] {
        let account = || object("ServiceAccount", "a", name);
        let declared = || scene(&format!("user:system:serviceaccount:a:{name}"));
        let mut workload = deployment("a", "");
        workload["spec"]["template"]["spec"]["serviceAccountName"] = json!(name);
        let mut hosted = declared();
        hosted.learnt.sightings.is_hosted = true;

        assert!(!is_protected(&declared(), account()));
        assert_eq!(is_protected(&declared().running(&workload), account()), name == "nrc");
        assert_eq!(is_protected(&hosted, account()), name == "nrc");
    }
}

#[test]
fn the_namespaces_of_the_declaration_and_of_the_lease_are_protected_unless_they_are_everyones() {
    let mut scene = scene("user:hosted");
    scene.record.namespace = Some("a".to_owned());
    scene.learnt.sightings.lease_namespaces = ["b", "kube-system"].map(str::to_owned).into();
    let protected =
        ["a", "b", "c", "kube-system"].map(|name| is_protected(&scene, object("Namespace", "", name)));
    assert_eq!(protected, [true, true, false, false]);
}

#[test]
fn an_object_of_the_controllers_release_came_with_it_unless_there_is_doubt() {
    let scene = scene("user:nrc").running(&of_release(deployment("a", "acme"), "nrc", Some("nrc-2-0.5.0")));
    let service =
        |namespace, release, chart| of_release(object("Service", namespace, "metrics"), release, chart);
    for (why, object, expected) in [
        ("no chart label", service("a", "nrc", None), true),
        ("another version", service("a", "nrc", Some("nrc-2-v0.6.0-rc.1_abc")), true),
        ("cluster-scoped", of_release(object("ClusterRole", "", "viewer"), "nrc", None), true),
        ("another chart", service("a", "nrc", Some("nrc-0.5.0")), false),
        ("another release", service("a", "shop", None), false),
        ("another namespace", service("b", "nrc", None), false),
        ("owned", merged(service("a", "nrc", None), &json!({"ownerReferences": [{}]})), false),
        (
            "going",
            merged(service("a", "nrc", None), &json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})),
            false,
        ),
    ] {
        assert_eq!(is_protected(&scene, object), expected, "{why}");
    }

    let hook = "system:serviceaccount:a:hook";
    assert!(!refuses(&scene, hook, service("a", "nrc", None)));
    assert!(refuses(&scene, hook, object("Namespace", "", "a")));
    assert!(refuses(&scene, "system:serviceaccount:b:hook", service("a", "nrc", None)));
}

#[test]
fn the_profiles_names_count_only_while_the_controller_has_one_of_them() {
    let upstreams = merged(deployment("a", "acme"), &json!({"name": "nrr-controller-manager"}));
    let stock = scene("user:nrc").running(&upstreams);
    let renamed = scene("user:nrc").running(&deployment("a", "acme"));
    let service = |namespace| object("Service", namespace, "nrr-webhook-service");

    assert!(is_protected(&stock, service("a")));
    assert!(!is_protected(&stock, service("b")));
    assert!(!is_protected(&stock, object("ClusterRole", "", "nrr-reporter")));
    assert!(!is_protected(&renamed, service("a")));
}

#[test]
fn a_listed_role_of_a_hosted_controller_is_protected_with_no_look_at_its_other_bindings() {
    let mut scene = scene("user:hosted");
    let role = || object("ClusterRole", "", "nrr-manager-role");
    assert!(!is_protected(&scene, role()));
    let bound = ObjectRef::cluster_scoped(Kind::ClusterRole, "nrr-manager-role");
    scene.learnt.sightings.bound_roles = BTreeSet::from([bound]).into();
    assert!(is_protected(&scene, role()));
}

#[test]
fn not_even_a_writer_points_the_owners_binding_at_a_copy() {
    let binding = |namespaces: &[&str]| {
        let account =
            |namespace| json!({"kind": "ServiceAccount", "name": "default", "namespace": namespace});
        let subjects: Value = namespaces.iter().map(account).collect();
        json!({"kind": "ClusterRoleBinding", "metadata": {"name": "manager"}, "subjects": subjects})
    };
    let rebind =
        |scene: &Scene, to| scene.judge("provider", Update { old: binding(&["a"]), new: binding(to) });
    let uninstalled = scene("user:system:serviceaccount:a:default");
    assert_eq!(rebind(&uninstalled, &["b"]), Verdict::ALLOW);

    let installed = uninstalled.running(&deployment("a", "acme"));
    rebind(&installed, &["b"]).assert_denied(Reason::SecondInstallation, "namespace b");
    assert_eq!(rebind(&installed, &["a", "b"]), Verdict::ALLOW);
}
