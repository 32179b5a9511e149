//! Enrolling tenants, and what a fleet says of them.

use serde_json::{Value, json};

use super::{ADMIN, Cluster, Guard, until};

pub fn tenant_secret(name: &str, kubeconfig: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "a", "labels": {"node-readiness-guard/tenant": "true"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}})
}

impl Cluster {
    /// With everything inline, as platforms store it.
    pub fn inline_kubeconfig(&self, user: &str) -> String {
        self.kubectl(user, "config view --flatten --raw -o json", "").passes().out
    }

    pub fn name_mode(&self, tenant: &str, mode: Option<&str>) {
        let change = json!({"metadata": {"annotations": {"node-readiness-guard/mode": mode}}});
        self.patch(ADMIN, &tenant_secret(tenant, ""), &change).passes();
    }
}

impl Guard {
    /// Returns the cause.
    #[track_caller]
    pub fn await_state(&self, tenant: &str, state: &str) -> String {
        let mut found = None;
        until(&format!("{tenant} to be {state}"), || {
            let all = self.ops("/tenants").json();
            found = all
                .as_array()
                .unwrap()
                .iter()
                .find(|each| each["name"] == format!("a/{tenant}") && each["state"] == state)
                .cloned();
            found.is_some()
        });
        found.unwrap()["cause"].as_str().unwrap_or_default().to_owned()
    }
}
