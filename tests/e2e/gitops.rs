//! The requests that Argo CD and Flux send, without the tools.

use serde_json::{Value, json};

use crate::{
    harness::{
        Cluster, Guard, PROVIDER,
        objects::{Edit, controller, installation, namespace, path},
    },
    unlabelled::declaration,
};

fn by_argo_cd(object: Value, application: &str) -> Value {
    let id = format!("{application}:/{}:a/{}", object["kind"], object["metadata"]["name"]).replace('"', "");
    object.with(&["metadata", "annotations", "argocd.argoproj.io/tracking-id"], id)
}

fn by_flux(object: Value, kustomization: &str) -> Value {
    object.labelled("kustomize.toolkit.fluxcd.io/name", kustomization)
}

#[test]
fn removing_a_duplicate_that_shares_the_owners_account_leaves_the_owners_namespace() {
    let files = installation("a", "nrc");
    let upstreams = || namespace("a").labelled("app.kubernetes.io/name", "nrrcontroller");
    for tracked in [by_argo_cd, by_flux] {
        let cluster = Cluster::start();
        let _guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
        let apply = |object| cluster.kubectl(PROVIDER, "apply -f -", object);
        let prune = || cluster.call(PROVIDER, "DELETE", "/api/v1/namespaces/a?dryRun=All", None);
        let owners: Vec<_> = files.iter().map(|object| tracked(object.clone(), "nrc")).collect();
        apply(json!({"apiVersion": "v1", "kind": "List", "items": owners})).passes();
        cluster.await_protection(&path(&files[1]));

        apply(tracked(upstreams(), "mine")).passes();
        apply(tracked(controller("a", "kustomize").named("copy"), "mine")).denied("SecondInstallation");
        prune().denied("OwnerConflict").says("without pruning").says("Deployment a/nrc");

        // The owner may keep its Namespace with its controller, or in an application of its own.
        for owners in [tracked(upstreams(), "nrc"), tracked(namespace("a"), "namespaces")] {
            apply(owners).passes();
            prune().passes();
        }
        apply(tracked(upstreams(), "mine")).passes();
        cluster.delete(PROVIDER, files.last().unwrap()).passes();
        prune().passes();
    }
}
