//! A fleet under the chart's service account, whose tenants give it the least rights and no more.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use serde_json::{Value, json};

use crate::{
    entrance::Entrance,
    harness::{
        ADMIN, Cluster, GUARD_CHART, Guard, PROVIDER, REGISTRATION, TENANT,
        objects::{CRD, Edit, IMAGE, controller, review, rules_webhook},
        tenant_secret, until,
    },
};

pub const AS_GUARD: &str = "node-readiness-guard";

pub fn management(values: &str) -> (Cluster, Vec<String>) {
    let cluster = Cluster::start();
    let fleet = "--set fleet.enabled=true,fleet.namespaces={a},owner.name=acme,owner.writers={user:provider}";
    cluster.deploy(4, GUARD_CHART, &format!("{fleet} {values}")).passes();
    let mut flags = cluster.deployed_flags();
    flags.retain(|flag| !flag.starts_with("--url"));
    (cluster, flags)
}

pub fn serve(management: &Cluster, flags: &[String], url: &str) -> Guard {
    Guard::spawn(management, "guard", &format!("fleet --url {url} {}", flags.join(" "))).ready()
}

pub fn tenant() -> Cluster {
    let cluster = Cluster::start();
    cluster.kubectl(ADMIN, "apply -f -", include_str!("../../examples/hosted/tenant-rights.yaml")).passes();
    cluster.given_record("", &[]);
    cluster
}

pub fn await_refusal(tenant: &Cluster) {
    until("a refusal", || {
        tenant.dry_run(TENANT, &controller("c", "team")).mentions("denied the request: OwnerConflict")
    });
}

pub fn client_config(tenant: &Cluster) -> Value {
    tenant.get(REGISTRATION).json()["webhooks"][0]["clientConfig"].take()
}

#[test]
fn a_secret_enrols_a_tenant_and_its_annotation_sets_the_mode() {
    let ((management, flags), tenant) = (management(""), tenant());
    let guard = serve(&management, &flags, "{url}");
    let kubeconfig = tenant.inline_kubeconfig(AS_GUARD);
    tenant.given(&controller("b", "kustomize"));
    management.given(&tenant_secret("one", &kubeconfig));
    assert!(guard.await_state("one", "held").contains("b/nrc"));
    until("a warning", || {
        tenant.dry_run(TENANT, &controller("c", "team")).passes().never_says("acme").mentions("b/nrc")
    });
    tenant.get(CRD).passes().never_says("acme");

    management.name_mode("one", Some("deny"));
    await_refusal(&tenant);
    management.name_mode("one", None);
    guard.await_state("one", "guarded");
    until("the record", || tenant.get(CRD).mentions("user:provider"));
    until("the policy", || tenant.dry_run(TENANT, &rules_webhook("b")).mentions("NotAWriter"));
    until("an Event", || tenant.kubectl(ADMIN, "get events", "").mentions("ForeignInstallation"));
    tenant.create(PROVIDER, &controller("a", "acme")).passes();
    assert!(guard.metric("failing") < 1.0 && guard.metric(r#"registered{tenant="a/one"}"#) > 0.0);
    let status = management.cli(ADMIN, "fleet status -o json", "").has_code(1).json();
    let row =
        ["name", "owner", "mode", "enforcing", "duplicates"].map(|field| status["tenants"][0][field].clone());
    assert_eq!(json!(row), json!(["a/one", "acme", "deny", true, 1]));

    management.given(&tenant_secret("again", &kubeconfig));
    assert!(guard.await_state("again", "failing").contains("same cluster as a/one"));
    management.cli(ADMIN, "fleet status", "").says("a/again: it is the same cluster as a/one");
    management.name_mode("again", Some("off"));
    guard.await_state("again", "off");
    await_refusal(&tenant);

    management.cli(ADMIN, "fleet unregister", "").has_code(1).says("came back");
    management.name_mode("one", Some("off"));
    guard.await_state("one", "off");
    let left = tenant.kubectl(
        ADMIN,
        "get validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings",
        "",
    );
    assert_eq!(left.passes().out, "");
    tenant.get(CRD).says("acme");
    let log = guard.process.log();
    assert!(log.contains(r#""tenant":"a/one""#) && !log.contains(tenant.token(AS_GUARD)), "{log}");
    management.kubectl("guard", "get secrets -n b", "").has_code(1);
}

#[test]
fn it_heals_a_lost_key_and_a_sleepers_ca_and_outlives_the_management_cluster() {
    let ((mut management, flags), mut tenant) = (management(""), tenant());
    let entrance = Entrance::open();
    let start = || {
        let guard = serve(&management, &flags, &entrance.url);
        entrance.lead_to(guard.port);
        guard
    };
    let guard = start();
    management.given(&tenant_secret("one", &tenant.inline_kubeconfig(AS_GUARD)));
    await_refusal(&tenant);
    let before = client_config(&tenant);
    let path = &before["url"].as_str().unwrap()[entrance.url.len()..];
    let trusting = management.agent_trusting(&before["caBundle"]);
    let post = |path: &str| {
        trusting
            .post(guard.url() + path)
            .send(review(&controller("c", "team")).to_string())
            .unwrap()
            .status()
            .as_u16()
    };
    assert_eq!([path, &path.replace("/one/", "/two/"), "/validate"].map(post), [200, 404, 404]);

    tenant.api_server.kill();
    guard.await_state("one", "failing");
    drop(guard);
    management
        .kubectl(ADMIN, "delete secret -n c node-readiness-guard-paths node-readiness-guard-tls", "")
        .passes();
    let guard = start();
    tenant.restart_api_server();
    await_refusal(&tenant);
    let after = client_config(&tenant);
    assert!(after["url"] != before["url"] && after["caBundle"] != before["caBundle"]);

    management.api_server.kill();
    tenant.call(TENANT, "DELETE", REGISTRATION, None).passes();
    until("the registration", || tenant.get(REGISTRATION).ok);
    await_refusal(&tenant);
    tenant.create(PROVIDER, &controller("a", "acme")).passes().says("cannot rule out a race");
    guard.await_state("one", "guarded");

    management.restart_api_server();
    management.delete(ADMIN, &tenant_secret("one", "")).passes();
    until("the leftover registration to admit", || tenant.dry_run(TENANT, &controller("c", "team")).ok);
    tenant.get(REGISTRATION).passes();
}

#[test]
fn a_rolling_restart_of_two_replicas_fails_no_call() {
    let ((management, flags), tenant) = (management("--set shutdownDelaySeconds=1"), tenant());
    let service = Entrance::open();
    let start = || serve(&management, &flags, &service.url);
    let mut replicas = vec![start(), start()];
    service.lead_to(replicas[0].port);
    management.given(&tenant_secret("one", &tenant.inline_kubeconfig(AS_GUARD)));
    await_refusal(&tenant);

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let load = scope.spawn(|| {
            (0..100_000)
                .take_while(|_| !is_done.load(SeqCst))
                .inspect(|_| drop(tenant.dry_run(TENANT, &controller("c", "team")).denied("OwnerConflict")))
                .count()
        });
        for _ in 0..2 {
            replicas.push(start());
            service.lead_to(replicas[2].port);
            let mut leaving = replicas.remove(0);
            leaving.process.signal("TERM");
            until("the replica to exit", || leaving.process.exit_code().is_some());
        }
        is_done.store(true, SeqCst);
        assert!(load.join().unwrap() > 0);
    });

    drop(replicas);
    management.cli(ADMIN, "fleet status", "").has_code(1).says("NotAnswering");
    management.cli(ADMIN, "fleet unregister", "").passes().says("a/one");
    tenant.get(REGISTRATION).has_code(404);
}

#[test]
fn large_installs_that_share_one_http2_connection_do_not_stall() {
    let ((management, flags), tenant) = (management(""), tenant());
    let _guard = serve(&management, &flags, "{url}");
    management.given(&tenant_secret("one", &tenant.inline_kubeconfig(AS_GUARD)));
    await_refusal(&tenant);
    let large = |bytes| {
        controller("a", "team").with(
            &["spec", "template", "spec", "containers"],
            json!([{"name": "manager", "image": IMAGE, "args": ["x".repeat(bytes)]}]),
        )
    };
    for (count, workload) in [(8, large(300_000)), (24, large(1_000_000))] {
        thread::scope(|scope| {
            for _ in 0..count {
                scope.spawn(|| tenant.dry_run(TENANT, &workload).denied("OwnerConflict"));
            }
        });
    }
}
