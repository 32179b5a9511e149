//! The share of an unrelated request that the API server spends on the guard's registration, by its own metrics.

use serde_json::json;

use crate::{
    harness::{
        ADMIN, Cluster, Guard, Outcome, TENANT,
        objects::{Edit, binding, installation, lease, node, path, pod, role, unrelated},
        until,
    },
    recording::typical,
};

type Work<'a> = &'a dyn Fn(usize) -> Outcome;

const REQUESTS: usize = 1500;

/// Seconds so far in validating webhooks and policies, and in whole requests.
fn seconds(cluster: &Cluster, resource: &str) -> [f64; 2] {
    let page = cluster.get("/metrics").out;
    let sum = |series: &str, wanted: &dyn Fn(&str) -> bool| {
        let lines = page.lines().filter(|line| line.starts_with(series) && wanted(line));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let is_write = |line: &str| {
        ["POST", "PATCH", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    [
        sum("apiserver_admission_controller_admission_duration_seconds_sum", &|line| {
            line.contains("name=\"ValidatingAdmission")
        }),
        sum("apiserver_request_duration_seconds_sum", &|line| {
            line.contains(&format!("resource=\"{resource}\"")) && is_write(line)
        }),
    ]
}

pub fn measure(cluster: &Cluster) {
    let kinds =
        "validatingwebhookconfigurations,validatingadmissionpolicybindings,validatingadmissionpolicies";
    cluster.kubectl(ADMIN, &format!("delete --all {kinds}"), "").passes();
    let owner = json!({"name": "acme", "writers": ["group:operators"],  "runsAs": ["user:system:serviceaccount:a:nrc"]});
    let releases = installation("a", "nrc")
        .into_iter()
        .skip(1)
        .map(|object| object.with(&["metadata", "annotations", "meta.helm.sh/release-name"], "nrc"));
    releases.for_each(|object| cluster.given(&object));
    let _guard = Guard::keeping(cluster, &json!({"owner": owner}), "");
    // The API server loads the admission policy last.
    let settings =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "nrc", "namespace": "a"}});
    cluster.given(&settings.clone().with(&["metadata", "annotations", "meta.helm.sh/release-name"], "nrc"));
    until("the policy", || !cluster.call(TENANT, "DELETE", &(path(&settings) + "?dryRun=All"), None).ok);

    let web = |number| typical(unrelated("b", &format!("shop-{number}")), "nginx");
    let replica = |number| pod(&web(number)).labelled("pod-template-hash", "5d8f7");
    let heartbeat = || lease("kube-node-lease", 0).named("kubelet");
    cluster.given(&heartbeat());
    let plain = |kind, namespace| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "shop", "namespace": namespace}});
    let rewrite = |kind, namespace, number: usize| {
        let field = if kind == "Secret" { "stringData" } else { "data" };
        cluster.patch(TENANT, &plain(kind, namespace), &json!({field: {"key": number.to_string()}}))
    };
    for namespace in ["a", "b"] {
        cluster.given(&plain("Secret", namespace));
        cluster.given(&plain("ConfigMap", namespace));
    }
    let worker = node("worker", false, true);
    let election = || lease("a", 0).named("shop");
    cluster.given(&worker);
    cluster.given(&election());
    let rights = binding("b", &role("b", "shop"), "b", "shop");
    let service = plain("Service", "b");
    let listening = |port: usize| json!({"spec": {"ports": [{"port": port + 1}]}});
    cluster.given(&service.clone().with(&["spec"], listening(0)["spec"].take()));
    cluster.given(&rights);
    let works: [(&str, &str, Work<'_>); 13] = [
        ("A ReplicaSet's Pod", "pods", &|number| cluster.create(TENANT, &replica(number))),
        ("Its deletion", "pods", &|number| cluster.delete(TENANT, &replica(number))),
        ("Unrelated Service update", "services", &|number| {
            cluster.patch(TENANT, &service, &listening(number))
        }),
        ("A node Lease", "leases", &|_| cluster.patch(TENANT, &heartbeat(), &heartbeat())),
        ("Unrelated Deployment create", "deployments", &|number| cluster.create(TENANT, &web(number))),
        ("Unrelated Deployment update", "deployments", &|number| {
            cluster.patch(TENANT, &web(number), &typical(json!({}), "nginx:2"))
        }),
        ("Node update", "nodes", &|number| {
            cluster.patch(TENANT, &worker, &json!({}).labelled("round", &number.to_string()))
        }),
        ("Unrelated Secret update", "secrets", &|number| rewrite("Secret", "b", number)),
        ("Unrelated ConfigMap update", "configmaps", &|number| rewrite("ConfigMap", "b", number)),
        ("Secret update beside the controller", "secrets", &|number| rewrite("Secret", "a", number)),
        ("ConfigMap update beside the controller", "configmaps", &|number| rewrite("ConfigMap", "a", number)),
        ("Another Lease beside the controller", "leases", &|_| {
            cluster.patch(TENANT, &election(), &election())
        }),
        ("Unrelated RoleBinding update", "rolebindings", &|number| {
            cluster.patch(TENANT, &rights, &binding("b", &role("b", "shop"), "b", &format!("shop-{number}")))
        }),
    ];
    println!("\n| Request | Share spent on the registration |\n|---|---|");
    for (name, resource, work) in works {
        let before = seconds(cluster, resource);
        (0..REQUESTS).for_each(|number| drop(work(number).passes()));
        let after = seconds(cluster, resource);
        println!("| {name} | {:.1} % |", 100.0 * (after[0] - before[0]) / (after[1] - before[1]));
    }
}
