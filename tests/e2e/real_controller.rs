//! The fence against node-readiness-controller itself. `make test-controller` runs these.

use std::{collections::BTreeSet, env, path::Path, thread, time::Duration};

use crate::{
    fence::{OWNERS, RIVAL, await_confirmation, has_led, hosted},
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, Process, TENANT, isolated,
        objects::{TAINT, bootstrapped, network_rule, node},
        until,
    },
};

const NODES: usize = 1000;

fn controller(cluster: &Cluster, user: &str, flags: &str) -> Process {
    let binary = env::var_os("NRC_BINARY").expect("NRC_BINARY has to name the controller's binary");
    let words = format!("--health-probe-bind-address=0 --zap-log-level=info {flags}");
    Process::start(
        &mut cluster.as_user(user, isolated(Path::new(&binary)), &words),
        cluster.file(&format!("{user}.log")),
    )
}

fn guarded() -> (Cluster, Guard) {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let guard = Guard::keeping(&cluster, &hosted(), "");
    (cluster, guard)
}

fn tainted(cluster: &Cluster) -> BTreeSet<String> {
    let nodes = cluster.get("/api/v1/nodes").json()["items"].take();
    let all = nodes.as_array().unwrap().iter().filter(|each| each["spec"].to_string().contains(TAINT));
    all.map(|each| each["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

/// Waits until a copy with no election has stopped changing taints.
fn await_calm(cluster: &Cluster, copy: &Process) {
    until("the copy's first pass", || {
        ["NotTheController", "Completed processing"].iter().any(|words| copy.log().contains(words))
    });
    let mut last = None;
    until("the taints to settle", || {
        thread::sleep(Duration::from_secs(3));
        let now = Some(tainted(cluster));
        std::mem::replace(&mut last, now.clone()) == now
    });
}

#[test]
#[ignore = "needs the controller; run it with `make test-controller`"]
fn the_owner_confirms_the_fence_with_or_without_an_election_and_a_writers_copy_never_leads() {
    for flags in ["--leader-elect --leader-election-namespace=a", ""] {
        let (cluster, _guard) = guarded();
        cluster.given(&network_rule("continuous"));
        let copy = controller(&cluster, PROVIDER, "--leader-elect --leader-election-namespace=b");
        cluster.given(&node("first", true, true));
        let owner = controller(&cluster, OWNERS, flags);
        until("the owner to lift the taint", || tainted(&cluster).is_empty());
        await_confirmation(&cluster);

        drop(owner);
        cluster.given(&node("second", true, true));
        thread::sleep(Duration::from_secs(10));
        assert!(copy.log().contains("LeaderElsewhere") && !has_led(&copy) && tainted(&cluster).len() == 1);
    }
}

#[test]
#[ignore = "needs the controller; run it with `make test-controller`"]
fn a_copy_with_no_election_changes_no_taint_once_it_has_shown_itself() {
    for (mode, is_rule_new) in
        [("continuous", false), ("continuous", true), ("bootstrap-only", false), ("bootstrap-only", true)]
    {
        let (cluster, guard) = guarded();
        (0..NODES).for_each(|number| cluster.given(&node(&format!("node-{number}"), true, true)));
        let early = is_rule_new.then(|| controller(&cluster, RIVAL, ""));
        if let Some(copy) = &early {
            until("the copy to pass over every Node", || {
                copy.log().matches("Processing node").count() >= NODES
            });
        }
        cluster.given(&network_rule(mode));
        let copy = early.unwrap_or_else(|| controller(&cluster, RIVAL, ""));
        await_calm(&cluster, &copy);
        guard.await_metric("rivals", 1);
        let left = tainted(&cluster).len();
        println!(
            "{mode}, rule made after the start: {is_rule_new}: the copy lifted {} of {NODES} taints",
            NODES - left
        );

        drop(copy);
        cluster.given(&node("late", true, true));
        await_calm(&cluster, &controller(&cluster, RIVAL, ""));
        assert_eq!(tainted(&cluster).len(), left + 1);
    }
}

#[test]
#[ignore = "needs the controller; run it with `make test-controller`"]
fn status_names_every_bootstrapped_node_that_a_copy_tainted_again() {
    let (cluster, _guard) = guarded();
    let rule = cluster.create(ADMIN, &network_rule("bootstrap-only")).passes().json();
    for number in 0..NODES {
        cluster.given(&bootstrapped(node(&format!("node-{number}"), false, false), &rule));
    }
    await_calm(&cluster, &controller(&cluster, TENANT, ""));
    let (status, stranded) = (cluster.cli(PROVIDER, "status", "").out, tainted(&cluster));
    println!("the copy tainted {} of {NODES} bootstrapped Nodes", stranded.len());
    let named =
        status.lines().filter_map(|line| line.split_once("StrandedTaint: Node ")?.1.split(' ').next());
    assert_eq!(named.map(str::to_owned).collect::<BTreeSet<_>>(), stranded);
}
