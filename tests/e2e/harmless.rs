//! What platforms and people do to every object passes from anyone.

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Guard, PROVIDER, TENANT,
    objects::{Edit, MANAGED_BY, controller, crd, namespace, path, protected},
};

fn guarded() -> (Cluster, Guard) {
    let cluster = Cluster::start();
    let guard =
        Guard::keeping(&cluster, &json!({"owner": {"name": "acme", "writers": ["user:provider"]}}), "");
    (cluster, guard)
}

fn account() -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nrc", "namespace": "a"}})
}

#[test]
fn the_difference_is_judged_and_not_the_verb() {
    let (cluster, _guard) = guarded();
    for object in [namespace("system"), account(), controller("a", ""), crd()] {
        let object = protected(object).labelled("app.kubernetes.io/component", "system");
        cluster.kubectl(PROVIDER, "apply --server-side -f -", &object).passes();
        let patch = |metadata| cluster.patch(TENANT, &object, &json!({"metadata": metadata}));
        for metadata in [
            json!({"labels": {"cost-centre": "7"}}),
            json!({"annotations": {"field.cattle.io/status": "starting"}}),
            json!({"annotations": {"field.cattle.io/status": "ready"}, "finalizers": ["example.com/audit"]}),
            json!({"annotations": {"field.cattle.io/status": null}, "finalizers": null}),
            json!({"labels": {"cost-centre": "8"}}),
            json!({"labels": {"cost-centre": null}}),
        ] {
            patch(metadata).passes();
        }
        for metadata in [
            json!({"labels": {"app.kubernetes.io/component": "other"}}),
            json!({"labels": {"app.kubernetes.io/component": null, "more": "x"}}),
            json!({"labels": {MANAGED_BY: "platform"}}),
            json!({"annotations": {"meta.helm.sh/release-name": "mine"}}),
            json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "1"}]}),
        ] {
            patch(metadata).denied("NotAWriter");
        }
        let apply = |object: Value| {
            cluster.kubectl(TENANT, "apply --server-side --field-manager platform -f -", object)
        };
        let bare = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]})
            .with(&["metadata", "labels"], json!({"openshift.io/run-level": "1"}));
        apply(bare.clone()).passes();
        apply(object.clone().labelled("openshift.io/run-level", "2")).denied("NotAWriter");
        apply(bare.labelled("openshift.io/run-level", "2")).passes();

        // A backup tool creates an object, and then puts its field managers back.
        let managers = cluster.get(&path(&object)).json()["metadata"]["managedFields"].take();
        patch(json!({"managedFields": [{}]})).passes();
        patch(json!({"managedFields": managers})).passes();
    }
    let secrets = json!({"imagePullSecrets": [{"name": "registry"}], "secrets": [{"name": "registry"}]});
    cluster.patch(TENANT, &account(), &secrets).passes();
    cluster.patch(TENANT, &account(), &json!({"automountServiceAccountToken": false})).denied("NotAWriter");
}

#[test]
fn anyone_may_restart_a_controller_of_any_kind_and_do_no_more() {
    let (cluster, _guard) = guarded();
    for kind in ["Deployment", "DaemonSet", "StatefulSet"] {
        let ours = controller("a", "acme").with(&["kind"], kind);
        cluster.create(PROVIDER, &ours).passes();
        cluster.kubectl(TENANT, &format!("rollout restart {kind}/nrc -n a"), "").passes();
        let restart = json!({}).with(&["spec", "template", "metadata", "annotations", "reloader/at"], "now");
        cluster.patch(TENANT, &ours, &restart).passes();
        let with_more = restart.with(&["spec", "template", "metadata", "labels", "inject"], "yes");
        cluster.patch(TENANT, &ours, &with_more).denied("NotAWriter");
    }
}

#[test]
fn helm_4_may_create_the_owners_namespace_again_for_another_release() {
    let (cluster, _guard) = guarded();
    cluster.kubectl(PROVIDER, "apply --server-side -f -", protected(namespace("system"))).passes();
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shop"}});
    cluster.helm_with(4, TENANT, "install shop -n system --create-namespace", &[settings]).passes();
}
