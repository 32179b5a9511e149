//! `examples/undeletable`: a policy in the API server's own files keeps a tenant from switching the guard off.

use std::fs;

use serde_json::json;

use crate::{
    fence::hosted,
    fleet::{AS_GUARD, await_refusal, tenant},
    harness::{ADMIN, Cluster, Guard, REGISTRATION, TENANT, project, tenant_secret, until},
};

const POLICY: &str = "policies/node-readiness-guard.yaml";
const KINDS: [&str; 3] =
    ["validatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings"];

/// A cluster whose API server has the example. One before 1.37 can only check that the policy is valid, and gives `None`.
fn hosted_cluster() -> Option<Cluster> {
    let example = |name: &str| fs::read_to_string(project("examples/undeletable").join(name)).unwrap();
    let mut cluster = tenant();
    let minor: u32 =
        cluster.get("/version").json()["minor"].as_str().unwrap().trim_end_matches('+').parse().unwrap();
    if minor < 37 {
        cluster.kubectl(ADMIN, "create --dry-run=server -f -", example(POLICY)).passes();
        return None;
    }
    cluster.write(POLICY, example(POLICY));
    let folder = cluster.file("policies").display().to_string();
    let configuration =
        example("admission-configuration.yaml").replace("/etc/kubernetes/admission/policies", &folder);
    cluster.write("admission.yaml", configuration);
    cluster.restart_api_server_with(&["--admission-control-config-file=admission.yaml"]);
    Some(cluster)
}

fn assert_that_a_tenant_cannot_switch_it_off(cluster: &Cluster) {
    await_refusal(cluster);
    for kind in KINDS {
        let all = format!("/apis/admissionregistration.k8s.io/v1/{kind}");
        let one = format!("{all}/node-readiness-guard");
        until(&one, || cluster.get(&one).ok);
        let emptied = json!({"webhooks": [], "metadata": {"labels": {"touched": "yes"}}});
        for (method, path, body) in
            [("DELETE", &one, None), ("DELETE", &all, None), ("PATCH", &one, Some(&emptied))]
        {
            cluster.call(TENANT, method, path, body).has_code(403).says("Your provider manages this object");
        }
        until("an unchanged write to pass", || {
            cluster.call(TENANT, "PUT", &one, Some(&cluster.get(&one).json())).ok
        });
    }
    await_refusal(cluster);
}

#[test]
fn beside_one_control_plane_only_breaking_glass_removes_the_registration() {
    let Some(cluster) = hosted_cluster() else { return };
    let leases = "create role leases -n c --verb get,create,patch --resource leases";
    cluster.kubectl(ADMIN, leases, "").passes();
    cluster
        .kubectl(ADMIN, &format!("create rolebinding leases -n c --role leases --user {AS_GUARD}"), "")
        .passes();
    cluster.write("config.json", hosted().to_string());
    let flags = "--tls-cert tls.crt --tls-key tls.key --ca-file ca.crt --register-url {url} --config config.json --namespace c";
    let guard = Guard::spawn(&cluster, AS_GUARD, flags).ready();
    guard.await_own_registration(&cluster);
    assert_that_a_tenant_cannot_switch_it_off(&cluster);
    drop(guard);

    let break_glass = "--as on-call --as-group system:masters --as-group node-readiness-guard:break-glass";
    let removal = "delete validatingwebhookconfiguration node-readiness-guard --dry-run=server";
    cluster.kubectl(ADMIN, &format!("{removal} {break_glass}"), "").passes();
    fs::remove_file(cluster.file(POLICY)).unwrap();
    until("the API server to drop the policy", || cluster.call(TENANT, "DELETE", REGISTRATION, None).ok);
}

#[test]
fn a_fleet_still_registers_a_tenant_and_switches_it_off() {
    let Some(cluster) = hosted_cluster() else { return };
    let management = Cluster::start();
    management.write("fleet.json", hosted().to_string());
    let guard =
        Guard::spawn(&management, ADMIN, "fleet --url {url} --namespace c --config fleet.json").ready();
    management.given(&tenant_secret("one", &cluster.inline_kubeconfig(AS_GUARD)));
    guard.await_state("one", "guarded");
    assert_that_a_tenant_cannot_switch_it_off(&cluster);

    management.name_mode("one", Some("off"));
    until("the registration to go", || cluster.get(REGISTRATION).code == 404);
}
