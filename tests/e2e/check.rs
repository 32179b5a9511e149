//! `check` against a cluster.

use serde_json::json;

use crate::harness::{
    ADMIN, Cluster, Guard, PROVIDER, TENANT,
    objects::{
        Edit, MANAGED_BY, controller, crd, crd_with_other_schema, namespace, pod, protected, unrelated,
    },
};

#[test]
fn check_agrees_with_the_webhook_under_every_kind_of_record() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    let running = controller("a", "acme");
    cluster.kubectl(ADMIN, "apply -f -", &running).passes();
    cluster.given(&protected(namespace("system")));
    let manifests = [
        crd(),
        crd_with_other_schema().labelled(MANAGED_BY, "team"),
        running.clone(),
        running.clone().with(&["spec", "replicas"], 2),
        running.clone().running("node-readiness-controller:2"),
        controller("a", "kustomize"),
        controller("b", "acme"),
        controller("b", "Helm").labelled("app.kubernetes.io/instance", "ours"),
        pod(&controller("b", "")),
        namespace("system").labelled(MANAGED_BY, "kustomize"),
    ];
    let mut reasons = std::collections::BTreeSet::new();
    for (owner, annotations) in [
        ("", vec![]),
        ("acme", vec![]),
        ("acme", vec![("namespace", "a")]),
        ("acme", vec![("instance", "ours")]),
        ("acme", vec![("writers", "user:provider")]),
    ] {
        cluster.given_record(owner, &annotations);
        for (user, manifest) in
            [TENANT, PROVIDER].into_iter().flat_map(|user| manifests.iter().map(move |each| (user, each)))
        {
            let checked = cluster.cli(user, "check -o json -f -", manifest);
            let applied = cluster.kubectl(user, "apply --dry-run=server -f -", manifest);
            assert_eq!(
                checked.ok, applied.ok,
                "{owner} {annotations:?} {user} {manifest}: {checked:?} {applied:?}"
            );
            if let Some(reason) = checked.json()["verdicts"][0]["reason"].as_str() {
                applied.denied(reason);
                reasons.insert(reason.to_owned());
            }
        }
    }
    assert_eq!(Vec::from_iter(reasons), ["NotAWriter", "OwnerChange", "OwnerConflict", "SecondInstallation"]);
}

#[test]
fn check_sees_what_is_in_the_cluster_and_writes_nothing() {
    let cluster = Cluster::start();
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
    cluster.given(&settings.clone().with(&["metadata", "namespace"], "a"));
    cluster.given(&unrelated("a", "web"));
    let items = [
        settings,
        unrelated("a", "web").named("twin"),
        crd().labelled(MANAGED_BY, "acme"),
        controller("a", "team"),
    ];
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});

    let outcome = cluster.cli(TENANT, "check -n a -o json -f -", &list).has_code(1);
    let report = outcome.says("twin selects the pods of Deployment a/web").says("OwnerConflict").json();
    assert_eq!(report["overwrites"], json!(["ConfigMap a/settings"]));
    cluster
        .kubectl(ADMIN, "get deployments,crds -A", "")
        .passes()
        .never_says("twin")
        .never_says("nrc")
        .never_says("readiness");
    cluster.cli("viewer", "check -f -", &list).has_code(2).says("forbidden");
}

#[test]
fn a_value_that_the_server_normalises_is_no_change() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[("writers", "user:provider")]);
    let with = |resources| {
        let mut workload = controller("a", "acme");
        workload["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": resources});
        workload
    };
    cluster.kubectl(PROVIDER, "apply -f -", with(json!({"cpu": 0.5, "memory": "1024Mi"}))).passes();
    let manifests = [
        (json!({"cpu": 0.5, "memory": "1024Mi"}), true),
        (json!({"cpu": "500m", "memory": "1Gi"}), true),
        (json!({"cpu": 0.6, "memory": "1Gi"}), false),
        (json!({"cpu": 0.5}), false),
    ];
    let mut guard = None;
    for _ in 0..2 {
        for (resources, passes) in manifests.clone() {
            let checked = cluster.cli(TENANT, "check -f -", with(resources.clone()));
            assert!(
                checked.ok == passes && checked.mentions("NotAWriter") != passes,
                "{resources}: {checked:?}"
            );
            assert!(
                guard.is_none()
                    || cluster.kubectl(TENANT, "apply --dry-run=server -f -", with(resources)).ok == passes
            );
        }
        guard = Some(Guard::start(&cluster, ""));
    }
}
