//! A stand-in for node-readiness-controller with no leader election, which makes its writes in its order.

use serde_json::json;

use crate::harness::{Cluster, Outcome, objects::TAINT};

const STATUS: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules/network/status";

pub struct StandIn {
    pub user: &'static str,
    pub wants_taint: bool,
}

impl StandIn {
    /// The rule reconciler runs at the start and for a new rule. It patches every Node before it writes the status.
    pub fn reconcile_rule(&self, cluster: &Cluster, nodes: &[String]) -> Vec<Outcome> {
        let written = nodes.iter().filter_map(|node| self.set_taint(cluster, node)).collect();
        self.write_status(cluster);
        written
    }

    /// The node reconciler writes the status after each Node, whatever came of the taint write.
    pub fn reconcile_node(&self, cluster: &Cluster, node: &str) -> Option<Outcome> {
        let written = self.set_taint(cluster, node);
        self.write_status(cluster);
        written
    }

    /// Reads the Node, and if its taints are wrong, merge-patches them under an optimistic lock.
    fn set_taint(&self, cluster: &Cluster, node: &str) -> Option<Outcome> {
        let path = format!("/api/v1/nodes/{node}");
        let mut stored = cluster.call(self.user, "GET", &path, None).passes().json();
        let mut taints = stored["spec"]["taints"].take().as_array().cloned().unwrap_or_default();
        (taints.iter().any(|each| each["key"] == TAINT) != self.wants_taint).then(|| {
            taints.retain(|each| each["key"] != TAINT);
            taints.extend(self.wants_taint.then(|| json!({"key": TAINT, "effect": "NoSchedule"})));
            let lock = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
            cluster.call(
                self.user,
                "PATCH",
                &path,
                Some(&json!({"metadata": lock, "spec": {"taints": taints}})),
            )
        })
    }

    fn write_status(&self, cluster: &Cluster) {
        let status = json!({"status": {"evaluated": jiff::Timestamp::now().to_string()}});
        cluster.call(self.user, "PATCH", STATUS, Some(&status));
    }
}
