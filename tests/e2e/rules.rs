//! The owner's rules need no label, and nobody else's rule can undo one.

use serde_json::{Value, json};

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, REGISTRATION, TENANT,
        objects::{CRD, Edit, TAINT, installation, lease, path, protected, rule},
        until,
    },
    unlabelled::{declaration, list},
    whole::hosted,
};

fn gate(name: &str, key: &str, selector: Value) -> Value {
    rule(name)
        .with(&["spec"], json!({"taint": {"key": key, "effect": "NoSchedule"}, "nodeSelector": selector}))
}

fn guarded() -> (Cluster, Guard) {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let guard = Guard::keeping(&cluster, &hosted(), "");
    (cluster, guard)
}

#[test]
fn a_rule_that_a_writer_creates_outlasts_a_tenants_clean_up_with_the_guard_up_down_and_back() {
    let (cluster, guard) = guarded();
    let owners = [rule("created"), rule("applied"), rule("by-the-server")];
    cluster.create(PROVIDER, &owners[0]).passes();
    cluster.kubectl(PROVIDER, "apply -f -", &owners[1]).passes();
    cluster.kubectl(PROVIDER, "apply --server-side -f -", &owners[2]).passes();
    for each in &owners {
        cluster.await_protection(&path(each));
    }
    let clean_up = || {
        cluster.create(TENANT, &rule("gpu")).passes();
        let outcome = cluster.kubectl(TENANT, "delete nodereadinessrules --all", "").says("\"gpu\" deleted");
        cluster.kubectl(ADMIN, "get -f -", list(&owners)).passes();
        outcome
    };
    clean_up().denied("NotAWriter").says("which the owner has created");
    until("the memory", || cluster.get(CRD).mentions("by-the-server"));

    drop(guard);
    clean_up().waits();
    cluster.patch(TENANT, &owners[0], &json!({"spec": {"dryRun": true}})).waits();
    cluster.create(PROVIDER, &rule("in-the-outage")).passes();

    let _guard = Guard::keeping(&cluster, &hosted(), "");
    cluster.cli(PROVIDER, "status", "").says("anyone may change or delete NodeReadinessRule in-the-outage.");
    clean_up().denied("NotAWriter");

    cluster
        .patch(PROVIDER, &owners[0], &json!({}).labelled("node-readiness-guard/protect", "false"))
        .passes();
    cluster.delete(TENANT, &owners[0]).passes();
}

#[test]
fn a_writer_takes_no_rule_by_trying_editing_or_restoring_it() {
    let (cluster, _guard) = guarded();
    let restored = rule("restored").labelled("velero.io/restore-name", "friday");
    cluster.create(TENANT, &rule("theirs")).passes();
    cluster.create(PROVIDER, &rule("theirs")).has_code(409);
    cluster.patch(PROVIDER, &rule("theirs"), &json!({"spec": {"dryRun": true}})).passes();
    cluster.dry_run(PROVIDER, &rule("tried")).passes();
    cluster.create(TENANT, &rule("tried")).passes();
    cluster.create(PROVIDER, &restored).passes();

    cluster.create(PROVIDER, &rule("last")).passes();
    cluster.await_protection(&path(&rule("last")));
    cluster.kubectl(TENANT, "delete nodereadinessrules theirs tried restored", "").passes();
}

#[test]
fn a_tenants_rule_with_the_owners_taint_is_refused_and_reported_if_it_came_in_an_outage() {
    let (cluster, guard) = guarded();
    cluster.create(PROVIDER, &gate("network", TAINT, json!({"matchLabels": {"pool": "a"}}))).passes();
    let everywhere = gate("mine", TAINT, json!({}));
    until("the refusal", || !cluster.dry_run(TENANT, &everywhere).ok);
    cluster.create(TENANT, &everywhere).denied("TaintConflict").says("network").says("Choose another key");
    cluster.cli(TENANT, "check -f -", &everywhere).has_code(1).says("TaintConflict");

    let elsewhere = json!({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["a"]}]});
    cluster.create(TENANT, &gate("elsewhere", TAINT, elsewhere)).passes();
    cluster.create(TENANT, &gate("gpu", "readiness.k8s.io/gpu", json!({}))).passes();
    cluster.dry_run(PROVIDER, &everywhere).passes();
    cluster.cli(PROVIDER, "status", "").passes();

    drop(guard);
    cluster.create(TENANT, &everywhere).passes();
    let pair = "NodeReadinessRule mine and the owner's NodeReadinessRule network both manage the taint";
    cluster.cli(PROVIDER, "status", "").has_code(1).says(pair);
}

#[test]
fn a_rule_from_another_chart_of_the_owners_release_is_refused_by_the_guard_itself() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let controller = installation("a", "nrc").into_iter().skip(1);
    let mut chart: Vec<_> = controller.map(|each| each.labelled("helm.sh/chart", "nrc-0.5.0")).collect();
    chart.push(rule("network").labelled("helm.sh/chart", "platform-1.0.0"));
    cluster.helm_with(3, PROVIDER, "install platform -n a", &chart).passes();

    let guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
    cluster.await_protection("/api/v1/namespaces/a/secrets/sh.helm.release.v1.platform.v1");
    cluster.delete(TENANT, &rule("network")).denied("NotAWriter").says("came with its controller");
    guard.await_log(r#"reason="NotAWriter""#);
}

#[test]
fn a_writer_gives_a_rule_its_first_status_with_the_guard_up_or_down() {
    let (cluster, guard) = guarded();
    cluster.create("acme-nrc", &lease("a", 0)).passes();
    crate::fence::await_confirmation(&cluster);
    let cluster = &cluster;
    let restore = |name: &'static str| {
        let write = move |generation| {
            let status = json!({"status": {"observedGeneration": generation}});
            cluster.call(PROVIDER, "PATCH", &(path(&rule(name)) + "/status"), Some(&status))
        };
        cluster.create(PROVIDER, &rule(name)).passes();
        write(1).passes();
        move || write(2)
    };
    let second_status = restore("up");
    guard.await_metric("rivals", 0);
    second_status().denied("NotTheController");
    drop(guard);
    restore("down")().waits();
}

#[test]
fn two_thousand_rules_leave_the_guard_and_its_registration_small() {
    let (cluster, guard) = guarded();
    let before = guard.process.memory_kib("VmRSS");
    for number in 0..2000 {
        let name = format!("rule-{number:04}");
        let selector = json!({"matchLabels": {"pool": name}});
        cluster.create(PROVIDER, &gate(&name, &format!("readiness.k8s.io/{name}"), selector)).passes();
    }
    cluster.patch(PROVIDER, &rule("rule-1999"), &protected(json!({}))).passes();
    for name in ["rule-0000", "rule-0199", "rule-1999"] {
        cluster.await_protection(&path(&rule(name)));
    }

    let status = cluster.cli(PROVIDER, "status", "").passes();
    status.says("NodeReadinessRule rule-0200,").says("and 1789 more. The guard remembers no more than 200");
    assert!(cluster.get(REGISTRATION).out.len() < 150_000);
    assert!(guard.process.memory_kib("VmRSS") < before + 16 * 1024);
}
