//! Rolls from the previous release to this one and back, under steady requests. Run it with `make test-rollout`.

use std::{
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::{
    entrance::Entrance,
    fence::RIVAL,
    fleet::{AS_GUARD, tenant},
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, Process, TENANT, isolated,
        objects::{CRD, Edit, controller, crd, installation, lease, path, rule},
        tenant_secret, until,
    },
    unlabelled::{declaration, list},
};

const CONTROLLER: &str = "system:serviceaccount:a:nrc";
/// How long a new replica runs beside the old one, and then alone.
const PHASE: Duration = Duration::from_secs(6);

/// Starts a replica of the previous release, or of this one.
fn replica(home: &Cluster, flags: &str, is_previous: bool) -> Guard {
    let previous = PathBuf::from(std::env::var_os("PREVIOUS_BINARY").expect("PREVIOUS_BINARY is not set"));
    let start = |command: &mut Command, log| {
        if !is_previous {
            return Process::start(command, log);
        }
        let words: Vec<_> = command.get_args().map(|word| word.to_str().unwrap()).collect();
        Process::start(&mut home.as_user("guard", isolated(&previous), &words.join(" ")), log)
    };
    Guard::launch(home, "guard", &format!("{flags} --config config.json --shutdown-delay 2s"), start).ready()
}

/// What the owner and a tenant keep doing. Each round asserts that the owner passes, and the copy does not.
fn keep_asking(cluster: &Cluster, is_done: &AtomicBool) -> usize {
    let ours = installation("a", "nrc").pop().unwrap();
    let mut rounds = 0;
    while !is_done.load(SeqCst) {
        rounds += 1;
        let upgrade = json!({}).running(&format!("node-readiness-controller:{rounds}"));
        cluster.patch(PROVIDER, &ours, &upgrade).passes();
        cluster.call_as(CONTROLLER, "PATCH", &path(&lease("a", 0)), Some(&lease("a", 0))).passes();
        cluster.create(PROVIDER, &rule("passing")).passes();
        cluster.delete(PROVIDER, &rule("passing")).passes();

        for (copy, reason) in [
            (cluster.create(TENANT, &controller("b", "team")), "OwnerConflict"),
            (cluster.create(RIVAL, &lease("b", 0)), "LeaderElsewhere"),
        ] {
            drop(if copy.mentions("failed calling webhook") { copy.waits() } else { copy.denied(reason) });
        }
        thread::sleep(Duration::from_millis(50));
    }
    rounds
}

/// `home` is where the replicas run, and `cluster` the one that they guard.
fn roll_there_and_back(home: &Cluster, cluster: &Cluster, service: &Entrance, flags: &str) {
    home.write("config.json", declaration(&["nrc"]).to_string());
    cluster.kubectl(PROVIDER, "apply -f -", list(&installation("a", "nrc")[1..])).passes();
    // A fleet would otherwise hold a tenant that has a controller.
    cluster.write_record(ADMIN, "acme", &[]).passes();
    let mut old = replica(home, flags, true);
    service.lead_to(old.port);
    cluster.given(&lease("a", 0));
    until("the fence to be confirmed", || {
        cluster.call_as(CONTROLLER, "PATCH", &path(&lease("a", 0)), Some(&lease("a", 0))).passes();
        cluster.dry_run(RIVAL, &lease("b", 0)).mentions("LeaderElsewhere")
    });
    thread::sleep(PHASE);

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let asking = scope.spawn(|| keep_asking(cluster, &is_done));
        let rolling = scope.spawn(|| {
            for is_previous in [false, true, false] {
                let new = replica(home, flags, is_previous);
                thread::sleep(PHASE);
                service.lead_to(new.port);
                old.process.signal("TERM");
                until("the old replica to exit", || old.process.exit_code() == Some(0));
                thread::sleep(PHASE);
                cluster.await_protection(&path(&installation("a", "nrc").pop().unwrap()));
                if !cluster.get(&path(&rule("network"))).ok {
                    cluster.create(PROVIDER, &rule("network")).passes();
                    until("the memory", || cluster.get(CRD).mentions("network"));
                }
                old = new;
            }
            cluster.await_protection(&path(&rule("network")));
        });
        let rolled = rolling.join();
        is_done.store(true, SeqCst);
        rolled.unwrap();
        let rounds = asking.join().unwrap();
        println!("{rounds} rounds");
        assert!(rounds > 10);
    });
}

#[test]
#[ignore = "needs the previous release's binary"]
fn in_one_cluster_the_owner_is_never_refused_and_no_copy_is_admitted() {
    let cluster = Cluster::start();
    let service = Entrance::open();
    cluster.given(&crd());
    let flags = format!("--namespace c --register-url {}", service.url);
    roll_there_and_back(&cluster, &cluster, &service, &flags);
}

#[test]
#[ignore = "needs the previous release's binary"]
fn nor_in_a_fleet() {
    let management = Cluster::start();
    let cluster = tenant();
    let service = Entrance::open();
    management.create(ADMIN, &tenant_secret("one", &cluster.inline_kubeconfig(AS_GUARD))).passes();
    roll_there_and_back(
        &management,
        &cluster,
        &service,
        &format!("fleet --url {} --namespace c", service.url),
    );
}
