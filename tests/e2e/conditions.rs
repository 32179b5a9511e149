//! The guard's own failures block neither the owner nor anything unrelated.

use serde_json::json;

use crate::entrance::Entrance;
use crate::harness::{
    ADMIN, Cluster, Guard, PROVIDER, Process, REGISTRATION, TENANT,
    objects::{Edit, controller, lease, namespace, unrelated},
    until,
};

#[test]
fn with_nowhere_to_reserve_it_says_so_and_admits_the_owner() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    cluster.delete(ADMIN, &namespace("b")).passes();
    let quota = json!({"hard": {"count/leases.coordination.k8s.io": "0"}});
    cluster.given(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none", "namespace": "c"}, "spec": quota}));
    let full = json!({"status": quota.with(&["used", "count/leases.coordination.k8s.io"], "0")});
    cluster.call(ADMIN, "PATCH", "/api/v1/namespaces/c/resourcequotas/none/status", Some(&full)).passes();
    until("the quota", || !cluster.dry_run(ADMIN, &lease("c", 0)).ok);

    for (home, cause) in [("absent", "not found"), ("b", "being terminated"), ("c", "exceeded quota")] {
        let guard = Guard::replica(&cluster, &format!("--namespace {home}"));
        guard.await_log(cause);
        guard.await_metric(r#"failing{duty="reservation"}"#, 1);
        guard.register(&cluster, "");
        cluster.cli(PROVIDER, "status", "").has_code(1).says("GuardTrouble").says(cause);
        cluster.dry_run(PROVIDER, &controller("a", "acme")).passes().says(cause);
        cluster.create(PROVIDER, &controller("a", "acme")).passes().says(cause);
        cluster.create(TENANT, &controller("default", "acme")).denied("SecondInstallation");
        cluster.delete(PROVIDER, &controller("a", "acme")).passes();
    }
}

#[test]
fn a_log_that_nobody_reads_stops_neither_reviews_nor_the_exit() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let flags = "--tls-cert tls.crt --tls-key tls.key --shutdown-delay 0s";
    let mut guard =
        Guard::launch(&cluster, ADMIN, flags, |command, _| Process::start_unread(command)).ready();
    until("lines to be dropped", || {
        (0..500).for_each(|_| drop(guard.review(&unrelated("a", "web")).passes()));
        guard.metric("log_lines_dropped_total") > 0.0
    });
    guard.review(&controller("b", "team")).says("OwnerConflict");
    guard.ops("/livez").passes();
    guard.process.signal("TERM");
    until("the exit", || guard.process.exit_code().is_some());
    assert_eq!(guard.process.exit_code(), Some(0));
}

#[test]
fn a_rotated_kubeconfig_or_token_file_is_taken_up_and_a_broken_one_is_not() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let log_in = |credentials| cluster.write_kubeconfig("rotating", &cluster.url(), &credentials);
    log_in(json!({"token": "expired"}));
    let guard = Guard::spawn(&cluster, "rotating", "--tls-cert tls.crt --tls-key tls.key");
    until("the cause", || guard.ops("/readyz").mentions("HTTP 401"));
    log_in(json!({"token": cluster.token(ADMIN)}));
    let guard = guard.ready();

    cluster.write("token", cluster.token("viewer"));
    log_in(json!({"tokenFile": "token"}));
    until("the viewer's token", || guard.review(&controller("b", "team")).mentions("HTTP 403"));
    cluster.write("token", cluster.token(ADMIN));
    until("the new token", || guard.review(&controller("b", "team")).mentions("OwnerConflict"));
    cluster.write("rotating.kubeconfig", "clusters: [");
    guard.await_log("keeping the last good credentials");
    guard.review(&controller("b", "team")).says("OwnerConflict");
}

#[test]
fn large_unrelated_deployments_do_not_stay_in_memory() {
    let cluster = Cluster::start();
    let baseline = Guard::replica(&cluster, "").process.memory_kib("VmHWM");
    let container =
        json!([{"name": "web", "image": "nginx", "env": [{"name": "A", "value": "x".repeat(1_000_000)}]}]);
    for number in 0..40 {
        cluster.given(
            &unrelated("a", &format!("web-{number}"))
                .with(&["spec", "template", "spec", "containers"], container.clone()),
        );
    }
    cluster.given(&controller("b", "acme"));
    let guard = Guard::replica(&cluster, "");
    guard.await_metric("installations", 1);
    let growth = guard.process.memory_kib("VmHWM").saturating_sub(baseline);
    assert!(growth < 16 * 1024, "{growth} KiB");
}

#[test]
fn a_guard_that_is_never_called_blocks_no_one_and_its_probe_is_no_verdict() {
    let (cluster, entrance) = (Cluster::start(), Entrance::open());
    cluster.write("owner.yaml", "owner: {name: acme, writers: ['user:provider']}");
    let flags = format!(
        "--tls-cert tls.crt --tls-key tls.key --ca-file ca.crt --config owner.yaml --register-url {}",
        entrance.url
    );
    let guard = Guard::spawn(&cluster, ADMIN, &flags).ready();
    cluster.await_registration();
    cluster.dry_run(PROVIDER, &controller("a", "acme")).passes();
    assert_eq!([guard.metric("registered"), guard.metric("reachable")].map(|each| each > 0.0), [true, false]);
    cluster.cli(PROVIDER, "status", "").has_code(1).says("NotAnswering");

    entrance.lead_to(guard.port);
    guard.await_own_registration(&cluster);
    assert!(guard.metric("review_duration_seconds_count") < 1.0 && !guard.process.log().contains("reviewed"));
    cluster.kubectl(ADMIN, "get events", "").passes().never_says("Probe");
    cluster.dry_run(TENANT, &controller("b", "team")).denied("OwnerConflict");
}

#[test]
fn a_tool_that_keeps_rewriting_the_registration_is_named() {
    let cluster = Cluster::start();
    let guard = Guard::keeping(&cluster, &json!({}), "");
    let weaken = r#"patch validatingwebhookconfiguration node-readiness-guard --field-manager platform --type json
        -p [{"op":"add","path":"/webhooks/0/timeoutSeconds","value":1}]"#;
    until("the contest", || {
        cluster.kubectl(ADMIN, weaken, "");
        guard.metric(r#"failing{duty="registration"}"#) > 0.0
    });
    cluster.cli(PROVIDER, "status", "").has_code(1).says("the field manager \"platform\" keeps rewriting");
    guard.ops("/readyz").passes();
}

#[test]
fn a_hosted_cluster_can_be_deleted_as_gardener_does_it() {
    const GARDENER: &str = "system:serviceaccount:kube-system:gardener-internal";
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let config = json!({"owner": {"name": "acme", "writers": ["group:operators"]}});
    let flags = format!("--failure-policy Ignore --exempt-user {GARDENER}");
    let guard = Guard::keeping(&cluster, &config, &flags);
    guard.await_metric("reachable", 1);
    cluster.get(REGISTRATION).says("\"Ignore\"").never_says("\"Fail\"");

    let clean_up = "delete validatingwebhookconfigurations,crds -l shoot.gardener.cloud/no-cleanup!=true";
    cluster.kubectl(TENANT, clean_up, "").denied("NotAWriter");
    let as_gardener = format!("{clean_up} --as {GARDENER} --as-group system:masters");
    cluster
        .kubectl(ADMIN, &as_gardener, "")
        .passes()
        .says("nodereadinessrules")
        .never_says("node-readiness-guard");
    cluster.get(REGISTRATION).passes();
}
