//! The admission policy keeps what came with the controller from being rewritten, and its hooks from being started.

use serde_json::{Value, json};

use crate::{
    harness::{
        Cluster, Guard, PROVIDER, TENANT,
        objects::{Edit, controller, path},
        until,
    },
    unlabelled::declaration,
    whole::in_namespace,
};

const POLICY: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/node-readiness-guard";

fn settings(namespace: &str) -> Value {
    in_namespace("ConfigMap", namespace, "settings").with(&["data", "level"], "1")
}

fn hook(instance: &str, events: &str) -> Value {
    in_namespace("Job", "a", "clean-up")
        .with(&["apiVersion"], "batch/v1")
        .with(&["metadata", "annotations", "helm.sh/hook"], events)
        .with(&["spec", "template", "spec", "restartPolicy"], "Never")
        .labelled("app.kubernetes.io/instance", instance)
        .running("kubectl")
}

/// The release `nrc` of the controller, its settings and these objects.
fn with_a_release(namespace: &str, more: &[Value]) -> (Cluster, Guard) {
    let cluster = Cluster::start();
    let owner = declaration(&[]).with(&["owner", "instance"], "nrc").with(&["owner", "namespace"], namespace);
    let guard = Guard::keeping(&cluster, &owner, "");
    let chart = [&[controller(namespace, ""), settings(namespace)], more].concat();
    cluster.helm_with(3, PROVIDER, &format!("install nrc -n {namespace}"), &chart).passes();
    cluster.await_protection(&path(&settings(namespace)));
    (cluster, guard)
}

#[test]
fn no_installer_of_a_tenants_rewrites_it_but_other_programs_fill_it_in() {
    let (cluster, guard) = with_a_release("a", &[]);
    let theirs = settings("a").named("theirs");
    cluster.create(TENANT, &theirs).passes();
    drop(guard);
    let patch = |user, manager, object: &Value, change: Value| {
        let route = format!("{}?dryRun=All&fieldManager={manager}", path(object));
        cluster.call_as(user, "PATCH", &route, Some(&change))
    };
    let level = || json!({"data": {"level": "2"}});

    for manager in ["kubectl-edit", "helm", "helm-controller", "kustomize-controller", "argocd-controller"] {
        patch(TENANT, manager, &settings("a"), level()).has_code(403).says("NotAWriter");
        patch(TENANT, manager, &settings("a"), json!({"binaryData": {"a": "YQ=="}})).says("NotAWriter");
        patch(TENANT, manager, &settings("a"), json!({}).labelled("cost-centre", "7")).passes();
        patch(TENANT, manager, &theirs, level()).passes();
        patch(PROVIDER, manager, &settings("a"), level()).passes();
        patch("system:serviceaccount:a:hook", manager, &settings("a"), level()).passes();
    }
    patch(TENANT, "ca-injector", &settings("a"), level()).passes();
}

#[test]
fn a_tenants_helm_uninstall_starts_no_hook() {
    let (cluster, _guard) = with_a_release("a", &[hook("nrc", "pre-delete")]);
    for version in [3, 4] {
        cluster
            .helm_only(version, TENANT, "uninstall nrc -n a --timeout 3s")
            .has_code(1)
            .says("pre-delete hook");
    }
    cluster.get(&path(&hook("nrc", ""))).has_code(404);

    cluster.dry_run(TENANT, &hook("nrc", "pre-upgrade, pre-delete")).says("NotAWriter");
    cluster.dry_run(TENANT, &hook("nrc", "test")).passes();
    cluster.dry_run(TENANT, &hook("shop", "pre-delete")).passes();
    cluster.dry_run(TENANT, &hook("nrc", "pre-delete").with(&["metadata", "namespace"], "b")).passes();
    cluster.dry_run(PROVIDER, &hook("nrc", "pre-delete")).passes();
}

#[test]
fn in_kube_system_only_an_account_named_after_the_release_is_a_hook() {
    let (cluster, _guard) = with_a_release("kube-system", &[]);
    let delete = |account| {
        let route = path(&settings("kube-system")) + "?dryRun=All";
        cluster.call_as(&format!("system:serviceaccount:kube-system:{account}"), "DELETE", &route, None)
    };
    delete("deployer").has_code(403).says("NotAWriter");
    delete("nrc-clean-up").passes();
    delete("generic-garbage-collector").passes();
}

#[test]
fn the_controller_manager_finds_no_fault_with_the_policys_types() {
    let (cluster, _guard) = with_a_release("a", &[]);
    let _manager = cluster.start_controllers("validatingadmissionpolicy-status-controller");
    let mut policy = Value::Null;
    until("the policy to be checked", || {
        policy = cluster.get(POLICY).json();
        policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
    });
    assert_eq!(policy["status"]["typeChecking"], json!({}));
}
