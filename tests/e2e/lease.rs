//! The Lease fence.

use serde_json::json;

use crate::harness::{
    ADMIN, Cluster, Guard, Outcome, PROVIDER, TENANT,
    objects::{Edit, controller, lease},
};

fn renew(cluster: &Cluster, namespace: &str) -> Outcome {
    let now = lease(namespace, 0);
    cluster.patch(TENANT, &now, &json!({"spec": {"renewTime": now["spec"]["renewTime"]}}))
}

#[test]
fn rivals_yield_to_the_owner_but_only_while_it_lives() {
    let cluster = Cluster::start();
    let guard = Guard::start(&cluster, "");
    cluster.given_record("acme", &[]);
    cluster.given(&controller("a", "acme"));
    guard.await_metric("installations", 1);
    cluster.create(TENANT, &lease("b", 600)).passes();
    cluster.create(PROVIDER, &lease("a", 0)).passes();
    guard.await_metric("live_leaders", 2);

    renew(&cluster, "b").denied("LeaderElsewhere").says("namespace a");
    cluster.create(TENANT, &lease("kube-system", 900)).denied("LeaderElsewhere");
    cluster.create(TENANT, &lease("kube-system", 0).named("unrelated")).passes();
    cluster.patch(TENANT, &lease("b", 0), &json!({"spec": {"holderIdentity": ""}})).passes();
    renew(&cluster, "a").passes();

    // The dead leader's clock ran far ahead, which must not keep its Lease alive.
    let last_breath =
        json!({"spec": {"leaseDurationSeconds": 1, "renewTime": "9999-12-31T23:59:59.000000Z"}});
    cluster.patch(ADMIN, &lease("a", 0), &last_breath).passes();
    guard.await_metric("live_leaders", 0);
    cluster.create(TENANT, &lease("kube-system", 0)).passes();
}

#[test]
fn the_earlier_leader_stays_but_a_lease_left_behind_deposes_no_one() {
    let cluster = Cluster::start();
    cluster.given(&lease("b", 9000));
    cluster.given(&lease("a", 60));
    let mut guard = Guard::start(&cluster, "");
    renew(&cluster, "a").passes();

    renew(&cluster, "b").passes();
    guard.await_metric("live_leaders", 2);
    renew(&cluster, "a").denied("LeaderElsewhere");

    cluster.given_record("acme", &[]);
    guard.await_metric("owner_recorded", 1);
    renew(&cluster, "a").passes().says("also leads");
    guard.process.kill();
    renew(&cluster, "a").passes();
}
