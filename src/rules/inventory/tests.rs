use serde_json::{Value, json};

use crate::{
    k8s::object::Kind,
    rules::{
        Change::{Delete, Update},
        PROTECT, Reason, Verdict,
        inventory::bindings::{BindingDigest, Bindings},
    },
    testing::{LEASE, Scene, crd, deployment, rule},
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
        let hosted = declared().observing(|observed| observed.memory.is_hosted = true);

        assert!(!is_protected(&declared(), account()));
        assert_eq!(is_protected(&declared().running(&workload), account()), name != "default");
        assert_eq!(is_protected(&hosted, account()), name != "default");
    }
}

#[test]
fn the_namespace_of_the_lease_is_protected_while_there_is_a_controller_unless_it_is_everyones() {
    let record =
        [("writers", "user:provider"), ("runs-as", "user:nrc"), ("protect", "true"), ("namespace", "a")];
    let leading = |is_hosted| {
        Scene::declaring(&crd("acme", &record)).observing(|observed| {
            observed.memory.lease_namespaces = ["b", "kube-system"].map(str::to_owned).into();
            observed.memory.is_hosted = is_hosted;
        })
    };
    let protected = |scene: &Scene| {
        let namespaces = ["a", "b", "c", "kube-system"].map(|name| object("Namespace", "", name));
        (namespaces.map(|each| is_protected(scene, each)), is_protected(scene, object("Lease", "b", LEASE)))
    };
    assert_eq!(protected(&leading(true)), ([true, true, false, false], true));
    assert_eq!(
        protected(&leading(false).running(&deployment("a", "acme"))),
        ([true, true, false, false], false)
    );
    assert_eq!(protected(&leading(false)), ([true, false, false, false], false));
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
    assert!(!is_protected(&stock, object("Service", "a", "nrr-controller-manager")));
    assert!(!is_protected(&stock, rule("nrr-manager-role", "a")));
    assert!(!is_protected(&stock, object("ClusterRole", "", "nrr-reporter")));
    assert!(!is_protected(&renamed, service("a")));
}

#[test]
fn in_everyones_namespace_only_an_account_named_after_the_release_is_a_hook() {
    let in_kube_system = |object| merged(object, &json!({"namespace": "kube-system"}));
    let controller = in_kube_system(deployment("a", "acme"));
    let by_helm = scene("user:nrc").running(&of_release(controller.clone(), "nrc", None));
    let by_name = scene("user:nrc").running(&merged(controller, &json!({"name": "nrr-controller-manager"})));
    let service = || of_release(object("Service", "kube-system", "nrr-webhook-service"), "nrc", None);

    assert!(!refuses(&by_helm, "system:serviceaccount:kube-system:nrc-clean-up", service()));
    assert!(refuses(&by_helm, "system:serviceaccount:kube-system:deployer", service()));
    assert!(refuses(&by_name, "system:serviceaccount:kube-system:nrc-clean-up", service()));
}

#[test]
fn a_rule_is_the_owners_by_its_uid_or_its_release_until_a_writer_gives_it_away() {
    let scene = scene("user:nrc")
        .running(&of_release(deployment("a", "acme"), "nrc", Some("nrc-0.5.0")))
        .observing(|observed| observed.memory.rules = [("uid-of-created".into(), "created".into())].into());
    let label = json!({"labels": {PROTECT: "false"}});
    for owners in [rule("created", "a"), of_release(rule("released", "a"), "nrc", Some("platform-1.0.0"))] {
        let given_away = merged(owners.clone(), &label);
        let giving = || Update { old: owners.clone(), new: given_away.clone() };

        assert!(is_protected(&scene, owners.clone()));
        assert!(!refuses(&scene, "nrc", owners.clone()));
        scene.judge("tenant", giving()).assert_denied(Reason::NotAWriter, "NodeReadinessRule");
        assert_eq!(scene.judge("provider", giving()), Verdict::ALLOW);
        assert!(!is_protected(&scene, given_away));
    }
    assert!(!is_protected(&scene, merged(rule("created", "a"), &json!({"uid": "another"}))));
    assert!(!is_protected(&scene, of_release(rule("released", "a"), "shop", None)));
}

#[test]
fn a_role_binding_is_needed_only_where_the_controller_lives_or_leads() {
    let scene = scene("user:nrc")
        .running(&deployment("a", "acme"))
        .observing(|observed| observed.memory.lease_namespaces = ["leases".to_owned()].into());
    for (namespace, expected) in [("a", true), ("leases", true), ("kube-system", true), ("shop", false)] {
        let mut binding = object("RoleBinding", namespace, "grant");
        binding["subjects"] = json!([{"kind": "User", "name": "nrc"}]);
        binding["roleRef"] = json!({"kind": "Role", "name": "secrets"});
        let mut all = Bindings::default();
        let facts = scene.facts();
        let stored = serde_json::from_value(binding.clone()).unwrap();
        all.put(
            Kind::RoleBinding,
            BindingDigest::of(Kind::RoleBinding, &stored, [(facts.profile, facts.record)]),
        );
        let scene = scene.clone().observing(|observed| observed.grants = all.grants(facts.profile));

        assert_eq!(is_protected(&scene, binding), expected, "{namespace}");
        assert_eq!(is_protected(&scene, object("Role", namespace, "secrets")), expected, "{namespace}");
    }
}

#[test]
fn whoever_made_the_controllers_namespace_manages_it_but_cannot_have_it_deleted() {
    let scene = scene("user:nrc").running(&of_release(deployment("a", "acme"), "nrc", None));
    let edit =
        |old: Value, metadata| scene.judge("tenant", Update { new: merged(old.clone(), &metadata), old });
    let theirs = || object("Namespace", "", "a");
    let relabelled = || json!({"labels": {"app.kubernetes.io/managed-by": "terraform"}});

    assert_eq!(edit(theirs(), relabelled()), Verdict::ALLOW);
    edit(theirs(), json!({"ownerReferences": [{}]})).assert_denied(Reason::NotAWriter, "Namespace a");
    edit(of_release(theirs(), "nrc", None), relabelled()).assert_denied(Reason::NotAWriter, "came with");
}

/// The scene with these ClusterRoleBindings, each given by its role and the users that it names.
fn with_bindings(scene: Scene, bindings: &[(&str, &[&str])]) -> Scene {
    let mut all = Bindings::default();
    let facts = scene.facts();
    for (number, (role, users)) in bindings.iter().enumerate() {
        let subjects: Value = users.iter().map(|name| json!({"kind": "User", "name": name})).collect();
        let binding = json!({"metadata": {"name": number.to_string()}, "roleRef": {"name": role}, "subjects": subjects});
        let kind = Kind::ClusterRoleBinding;
        let owner = [(facts.profile, facts.record)];
        all.put(kind, BindingDigest::of(kind, &serde_json::from_value(binding).unwrap(), owner));
    }
    let grants = all.grants(facts.profile);
    scene.observing(|observed| observed.grants = grants)
}

#[test]
fn a_role_is_the_controllers_unless_someone_else_is_bound_to_it_and_the_profile_does_not_list_it() {
    const OURS: &[&str] = &["hosted"];
    for (role, subjects_of_each_binding, expected) in [
        ("own", &[OURS, OURS, &[]][..], true),
        ("own", &[OURS, &["shop"]], false),
        ("own", &[OURS, &["hosted", "shop"]], false),
        ("system:own", &[OURS], false),
        ("nrr-manager-role", &[&["hosted", "shop"][..], &["shop"]], true),
        ("nrr-manager-role", &[&["shop"][..]], false),
    ] {
        let bindings: Vec<_> = subjects_of_each_binding.iter().map(|users| (role, *users)).collect();
        let scene = with_bindings(scene("user:hosted"), &bindings);
        assert_eq!(is_protected(&scene, object("ClusterRole", "", role)), expected, "{bindings:?}");
    }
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
