//! The Helm chart and the manifests made from it.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    ADMIN, Cluster, Guard, Outcome, PROVIDER, REGISTRATION, TENANT, binary,
    objects::{controller, lease},
    offline, project, shell, tool, until,
};

const CHART: &str = "deploy/chart";

fn render(version: u8, values: &Value) -> Outcome {
    let mut helm = tool(&format!("helm{version}"));
    helm.args(["template", "node-readiness-guard", "-n", "guard", "-f", "-"]).arg(project(CHART));
    Outcome::of_command(&mut helm, values.to_string())
}

fn objects(rendered: Outcome) -> Vec<Value> {
    serde_saphyr::from_multiple(&rendered.passes().out).unwrap()
}

fn of_kind(objects: &[Value], kind: &str) -> Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}")).clone()
}

#[test]
fn the_charts_registration_is_webhook_configs() {
    let odd = "a\"\\ <&> $(HOME), é\u{2028}\n";
    let custom = json!([
        {"name": "w", "crd": "ws.example.com", "images": ["w.op", "w2"], "ownerLabel": "example.com/by"},
        {"name": "true", "crd": "gs.example.com", "podLabels": [{"z": "1", "a": ""}, {"b": "on"}]},
    ]);
    let dir = TempDir::new().unwrap();
    for (values, flags) in [
        (json!({}), vec![]),
        (
            json!({"mode": "warn", "exempt": {"users": [odd, "b"]}}),
            vec!["--mode=warn", "--exempt-user", odd, "--exempt-user=b"],
        ),
        (
            json!({"profiles": custom, "exempt": {"groups": [odd]}}),
            vec!["--config=profiles.yaml", "--exempt-group", odd],
        ),
    ] {
        for version in [3, 4] {
            let rendered = objects(render(version, &values));
            let config = of_kind(&rendered, "ConfigMap");
            fs::write(dir.path().join("profiles.yaml"), config["data"]["profiles.yaml"].as_str().unwrap())
                .unwrap();
            let mut command = binary();
            command
                .current_dir(&dir)
                .args(["webhook-config", "--service=guard/node-readiness-guard"])
                .args(&flags);
            let printed = objects(Outcome::of_command(&mut command, "")).remove(0);
            let charted = of_kind(&rendered, "ValidatingWebhookConfiguration");
            for pointer in ["/webhooks", "/metadata/name", "/metadata/annotations"] {
                assert_eq!(charted.pointer(pointer), printed.pointer(pointer), "Helm {version}, {values}");
            }
        }
    }
}

#[test]
fn renders_are_repeatable_well_labelled_and_refuse_bad_values() {
    let on = json!({"enabled": true, "labels": {"team": "a"}});
    let everything = json!({
        "tls": {"source": "cert-manager", "clientCAConfigMap": "clients"}, "hostNetwork": true, "port": 10260,
        "networkPolicy": {"enabled": true}, "serviceMonitor": on, "alerts": on, "priorityQuota": true,
    });
    for values in [json!({}), everything.clone()] {
        let rendered = render(4, &values).passes().never_says("caBundle:").out;
        assert_eq!(render(4, &values).out, rendered);
        offline("check --strict --owner Helm -f -", rendered).passes();
    }
    let rendered = objects(render(3, &everything));
    assert_eq!(
        of_kind(&rendered, "PrometheusRule")["spec"]["groups"][0]["rules"].as_array().unwrap().len(),
        4
    );
    assert_eq!(of_kind(&rendered, "ServiceMonitor")["metadata"]["labels"]["team"], "a");
    assert_eq!(
        of_kind(&rendered, "Service")["metadata"]["labels"]["app.kubernetes.io/version"],
        env!("CARGO_PKG_VERSION")
    );

    for (values, cause) in [
        (json!({"hostNetwork": true}), "the kubelet's"),
        (json!({"mode": "enforce"}), "mode"),
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"tls": {"source": "secret", "secretName": "mine"}}), "tls.caBundle"),
        (json!({"profiles": [{"name": "w", "crd": "ws.example.com", "images": ["a|.*"]}]}), "images"),
    ] {
        render(4, &values).has_code(1).says(cause);
    }
}

#[test]
fn the_plain_manifests_have_not_drifted_from_the_chart() {
    shell(
        &project(""),
        "scripts/render-manifests.sh | diff deploy/kustomize/guard.yaml - || ! echo 'run make manifests'",
    )
    .passes();
}

#[test]
fn the_alerts_fire_when_they_should() {
    Outcome::of_command(
        tool("promtool").args(["test", "rules"]).arg(project("tests/fixtures/alerts.yaml")),
        "",
    )
    .passes();
}

#[test]
fn the_charts_rbac_is_enough_and_no_more() {
    let cluster = Cluster::start();
    cluster.kubectl(ADMIN, "label namespace c pod-security.kubernetes.io/warn=restricted", "").passes();
    let install = "install node-readiness-guard -n c --set exempt.users={admin},networkPolicy.enabled=true,priorityQuota=true";
    cluster.helm(4, ADMIN, install, CHART).passes().never_says("PodSecurity");
    let token = cluster.kubectl(ADMIN, "create token node-readiness-guard -n c", "").passes().out;
    cluster.write_kubeconfig("guard", &cluster.url(), &json!({"token": token.trim()}));

    // No Pod runs here, so the guard stands outside as in a hosted control plane, behind a URL.
    let guard = Guard::spawn(&cluster, "guard", "--namespace c").ready();
    let printed =
        cluster.cli(ADMIN, &format!("webhook-config --url {} --exempt-user admin", guard.url()), "").out;
    let webhooks = serde_saphyr::from_str::<Value>(&printed).unwrap()["webhooks"].take();
    cluster.call(ADMIN, "PATCH", REGISTRATION, Some(&json!({"webhooks": webhooks}))).passes();
    cluster.given_record("", &[]);
    until("the guard to be trusted", || cluster.dry_run(PROVIDER, &controller("a", "acme")).ok);

    cluster.create(PROVIDER, &controller("a", "acme")).passes();
    cluster.create(TENANT, &controller("b", "team")).denied("SecondInstallation");
    cluster.create(PROVIDER, &lease("a", 60)).passes();
    guard.await_metric("live_leaders", 1);
    cluster.create(TENANT, &lease("b", 0)).denied("LeaderElsewhere");
    until("an Event", || cluster.kubectl(ADMIN, "get events", "").mentions("LeaderElsewhere"));
    assert!(!guard.process.log().contains("forbidden"));
    for action in [
        "patch crds/nodereadinessrules.readiness.node.x-k8s.io",
        "update deployments",
        "create secrets -n c",
        "get secrets/other -n c",
        "list leases -A",
        "patch validatingwebhookconfigurations/other",
    ] {
        assert!(
            cluster.kubectl("guard", &format!("auth can-i {action}"), "").out.starts_with("no"),
            "{action}"
        );
    }

    cluster.delete(PROVIDER, &controller("a", "")).passes();
    cluster.kubectl(ADMIN, "delete crds --all", "").passes();
    let smoke = format!(
        "PATH={0}/.tools/bin:$PATH KUBECONFIG=tenant.kubeconfig {0}/scripts/smoke.sh local",
        project("").display()
    );
    shell(&cluster.file(""), &smoke).passes().says("OwnerConflict");
    cluster.kubectl(ADMIN, "get crds", "").never_says("readiness");

    Outcome::of_command(
        &mut cluster.as_user(ADMIN, tool("helm4"), "uninstall node-readiness-guard -n c"),
        "",
    )
    .passes();
    cluster.get(REGISTRATION).has_code(404);
    let hosted = include_str!("../../examples/hosted/guard.yaml");
    cluster.kubectl(ADMIN, "apply -n c -f -", hosted).passes().never_says("PodSecurity");
}
