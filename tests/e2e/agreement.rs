//! A sample of generated writes on a real API server, whose CEL is the one that counts.
//!
//! Each write is a dry run, and is made four times: through the guard's own registration, with the guard gone, the same
//! under a printed registration, and through one that sends the guard everything.

#[path = "../harness/generated.rs"]
mod generated;

use fastrand::Rng;
use serde_json::{Value, json};

use self::generated::{Verb, Write};
use crate::harness::{
    ADMIN, Cluster, Guard, Outcome, REGISTRATION,
    objects::{Edit, collection, path},
    until,
};

const WRITES: usize = 500;

fn attempt(cluster: &Cluster, Write { user, verb, object }: &Write) -> Outcome {
    let (method, route, body) = match verb {
        Verb::Create => ("POST", collection(object), Some(object)),
        Verb::Patch("", patch) => ("PATCH", path(object), Some(patch)),
        Verb::Patch(subresource, patch) => ("PATCH", format!("{}/{subresource}", path(object)), Some(patch)),
        Verb::Delete => ("DELETE", path(object), None),
    };
    cluster.call_as(user, method, &format!("{route}?dryRun=All"), body)
}

fn is_refused(outcome: &Outcome) -> bool {
    outcome.code == 403 && outcome.mentions("node-readiness-guard")
}

fn populate(cluster: &Cluster, rng: &mut Rng) -> Vec<Value> {
    cluster.given(&generated::guarded_crd());
    until("the CRD", || cluster.get("/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules").ok);
    let mut stored = vec![generated::guarded_crd()];
    for object in generated::population(rng) {
        let created = cluster.create(ADMIN, &object);
        assert!(created.ok || created.code == 409, "{created:?}");
        if object["metadata"]["deletionTimestamp"].is_string() {
            cluster.delete(ADMIN, &object).passes();
        }
        stored.push(object);
    }
    stored
}

fn send_everything_to(cluster: &Cluster, guard: &Guard) {
    let mut registration = cluster.get(REGISTRATION).json();
    let rules: Vec<_> =
        registration["webhooks"].as_array().unwrap().iter().map(|it| it["rules"].clone()).collect();
    let rules: Vec<_> = rules.iter().flat_map(|each| each.as_array().unwrap()).collect();
    registration["webhooks"] = json!([{
        "name": "everything.node-readiness-guard.internal", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": registration["webhooks"][0]["clientConfig"].clone().with(&["url"], guard.url() + "/validate"),
        "rules": rules,
    }]);
    cluster.call(ADMIN, "PUT", REGISTRATION, Some(&registration)).passes();
    cluster.await_registration();
}

fn compare(is_usual: bool) {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("PROPTEST_RNG_SEED={seed}");
    let mut rng = Rng::with_seed(seed + u64::from(is_usual));
    let cluster = Cluster::start();
    let stored = populate(&cluster, &mut rng);
    let writes: Vec<_> = (0..WRITES).map(|_| generated::write(&mut rng, &stored)).collect();
    let mut config: Value = serde_saphyr::from_str(include_str!("../../src/config/builtin.yaml")).unwrap();
    config["owner"] = generated::owner(&mut rng, is_usual);
    config["profiles"].as_array_mut().unwrap().push(generated::widgets_profile());

    let guard = Guard::keeping(&cluster, &config, "");
    let policy = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/node-readiness-guard";
    until("the policy", || cluster.get(policy).ok);
    // The API server loads policies once a second.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let reviews = || guard.metric_if_present("verdicts_total").unwrap_or_default();
    let with_the_guard: Vec<_> = writes
        .iter()
        .map(|write| {
            let before = reviews();
            let outcome = attempt(&cluster, write);
            assert!(reviews() - before < 1.5, "sent twice: {write}");
            is_refused(&outcome)
        })
        .collect();

    drop(guard);
    let waits = |write| attempt(&cluster, write).mentions("failed calling webhook");
    let fails_closed: Vec<_> = writes.iter().map(waits).collect();
    cluster
        .get("/metrics")
        .passes()
        .never_says("apiserver_admission_match_condition_evaluation_errors_total");

    let guard = Guard::replica(&cluster, "--config config.json");
    let printed =
        "webhook-config --url https://127.0.0.1:1 --ca-file ca.crt --exempt-user admin --config config.json";
    cluster.kubectl(ADMIN, "replace -f -", cluster.cli(ADMIN, printed, "").passes().out).passes();
    cluster.await_registration();
    let needs_no_inventory: Vec<_> =
        writes.iter().map(|it| waits(it) || it.may_repoint_a_binding()).collect();

    send_everything_to(&cluster, &guard);
    for (position, write) in writes.iter().enumerate() {
        let outcome = attempt(&cluster, write);
        assert!(with_the_guard[position] || !is_refused(&outcome), "not sent: {write}\n{outcome:?}");
        assert!(
            !fails_closed[position] || is_refused(&outcome) || needs_no_inventory[position],
            "fails closed: {write}"
        );
    }
    let count = |flags: &[bool]| flags.iter().filter(|each| **each).count();
    assert!(count(&fails_closed) >= 20 && count(&with_the_guard) < WRITES / 2, "a lopsided sample");
}

#[test]
fn the_registration_and_the_rules_agree_under_the_readmes_values() {
    compare(true);
}

#[test]
fn the_registration_and_the_rules_agree_under_other_values() {
    compare(false);
}
