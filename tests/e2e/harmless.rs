//! What platforms and people do to every object passes from anyone.

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Guard, PROVIDER, TENANT,
    objects::{Edit, MANAGED_BY, controller, crd, namespace, protected},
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
        let object = protected(object).labelled("tier", "system");
        cluster.kubectl(PROVIDER, "apply --server-side -f -", &object).passes();
        let patch = |metadata| cluster.patch(TENANT, &object, &json!({"metadata": metadata}));
        for metadata in [
            json!({"labels": {"cost-centre": "7"}}),
            json!({"annotations": {"field.cattle.io/status": "starting"}}),
            json!({"annotations": {"field.cattle.io/status": "ready"}, "finalizers": ["example.com/audit"]}),
            json!({"annotations": {"field.cattle.io/status": null}, "finalizers": null}),
        ] {
            patch(metadata).passes();
        }
        for metadata in [
            json!({"labels": {"tier": "other"}}),
            json!({"labels": {"tier": null, "more": "x"}}),
            json!({"labels": {MANAGED_BY: "platform"}}),
            json!({"annotations": {"meta.helm.sh/release-name": "mine"}}),
            json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "1"}]}),
            json!({"managedFields": [{}]}),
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
        let restart = json!({}).with(
            &["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"],
            "now",
        );
        cluster.patch(TENANT, &ours, &restart).passes();
        let with_more = restart.with(&["spec", "template", "metadata", "annotations", "inject"], "yes");
        cluster.patch(TENANT, &ours, &with_more).denied("NotAWriter");
    }
}
