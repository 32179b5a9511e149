//! The Helm chart and the manifests made from it.

use serde_json::{Value, json};

use crate::harness::{
    ADMIN, Cluster, GUARD_CHART, Guard, Outcome, PROVIDER, REGISTRATION, TENANT,
    objects::{CRD, Edit, controller, lease},
    offline, project, shell, tool, until,
};

fn render(version: u8, values: &Value) -> Outcome {
    let mut helm = tool(&format!("helm{version}"));
    helm.args(["template", "node-readiness-guard", "-n", "guard", "-f", "-"]).arg(project(GUARD_CHART));
    Outcome::of_command(&mut helm, values.to_string())
}

fn objects(rendered: Outcome) -> Vec<Value> {
    serde_saphyr::from_multiple(&rendered.passes().out).unwrap()
}

fn of_kind(objects: &[Value], kind: &str) -> Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}")).clone()
}

fn smoke(cluster: &Cluster) -> Outcome {
    let root = project("");
    let script = format!(
        "PATH={0}/.tools/bin:$PATH KUBECONFIG=tenant.kubeconfig {0}/scripts/smoke.sh local",
        root.display()
    );
    shell(&cluster.file(""), &script)
}

#[test]
fn odd_names_reach_the_guard_as_they_were_given() {
    let odd = "a\"\\ <&> $(HOME) é: #";
    let owner =
        json!({"name": "true", "writers": [format!("group:{odd}")], "contact": format!("{odd}\n{odd}")});
    for version in [3, 4] {
        let rendered = objects(render(version, &json!({"owner": owner, "exempt": {"users": [odd]}})));
        let config = of_kind(&rendered, "ConfigMap")["data"]["profiles.yaml"].as_str().unwrap().to_owned();
        assert_eq!(serde_saphyr::from_str::<Value>(&config).unwrap(), json!({"owner": owner}));
        offline("webhook-config --url https://127.0.0.1:1 --config /dev/stdin", config).passes();
        let flags = &of_kind(&rendered, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"];
        assert!(
            flags.as_array().unwrap().contains(&json!(format!("--exempt-user={}", odd.replace('$', "$$"))))
        );
    }
}

#[test]
fn alerts_bring_the_scraping_that_they_need_unless_that_is_turned_off() {
    let alerts = json!({"alerts": {"enabled": true, "labels": {"release": "prometheus"}}});
    for helm in [3, 4] {
        let rendered = objects(render(helm, &alerts));
        assert_eq!(of_kind(&rendered, "ServiceMonitor")["metadata"]["labels"]["release"], "prometheus");
        for values in [json!({}), alerts.clone().with(&["serviceMonitor", "enabled"], false)] {
            render(helm, &values).passes().never_says("ServiceMonitor");
        }
    }
}

#[test]
fn renders_are_repeatable_well_labelled_and_refuse_bad_values() {
    let on = json!({"enabled": true, "labels": {"team": "a"}});
    let everything = json!({
        "tls": {"source": "cert-manager", "clientCAConfigMap": "clients"}, "hostNetwork": true, "port": 10260,
        "networkPolicy": {"enabled": true}, "serviceMonitor": on, "alerts": on, "priorityQuota": true,
        "podLabels": {"team": "a"}, "nodeSelector": {"pool": "system"}, "extraArgs": ["--max-connections=9"],
    });
    let fleet = json!({"fleet": {"enabled": true, "url": "https://guard.example.com:8443"}, "tls": {"source": "cert-manager"}, "dashboard": on});
    render(3, &json!({"failurePolicy": "Ignore"})).says("--failure-policy=Ignore");
    render(3, &fleet)
        .says("\"guard.example.com\"")
        .says("--ca-file=/etc/guard/tls/ca.crt")
        .never_says("kind: ValidatingWebhookConfiguration");
    for values in [json!({}), everything.clone(), fleet] {
        let rendered = render(4, &values).passes().never_says("caBundle:").out;
        assert_eq!(render(4, &values).out, rendered);
        offline("check --strict --owner Helm -f -", rendered).passes();
    }
    let rendered = objects(render(3, &everything));
    assert!(of_kind(&rendered, "PrometheusRule")["spec"]["groups"][0]["rules"][0]["alert"].is_string());
    let pod = &of_kind(&rendered, "Deployment")["spec"]["template"];
    assert_eq!(pod["metadata"]["labels"]["team"], "a");
    assert_eq!(pod["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux", "pool": "system"}));
    assert!(
        pod["spec"]["tolerations"]
            .as_array()
            .unwrap()
            .iter()
            .all(|each| each["key"].is_string() || each["effect"] == "NoExecute")
    );
    assert_eq!(
        pod["spec"]["containers"][0]["args"].as_array().unwrap().last().unwrap(),
        "--max-connections=9"
    );
    assert_eq!(of_kind(&rendered, "ServiceMonitor")["metadata"]["labels"]["team"], "a");
    assert_eq!(
        of_kind(&rendered, "Service")["metadata"]["labels"]["app.kubernetes.io/version"],
        env!("CARGO_PKG_VERSION")
    );

    let fleet = |entry: Value| json!({"fleet": {"enabled": true}, "owner": {"name": "acme", "writers": ["user:a"]}, "tenants": [entry]});
    let on_the_host = fleet(json!({"selector": "ring=canary", "mode": false}));
    let rendered = objects(render(3, &on_the_host.with(&["hostNetwork"], true).with(&["port"], 10260)));
    assert!(of_kind(&rendered, "ConfigMap").to_string().contains("ring=canary"));
    for kind in ["Deployment", "Job"] {
        let pod = &of_kind(&rendered, kind)["spec"]["template"]["spec"];
        assert_eq!(json!([pod["hostNetwork"], pod["dnsPolicy"]]), json!([true, "ClusterFirstWithHostNet"]));
    }

    for (values, cause) in [
        (json!({"hostNetwork": true}), "the kubelet's"),
        (json!({"mode": "enforce"}), "mode"),
        (json!({"owner": {"name": "acme"}}), "writers"),
        (json!({"owner": {"name": "acme", "writers": []}}), "writers"),
        (json!({"owner": {"name": "acme", "writers": ["alice"]}}), "writers"),
        (json!({"owner": {"name": "acme cloud", "writers": ["user:a"]}}), "name"),
        (json!({"owner": {"name": "node-readiness-controller", "writers": ["user:a"]}}), "owner.name"),
        (json!({"owner": {"name": "acme", "writers": ["user:a"], "contacts": "x"}}), "contacts"),
        (json!({"owner": {"name": "acme", "writers": ["user:a"], "fence": "hard"}}), "fence"),
        (json!({"failurePolicy": "Open"}), "failurePolicy"),
        (json!({"owner": {"name": "acme", "writers": ["user:CN=a,O=b"]}}), "has a comma"),
        (json!({"tenants": [{"names": ["a/b"], "mode": "off"}]}), "fleet.enabled"),
        (fleet(json!({"names": ["blue"], "mode": "off"})), "tenants/0/names"),
        (fleet(json!({"selector": "a: b", "mode": false})), "tenants/0/selector"),
        (fleet(json!({"selector": "a in (b, c),!d,e!=f"})), "tenants[0].owner"),
        (fleet(json!({"mode": "warn"})), "tenants[0].names"),
        (fleet(json!({"selector": "a", "owner": {"writers": []}})), "tenants/0/owner/writers"),
        (fleet(json!({"selector": "a", "owner": {"runsAs": ["user:a,b"]}})), "has a comma"),
        (fleet(json!({"selector": "a", "owner": {"name": "node-readiness-controller"}})), "placeholder"),
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"tls": {"source": "secret", "secretName": "mine"}}), "tls.caBundle"),
        (json!({"profiles": [{"name": "w", "crd": "ws.example.com", "images": ["a|.*"]}]}), "images"),
    ] {
        render(4, &values).has_code(1).says(cause);
    }
}

#[test]
fn a_fleets_notes_go_by_the_secrets_that_it_selects() {
    let notes = |values: &str| {
        let mut helm = tool("helm4");
        helm.args(["install", "guard", "--dry-run=client", "-f", "-"]).arg(project(GUARD_CHART));
        Outcome::of_command(&mut helm, values).passes()
    };
    notes("fleet: {enabled: true}").says("kubectl label secret");
    notes(&std::fs::read_to_string(project("examples/kamaji/values.yaml")).unwrap())
        .says("fleet status '--kubeconfig-key=admin.svc' '--selector=kamaji.clastix.io/")
        .never_says("kubectl label secret");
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
    cluster
        .deploy(4, GUARD_CHART, "--set networkPolicy.enabled=true,priorityQuota=true")
        .passes()
        .never_says("PodSecurity");
    let guard = Guard::deployed(&cluster);
    cluster.given_record("", &[]);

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
    smoke(&cluster).passes().says("OwnerConflict");
    cluster.kubectl(ADMIN, "get crds", "").passes().never_says("readiness");

    cluster.helm_only(4, ADMIN, "uninstall node-readiness-guard -n c").passes();
    cluster.get(REGISTRATION).has_code(404);
    let hosted = include_str!("../../examples/hosted/guard.yaml");
    cluster.kubectl(ADMIN, "apply -n c -f -", hosted).passes().never_says("PodSecurity");
    let overlay = format!("apply -n c -k {} -o yaml", project("examples/gardener").display());
    cluster.kubectl(ADMIN, &overlay, "").passes().says("NRG_FAILURE_POLICY").never_says("runAsUser");
}

#[test]
fn one_command_declares_the_owner_and_the_smoke_script_passes_in_every_mode() {
    let cluster = Cluster::start();
    let declared = "--set owner.name=acme --set owner.writers={group:operators}";
    for (mode, objects) in [("audit", false), ("warn", true), ("deny", true)] {
        cluster.deploy(4, GUARD_CHART, &format!("{declared} --set mode={mode}")).passes();
        let guard = Guard::deployed(&cluster);
        let smoked = smoke(&cluster).passes().says(&format!("in {mode} mode"));
        assert_eq!(smoked.mentions("OwnerConflict"), objects);
        if mode == "deny" {
            cluster.given_record("team", &[]);
            until("the record", || cluster.get(CRD).mentions("group:operators"));
            assert!(guard.metric("failing") < 1.0, "{}", guard.process.log());
        }
    }
}
