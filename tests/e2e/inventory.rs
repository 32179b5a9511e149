//! What the guard remembers about the owner, and what the commands make of it.

use serde_json::json;

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, TENANT,
        objects::{CRD, Edit, binding, controller, installation, lease, path, protected, role, rule},
        until,
    },
    unlabelled::{declaration, list},
    whole::hosted,
};

#[test]
fn a_controller_that_a_writer_gives_another_account_stays_the_owners_and_status_advises_on_it() {
    for is_printed in [false, true] {
        let cluster = Cluster::start();
        cluster.given_record("", &[]);
        cluster.write("config.json", declaration(&["nrc"]).to_string());
        let start = || {
            if is_printed {
                let flags = "--tls-cert tls.crt --tls-key tls.key --config config.json";
                let guard = Guard::spawn(&cluster, "guard", flags).ready();
                guard.register(&cluster, "--config config.json");
                guard
            } else {
                Guard::keeping(&cluster, &declaration(&["nrc"]), "")
            }
        };
        let guard = start();
        cluster.kubectl(PROVIDER, "apply -f -", list(&installation("a", "nrc"))).passes();
        until("the memory", || cluster.get(CRD).mentions("firstUserName"));
        let rename = json!({}).with(&["spec", "template", "spec", "serviceAccountName"], "renamed");
        assert_eq!(cluster.patch(PROVIDER, &controller("a", ""), &rename).passes().err, "");

        drop(guard);
        let _guard = start();
        cluster.delete(TENANT, &controller("a", "")).denied("NotAWriter");
        cluster
            .cli(PROVIDER, "status", "")
            .passes()
            .says("Add user:system:serviceaccount:a:renamed to owner.runsAs");
    }
}

#[test]
fn check_gives_the_guards_verdict_beside_a_hosted_controller_and_for_a_protected_rule() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let _guard = Guard::keeping(&cluster, &hosted(), "");
    cluster.create("acme-nrc", &lease("a", 0)).passes();
    until("it to count as hosted", || cluster.get(CRD).mentions(r#"\"hosted\":true"#));
    cluster.await_protection(&path(&lease("a", 0)));
    cluster.dry_run(PROVIDER, &controller("b", "acme")).denied("SecondInstallation");
    cluster.cli(PROVIDER, "check -f -", controller("b", "acme")).has_code(1).says("SecondInstallation");

    cluster.kubectl(PROVIDER, "apply -f -", protected(rule("network"))).passes();
    let changed = rule("network").with(&["spec"], json!({"dryRun": true}));
    cluster
        .cli(TENANT, "check -f -", &changed)
        .has_code(1)
        .says("NotAWriter")
        .says("NodeReadinessRule network");
    cluster.cli(PROVIDER, "check -f -", &changed).passes();

    cluster.delete(PROVIDER, &lease("a", 0)).passes();
    cluster.dry_run(PROVIDER, &controller("b", "acme")).passes();
}

#[test]
fn status_reports_a_controller_that_leads_without_its_rights() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let _guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
    cluster.kubectl(PROVIDER, "apply -f -", list(&installation("a", "nrc"))).passes();
    let rights = json!([{"apiGroups": ["readiness.node.x-k8s.io"], "resources": ["*"], "verbs": ["list"]}]);
    cluster.patch(PROVIDER, &role("", "nrc"), &json!({"rules": rights})).passes();
    cluster.given(&lease("a", 0));
    cluster.cli(PROVIDER, "status", "").passes();

    cluster.delete(ADMIN, &binding("", &role("", "nrc"), "a", "nrc")).passes();
    until("the finding", || cluster.cli(PROVIDER, "status", "").mentions("MissingRights"));
    cluster
        .cli(PROVIDER, "status", "")
        .has_code(1)
        .says("leads as system:serviceaccount:a:nrc, which may not list");
    cluster.delete(ADMIN, &lease("a", 0)).passes();
    cluster.cli(PROVIDER, "status", "").passes();
}
