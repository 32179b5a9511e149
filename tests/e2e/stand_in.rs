//! A stand-in for node-readiness-controller with no leader election, which makes its writes in its order.

use serde_json::json;

use crate::harness::{Cluster, Outcome};

pub const RULE: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules/network";
pub const TAINT: &str = "readiness.k8s.io/network";

pub struct StandIn {
    pub user: &'static str,
    pub wants_taint: bool,
}

impl StandIn {
    /// Reads the Node, merge-patches its taints under an optimistic lock if they are wrong, and then
    /// patches the rule's status whatever came of that. Returns the outcome of the taint write.
    pub fn evaluate(&self, cluster: &Cluster, node: &str) -> Option<Outcome> {
        let path = format!("/api/v1/nodes/{node}");
        let mut stored = cluster.call(self.user, "GET", &path, None).passes().json();
        let mut taints = stored["spec"]["taints"].take().as_array().cloned().unwrap_or_default();
        let written = (taints.iter().any(|each| each["key"] == TAINT) != self.wants_taint).then(|| {
            taints.retain(|each| each["key"] != TAINT);
            taints.extend(self.wants_taint.then(|| json!({"key": TAINT, "effect": "NoSchedule"})));
            let lock = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
            cluster.call(
                self.user,
                "PATCH",
                &path,
                Some(&json!({"metadata": lock, "spec": {"taints": taints}})),
            )
        });
        let status = json!({"status": {"nodeName": node, "evaluated": jiff::Timestamp::now().to_string()}});
        cluster.call(self.user, "PATCH", &format!("{RULE}/status"), Some(&status));
        written
    }
}
