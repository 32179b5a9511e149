//! The steps of `CHANGELOG.md`, from the charts as they were released.

use crate::harness::{
    ADMIN, Cluster, GUARD_CHART, Guard, PROVIDER, REGISTRATION, TENANT, objects::controller, shell, until,
};

const FIRST_CHART: &str = "tests/fixtures/v1/node-readiness-guard-0.1.0.tgz";
const SECOND_CHART: &str = "tests/fixtures/v2/node-readiness-guard-0.2.0.tgz";

#[test]
fn the_first_chart_upgrades_changes_its_certificate_source_and_rolls_back() {
    let cluster = Cluster::start();
    let webhooks = || cluster.get(REGISTRATION).json()["webhooks"].take();
    let run = || {
        let guard = Guard::spawn(&cluster, "guard", &cluster.deployed_flags().join(" ")).ready();
        guard.await_metric("registered", 1);
        guard
    };
    for helm in [3, 4] {
        cluster.deploy(helm, FIRST_CHART, "--set mode=warn").passes();
        let released = webhooks();

        cluster.deploy(helm, GUARD_CHART, "--reset-then-reuse-values").passes();
        let first = run();
        assert_eq!(std::fs::read_to_string(cluster.file("config/profiles.yaml")).unwrap(), "{}\n");
        cluster.get(REGISTRATION).says("installations-closed").never_says("\"Fail\"");

        let own_certificate =
            "--set mode=deny,tls.source=secret,tls.secretName=mine --set-file tls.caBundle=ca.crt";
        cluster.deploy(helm, GUARD_CHART, own_certificate).passes();
        let second = run();
        drop(first);
        let bundle = webhooks()[0]["clientConfig"]["caBundle"].as_str().unwrap().to_owned();
        let bundle =
            shell(&cluster.file(""), &format!("echo {bundle} | openssl base64 -d -A")).out.replace('\r', "");
        assert!(bundle.contains(std::fs::read_to_string(cluster.file("ca.crt")).unwrap().trim()), "{bundle}");
        // No Service leads to loopback, so the probe never comes back.
        assert_eq!(webhooks()[0]["failurePolicy"], "Ignore");

        // The steps in the docs.
        drop(second);
        cluster
            .kubectl(ADMIN, "delete -n c deployment,validatingwebhookconfiguration node-readiness-guard", "")
            .passes();
        cluster.helm_only(helm, ADMIN, "rollback node-readiness-guard 1 -n c").passes();
        assert_eq!(webhooks(), released);
        cluster.get("/apis/apps/v1/namespaces/c/deployments/node-readiness-guard").passes();
        cluster.helm_only(helm, ADMIN, "uninstall node-readiness-guard -n c").passes();
    }
}

#[test]
fn the_second_chart_upgrades_with_its_values_and_rolls_back() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let may_list_bindings = || cluster.kubectl("guard", "auth can-i list clusterrolebindings", "").ok;
    for (helm, reuse) in [(3, "--reuse-values"), (4, "--reset-then-reuse-values")] {
        let declared = "--set owner.name=acme,owner.writers={user:provider},owner.runsAs={user:acme-nrc}";
        cluster.deploy(helm, SECOND_CHART, declared).passes();
        let released = cluster.deployed_flags();

        cluster.deploy(helm, GUARD_CHART, reuse).passes();
        assert_eq!(cluster.deployed_flags(), released);
        until("the new right", may_list_bindings);
        cluster.deploy(helm, GUARD_CHART, &format!("{reuse} --set owner.protect=false")).passes();
        until("the right to go", || !may_list_bindings());
        let guard = Guard::deployed(&cluster);
        cluster.dry_run(TENANT, &controller("b", "team")).denied("OwnerConflict");
        cluster.dry_run(PROVIDER, &controller("a", "acme")).passes();

        // The guard is still running, and has filled the registration in.
        cluster.helm_only(helm, ADMIN, "rollback node-readiness-guard 1 -n c").passes();
        cluster
            .get("/api/v1/namespaces/c/configmaps/node-readiness-guard")
            .says("acme-nrc")
            .never_says("protect");
        cluster.dry_run(TENANT, &controller("b", "team")).denied("OwnerConflict");
        drop(guard);
        cluster.helm_only(helm, ADMIN, "uninstall node-readiness-guard -n c").passes();
    }
}
