//! What other people own or do beside the owner's installation is not hindered.

use serde_json::json;

use crate::{
    harness::{
        ADMIN, TENANT,
        objects::{Edit, binding, namespace, path, pod, role, unrelated},
        until,
    },
    whole::{UPSTREAMS_CONTROLLER, in_namespace, service, with_the_full_install},
};

#[test]
fn what_is_left_of_a_namespace_that_was_forced_away_can_be_deleted() {
    let (cluster, _guard) = with_the_full_install();
    let shop = unrelated("b", "shop");
    let leftovers =
        [pod(&shop), service("b", "shop"), role("b", "shop"), in_namespace("Secret", "b", "shop"), shop];
    for object in &leftovers {
        cluster.given(object);
    }
    let stuck =
        cluster.delete(TENANT, &namespace("b")).passes().json().with(&["spec", "finalizers"], json!([]));
    cluster.call(ADMIN, "PUT", &(path(&stuck) + "/finalize"), Some(&stuck)).passes();
    until("the Namespace to go", || cluster.get(&path(&stuck)).code == 404);

    for object in &leftovers {
        cluster.delete(TENANT, object).passes();
    }
}

#[test]
fn a_tenant_takes_back_its_grant_and_its_autoscaler_with_the_guard_up_or_down() {
    let (cluster, guard) = with_the_full_install();
    let grant = |role: &_| binding("b", role, "a", UPSTREAMS_CONTROLLER);
    let [local, shared] = [role("b", "secrets"), role("", "pods")];
    let theirs = [grant(&local).named("one"), grant(&shared).named("two"), local, shared];
    for object in &theirs {
        cluster.create(TENANT, object).passes();
    }
    cluster
        .kubectl(TENANT, &format!("autoscale deployment {UPSTREAMS_CONTROLLER} -n a --max 2"), "")
        .passes();

    // Once this one is protected, the guard has seen the others.
    let needed = role("kube-system", "needed");
    cluster.given(&needed);
    cluster.given(&binding("kube-system", &needed, "a", UPSTREAMS_CONTROLLER));
    cluster.await_protection(&path(&needed));

    let take_back = || {
        for object in &theirs {
            cluster.call(TENANT, "DELETE", &(path(object) + "?dryRun=All"), None).passes();
        }
        cluster
            .kubectl(TENANT, &format!("delete hpa {UPSTREAMS_CONTROLLER} -n a --dry-run=server"), "")
            .passes();
    };
    take_back();
    drop(guard);
    take_back();
}

#[test]
fn whoever_made_the_controllers_namespace_goes_on_managing_it() {
    let (cluster, _guard) = with_the_full_install();
    for team in ["ops", "platform"] {
        cluster.kubectl(TENANT, "apply -f -", namespace("a").labelled("team", team)).passes();
    }
    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}]);
    cluster
        .patch(TENANT, &namespace("a"), &json!({"metadata": {"ownerReferences": owner}}))
        .denied("NotAWriter");
    cluster.delete(TENANT, &namespace("a")).denied("NotAWriter");
}
