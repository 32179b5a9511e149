//! One installation, even when the labels cannot tell and when several arrive at once.

use std::thread;

use serde_json::json;

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, REGISTRATION, TENANT,
        objects::{self, Edit, controller, pod},
        until,
    },
    helm::CHART,
};

#[test]
fn a_second_installation_is_refused_while_the_first_exists() {
    let cluster = Cluster::start();
    let guard = Guard::start(&cluster, "");
    cluster.helm(4, PROVIDER, "install first -n a", CHART).passes();
    cluster.helm(3, TENANT, "install second -n a", CHART).denied("SecondInstallation").says("a/first");
    cluster.helm(4, PROVIDER, "upgrade first -n a", CHART).passes();
    cluster.delete(PROVIDER, &controller("a", "").named("first")).passes();

    cluster.dry_run(TENANT, &controller("c", "Helm")).passes();
    for namespace in ["a", "b", "c", "a", "b", "c"] {
        cluster.create(PROVIDER, &controller(namespace, "kustomize")).passes();
        cluster.create(PROVIDER, &controller(namespace, "kustomize")).has_code(409);
        cluster.delete(PROVIDER, &controller(namespace, "")).passes();
    }

    let blue = controller("a", "kustomize").with(&["spec", "replicas"], 0);
    cluster.create(PROVIDER, &blue).passes();
    cluster.create(TENANT, &pod(&controller("b", ""))).denied("SecondInstallation");
    guard.await_metric("installations", 1);
    cluster.write_record(TENANT, "team", &[]).denied("OwnerChange").says("a/nrc");
    cluster.write_record(PROVIDER, "kustomize", &[]).passes();
    cluster.create(PROVIDER, &blue.named("green")).passes();
    cluster.create(TENANT, &controller("b", "kustomize")).denied("SecondInstallation");

    // With no controller manager the namespace stays terminating, and its Deployments stay in it.
    cluster.delete(ADMIN, &objects::namespace("a")).passes();
    cluster.create(PROVIDER, &controller("b", "kustomize")).passes();
    cluster.given_record("acme", &[]);
    cluster.create(PROVIDER, &controller("c", "acme")).passes().says("should be removed");
}

#[test]
fn a_replica_that_dies_after_admitting_holds_others_up_only_for_a_while() {
    let cluster = Cluster::start();
    let _survivor = Guard::start(&cluster, "");
    let doomed = Guard::replica(&cluster, "");
    assert_eq!(doomed.review(&controller("a", "first")).json()["response"]["allowed"], true);
    drop(doomed);
    let rival = controller("b", "second");
    cluster.create(TENANT, &rival).denied("SecondInstallation").says("try again in 30s");
    until("the reservation to lapse", || cluster.create(TENANT, &rival).ok);
    cluster.delete(TENANT, &rival).passes();

    // If its workload does appear, the survivor sees to it that an uninstall frees the way at once.
    let first = controller("a", "first");
    assert_eq!(Guard::replica(&cluster, "").review(&first).json()["response"]["allowed"], true);
    cluster.given(&first);
    cluster.delete(PROVIDER, &first).passes();
    cluster.create(TENANT, &rival).passes();
}

fn race(rounds: u32) {
    let cluster = Cluster::start();
    let replicas = [Guard::start(&cluster, ""), Guard::replica(&cluster, "")];
    // A label picks the replica, in place of a Service.
    let mut registration = cluster.get(REGISTRATION).json();
    let webhooks = registration["webhooks"].as_array().unwrap();
    let original =
        webhooks.iter().find(|each| each["name"].as_str().unwrap().starts_with("installations")).unwrap();
    let split = replicas.each_ref().map(|replica| {
        (original.clone().with(&["name"], format!("{}.example.com", replica.port)))
            .with(&["clientConfig", "url"], replica.url() + "/validate")
            .with(&["objectSelector"], json!({"matchLabels": {"replica": replica.port.to_string()}}))
    });
    registration["webhooks"] = json!(split);
    cluster.kubectl(ADMIN, "replace -f -", registration).passes();
    cluster.await_registration();

    let rivals: Vec<_> = (0..16)
        .map(|number| {
            let rival = controller(["a", "b", "c"][number % 3], &format!("team-{number}"))
                .named(&format!("nrc-{number}"));
            rival.labelled("replica", &replicas[number % 2].port.to_string())
        })
        .collect();
    for round in 0..rounds {
        let outcomes: Vec<_> = thread::scope(|scope| {
            let attempts: Vec<_> =
                rivals.iter().map(|rival| scope.spawn(|| cluster.create(TENANT, rival))).collect();
            attempts.into_iter().map(|attempt| attempt.join().unwrap()).collect()
        });
        let (winners, losers): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|outcome| outcome.ok);
        assert_eq!(winners.len(), 1, "round {round}");
        for loser in losers {
            loser.denied("SecondInstallation");
        }
        cluster.delete(TENANT, &winners[0].json()).passes();
    }
    for replica in &replicas {
        replica.await_metric("verdicts_total", 8 * rounds);
    }
}

#[test]
fn of_sixteen_rivals_over_two_replicas_exactly_one_wins() {
    race(15);
}

#[test]
#[ignore = "slow; run it with `make test-long`"]
fn exactly_one_wins_two_hundred_times() {
    race(200);
}
