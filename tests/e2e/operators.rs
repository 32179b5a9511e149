//! An operator that is more than one CRD, workload and Lease, and CRDs that have no operator.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    ADMIN, Cluster, GUARD_CHART, Guard, Outcome, PROVIDER, TENANT,
    objects::{self, Edit, controller, lease, protected, widget_crd},
    offline, project, tool, until,
};

fn crd(plural: &str, group: &str, fields: &[&str]) -> Value {
    let mut crd = widget_crd().named(&format!("{plural}.{group}")).with(&["spec", "group"], group);
    crd["spec"]["names"] = json!({"plural": plural, "kind": plural.to_uppercase()});
    let properties: Value = fields.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": properties});
    crd
}

fn api_service(namespace: &str) -> Value {
    let spec = json!({
        "group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "service": {"namespace": namespace, "name": "absent"},
    });
    json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.metrics.example.com"}, "spec": spec})
}

#[test]
fn its_other_crds_api_services_workloads_and_leases_follow_the_record() {
    let cluster = Cluster::start();
    let profile = json!({
        "name": "node-readiness-controller", "crd": "widgets.example.com", "apiGroups": ["example.com", "metrics.example.com"],
        "images": ["widgets", "gadgets"], "lease": ["widgets", "gadgets"],
    });
    let (sibling, stranger, labelled) = (
        crd("gadgets", "example.com", &["a", "b"]),
        crd("things", "sub.example.com", &[]),
        protected(crd("parts", "example.org", &[])),
    );
    for object in [&widget_crd(), &sibling, &stranger, &labelled, &api_service("a")] {
        cluster.given(object);
    }
    let guard = Guard::keeping(&cluster, &json!({"profiles": [profile]}), "");

    let part = |namespace, name| {
        controller(namespace, "acme").named(name).running(name).selecting(&json!({"app": name}))
    };
    for name in ["widgets", "gadgets"] {
        cluster.create(PROVIDER, &part("a", name)).passes();
    }
    cluster.delete(PROVIDER, &part("a", "gadgets")).passes();
    cluster.create(TENANT, &part("b", "gadgets")).denied("SecondInstallation");
    cluster.create(PROVIDER, &lease("a", 60).named("widgets")).passes();
    guard.await_metric("live_leaders", 1);
    cluster.create(TENANT, &lease("b", 0).named("widgets")).denied("LeaderElsewhere");
    cluster.create(TENANT, &lease("b", 0).named("gadgets")).passes();
    cluster.cli(PROVIDER, "status --config config.json", "").says("b/gadgets").never_says("MultipleLeaders");

    cluster.cli(PROVIDER, "claim acme --config config.json", "").passes();
    let older = crd("gadgets", "example.com", &["a"]);
    cluster.patch(TENANT, &sibling, &older).passes().says("acme").says("removes v1alpha1 .b");

    cluster.cli(PROVIDER, "claim acme --writer user:provider --config config.json", "").passes();
    for object in [&sibling, &labelled, &api_service("a")] {
        cluster.delete(TENANT, object).denied("NotAWriter").says("acme");
    }
    cluster.patch(TENANT, &sibling, &sibling).denied("NotAWriter");
    cluster.patch(TENANT, &api_service("a"), &api_service("b")).denied("NotAWriter");
    cluster.patch(TENANT, &api_service("a"), &json!({"spec": {"caBundle": "bmV3"}})).passes();
    cluster
        .cli(PROVIDER, "status --config config.json", "")
        .says("APIService v1.metrics.example.com")
        .says("Definition gadgets.example.com");

    let (reviews, automatic) =
        (guard.metric("review_duration_seconds_count"), api_service("").named("v1alpha1.example.com"));
    until("the automatic APIService", || cluster.get(&objects::path(&automatic)).ok);
    for object in [&automatic, &stranger] {
        cluster.delete(TENANT, object).passes();
    }
    assert!(guard.metric("review_duration_seconds_count") <= reviews);
    cluster.delete(PROVIDER, &sibling).passes();
}

#[test]
fn a_chart_that_bundles_shared_crds_installs_and_cannot_change_or_delete_them() {
    let cluster = Cluster::start();
    let shared = ["widgets", "gadgets"].map(|plural| crd(plural, "example.com", &["a", "b"]));
    cluster.write("bundler/Chart.yaml", "apiVersion: v2\nname: bundler\nversion: 0.1.0\n");
    for (number, crd) in shared.iter().enumerate() {
        cluster.kubectl(PROVIDER, "apply --server-side -f -", crd).passes();
        cluster.write(&format!("bundler/crds/{number}.yaml"), crd.to_string());
    }
    let profile = json!({"name": "shared", "crd": "widgets.example.com", "apiGroups": ["example.com"]});
    let owner = json!({"name": "acme", "writers": ["user:provider"]});
    // First declared, and then by the record that the first guard has left on the CRD.
    for (round, config) in
        [json!({"owner": owner, "profiles": [profile]}), json!({"profiles": [profile]})].iter().enumerate()
    {
        let guard = Guard::keeping(&cluster, config, "");
        until("the record", || cluster.get(&objects::path(&shared[0])).mentions("user:provider"));
        for helm in [3, 4] {
            cluster
                .helm(
                    helm,
                    TENANT,
                    &format!("install r{round}{helm} -n b"),
                    &cluster.file("bundler").display().to_string(),
                )
                .passes();
        }
        for (crd, plural) in shared.iter().zip(["widgets", "gadgets"]) {
            cluster.create(TENANT, crd).has_code(409);
            cluster.kubectl(TENANT, "apply -f -", crd).passes();
            cluster
                .kubectl(TENANT, "apply -f -", self::crd(plural, "example.com", &["a"]))
                .denied("NotAWriter");
            cluster.delete(TENANT, crd).denied("NotAWriter");
            let version =
                |name: &str| json!({}).with(&["metadata", "annotations", "example.com/bundle"], name);
            cluster.patch(ADMIN, crd, &version("v2")).passes();
            cluster.patch(TENANT, crd, &version("v1")).denied("NotAWriter");
        }
        cluster.cli(TENANT, "status --config config.json --strict", "").passes();
        drop(guard);
        cluster.create(TENANT, &shared[0]).has_code(409);
    }
    let newer = crd("gadgets", "example.com", &["a", "b", "c"]);
    cluster.kubectl(ADMIN, "apply --server-side --force-conflicts -f -", newer).passes();
}

#[test]
fn each_shipped_profile_is_both_a_config_and_values() {
    let files: Vec<_> =
        fs::read_dir(project("examples/profiles")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 4);
    for file in files {
        let print = "webhook-config --url https://127.0.0.1:1 --config /dev/stdin";
        let direct = offline(print, fs::read(&file).unwrap()).passes();
        let mut helm = tool("helm4");
        let rendered = Outcome::of_command(
            helm.args(["template", "g", "-s", "templates/deployment.yaml", "-f"])
                .arg(file)
                .arg(project(GUARD_CHART)),
            "",
        );
        let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered.passes().out).unwrap();
        let charted = offline(print, objects[0]["data"]["profiles.yaml"].as_str().unwrap()).passes();
        assert_eq!((direct.out, direct.err), (charted.out, String::new()));
    }
}

#[test]
fn stamp_warns_of_kinds_that_nothing_protects_and_of_selectors_that_it_breaks() {
    let by_tool = json!({objects::MANAGED_BY: "kustomize"});
    let object = |version, kind| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "nrc", "labels": by_tool}});
    let monitor = object("monitoring.coreos.com/v1", "ServiceMonitor")
        .with(&["spec", "selector", "matchLabels"], by_tool.clone());
    let harmless = format!(
        "{}\n{}",
        object("v1", "Service").with(&["spec", "selector"], by_tool.clone()),
        controller("a", "kustomize").selecting(&by_tool)
    );
    assert_eq!(offline("stamp acme --protect -f -", &harmless).passes().err, "");
    let warnings = offline("stamp acme --protect -f -", format!("{harmless}\n{monitor}")).passes().err;
    assert!(
        warnings.contains("these kinds: ServiceMonitor")
            && warnings.contains("=kustomize, which this changes on Service nrc"),
        "{warnings}"
    );
}
