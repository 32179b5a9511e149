//! While the guard is away, the owner waits for nothing and a copy gains nothing.

use serde_json::{Value, json};

use crate::harness::{
    ADMIN, Cluster, Guard, PROVIDER, REGISTRATION, TENANT,
    objects::{Edit, controller, unrelated},
    until,
};

fn declaring(runs_as: &str) -> Value {
    json!({"owner": {"name": "acme", "writers": ["user:provider"], "runsAs": [runs_as]}})
}

#[test]
fn a_writer_installs_in_the_owners_namespaces_or_anywhere_if_there_are_none() {
    let cluster = Cluster::start();
    for (runs_as, may_install_elsewhere) in
        [("user:system:serviceaccount:a:nrc", false), ("user:acme-nrc", true)]
    {
        let guard = Guard::keeping(&cluster, &declaring(runs_as), "");
        cluster
            .dry_run(PROVIDER, &controller("a", "team"))
            .passes()
            .says("does not match the declared owner");
        drop(guard);
        cluster.dry_run(PROVIDER, &controller("a", "acme")).passes();
        cluster.dry_run(TENANT, &controller("a", "acme")).waits();
        let elsewhere = cluster.dry_run(PROVIDER, &controller("b", "acme"));
        drop(if may_install_elsewhere { elsewhere.passes() } else { elsewhere.waits() });
    }
}

#[test]
fn an_unrelated_update_costs_one_evaluation_and_a_controller_in_any_namespace_is_still_judged() {
    let cluster = Cluster::start();
    let _guard = Guard::keeping(&cluster, &declaring("user:system:serviceaccount:a:nrc"), "");
    let (shop, ours) = (unrelated("b", "shop"), controller("c", "acme"));
    cluster.given(&shop);
    cluster.create(PROVIDER, &ours).passes();
    until("the registration to cover c", || cluster.get(REGISTRATION).mentions(r#""values":["a","c"]"#));
    cluster.await_registration();
    cluster.patch(TENANT, &ours, &json!({}).running("nginx")).denied("NotAWriter");

    let evaluations = || {
        let page = cluster.call(ADMIN, "GET", "/metrics", None).out;
        let series = "apiserver_admission_match_condition_evaluation_seconds_count";
        let lines = page.lines().filter(|line| line.starts_with(series) && line.contains("UPDATE"));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum::<usize>()
    };
    let before = evaluations();
    for version in 0..50 {
        cluster.patch(TENANT, &shop, &json!({}).running(&format!("nginx:{version}"))).passes();
    }
    // The API server's own Lease is renewed meanwhile.
    assert_eq!((evaluations() - before) / 50, 1);
}
