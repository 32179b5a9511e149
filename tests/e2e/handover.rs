//! `claim`, `transfer` and `release`, through the running guard.

use std::thread;

use serde_json::json;

use crate::{
    harness::{
        Cluster, Guard, PROVIDER, TENANT,
        objects::{CRD, Edit, MANAGED_BY, controller, crd},
    },
    helm::CHART,
};

#[test]
fn ownership_is_taken_refined_handed_over_and_given_up() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    let run = |user, words| cluster.cli(user, words, "");
    run(PROVIDER, "claim acme").has_code(2).says("is not installed");
    cluster.given(&crd().labelled("other", "kept"));

    run(PROVIDER, "claim acme --dry-run").passes().says("would change");
    cluster.get(CRD).passes().never_says("acme");
    run(PROVIDER, "claim acme --contact desk").passes().says("(none) -> acme").says("No writers are listed");
    run(PROVIDER, "claim acme").passes().says("unchanged");
    run(PROVIDER, "claim acme --writer user:typo").has_code(1).says("lock you");
    run(PROVIDER, "claim acme --writer group:operators --controller-namespace a")
        .passes()
        .never_says("No writers");
    run(TENANT, "claim team").has_code(1).says("\"acme\" (contact: desk)");
    run(TENANT, "release acme").has_code(1).says("NotAWriter");
    run(PROVIDER, "transfer --from someone --to team").has_code(1).says("acme");

    run(PROVIDER, "transfer --from acme --to team").passes().says("acme -> team");
    let stored = cluster.get(CRD).json()["metadata"].take();
    assert_eq!(stored["labels"], json!({"other": "kept", MANAGED_BY: "team"}));
    assert_eq!(
        stored["annotations"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["node-readiness-guard/confirm"]
    );
    run(TENANT, "release team").passes();
    assert_eq!(cluster.get(CRD).json()["metadata"]["labels"], json!({"other": "kept"}));
    run(TENANT, "release team").has_code(1).says("no recorded owner");

    let codes = thread::scope(|scope| {
        let claims = ["claim one", "claim two", "claim three"]
            .map(|words| scope.spawn(move || run(TENANT, words).code));
        claims.map(|claim| claim.join().unwrap())
    });
    assert_eq!((codes.iter().sum::<i32>(), codes.iter().max()), (2, Some(&1)), "{codes:?}");
}

#[test]
fn a_claim_adopts_what_runs_or_says_why_it_cannot() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    let run = |words| cluster.cli(PROVIDER, words, "");
    cluster.helm(4, PROVIDER, "install ours -n a", CHART).passes();
    run("claim acme").has_code(1).says("a/ours").says("--adopt");
    run("claim acme --adopt").passes().says("-> ours");
    cluster.helm(4, PROVIDER, "upgrade ours -n a", CHART).passes();
    cluster.create(TENANT, &controller("b", "Helm")).denied("OwnerConflict");

    cluster.given(&controller("b", "kustomize"));
    run("claim acme --contact desk").passes();
    run("transfer --from acme --to team --adopt").has_code(1).says("several");
    run("transfer --from acme --to team --adopt --controller-namespace b")
        .has_code(1)
        .says("claim kustomize")
        .says("stamp team");
    run("transfer --from acme --to kustomize --adopt --controller-namespace b").has_code(1).says("a/ours");
    run("transfer --from acme --to kustomize --adopt --controller-namespace b --force").passes();
}

#[test]
fn a_write_names_its_server_who_was_dropped_and_what_a_new_owner_must_do() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[("writers", "user:provider,user:alice")]);
    let run = |words| cluster.cli(PROVIDER, words, "");
    let writers =
        || cluster.get(CRD).json()["metadata"]["annotations"]["node-readiness-guard/writers"].take();
    run("claim acme --add-writer user:bob --remove-writer user:alice").passes().says(&cluster.url());
    assert_eq!(writers(), "user:bob,user:provider");
    run("claim acme --remove-writer user:carol").has_code(1).says("user:carol is not");
    run("claim acme --remove-writer user:provider").has_code(1).says("lock you");
    run("claim acme --writer user:provider").passes().says("dropped user:bob");
    let transfer =
        run("transfer --from acme --to team --controller-namespace b").passes().says("namespace b");
    assert!(transfer.out.trim_end().lines().last().unwrap().contains("stamp team"), "{transfer:?}");
}
