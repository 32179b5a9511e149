//! Helm 3 creates a chart's CRDs and Helm 4 applies them. Both overwrite the owner label.

use std::fs;

use crate::harness::{
    ADMIN, Cluster, Guard, PROVIDER, TENANT,
    objects::{CRD, controller, crd, crd_with_other_schema},
    project,
};

pub const CHART: &str = "tests/fixtures/chart";

#[test]
fn a_foreign_chart_stops_early_and_the_owners_release_upgrades() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    cluster.given_record("acme", &[]);
    for version in [3, 4] {
        cluster
            .helm(version, TENANT, &format!("install early{version} -n b"), CHART)
            .denied("OwnerConflict")
            .says("--skip-crds");
        cluster.get(&format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/early{version}")).has_code(404);
        let skipping = format!("install late{version} -n b --skip-crds");
        cluster.helm(version, TENANT, &skipping, CHART).denied("OwnerConflict").says("--instance");
    }

    cluster.given_record("acme", &[("instance", "ours")]);
    for version in [3, 4] {
        cluster.helm(version, PROVIDER, "upgrade --install ours -n a", CHART).passes();
        cluster
            .helm(version, TENANT, &format!("install theirs{version} -n a"), CHART)
            .denied("OwnerConflict");
    }

    cluster
        .kubectl(
            ADMIN,
            "apply --server-side --force-conflicts --field-manager helm -f -",
            crd_with_other_schema(),
        )
        .passes();
    cluster.helm(4, TENANT, "install downgrade -n b", CHART).denied("OwnerConflict").says("schema");
    cluster.get(CRD).says("An older release");
}

#[test]
fn the_snippet_for_chart_authors_passes_a_first_install_and_fails_a_second() {
    let cluster = Cluster::start();
    for file in ["Chart.yaml", "crds/rules.yaml", "templates/controller.yaml"] {
        cluster.write(&format!("chart/{file}"), fs::read(project(CHART).join(file)).unwrap());
    }
    cluster.write("chart/templates/owner-check.yaml", include_str!("../../examples/owner-check.yaml"));
    let chart = cluster.file("chart").display().to_string();
    for version in [3, 4] {
        cluster.helm(version, PROVIDER, &format!("install first{version} -n a"), &chart).passes();
        cluster.cli(PROVIDER, "claim acme --adopt", "").passes();
        cluster.helm(version, TENANT, "install second -n a", &chart).has_code(1).says("belongs to \"acme\"");
        cluster.helm(version, PROVIDER, &format!("upgrade first{version} -n a"), &chart).passes();
        cluster.kubectl(ADMIN, "delete deployments,crds --all -n a", "").passes();
    }
}

#[test]
fn a_crd_in_templates_can_be_uninstalled_or_claimed_and_then_stays_with_its_release() {
    let cluster = Cluster::start();
    let _guard = Guard::start(&cluster, "");
    let chart = |crd| [crd, controller("{{ .Release.Namespace }}", "")];
    for version in [3, 4] {
        cluster.helm_with(version, PROVIDER, "install nrc -n a", &chart(crd())).passes();
        cluster.helm_only(version, PROVIDER, "uninstall nrc -n a --wait").passes();

        cluster.helm_with(version, PROVIDER, "install nrc -n a", &chart(crd())).passes();
        cluster.cli(PROVIDER, "claim acme --adopt", "").passes();
        cluster.helm_with(version, PROVIDER, "upgrade nrc -n a", &chart(crd_with_other_schema())).passes();
        let adoption = format!("install theirs{version} -n b --take-ownership");
        cluster.helm_with(version, TENANT, &adoption, &chart(crd())).denied("OwnerConflict").says("acme");
        cluster.helm_only(version, ADMIN, "uninstall nrc -n a --wait").passes();
    }
}
