//! The probe: a dry run that the guard sends through the API server, to learn whether it can be reached.

use serde_json::{Value, json};

/// Only an Event with this label reaches the guard.
pub const LABEL: &str = "node-readiness-guard/probe";
/// The guard's answer is a warning, as a denial would count in the API server's metrics.
pub const ANSWER: &str = "node-readiness-guard is reachable";

pub fn event() -> Value {
    json!({
        "metadata": {"generateName": "node-readiness-guard-probe-", "labels": {LABEL: "true"}},
        "involvedObject": {"apiVersion": "v1", "kind": "Namespace", "name": "default"},
        "reason": "Probe",
    })
}
