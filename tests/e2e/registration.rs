//! What the API server sends to the guard, and what it does when the guard is away.

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::{select, subsequence},
    strategy::ValueTree,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::{Map, Value, json};

use crate::harness::{
    ADMIN, Cluster, Guard, Outcome, PROVIDER, REGISTRATION, TENANT, binary,
    objects::{
        self, Edit, IMAGE, MANAGED_BY, controller, crd, crd_with_other_schema, pod, unrelated, widget_crd,
    },
    until,
};

const IMAGES: &str = "([a-z]{1,3}(\\.io)?(:5000)?/)?(node-readiness-controller(:80)?/)?(x-|x|é\n-)?\
                      (node-readiness-(controller|reporter)|nginx|busybox|proxy)(-x|x)?\
                      (:(v1|node-readiness-controller))?(@(sha256:[0-9a-f]{8}|a/node-readiness-controller))?";

fn workloads() -> impl Strategy<Value = Value> {
    let containers = |prefix: &'static str, count| {
        vec(IMAGES, count).prop_map(move |images| {
            let each = |(number, image)| json!({"name": format!("{prefix}{number}"), "image": image});
            images.into_iter().enumerate().map(each).collect::<Value>()
        })
    };
    let labels = vec![
        ("app.kubernetes.io/name", "nrrcontroller"),
        ("app.kubernetes.io/name", "node-readiness-controller"),
        ("control-plane", "controller-manager"),
        ("component", "node-readiness-controller"),
        ("component", ""),
        ("pod-template-hash", ""),
    ];
    let kinds = select(vec!["Deployment", "DaemonSet", "StatefulSet", "Pod"]);
    (kinds, containers("c", 1..3), option::of(containers("i", 0..2)), subsequence(labels, 0..3), any::<bool>()).prop_map(
        |(kind, containers, init_containers, labels, generate_name)| {
            let labels: Map<_, _> = labels.into_iter().map(|(key, value)| (key.to_owned(), json!(value))).collect();
            // The one selector that is valid for a template with no labels at all.
            let selector = json!({"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]});
            let spec = json!({"selector": selector, "template": {
                "metadata": {"labels": labels}, "spec": {"containers": containers, "initContainers": init_containers},
            }});
            let name_field = if generate_name { "generateName" } else { "name" };
            let workload = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {name_field: "w", "namespace": "a"}, "spec": spec});
            if kind == "Pod" { pod(&workload) } else { workload }
        },
    )
}

#[test]
fn the_cel_selects_exactly_what_the_rules_call_a_controller() {
    compare_cel_and_rules(&Cluster::start(), "");
}

#[test]
fn the_cel_and_the_rules_agree_on_paths_and_ignored_images() {
    let cluster = Cluster::start();
    let profile = json!({
        "name": "other", "crd": crd()["metadata"]["name"],
        "images": ["node-readiness-controller/nginx", "busybox", "proxy"], "ignoreImages": ["x-busybox"],
    });
    cluster.write("paths.json", json!({"profiles": [profile]}).to_string());
    compare_cel_and_rules(&cluster, "--config paths.json");
}

fn compare_cel_and_rules(cluster: &Cluster, flags: &str) {
    let mut guard = Guard::start(cluster, flags);
    cluster.given_record("acme", &[]);
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("PROPTEST_RNG_SEED={seed}");
    let mut runner =
        TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(seed), ..ProptestConfig::default() });
    let generated = (0..400).map(|_| workloads().new_tree(&mut runner).unwrap().current());
    let oversized =
        controller("a", "").running(&format!("{}/node-readiness-controller", "x".repeat(900_000)));
    let judged: Vec<_> = generated
        .chain([oversized])
        .map(|workload| (guard.review(&workload).passes().mentions("OwnerConflict"), workload))
        .collect();
    let controllers = judged.iter().filter(|(is_controller, _)| *is_controller).count();
    assert!((80..320).contains(&controllers), "a lopsided sample: {controllers} controllers");

    guard.process.kill();
    cluster.close_every_entry();
    for (is_controller, workload) in judged {
        let expect = |outcome: Outcome| {
            let as_expected =
                if is_controller { outcome.mentions("failed calling webhook") } else { outcome.ok };
            assert!(as_expected, "controller: {is_controller}, {workload}: {outcome:?}");
        };
        expect(cluster.dry_run(TENANT, &workload));
        let stored = cluster.create(ADMIN, &workload).passes().json();
        expect(cluster.patch(TENANT, &stored, &json!({"metadata": {"annotations": {"touched": "yes"}}})));
        cluster.delete(TENANT, &stored).passes();
    }
}

#[test]
fn while_the_guard_is_down_only_installations_and_ownership_wait() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let ours = controller("a", "acme");
    cluster.given(&ours);
    drop(Guard::start(&cluster, ""));

    let web = unrelated("b", "web");
    for object in [&web, &widget_crd(), &pod(&ours)] {
        cluster.create(TENANT, object).passes();
    }
    cluster.patch(PROVIDER, &ours, &json!({}).running("node-readiness-controller:hotfix")).passes();
    cluster.kubectl(PROVIDER, "apply -f -", crd_with_other_schema()).passes();
    cluster.create(ADMIN, &controller("c", "acme")).passes();

    cluster.create(TENANT, &controller("b", "kustomize")).waits();
    cluster.patch(TENANT, &web, &json!({}).running(IMAGE)).waits();
    for key in [MANAGED_BY, "app.kubernetes.io/instance"] {
        cluster.patch(TENANT, &ours, &json!({}).labelled(key, "other")).waits();
    }
    cluster.write_record(TENANT, "team", &[]).waits();
    cluster.write_record(TENANT, "acme", &[("writers", "user:tenant")]).waits();
    cluster.delete(TENANT, &crd()).waits();
    cluster.delete(PROVIDER, &ours).passes();
}

#[test]
fn with_the_failure_policy_ignore_it_refuses_while_up_and_blocks_nothing_while_down() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    for is_printed in [true, false] {
        let flags = "--failure-policy Ignore";
        let guard = if is_printed {
            Guard::start(&cluster, flags)
        } else {
            Guard::keeping(&cluster, &json!({}), flags)
        };
        cluster.dry_run(TENANT, &controller("b", "team")).denied("OwnerConflict");
        drop(guard);
        cluster.dry_run(TENANT, &controller("b", "team")).passes();
    }
}

#[test]
fn warn_and_audit_admit_but_still_report() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    for mode in ["warn", "audit"] {
        let guard = Guard::start(&cluster, &format!("--mode {mode}"));
        let theirs = controller("a", "kustomize");
        assert_eq!(cluster.dry_run(TENANT, &theirs).passes().mentions("OwnerConflict"), mode == "warn");
        guard.await_log(&format!(r#"verdict="deny" reason="OwnerConflict" mode="{mode}""#));
        assert_eq!(guard.review(&theirs).json()["response"]["auditAnnotations"]["reason"], "OwnerConflict");
        cluster.get(REGISTRATION).passes().never_says("\"Fail\"");
    }
}

#[test]
fn other_operators_need_only_a_profile_and_exempt_names_stay_text() {
    let cluster = Cluster::start();
    let profile = json!({"name": "widgets", "crd": "widgets.example.com", "images": ["widget.op"], "ownerLabel": "example.com/by"});
    cluster.write("profiles.json", json!({"profiles": [profile]}).to_string());
    cluster.given(&widget_crd().labelled("example.com/by", "platform"));
    let guard = Guard::start(&cluster, "--config profiles.json --exempt-group operators");
    let theirs = controller("a", "platform").running("widget.op:1");
    cluster.dry_run(TENANT, &theirs).denied("OwnerConflict").says("platform");
    cluster.dry_run(TENANT, &theirs.clone().labelled("example.com/by", "platform")).passes();
    let exempt = objects::review(&theirs).with(&["request", "userInfo", "groups"], json!(["operators"]));
    assert_eq!(guard.post(exempt.to_string().as_bytes()).json()["response"]["allowed"], true);

    let odd_name = "a\"] || true || [\"\\, é<";
    let mut print =
        cluster.as_user(ADMIN, binary(), "webhook-config --config profiles.json --url https://127.0.0.1:1");
    let printed =
        Outcome::of_command(print.args(["--exempt-user", odd_name, "--exempt-group", "operators"]), "");
    cluster.kubectl(ADMIN, "apply -f -", printed.passes().out).passes();
    until("the new registration", || cluster.dry_run(TENANT, &theirs).mentions("failed calling webhook"));
    cluster.dry_run(PROVIDER, &theirs).passes();
    cluster.dry_run(TENANT, &theirs.running("widget-op:1")).passes();
}

#[test]
fn no_object_that_the_api_server_accepts_makes_a_condition_fail() {
    let cluster = Cluster::start();
    let numbered = |number| {
        json!({
            "name": format!("op{number}"), "crd": format!("op{number}s.example.com"), "images": [format!("an-operator-{number}")],
            "ignoreImages": [format!("agent-{number}")], "podLabels": [{"app": "web"}, {"tier": format!("op{number}")}],
        })
    };
    let with_containers = |count, tier: &str| {
        let each =
            |number| json!({"name": format!("c{number}"), "image": format!("{}/nginx", "x".repeat(294))});
        let containers: Value = (0..count).map(each).collect();
        unrelated("a", tier).with(&["spec", "template", "spec", "containers"], containers)
    };
    for profiles in [1, 30, 64] {
        cluster.write(
            "profiles.json",
            json!({"profiles": (0..profiles).map(numbered).collect::<Value>()}).to_string(),
        );
        drop(Guard::start(&cluster, "--config profiles.json"));
        cluster.close_every_entry();
        let registration = cluster.get(REGISTRATION).out;
        let (_, limit) = registration.split_once("size(cs) \\u003e ").unwrap();
        let most: usize = limit.split(' ').next().unwrap().parse().unwrap();

        let set = |containers: Value| {
            unrelated("a", "odd")
                .with(&["kind"], "StatefulSet")
                .with(&["spec", "template", "spec", "containers"], containers)
        };
        for workload in
            [with_containers(most, "examined"), set(json!([{"name": "imageless"}])), set(Value::Null)]
        {
            // From 1.34 on the API server itself refuses the odd ones.
            if cluster.dry_run(ADMIN, &workload).code == 422 && workload["kind"] == "StatefulSet" {
                continue;
            }
            cluster.create(TENANT, &workload).passes();
            cluster.patch(TENANT, &workload, &json!({}).labelled(MANAGED_BY, "team")).passes();
            cluster.patch(TENANT, &workload, &json!({}).running("nginx")).passes();
            cluster.delete(TENANT, &workload).passes();
        }
        cluster.dry_run(TENANT, &pod(&with_containers(most, "examined"))).passes();
        // The costliest path: every profile's labels match, and its ignored images are tried too.
        cluster.dry_run(TENANT, &with_containers(most, "web")).waits();

        let _guard = Guard::start(&cluster, "--config profiles.json");
        let outsized = with_containers(700, "outsized");
        cluster.create(TENANT, &outsized).passes();
        cluster.patch(TENANT, &outsized, &json!({}).labelled(MANAGED_BY, "team")).passes();
        cluster.delete(TENANT, &outsized).passes();
    }
}

#[test]
fn each_rule_has_the_scope_that_discovery_gives_its_resources() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let _guard = Guard::keeping(&cluster, &crate::unlabelled::declaration(&["nrc"]), "");
    let listed = |flag| cluster.kubectl(ADMIN, &format!("api-resources -o name {flag}"), "").passes().out;
    let (namespaced, cluster_scoped) = (listed("--namespaced=true"), listed("--namespaced=false"));

    let registration = cluster.get(REGISTRATION).json();
    let webhooks = registration["webhooks"].as_array().unwrap();
    for rule in webhooks.iter().flat_map(|webhook| webhook["rules"].as_array().unwrap()) {
        let in_scope = match rule["scope"].as_str().unwrap() {
            "Namespaced" => &namespaced,
            "Cluster" => &cluster_scoped,
            _ => panic!("{rule}"),
        };
        for resource in rule["resources"].as_array().unwrap() {
            let plural = resource.as_str().unwrap().split('/').next().unwrap();
            let name = format!("{plural}.{}", rule["apiGroups"][0].as_str().unwrap());
            assert!(in_scope.lines().any(|line| line == name.trim_end_matches('.')), "{rule}");
        }
    }
}
