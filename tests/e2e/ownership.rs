//! The owner record is enforced, and the owner is never in its own way.

use serde_json::json;

use crate::harness::{
    ADMIN, Cluster, Guard, PROVIDER, TENANT,
    objects::{
        self, CRD, CRDS, Edit, IMAGE, MANAGED_BY, REPORTER, controller, crd, crd_with_other_schema, pod,
        unrelated,
    },
};

#[test]
fn foreign_controllers_are_refused_and_look_alikes_are_not() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    cluster.given_record("acme", &[("contact", "help@acme.example")]);
    let theirs = controller("kube-system", "kustomize");
    for words in ["apply -f -", "apply --server-side -f -", "create -f -"] {
        cluster
            .kubectl(TENANT, words, &theirs)
            .denied("OwnerConflict")
            .says("help@acme.example")
            .never_says("delete -f");
    }
    let source_build = theirs
        .clone()
        .running("controller:latest")
        .selecting(&json!({"app.kubernetes.io/name": "nrrcontroller"}));
    for duplicate in [
        theirs.clone().with(&["kind"], "DaemonSet"),
        theirs.clone().with(&["kind"], "StatefulSet"),
        controller("a", "").running("mirror.example:5000/k8s-node-readiness-controller:v1"),
        source_build.clone(),
        pod(&theirs),
    ] {
        cluster.create(TENANT, &duplicate).denied("OwnerConflict").has_code(403);
    }

    cluster.create(TENANT, &source_build.running(REPORTER)).passes();
    cluster.create(TENANT, &pod(&theirs).labelled("pod-template-hash", "1")).passes();
    let web = unrelated("a", "web");
    cluster.create(TENANT, &web).passes();
    cluster.patch(TENANT, &web, &json!({}).running(IMAGE)).denied("OwnerConflict");

    cluster.given(&controller("b", "kustomize"));
    cluster
        .patch(TENANT, &controller("b", ""), &json!({}).running("node-readiness-controller:2"))
        .passes()
        .says("duplicate");
    cluster.delete(TENANT, &controller("b", "")).passes();
}

#[test]
fn the_owner_works_freely_within_its_record() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    cluster.given_record("kustomize", &[("namespace", "a"), ("writers", "group:operators")]);
    let ours = controller("a", "Kustomize-v5.8.1");
    let upgrade = json!({}).running("node-readiness-controller:2");

    cluster.create(PROVIDER, &controller("b", "kustomize")).denied("OwnerConflict");
    cluster.create(TENANT, &ours).denied("NotAWriter").never_says("operators");
    cluster.create(PROVIDER, &ours).passes();
    cluster.patch(TENANT, &ours, &upgrade).denied("NotAWriter");
    cluster.patch(TENANT, &ours, &json!({"spec": {"replicas": 3}, "metadata": {"finalizers": []}})).passes();
    cluster.patch(PROVIDER, &ours, &json!({}).labelled(MANAGED_BY, "Helm")).denied("OwnerConflict");
    cluster.patch(PROVIDER, &ours, &upgrade).passes();

    cluster.kubectl(TENANT, "apply -f -", crd_with_other_schema()).denied("NotAWriter");
    cluster.kubectl(PROVIDER, "apply -f -", crd_with_other_schema()).passes();
    cluster.kubectl(PROVIDER, "replace -f -", crd()).denied("OwnerChange");
    cluster.delete(PROVIDER, &ours).passes();
    cluster.delete(PROVIDER, &crd()).passes();
}

#[test]
fn the_record_changes_only_on_purpose_and_counts_at_once() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    cluster.kubectl(TENANT, "apply -f -", crd().labelled(MANAGED_BY, "node-readiness-controller")).passes();
    cluster.dry_run(TENANT, &controller("a", "kustomize")).passes().says("no recorded owner");
    for writers in ["provider", "user:provder"] {
        cluster.write_record(PROVIDER, "acme", &[("writers", writers)]).denied("InvalidRecord");
    }

    cluster.given_record("acme", &[("namespace", "a")]);
    for owner in ["team", "node-readiness-controller", ""] {
        cluster.write_record(TENANT, owner, &[]).denied("OwnerChange").says("acme");
    }
    cluster.write_record(TENANT, "acme", &[("namespace", "")]).denied("OwnerChange");
    for path in [CRD, CRDS] {
        cluster.call(TENANT, "DELETE", path, None).denied("OwnedCrdDeletion");
    }
    cluster
        .kubectl(PROVIDER, "apply -f -", crd_with_other_schema().labelled(MANAGED_BY, "acme"))
        .passes()
        .says("schema");

    let stored = cluster.get(CRD).json();
    let confirm = [("confirm", stored["metadata"]["resourceVersion"].as_str().unwrap())];
    cluster.write_record(PROVIDER, "team", &confirm).passes();
    cluster.write_record(TENANT, "another", &confirm).denied("OwnerChange");

    for number in 1..40 {
        cluster.write_record(ADMIN, &format!("owner-{number}"), &[]).passes();
        let previous = controller("a", &format!("owner-{}", number - 1));
        cluster.dry_run(TENANT, &previous).denied("OwnerConflict").says(&format!("owner-{number}"));
    }
}

#[test]
fn a_status_write_cannot_change_the_record_and_writing_an_object_back_passes() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    cluster.given_record("acme", &[("writers", "user:provider")]);
    let agent = objects::protected(controller("a", "acme").with(&["kind"], "DaemonSet"));
    cluster.given(&agent);
    for path in [CRD.to_owned(), objects::path(&agent)] {
        let status = format!("{path}/status");
        cluster
            .call(TENANT, "PATCH", &status, Some(&json!({}).labelled(objects::MANAGED_BY, "team")))
            .denied("NotAWriter");
        for route in [&path, &status] {
            cluster.call(TENANT, "PUT", route, Some(&cluster.get(&path).json())).passes();
        }
    }
}
