//! A failing API server. The guard answers in time, never admits on an error, and recovers unaided.

use std::thread;

use serde_json::json;

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, TENANT,
        objects::{Edit, controller, namespace},
        until,
    },
    proxy::{Fault, Proxy},
};

#[test]
fn errors_and_silence_are_never_taken_for_unclaimed() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let (proxy, guard) = Proxy::with_guard(&cluster);
    let (theirs, ours) = (controller("b", "team"), controller("a", "acme"));
    let faults =
        [Fault::Status(403), Fault::Status(429), Fault::Status(410), Fault::PlainNotFound, Fault::Hang];
    for (earlier, fault) in (0..).zip(faults) {
        proxy.set(fault);
        // Had the guard been late, the API server would report its own timeout in place of this text.
        cluster.create(TENANT, &theirs).waits().says("cannot decide");
        guard.await_metric("undecided_total", earlier + 1);
        cluster.write_record(TENANT, "team", &[]).denied("OwnerChange");
        guard.ops("/readyz").passes();
        proxy.set(Fault::None);
        cluster.create(TENANT, &theirs).denied("OwnerConflict");
    }
    until("the owner to be admitted", || cluster.create(PROVIDER, &ours).ok);
}

#[test]
fn watches_that_are_behind_admit_no_one_and_silent_ones_are_replaced() {
    let cluster = Cluster::start();
    let (proxy, guard) = Proxy::with_guard(&cluster);
    let (first, second) = (controller("a", "first"), controller("b", "second"));

    proxy.set(Fault::ExpiredWatches);
    until("the watches to fail", || guard.process.log().contains("cannot list deployments"));
    cluster.given(&first);
    cluster.create(TENANT, &second).waits().says("cannot decide").says("HTTP 410");
    let late = Guard::spawn(&cluster, "proxied", "--tls-cert tls.crt --tls-key tls.key");
    until("the late replica's probe", || late.ops("/readyz").mentions("waiting for the first list"));
    proxy.set(Fault::None);
    drop(late.ready());
    until("the refusal", || {
        let outcome = cluster.create(TENANT, &second);
        assert!(!outcome.ok);
        outcome.mentions("SecondInstallation")
    });

    // The index now holds an installation that is gone, which must refuse no one.
    guard.await_metric("installations", 1);
    proxy.set(Fault::SilentWatches);
    cluster.delete(PROVIDER, &first).passes();
    cluster.dry_run(TENANT, &second).passes();
    assert!(guard.metric("installations") > 0.0, "the index was not stale");
    proxy.set(Fault::None);
    guard.await_metric("installations", 0);
}

#[test]
fn a_rival_does_not_slip_in_between_blue_and_green_while_the_watch_lags() {
    let cluster = Cluster::start();
    let (proxy, guard) = Proxy::with_guard(&cluster);
    let [blue, green] = ["blue", "green"].map(|name| controller("a", "first").named(name));
    cluster.create(PROVIDER, &blue).passes();
    guard.await_metric("installations", 1);
    proxy.set(Fault::SilentWatches);
    cluster.create(PROVIDER, &green).passes();
    cluster.delete(PROVIDER, &blue).passes();
    cluster.create(TENANT, &controller("b", "second")).denied("SecondInstallation").says("a/green");

    cluster.delete(PROVIDER, &green).passes();
    assert!(guard.metric("installations") > 0.0, "the index was not stale");
}

#[test]
fn it_outlives_the_api_server() {
    let mut cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let guard = Guard::start(&cluster, "");
    cluster.api_server.kill();
    guard.review(&controller("b", "team")).has_code(500).says("cannot reach the API server");
    guard.ops("/readyz").passes();
    cluster.restart_api_server();
    cluster.create(TENANT, &controller("b", "team")).denied("OwnerConflict");
    until("the owner to be admitted", || cluster.create(PROVIDER, &controller("a", "acme")).ok);
    guard.await_metric("installations", 1);
}

#[test]
fn a_restored_etcd_is_guarded_again_whether_or_not_its_versions_have_caught_up() {
    let mut cluster = Cluster::start();
    cluster.given(&controller("a", "kustomize"));
    cluster.back_up();
    let live_on = |cluster: &Cluster, writes| {
        (0..writes).for_each(|number| cluster.given(&namespace(&format!("n{number}"))));
    };
    live_on(&cluster, 100);
    let guard =
        Guard::keeping(&cluster, &json!({"owner": {"name": "acme", "writers": ["user:provider"]}}), "");
    for writes in [0, 300] {
        cluster.delete(ADMIN, &controller("a", "")).passes();
        guard.await_metric("installations", 0);
        guard.process.signal("STOP");
        cluster.restore();
        live_on(&cluster, writes);
        guard.process.signal("CONT");
        until("a refusal", || cluster.dry_run(TENANT, &controller("b", "team")).mentions("OwnerConflict"));
        guard.await_metric("installations", 1);
    }
}

#[test]
fn a_flood_of_denials_is_logged_in_full_but_not_passed_on() {
    const CLIENTS: usize = 32;
    const EACH: usize = 20;
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    cluster.given(&controller("a", "acme"));
    let (proxy, guard) = Proxy::with_guard(&cluster);
    proxy.set(Fault::Slow);
    for (owner, reason) in [("team", "OwnerConflict"), ("acme", "SecondInstallation")] {
        let (reads_before, events_before) = (proxy.count("GET "), proxy.count("/events"));
        thread::scope(|scope| {
            for client in 0..CLIENTS {
                let (guard, duplicate) = (&guard, controller("b", owner).named(&format!("nrc-{client}")));
                scope.spawn(move || (0..EACH).for_each(|_| drop(guard.review(&duplicate).says(reason))));
            }
        });
        let logged = format!("reason=\"{reason}\"");
        until("every log line", || guard.process.log().matches(&logged).count() == CLIENTS * EACH);
        let reads = proxy.count("GET ") - reads_before;
        assert!(reads < CLIENTS * EACH / 2, "{reads} reads");
        assert!((1..=20).contains(&(proxy.count("/events") - events_before)));
    }
}
