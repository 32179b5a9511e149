//! The fence by identity, against a real client-go elector and a stand-in for the controller.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, Process, REGISTRATION, TENANT,
        objects::{self, TAINT, lease, rule},
        tool, until,
    },
    stand_in::StandIn,
};

pub const OWNERS: &str = "acme-nrc";
pub const RIVAL: &str = "static-pod";

pub fn hosted() -> Value {
    json!({"owner": {"name": "acme", "writers": ["user:provider"], "namespace": "a", "runsAs": ["user:acme-nrc"]}})
}

fn elector(cluster: &Cluster, user: &str) -> Process {
    let words = format!(
        "--kubeconfig {user}.kubeconfig --secure-port 0 --leader-elect-resource-namespace a --leader-elect-resource-name {}",
        lease("a", 0)["metadata"]["name"].as_str().unwrap()
    );
    Process::start(
        &mut cluster.as_user(user, tool("kube-scheduler"), &words),
        cluster.file(&format!("{user}.log")),
    )
}

/// From then on the registration names the controller's identity, to leave its writes out.
pub fn await_confirmation(cluster: &Cluster) {
    until("the confirmation", || {
        let webhooks = cluster.get(REGISTRATION).json()["webhooks"].take();
        webhooks
            .as_array()
            .unwrap()
            .iter()
            .map(Value::to_string)
            .any(|each| each.contains("\"leases-closed.") && each.contains(OWNERS))
    });
    cluster.await_registration();
}

pub fn has_led(elector: &Process) -> bool {
    elector.log().to_lowercase().contains("successfully acquired lease")
}

#[test]
fn a_rival_that_waits_in_the_owners_namespace_never_leads() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let guard = Guard::keeping(&cluster, &hosted(), "");
    let owner = elector(&cluster, OWNERS);
    until("the owner to lead", || has_led(&owner));
    let rival = elector(&cluster, RIVAL);
    until("the rival to wait", || rival.log().to_lowercase().contains("attempting to acquire"));
    await_confirmation(&cluster);
    let reviews = guard.metric("review_duration_seconds_count");
    let renewed = || cluster.get(&objects::path(&lease("a", 0))).json()["spec"]["renewTime"].take();
    let before = renewed();
    until("a renewal", || renewed() != before);
    assert!(guard.metric("review_duration_seconds_count") <= reviews, "the owner's writes reach the guard");

    drop(owner);
    thread::sleep(Duration::from_secs(20));
    until("the rival to be refused", || rival.log().contains("LeaderElsewhere"));
    let owner = elector(&cluster, OWNERS);
    until("the owner to lead again", || has_led(&owner));
    assert!(!has_led(&rival));
    guard.await_metric("rivals", 1);
    cluster.cli(PROVIDER, "status", "").has_code(1).says("Rival: ").says(RIVAL);
    until("an Event", || cluster.kubectl(ADMIN, "get events", "").mentions("Rival"));
}

#[test]
fn two_copies_that_disagree_flap_without_the_guard_and_settle_with_it() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    cluster.given(&rule("network"));
    let nodes: Vec<_> = (0..100).map(|number| format!("node-{number}")).collect();
    let node = |name: &str| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
    for name in &nodes {
        cluster.given(&node(name));
    }
    let (owner, rival) =
        (StandIn { user: OWNERS, wants_taint: true }, StandIn { user: RIVAL, wants_taint: false });
    let pass = |copy: &StandIn| {
        let writes = nodes.iter().filter_map(|name| copy.reconcile_node(&cluster, name));
        writes.filter(|write| write.ok || !write.mentions("NotTheController")).count()
    };
    assert_eq!([&owner, &rival, &owner, &rival, &owner].map(pass), [100; 5]);

    let guard = Guard::keeping(&cluster, &hosted(), "");
    let passed = [&rival, &owner, &rival, &owner].map(pass);
    assert_eq!(passed, [1, 1, 0, 0]);
    let newcomer = StandIn { user: PROVIDER, wants_taint: false };
    assert!(newcomer.reconcile_rule(&cluster, &nodes).iter().all(|write| write.ok));
    assert_eq!(pass(&owner), 100);
    for write in newcomer.reconcile_rule(&cluster, &nodes) {
        write.denied("NotTheController");
    }
    assert_eq!(cluster.kubectl(ADMIN, "get nodes -o json", "").out.matches(TAINT).count(), 100);

    await_confirmation(&cluster);
    let reviews = guard.metric("review_duration_seconds_count");
    assert_eq!(pass(&StandIn { wants_taint: false, ..owner }), 100);
    cluster.kubectl(RIVAL, &format!("taint node node-1 {TAINT}:NoSchedule"), "").passes();
    for change in [
        json!({"metadata": {"labels": {"pool": "a"}}, "spec": {"taints": null}}),
        json!({"spec": {"unschedulable": true}}),
    ] {
        cluster.call(RIVAL, "PATCH", &objects::path(&node("node-1")), Some(&change)).passes();
    }
    assert!(
        guard.metric("review_duration_seconds_count") <= reviews,
        "other writes of Nodes reached the guard"
    );
    StandIn { user: TENANT, wants_taint: true }.reconcile_node(&cluster, "node-2").unwrap().passes();
}

#[test]
fn a_printed_registration_confirms_the_fence() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    cluster.write("config.yaml", include_str!("../fixtures/v2/config.yaml"));
    let _guard = Guard::start(&cluster, "--config config.yaml");
    let status = |user| cluster.cli(user, "status", "");

    cluster.dry_run(RIVAL, &lease("b", 0)).denied("LeaderElsewhere");
    status(PROVIDER).says("Unconfirmed").says("SharedIdentity: runsAs has user:kubernetes-admin");
    status(ADMIN).says("you are exempt");

    cluster.kubectl(OWNERS, "create -f -", lease("a", 0)).passes();
    status(PROVIDER).says("Unconfirmed");
    cluster.patch(OWNERS, &lease("a", 0), &lease("a", 0)).passes();
    status(PROVIDER).passes().never_says("Unconfirmed");
}
