//! `status`

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::harness::{
    ADMIN, Cluster, Guard, PROVIDER, free_ports,
    objects::{Edit, bootstrapped, controller, crd, lease, network_rule, node, pod},
    until,
};

#[test]
fn status_reports_each_kind_of_trouble() {
    let cluster = Cluster::start();
    let status = || cluster.cli(PROVIDER, "status", "");
    status().has_code(0).says("(not installed)").says("Unclaimed").says("it is not registered\n");
    cluster.cli(PROVIDER, "status --strict", "").has_code(1);
    cluster.given_record("acme", &[("contact", "desk\u{1b}[2J"), ("writers", "junk")]);
    let _warning = Guard::start(&cluster, "--mode warn");
    status().says("warn mode");
    let mut guard = Guard::start(&cluster, "");

    cluster.given(&controller("a", "acme").with(&["spec", "template", "spec", "serviceAccountName"], "nrc"));
    cluster.given(&lease("a", 0));
    cluster
        .kubectl(ADMIN, "create clusterrole taints --verb list --resource nodes,nodereadinessrules", "")
        .passes();
    cluster
        .kubectl(ADMIN, "create clusterrolebinding taints --clusterrole taints --serviceaccount a:nrc", "")
        .passes();
    status()
        .has_code(0)
        .says(" enforcing\n")
        .says("MissingOwnerLabel: ClusterRole taints")
        .says("junk")
        .never_says("\u{1b}");

    let mirror = json!({"kubernetes.io/config.mirror": "hash"});
    cluster.given(
        &pod(&controller("kube-system", ""))
            .with(&["metadata", "annotations"], mirror)
            .with(&["spec", "nodeName"], "n"),
    );
    cluster.given(&lease("kube-system", 0));
    cluster.given(&controller("a", "kustomize").named("stray"));
    cluster.given(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "left"},
        "webhooks": [{
            "name": "rules.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "b", "name": "hook"}},
            "rules": [{"apiGroups": ["readiness.node.x-k8s.io"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}],
        }],
    }));
    cluster.kubectl(ADMIN, "create service clusterip hook -n b --tcp 443", "").passes();
    guard.process.kill();
    let report = cluster.cli(PROVIDER, "status -o json", "").has_code(1).json();
    let errors =
        report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
    assert_eq!(
        errors.map(|finding| &finding["code"]).collect::<Vec<_>>(),
        [
            "NotAnswering",
            "ForeignInstallation",
            "ForeignInstallation",
            "MultipleLeaders",
            "DeadWebhook",
            "SelectorOverlap"
        ]
    );
    let profile = &report["profiles"][0];
    assert_eq!(
        [&profile["enforcement"], &profile["pods"][0]["origin"], &profile["record"]["owner"]],
        ["unreachable", "static", "acme"]
    );
    assert_eq!(
        profile["installations"][1],
        json!({"kind": "Deployment", "name": "stray", "namespace": "a", "managedBy": "kustomize", "instance": null, "standing": "foreign"})
    );

    cluster.given(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}],
        "metadata": {"name": "hook-1", "namespace": "b", "labels": {"kubernetes.io/service-name": "hook"}},
    }));
    status().has_code(1).says("MultipleLeaders").never_says("DeadWebhook");
}

#[test]
fn forbidden_is_never_none_and_logins_work_as_in_kubectl() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    cluster.given(&controller("default", "acme"));
    cluster
        .cli("viewer", "status", "")
        .has_code(2)
        .says("unknown: forbidden")
        .never_says("unclaimed")
        .never_says("none");
    for words in [
        "create clusterrole crds --verb get --resource customresourcedefinitions",
        "create clusterrolebinding crds --clusterrole crds --user viewer",
        "create role deployments --verb list --resource deployments",
        "create rolebinding deployments --role deployments --user viewer",
    ] {
        cluster.kubectl(ADMIN, words, "").passes();
    }
    let partial = cluster.cli("viewer", "status", "").has_code(0).says("acme").says("Deployment default/nrc");
    partial.says("could not see all deployments").says("Leaders: unknown");
    cluster.cli("viewer", "claim acme --contact x", "").has_code(2).says("forbidden to list");

    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": cluster.token(PROVIDER)}});
    cluster.write("login", format!("#!/bin/sh\necho '{credential}'\n"));
    fs::set_permissions(cluster.file("login"), fs::Permissions::from_mode(0o700)).unwrap();
    let exec = json!({"exec": {"apiVersion": version, "command": cluster.file("login"), "interactiveMode": "Never"}});
    cluster.write_kubeconfig("plugin", &cluster.url(), &exec);
    cluster
        .cli("viewer", "status --kubeconfig plugin.kubeconfig --context local", "")
        .passes()
        .never_says("forbidden");
    cluster.cli("viewer", "status --context elsewhere", "").has_code(2).says("elsewhere");

    let nowhere = format!("https://127.0.0.1:{}", free_ports());
    cluster.write_kubeconfig("lost", &nowhere, &json!({}));
    cluster.cli("lost", "status", "").has_code(2).says(&nowhere).says("refused");
}

#[test]
fn status_says_why_nothing_is_enforced_and_that_nobody_leads() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let cause =
        |user| cluster.cli(user, "status -o json", "").json()["profiles"][0]["enforcementCause"].take();
    let guard = Guard::start(&cluster, "--mode audit");
    assert_eq!([cause(PROVIDER), cause(ADMIN)], ["auditMode", "exempt"]);
    cluster.cli(PROVIDER, "status", "").has_code(0).says("NobodyLeads");
    drop(guard);
    cluster.cli(PROVIDER, "status", "").has_code(1).says("not answering");
}

#[test]
fn a_copy_under_any_kind_of_workload_is_a_duplicate_and_the_owners_own_pods_are_not() {
    let cluster = Cluster::start();
    let _manager = cluster.start_controller_manager();
    cluster.given_record("acme", &[]);
    cluster.given(&controller("a", "acme"));
    let set = controller("b", "kustomize").with(&["kind"], "ReplicaSet");
    let mut job = controller("c", "").with(&["kind"], "Job").with(&["apiVersion"], "batch/v1");
    job["spec"]["selector"].take();
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    for copy in [&set, &job] {
        cluster
            .cli(PROVIDER, "check -f -", copy)
            .has_code(1)
            .says("ForeignInstallation")
            .says("only the fence");
        cluster.given(copy);
    }
    until("the Pods", || cluster.get("/api/v1/pods").json()["items"].as_array().unwrap().len() == 2);
    let status = cluster.cli(PROVIDER, "status", "").has_code(1).says("ReplicaSet b/nrc is a duplicate");
    status.says("Job c/nrc is a duplicate").says("2 errors");
}

#[test]
fn status_names_the_nodes_that_were_tainted_after_their_bootstrap() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let rule = cluster.create(ADMIN, &network_rule("bootstrap-only")).passes().json();
    cluster.given(&node("starting", true, false));
    for (name, is_tainted) in [("working", false), ("stranded", true)] {
        cluster.given(&bootstrapped(node(name, is_tainted, true), &rule));
    }
    let status =
        cluster.cli(PROVIDER, "status", "").has_code(1).says("StrandedTaint: Node stranded").says("1 error");
    let (_, command) = status.out.split_once("`kubectl ").unwrap();
    cluster.kubectl(PROVIDER, command.split('`').next().unwrap(), "").passes();
    cluster.cli(PROVIDER, "status", "").passes();
}

#[test]
fn status_gets_the_guards_report_as_data() {
    let cluster = Cluster::start();
    cluster.given_record("acme", &[]);
    let guard = Guard::replica(&cluster, "--mode deny --namespace absent");
    guard.register(&cluster, "");
    let probe =
        crd().with(&["metadata", "annotations"], json!({"node-readiness-guard/writers": "status-probe"}));
    let asking = probe.clone().with(&["metadata", "annotations", "node-readiness-guard/report"], "true");
    let causes =
        cluster.dry_run(PROVIDER, &asking).denied("InvalidRecord").json()["details"]["causes"].take();
    assert_eq!([&causes[0]["message"], &causes[1]["reason"]], ["deny", "GuardTrouble"]);
    cluster.cli(PROVIDER, "status", "").has_code(1).says("GuardTrouble");
}
