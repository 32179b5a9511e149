//! While the guard is down, what it would refuse as damage fails closed, and nothing else is held up.

use serde_json::{Value, json};

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, TENANT,
        objects::{
            Edit, binding, controller, crd, crd_with_other_schema, installation, lease, namespace, path,
            role, unrelated,
        },
        until,
    },
    unlabelled::{declaration, list},
    whole::{UPSTREAMS_CONTROLLER, full_install, service, with_the_full_install},
};

const COLLECTOR: &str = "system:serviceaccount:kube-system:generic-garbage-collector";

fn owners_controller() -> Value {
    controller("a", "").named(UPSTREAMS_CONTROLLER)
}

fn scale(cluster: &Cluster, user: &str, workload: &Value, replicas: u32) -> crate::harness::Outcome {
    let route = format!("{}/scale?dryRun=All", path(workload));
    cluster.call_as(user, "PATCH", &route, Some(&json!({"spec": {"replicas": replicas}})))
}

#[test]
fn a_tenant_takes_nothing_while_the_owner_upgrades_uninstalls_and_installs() {
    let (cluster, guard) = with_the_full_install();
    drop(guard);
    let files = full_install("a");
    let takes_nothing = || {
        let clean_up = cluster.kubectl(TENANT, "delete -f -", list(&files));
        clean_up.waits().never_says("deleted");
    };
    takes_nothing();

    let manager = role("", UPSTREAMS_CONTROLLER);
    for (object, harm) in [
        (owners_controller(), json!({"spec": {"replicas": 0}})),
        (owners_controller(), json!({}).running("nginx")),
        (manager.clone(), json!({"rules": [{"nonResourceURLs": ["/x"], "verbs": ["get"]}]})),
        (binding("", &manager, "a", ""), json!({"subjects": []})),
        (service("a", "nrr-webhook-service"), json!({"spec": {"selector": {"app": "other"}}})),
        (crd(), json!({"spec": crd_with_other_schema()["spec"]})),
    ] {
        cluster.patch(TENANT, &object, &harm).waits();
        cluster.patch(TENANT, &object, &json!({}).labelled("cost-centre", "7")).passes();
        cluster.call(PROVIDER, "PATCH", &(path(&object) + "?dryRun=All"), Some(&harm)).passes();
    }
    scale(&cluster, TENANT, &owners_controller(), 0).waits();
    scale(&cluster, TENANT, &owners_controller(), 3).passes();
    scale(&cluster, PROVIDER, &owners_controller(), 0).passes();
    cluster.call_as(COLLECTOR, "DELETE", &(path(&owners_controller()) + "?dryRun=All"), None).passes();

    cluster.kubectl(PROVIDER, "delete -f -", list(&files[1..])).passes();
    cluster.kubectl(PROVIDER, "apply -f -", list(&files)).passes();
    takes_nothing();
}

#[test]
fn only_a_kept_registration_in_deny_mode_closes_on_damage() {
    let cluster = Cluster::start();
    let files = installation("a", "nrc");
    cluster.kubectl(PROVIDER, "apply -f -", list(&files)).passes();
    let clean_up = || cluster.kubectl(TENANT, "delete --dry-run=server -f -", list(&files));
    for flags in ["--mode warn", "--mode audit", "--failure-policy Ignore"] {
        drop(Guard::keeping(&cluster, &declaration(&["nrc"]), flags));
        clean_up().passes();
    }
    drop(Guard::start(&cluster, "--config config.json"));
    clean_up().passes();
    drop(Guard::keeping(&cluster, &declaration(&["nrc"]), ""));
    clean_up().waits();
}

#[test]
fn neither_unrelated_requests_nor_a_writers_routine_upgrade_are_sent() {
    let (cluster, guard) = with_the_full_install();
    let shop = unrelated("a", "shop");
    let crowd: Vec<_> =
        (0..10_000).map(|each| json!({"kind": "User", "name": format!("user-{each}")})).collect();
    let everybody = binding("", &role("", "shop"), "", "").with(&["subjects"], crowd.clone());
    let others =
        [shop.clone(), everybody.clone(), role("", "shop"), service("a", "shop"), lease("b", 0).named("x")];
    for object in &others {
        cluster.given(object);
    }
    cluster.close_every_entry_without(guard);

    scale(&cluster, TENANT, &shop, 0).passes();
    cluster.patch(TENANT, &shop, &json!({}).running("nginx:2")).passes();
    cluster.patch(TENANT, &everybody, &json!({"subjects": crowd[1..]})).passes();
    for object in others.iter().chain([&namespace("b")]) {
        cluster.delete(TENANT, object).passes();
    }
    let upgrade = json!({}).running("node-readiness-controller:2");
    cluster.patch(PROVIDER, &owners_controller(), &upgrade).passes();
    let rename = json!({}).with(&["spec", "template", "spec", "serviceAccountName"], "renamed");
    cluster.patch(PROVIDER, &owners_controller(), &rename).waits();
}

#[test]
fn each_profiles_writers_pass_for_that_profile_only_and_a_long_list_is_used_whole() {
    let cluster = Cluster::start();
    let people: Vec<_> =
        (0..250).map(|each| format!("arn:aws:iam::111122223333:user/engineer-{each:04}")).collect();
    let writers: Vec<_> = people.iter().map(|name| format!("user:{name}")).collect();
    let profile = |name: &str, image: &str, writers: Value| {
        let owner = json!({"name": "acme", "writers": writers, "namespace": "a"});
        json!({"name": name, "crd": format!("{name}.example.com"), "images": [image], "owner": owner})
    };
    let profiles = [
        profile("rules", "node-readiness-controller", json!(writers)),
        profile("widgets", "widget-operator", json!(["user:tenant"])),
    ];
    drop(Guard::keeping(&cluster, &json!({"profiles": profiles}), ""));

    let install = |user: &str, workload: &Value| {
        cluster.call_as(user, "POST", "/apis/apps/v1/namespaces/a/deployments?dryRun=All", Some(workload))
    };
    let (nrc, widgets) = (controller("a", "acme"), controller("a", "acme").running("widget-operator"));
    for person in [&people[0], &people[249]] {
        install(person, &nrc).passes();
        install(person, &widgets).waits();
    }
    install(TENANT, &widgets).passes();
    install(TENANT, &nrc).waits();
}

#[test]
fn a_known_copy_in_the_owners_namespace_does_not_lead() {
    let cluster = Cluster::start();
    cluster
        .given(&controller("a", "Helm").with(&["spec", "template", "spec", "serviceAccountName"], "theirs"));
    drop(Guard::keeping(&cluster, &declaration(&["nrc"]).with(&["owner", "fence"], "strict"), ""));
    let lead = |account: &str| {
        let route = "/apis/coordination.k8s.io/v1/namespaces/a/leases?dryRun=All";
        cluster.call_as(&format!("system:serviceaccount:a:{account}"), "POST", route, Some(&lease("a", 0)))
    };
    lead("theirs").waits();
    lead("renamed").passes();
}

#[test]
fn what_a_namespace_that_was_forced_away_leaves_behind_can_be_deleted() {
    let (cluster, _guard) = with_the_full_install();
    let shop = unrelated("b", "shop");
    let leftovers = [crate::harness::objects::pod(&shop), service("b", "shop"), shop];
    for object in &leftovers {
        cluster.given(object);
    }
    let stuck =
        cluster.delete(ADMIN, &namespace("b")).passes().json().with(&["spec", "finalizers"], json!([]));
    cluster.call(ADMIN, "PUT", "/api/v1/namespaces/b/finalize", Some(&stuck)).passes();
    until("the Namespace to go", || cluster.dry_run(TENANT, &service("b", "new")).code == 404);
    for object in &leftovers {
        cluster.delete(TENANT, object).passes();
    }
}
