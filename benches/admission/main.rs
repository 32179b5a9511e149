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
    Cluster, Guard, Process, REGISTRATION, TENANT,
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
    let wanted: Vec<_> = std::env::args().skip(1).collect();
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

/// A guard with the README's values that keeps its registration, in a cluster where the controller is installed.
fn readme_set_up() -> (Cluster, Guard) {
    let cluster = Cluster::start();
    cluster.given(&recording::documented_crd(59));
    for object in installation("nrr-system", "nrr-controller-manager") {
        cluster.given(&object);
    }
    let runs_as = "user:system:serviceaccount:nrr-system:nrr-controller-manager";
    let owner = json!({"name": "acme", "writers": ["group:operators"], "runsAs": [runs_as]});
    let guard = Guard::keeping(&cluster, &json!({"owner": owner}), "--log-format json");
    (cluster, guard)
}

fn direct(cluster: &Cluster, reviews: &Reviews, guard: &Guard, opa: &peers::Opa) {
    let (home, declared) = readme_set_up();
    let idle = [&declared.process, &opa.process].map(|process| mib(process, "VmRSS"));
    let url = home.get(REGISTRATION).json()["webhooks"][0]["clientConfig"]["url"].take();
    let path = format!("{}?timeout=10s", &url.as_str().unwrap()[declared.url().len()..]);
    let as_in_the_readme = (&home, declared.port, path.as_str());
    println!(
        "\n| Denied review, {CONNECTIONS} connections | Guard | p99 | OPA | p99 | Ratio |\n|---|---|---|---|---|---|"
    );
    for (name, ours, review, reasons) in [
        ("Deployment", as_in_the_readme, &reviews.deployment, ["OwnerConflict"; 2]),
        ("CRD update, the same spec", as_in_the_readme, &reviews.crd, ["NotAWriter", "OwnerChange"]),
        (
            "CRD update, another schema",
            as_in_the_readme,
            &reviews.crd_with_other_schema,
            ["NotAWriter", "OwnerChange"],
        ),
        (
            "Deployment, no declared owner",
            (cluster, guard.port, "/validate?timeout=10s"),
            &reviews.deployment,
            ["OwnerConflict"; 2],
        ),
    ] {
        let targets = [(ours, reasons[0]), ((cluster, opa.port, "/"), reasons[1])]
            .map(|((cluster, port, path), reason)| Target::new(cluster, port, path, review, reason));
        // They alternate, so that a noisy moment hits both.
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
    let peak = [&declared.process, &opa.process].map(|process| mib(process, "VmHWM"));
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
    let owner =
        json!({"name": "acme", "writers": ["user:provider"], "runsAs": ["user:system:serviceaccount:a:nrc"]});
    let deletion = || cluster.call(TENANT, "DELETE", &path(&role("", "nrc")), None);
    println!(
        "\n| Unrelated bindings | Peak memory | Refusing the deletion of a ClusterRole |\n|---|---|---|"
    );
    let mut created = 0;
    for count in [0, 5000, 20_000] {
        for name in (std::mem::replace(&mut created, count)..count).map(|number| format!("shop-{number}")) {
            cluster.given(&binding("b", &role("b", &name), "b", &name));
        }
        let guard = Guard::keeping(&cluster, &json!({"owner": owner}), "");
        let began = Instant::now();
        deletion().denied("NotAWriter");
        println!("| {count} | {:.1} MiB | {:.2?} |", mib(&guard.process, "VmHWM"), began.elapsed());
    }
}
