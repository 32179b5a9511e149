//! The guard, OPA and a ValidatingAdmissionPolicy, side by side. Run it with `make bench`.
#![allow(clippy::needless_pass_by_value, reason = "the harness builds its input in place")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a wrong answer ends the run")]

#[path = "../../tests/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod harness;

mod fleet;
mod load;
#[path = "../../src/testing/memory_api.rs"]
#[allow(dead_code, reason = "the unit tests use the rest")]
mod memory;
mod peers;
mod recording;
mod share;
mod stage;
mod through_api;

use std::time::{Duration, Instant};

use harness::{
    Cluster, Guard, Process, TENANT,
    objects::{binding, installation, path, role, unrelated},
};
use load::{Target, percentile};
use recording::Reviews;
use serde_json::json;

const CONNECTIONS: usize = 64;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(4);

fn mib(process: &Process, field: &str) -> f64 {
    f64::from(process.memory_kib(field)) / 1024.0
}

fn number(count: usize) -> f64 {
    u32::try_from(count).unwrap().into()
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let runs = |part: &str| wanted.is_empty() || wanted.iter().any(|word| word == part);
    let cluster = Cluster::start();
    let reviews = recording::record(&cluster);
    let (guard, opa) = (Guard::replica(&cluster, "--log-format json"), peers::Opa::start(&cluster));
    if runs("direct") {
        direct(&cluster, &reviews, &guard, &opa);
    }
    if runs("api") {
        through_api::compare(&cluster, &guard, &opa);
    }
    if runs("share") {
        share::measure(&cluster);
    }
    drop((guard, opa));
    if runs("scale") {
        scale(&reviews);
    }
    if runs("bindings") {
        bindings();
    }
    if runs("fleet") {
        fleet::sizes();
    }
    if runs("restart") {
        fleet::restart();
    }
    if runs("churn") {
        fleet::churn();
    }
    if runs("isolation") {
        fleet::isolation(&reviews.deployment);
    }
}

fn direct(cluster: &Cluster, reviews: &Reviews, guard: &Guard, opa: &peers::Opa) {
    let idle = [&guard.process, &opa.process].map(|process| mib(process, "VmRSS"));
    println!(
        "\n| Denied review, {CONNECTIONS} connections | Guard | p99 | OPA | p99 | Ratio |\n|---|---|---|---|---|---|"
    );
    // It writes its record to the CRD, so it has a cluster of its own.
    let elsewhere = Cluster::start();
    elsewhere.write("owner.yaml", "owner: {name: acme, writers: ['group:operators']}");
    let declared = Guard::replica(&elsewhere, "--log-format json --config owner.yaml");
    for (name, (home, guard), review, reason) in [
        ("Deployment, declared owner", (&elsewhere, &declared), &reviews.deployment, "OwnerConflict"),
        ("Deployment, owner read live", (cluster, guard), &reviews.deployment, "OwnerConflict"),
        ("CRD update", (cluster, guard), &reviews.crd, "OwnerChange"),
    ] {
        let targets = [(home, guard.port, "/validate?timeout=10s"), (cluster, opa.port, "/")]
            .map(|(cluster, port, path)| Target::new(cluster, port, path, review, reason));
        // In turns, so that a noisy moment hits both.
        let mut results = [load::Results::default(), load::Results::default()];
        for _ in 0..ROUNDS {
            for (target, results) in targets.iter().zip(&mut results) {
                target.run(CONNECTIONS, ROUND, results);
            }
        }
        let [(ours, our_p99), (theirs, their_p99)] =
            results.map(|mut each| (each.per_second(), percentile(&mut each.latencies, 99)));
        let size = (review.len() + 512) / 1024;
        println!(
            "| {name}, {size} KiB | {ours:.0}/s | {our_p99:.1?} | {theirs:.0}/s | {their_p99:.1?} | {:.1}x |",
            ours / theirs
        );
    }
    let peak = [&guard.process, &opa.process].map(|process| mib(process, "VmHWM"));
    println!("\n| Resident memory | Guard | OPA |\n|---|---|---|");
    for (name, [ours, theirs]) in [("Idle", idle), ("Peak", peak)] {
        println!("| {name} | {ours:.1} MiB | {theirs:.1} MiB |");
    }
}

fn scale(reviews: &Reviews) {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    println!("\n| Unrelated Deployments | Time to ready | Peak memory | Median denial |\n|---|---|---|---|");
    let mut created = 0;
    for count in [0, 1000, 10_000] {
        for number in created..count {
            cluster.given(&recording::typical(unrelated("c", &format!("web-{number}")), "nginx"));
        }
        created = count;
        let began = Instant::now();
        let guard = Guard::replica(&cluster, "");
        let ready = began.elapsed();
        let mut results = load::Results::default();
        Target::new(&cluster, guard.port, "/validate", &reviews.deployment, "OwnerConflict").run(
            1,
            ROUND,
            &mut results,
        );
        let median = percentile(&mut results.latencies, 50);
        println!(
            "| {count} | {:.2} s | {:.1} MiB | {median:.2?} |",
            ready.as_secs_f64(),
            mib(&guard.process, "VmHWM")
        );
    }
}

fn bindings() {
    let cluster = Cluster::start();
    installation("a", "nrc").iter().skip(1).for_each(|object| cluster.given(object));
    let owner = json!({"name": "acme", "writers": ["user:provider"], "protect": true, "runsAs": ["user:system:serviceaccount:a:nrc"]});
    let deletion = || cluster.call(TENANT, "DELETE", &path(&role("", "nrc")), None);
    println!(
        "\n| Unrelated bindings | Peak memory | Refusing the deletion of a ClusterRole |\n|---|---|---|"
    );
    for count in [0, 20_000] {
        for name in (0..count).map(|number| format!("shop-{number}")) {
            cluster.given(&binding("b", &role("b", &name), "b", &name));
        }
        let guard = Guard::keeping(&cluster, &json!({"owner": owner}), "");
        let began = Instant::now();
        deletion().denied("NotAWriter");
        println!("| {count} | {:.1} MiB | {:.2?} |", mib(&guard.process, "VmHWM"), began.elapsed());
    }
}
