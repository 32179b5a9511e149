//! What a client of the API server feels.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    harness::{
        ADMIN, Cluster, Guard, Outcome, TENANT,
        objects::{Edit, IMAGE, controller, lease, pod, unrelated},
        until,
    },
    load::percentile,
    peers::{self, Opa},
    recording::typical,
};

const SETUPS: [&str; 4] = ["Unguarded", "Guard", "OPA", "Policy"];
const REQUESTS: [&str; 4] =
    ["Unrelated Deployment create", "Pod create", "Node Lease renewal", "Refused Deployment create"];
const ROUNDS: usize = 16;
const PER_ROUND: usize = 50;

fn timed(samples: &mut Vec<Duration>, call: impl FnOnce() -> Outcome) -> Outcome {
    let began = Instant::now();
    let outcome = call();
    samples.push(began.elapsed());
    outcome
}

pub fn compare(cluster: &Cluster, guard: &Guard, opa: &Opa) {
    let web = typical(unrelated("a", "web"), "nginx");
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}]);
    let replica = pod(&web).with(&["metadata", "ownerReferences"], owner);
    let heartbeat = || lease("kube-node-lease", 0).named("node");
    let duplicate = typical(controller("b", "kustomize"), IMAGE);
    cluster.given(&heartbeat());
    // The guard's counter has no series until its first verdict.
    guard.review(&duplicate).says("OwnerConflict");

    let mut latencies: [[Vec<Duration>; 4]; 4] = Default::default();
    // They alternate, so that the API server's warming up and its growing heap hit all alike.
    for round in 0..ROUNDS {
        for setup in (0..SETUPS.len()).map(|offset| (round + offset) % SETUPS.len()) {
            install(cluster, SETUPS[setup], guard, opa);
            let is_guarded = setup > 0;
            until("the setup", || {
                cluster.dry_run(TENANT, &duplicate).mentions("OwnerConflict") == is_guarded
            });
            let [deployments, pods, renewals, refusals] = &mut latencies[setup];
            let calls = guard.metric("verdicts_total");
            for number in 0..PER_ROUND {
                let name = format!("web-{round}-{setup}-{number}");
                let (web, replica, heartbeat) =
                    (web.clone().named(&name), replica.clone().named(&name), heartbeat());
                timed(deployments, || cluster.create(TENANT, &web)).passes();
                timed(pods, || cluster.create(TENANT, &replica)).passes();
                timed(renewals, || cluster.patch(TENANT, &heartbeat, &heartbeat)).passes();
            }
            assert!(guard.metric("verdicts_total") <= calls, "an unrelated request reached the guard");
            for _ in (0..PER_ROUND).filter(|_| is_guarded) {
                timed(refusals, || cluster.create(TENANT, &duplicate)).says("OwnerConflict");
            }
        }
    }

    println!("\n| Median through the API server | {} |\n|---|---|---|---|---|", SETUPS.join(" | "));
    for (request, name) in REQUESTS.iter().enumerate() {
        let medians = latencies
            .each_mut()
            .map(|setup| (!setup[request].is_empty()).then(|| percentile(&mut setup[request], 50)));
        let cells = medians.map(|median| match (median, medians[0]) {
            (Some(median), Some(base)) if median != base => {
                format!("{median:.2?} ({:.2}x)", median.div_duration_f64(base))
            }
            (Some(median), _) => format!("{median:.2?}"),
            (None, _) => "-".to_owned(),
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}

fn install(cluster: &Cluster, setup: &str, guard: &Guard, opa: &Opa) {
    let kinds =
        "validatingwebhookconfigurations,validatingadmissionpolicybindings,validatingadmissionpolicies";
    cluster.kubectl(ADMIN, &format!("delete --all {kinds}"), "").passes();
    // Policies are reloaded once a second, so the last setup has to be seen gone first.
    until("no guard", || cluster.dry_run(TENANT, &controller("b", "kustomize")).ok);
    match setup {
        "Guard" => guard.register(cluster, ""),
        "OPA" => cluster.given(&peers::webhook(cluster, opa.port)),
        "Policy" => drop(cluster.kubectl(ADMIN, "apply -f -", peers::ADMISSION_POLICY).passes()),
        _ => {}
    }
}
