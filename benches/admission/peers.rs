//! What the guard is measured against.

use serde_json::{Value, json};

use crate::harness::{ADMIN, Cluster, Process, free_ports, shell, tool, until};

pub const ADMISSION_POLICY: &str = include_str!("../../examples/admission-policy.yaml");

pub struct Opa {
    pub process: Process,
    pub port: u16,
}

impl Opa {
    pub fn start(cluster: &Cluster) -> Self {
        let port = free_ports();
        cluster.write("policy.rego", include_str!("policy.rego"));
        let words = format!(
            "run --server --addr 127.0.0.1:{port} --tls-cert-file tls.crt --tls-private-key-file tls.key \
             --log-level error --skip-version-check policy.rego"
        );
        let process =
            Process::start(&mut cluster.as_user(ADMIN, tool("opa"), &words), cluster.file("opa.log"));
        until("OPA", || cluster.agent.get(format!("https://127.0.0.1:{port}/health")).call().is_ok());
        Self { process, port }
    }
}

/// The usual registration of a general policy engine: every write of the kinds that it judges.
pub fn webhook(cluster: &Cluster, port: u16) -> Value {
    let rules = [("apps", "deployments"), ("", "pods"), ("apiextensions.k8s.io", "customresourcedefinitions")].map(|(group, resource)| {
        json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]})
    });
    let bundle = shell(&cluster.file(""), "openssl base64 -A -in ca.crt").passes().out;
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "peer"},
        "webhooks": [{
            "name": "peer.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": rules,
            "clientConfig": {"url": format!("https://127.0.0.1:{port}/"), "caBundle": bundle},
        }],
    })
}
