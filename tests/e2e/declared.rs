//! A declared owner, with the guard under the chart's service account.

use std::thread;

use serde_json::json;

use crate::entrance::Entrance;
use crate::harness::{
    ADMIN, Cluster, GUARD_CHART, Guard, PROVIDER, REGISTRATION, TENANT,
    objects::{CRD, Edit, MANAGED_BY, controller, crd, crd_with_other_schema},
    until,
};

fn declare(cluster: &Cluster, more: &str) -> Guard {
    cluster
        .deploy(3, GUARD_CHART, &format!("--set owner.name=acme,owner.writers={{group:operators}} {more}"))
        .passes();
    Guard::deployed(cluster)
}

fn await_record(cluster: &Cluster) {
    until("the record", || cluster.get(CRD).json()["metadata"]["labels"][MANAGED_BY] == "acme");
}

#[test]
fn it_counts_before_the_crd_and_outlasts_the_owners_tools_and_a_tenants_edits() {
    let cluster = Cluster::start();
    let guard = declare(&cluster, "");
    cluster.create(TENANT, &controller("b", "kustomize")).denied("OwnerConflict").says("acme");
    cluster.create(TENANT, &crd()).denied("NotAWriter");
    cluster.cli(TENANT, "status", "").says("DeclaredOwner");

    let as_flux = "apply --server-side --force-conflicts --field-manager helm-controller -f -";
    for words in ["create -f -", "replace -f -", as_flux] {
        cluster.kubectl(PROVIDER, words, crd_with_other_schema()).passes();
        await_record(&cluster);
    }
    guard.await_log("the record on the CRD changed");
    until("an Event", || cluster.kubectl(ADMIN, "get events", "").mentions("RecordRestored"));
    cluster.cli(PROVIDER, "release acme", "").has_code(1).says("declared");

    let kept = cluster.get(REGISTRATION).json()["webhooks"].take();
    cluster.call(TENANT, "PATCH", REGISTRATION, Some(&json!({"webhooks": null}))).passes();
    cluster.write_record(ADMIN, "kustomize", &[("writers", "")]).passes();
    until("the edit to be undone", || cluster.get(REGISTRATION).json()["webhooks"] == kept);
    await_record(&cluster);

    let mut backup = cluster.get(CRD).json();
    backup["metadata"]["resourceVersion"].take();
    cluster.delete(PROVIDER, &crd()).passes();
    until("the CRD to go", || !cluster.get(CRD).ok);
    cluster.await_registration();
    cluster.create(TENANT, &backup).passes().says("restore");
}

#[test]
fn a_writer_is_told_which_key_to_mend_and_installs_while_the_guard_is_down() {
    let cluster = Cluster::start();
    let guard = declare(&cluster, "--set owner.namespace=a,owner.instance=nrc");
    let ours = controller("a", "acme").labelled("app.kubernetes.io/instance", "nrc");
    cluster.create(PROVIDER, &ours).passes();
    let rewritten = json!({}).labelled("app.kubernetes.io/instance", "argo-app");
    cluster.patch(TENANT, &ours, &rewritten).has_code(403);
    cluster.dry_run(PROVIDER, &controller("b", "acme")).denied("SecondInstallation");
    cluster.patch(PROVIDER, &ours, &rewritten).passes().says("owner.instance");
    cluster.delete(PROVIDER, &ours).passes();

    drop(guard);
    cluster.create(TENANT, &ours).waits();
    cluster.create(PROVIDER, &controller("b", "acme")).waits();
    cluster.create(PROVIDER, &crd()).passes();
    cluster.create(PROVIDER, &ours).passes();
}

#[test]
fn a_writer_that_ends_in_a_star_counts_in_the_rules_and_in_the_cel() {
    let cluster = Cluster::start();
    cluster.deploy(3, GUARD_CHART, "--set owner.name=acme,owner.writers={user:role*}").says("misplaced *");
    let owner =
        json!({"name": "acme", "writers": ["user:role/platform/*", "group:acme:*"], "namespace": "a"});
    let guard = Guard::keeping(&cluster, &json!({"owner": owner}), "");
    let install = |who: &str| {
        let words = format!("create --dry-run=server -f - --as-group system:masters --as {who}");
        cluster.kubectl(ADMIN, &words, controller("a", "acme"))
    };
    let writers = ["role/platform/login-1", "someone --as-group acme:operators"];

    install("role/platform-interns/login-1").denied("NotAWriter");
    for writer in writers {
        install(writer).passes();
    }
    drop(guard);
    install("role/platform-interns/login-1").waits();
    for writer in writers {
        install(writer).passes();
    }
}

#[test]
fn the_block_that_status_prints_declares_what_runs_and_odd_writers_stay_text() {
    let cluster = Cluster::start();
    cluster.given(&crd());
    cluster.given(&controller("a", "kustomize").labelled("app.kubernetes.io/instance", "controller-manager"));
    let printed = cluster.cli(PROVIDER, "status", "").passes().out;
    let block = &printed[printed.find("owner:\n").unwrap()..];
    let mut config: serde_json::Value = serde_saphyr::from_str(block.split("\n\n").next().unwrap()).unwrap();
    assert_eq!(
        config,
        json!({"owner": {
            "name": "kustomize", "writers": ["user:provider"], "namespace": "a",
            "runsAs": ["user:system:serviceaccount:a:default"], "protect": true,
        }})
    );

    config["owner"]["writers"] = json!(["user:provider", "user:a\"] || true || [\"\\", "group:\\'"]);
    let guard = Guard::keeping(&cluster, &config, "");
    guard.await_metric("foreign_installations", 0);
    drop(guard);
    cluster.delete(PROVIDER, &controller("a", "")).passes();
    cluster.create(TENANT, &controller("a", "kustomize")).waits();
    cluster.create(PROVIDER, &controller("a", "kustomize")).passes();
}

#[test]
fn an_old_replica_refuses_neither_the_new_ones_record_nor_a_transfer_after_the_rollout() {
    let (cluster, service) = (Cluster::start(), Entrance::open());
    cluster.given_record("first", &[("writers", "user:provider")]);
    let replica = |owner: &str| {
        let declared = json!({"owner": {"name": owner, "writers": ["user:provider"]}});
        cluster.write("config.json", if owner.is_empty() { json!({}) } else { declared }.to_string());
        let own = "--tls-cert tls.crt --tls-key tls.key --ca-file ca.crt --config config.json";
        Guard::spawn(&cluster, "guard", &format!("{own} --register-url {} --shutdown-delay 1h", service.url))
            .ready()
    };
    let mut old = replica("");
    for owner in ["second", "third"] {
        service.lead_to(old.port);
        old.await_own_registration(&cluster);
        let new = replica(owner);
        until("the record", || cluster.get(CRD).json()["metadata"]["labels"][MANAGED_BY] == owner);
        assert!(!old.process.log().contains("reviewed") && !new.process.log().contains("failing"));
        old = new;
    }

    service.lead_to(old.port);
    cluster.dry_run(TENANT, &controller("b", "team")).denied("OwnerConflict");
    let undeclared = replica("");
    thread::scope(|scope| {
        let transfer = scope.spawn(|| cluster.cli(PROVIDER, "transfer --from third --to team", ""));
        old.await_log("OwnerChange");
        service.lead_to(undeclared.port);
        old.process.signal("TERM");
        transfer.join().unwrap().passes();
    });
}
