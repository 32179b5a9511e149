//! Reviews as a real API server writes them, for objects of realistic size.

use serde_json::{Value, json};
use tokio::{io::BufReader, net::TcpListener, runtime::Runtime};

use crate::{
    harness::{
        ADMIN, Cluster, TENANT,
        objects::{Edit, IMAGE, MANAGED_BY, controller, crd},
        tls,
    },
    load::read_message,
    peers,
};

pub struct Reviews {
    pub deployment: String,
    /// It changes the owner label, and leaves the spec as it is.
    pub crd: String,
    /// The same, with another version's schema.
    pub crd_with_other_schema: String,
}

/// Gives a Deployment the container that an operator's usually has.
pub fn typical(deployment: Value, image: &str) -> Value {
    let probe = |path| json!({"httpGet": {"path": path, "port": 8081}, "initialDelaySeconds": 5});
    let variables = ["NODE_NAME", "LOG_LEVEL", "GOMEMLIMIT", "WATCH_NAMESPACE", "CLUSTER_NAME", "REGION"];
    let container = json!({
        "name": "manager", "image": image, "command": ["/manager"], "args": ["--leader-elect", "--metrics-bind-address=:8443"],
        "env": variables.map(|name| json!({"name": name, "value": "configured-elsewhere"})),
        "ports": [{"name": "metrics", "containerPort": 8443}],
        "livenessProbe": probe("/healthz"), "readinessProbe": probe("/readyz"),
        "resources": {"limits": {"cpu": "1", "memory": "256Mi"}, "requests": {"cpu": "50m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    deployment.with(
        &["spec", "template", "spec"],
        json!({"containers": [container], "tolerations": [{"operator": "Exists"}]}),
    )
}

/// With a schema about as large as node-readiness-controller's.
pub fn documented_crd(fields: usize) -> Value {
    let description =
        "Says what the controller does with nodes that match, and what happens when it is left out. "
            .repeat(2);
    let field = |number| {
        (format!("field{number}"), json!({"type": "string", "maxLength": 253, "description": description}))
    };
    let mut crd = crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = (0..fields).map(field).collect();
    crd
}

/// Leaves the cluster with the CRD, claimed by `acme`.
pub fn record(cluster: &Cluster) -> Reviews {
    cluster.given(&documented_crd(59));
    cluster.given_record("acme", &[]);
    let acceptor = tls::acceptor(cluster, &[]);
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let registration = peers::webhook(cluster, listener.local_addr().unwrap().port());
    cluster.given(&registration);
    cluster.await_registration();

    // It hangs up on each review, so the API server stores nothing.
    let next = async move || {
        read_message(&mut BufReader::new(acceptor.accept(listener.accept().await.unwrap().0).await.unwrap()))
            .await
            .unwrap()
    };
    let recorder = runtime.spawn(async move {
        Reviews { deployment: next().await, crd: next().await, crd_with_other_schema: next().await }
    });
    cluster.kubectl(TENANT, "apply -f -", typical(controller("b", "kustomize"), IMAGE)).waits();
    cluster.write_record(TENANT, "kustomize", &[]).waits();
    let other_version = json!({"spec": documented_crd(55)["spec"]}).labelled(MANAGED_BY, "kustomize");
    cluster.patch(TENANT, &crd(), &other_version).waits();
    cluster.delete(ADMIN, &registration).passes();
    cluster.await_registration();
    runtime.block_on(recorder).unwrap()
}
