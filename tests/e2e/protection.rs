//! The owner's protected objects, and the control plane's right to clean up.

use serde_json::json;

use crate::harness::{
    Cluster, Guard, PROVIDER, TENANT,
    objects::{self, Edit, MANAGED_BY, controller, namespace, protected},
    until,
};

#[test]
fn a_tenants_apply_and_delete_spare_the_owners_objects() {
    let cluster = Cluster::start();
    let guard = Guard::start(&cluster, "");
    cluster.given_record("acme", &[("writers", "user:provider")]);
    let items = [
        namespace("system"),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nrc", "namespace": "system"}}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "nrc"}}),
        controller("system", ""),
    ];
    let ours = json!({"apiVersion": "v1", "kind": "List", "items": items.clone().map(protected)});
    let theirs =
        ours.clone().with(&["items"], json!(items.map(|item| item.labelled(MANAGED_BY, "kustomize"))));
    cluster.kubectl(PROVIDER, "apply -f -", &ours).passes();
    let before = cluster.kubectl(PROVIDER, "get -o json -f -", &ours).passes().out;

    for words in ["apply -f -", "delete -f -"] {
        let outcome = cluster.kubectl(TENANT, words, &theirs).denied("NotAWriter");
        assert_eq!(outcome.err.matches("NotAWriter:").count(), 4, "{outcome:?}");
    }
    let judged_once =
        r#"verdicts_total{profile="node-readiness-controller",kind="Deployment",verdict="deny""#;
    guard.await_metric(judged_once, 2);
    cluster.given_record("acme", &[]);
    cluster.kubectl(TENANT, "apply -f -", &theirs).denied("OwnerConflict");
    assert_eq!(cluster.kubectl(PROVIDER, "get -o json -f -", &ours).out, before);

    cluster.given_record("", &[]);
    cluster.kubectl(TENANT, "delete --wait=false -f -", &theirs).passes();
}

#[test]
fn foreground_and_namespace_deletion_finish_with_the_guard_up_or_down() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[("writers", "user:provider")]);
    let _manager = cluster.start_controller_manager();
    let mut guard = Guard::start(&cluster, "");
    for name in ["a", "b"] {
        let [first, second] = ["first", "second"]
            .map(|each| protected(controller(name, "").named(each).selecting(&json!({"app": each}))));
        cluster.given(&first);
        cluster.given(&second);
        let pods = || {
            cluster.get(&format!("/api/v1/namespaces/{name}/pods")).json()["items"].as_array().unwrap().len()
        };
        until("the controllers' Pods", || pods() == 2);

        let foreground = json!({"propagationPolicy": "Foreground"});
        cluster.call(PROVIDER, "DELETE", &objects::path(&first), Some(&foreground)).passes();
        until("foreground deletion", || cluster.get(&objects::path(&first)).code == 404);
        cluster.delete(PROVIDER, &namespace(name)).passes();
        until("namespace deletion", || cluster.get(&objects::path(&namespace(name))).code == 404);
        guard.process.kill();
    }
}
