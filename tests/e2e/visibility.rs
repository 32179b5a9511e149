//! Metrics, Events and the running audit.

use crate::harness::{
    ADMIN, Cluster, Guard, Outcome, TENANT,
    objects::{Edit, controller},
    tool, until,
};

#[test]
fn duplicates_and_denials_show_in_metrics_log_and_events() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    cluster.given(&controller("a", "acme"));
    cluster.given(&controller("b", "kustomize").named("stray"));
    let guard = Guard::start(&cluster, "");
    let described = || cluster.kubectl(ADMIN, "describe crd", "").passes();

    for (gauge, value) in [("owner_recorded", 1), ("installations", 2), ("foreign_installations", 1)] {
        guard.await_metric(gauge, value);
    }
    guard.await_log(r#"finding="ForeignInstallation""#);
    until("the audit's Event", || described().mentions("Deployment b/stray"));

    cluster.dry_run(TENANT, &controller("c", "").named("dry-run")).denied("OwnerConflict");
    cluster.create(TENANT, &controller("c", "").named("earnest")).denied("OwnerConflict");
    until("the denial's Event", || described().mentions("Refused CREATE of Deployment c/earnest by tenant"));
    described().says("c/earnest").never_says("dry-run");
    let denials = r#"verdicts_total{profile="node-readiness-controller",kind="Deployment",verdict="deny",reason="OwnerConflict",mode="deny"}"#;
    guard.await_metric(denials, 2);
    guard.await_metric("review_duration_seconds_count", 2);
    guard
        .ops("/metrics")
        .says(r#"watch_age_seconds{profile="node-readiness-controller",kind="Lease"}"#)
        .never_says("tenant");

    Outcome::of_command(tool("promtool").args(["check", "metrics"]), guard.ops("/metrics").out).passes();

    cluster.delete(TENANT, &controller("b", "").named("stray")).passes();
    guard.await_metric("foreign_installations", 0);
    guard.await_log("no duplicate is left");
}
