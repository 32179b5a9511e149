//! Why a guard that runs in the cluster does not answer, as far as its Deployment and its Pods show that.

use serde::Deserialize;
use serde_json::Value;

use super::{SelectingWorkload, service_selector};
use crate::{
    k8s::{
        client::{Api, ApiError, Collection},
        object::{Kind, Meta, ObjectRef},
    },
    text::clipped,
};

/// A sentence with the cause. `None` if the caller may not read what would show it.
pub async fn cause(api: &Api, namespace: &str, service: &str) -> Result<Option<String>, ApiError> {
    match read_cause(api, namespace, service).await {
        Err(error) if error.is_forbidden() => Ok(None),
        cause => cause,
    }
}

async fn read_cause(api: &Api, namespace: &str, name: &str) -> Result<Option<String>, ApiError> {
    let object = ObjectRef::namespaced(Kind::Service, namespace, name);
    let Some(service) = api.get::<Value>(&object).await? else {
        return Ok(Some(format!("Its {object} does not exist, so install the guard again.")));
    };
    // Someone else keeps the endpoints of a Service with no selector.
    let Some(selector) = service_selector(&service) else { return Ok(None) };

    let is_behind_it = |kind, workload: &Value| {
        SelectingWorkload::new(kind, workload)
            .is_ok_and(|it| it.is_selected_by(&selector) && !it.workload.meta.is_terminating())
    };
    let list = async |kind| {
        api.list(&Collection::of(kind, namespace), |each| Some(each).filter(|it| is_behind_it(kind, it)))
            .await
    };
    let Some(deployment) = list(Kind::Deployment).await?.pop() else {
        return Ok(Some(format!("There is no Deployment behind its {object}, so install the guard again.")));
    };
    let name = name_of(Kind::Deployment, &deployment);
    if deployment["spec"]["replicas"] == 0 {
        return Ok(Some(format!("Its {name} has no replicas, so scale that up.")));
    }
    Ok(Some(from_pods(&name, &deployment, &list(Kind::Pod).await?)))
}

fn name_of(kind: Kind, object: &Value) -> ObjectRef {
    Meta::deserialize(&object["metadata"]).unwrap_or_default().to_ref(kind)
}

fn condition<'a>(object: &'a Value, name: &str, status: &str) -> Option<&'a Value> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    conditions.find(|each| each["type"] == name && each["status"] == status)
}

/// The `reason` and `message` of a condition or of a container's state, as the end of a sentence.
fn why(state: Option<&Value>) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|field| state?[field].as_str());
    parts.map(|part| [": ", &clipped(part.trim_end_matches('.'))].concat()).collect()
}

fn from_pods(name: &ObjectRef, deployment: &Value, pods: &[Value]) -> String {
    if pods.iter().any(|pod| condition(pod, "Ready", "True").is_some()) {
        return "It has a ready Pod, so look at the network from the API server, and at the certificate."
            .to_owned();
    }
    let Some(pod) = pods.iter().find(|pod| pod["status"]["phase"] == "Pending").or(pods.first()) else {
        return format!("Its {name} has no Pods{}.", why(condition(deployment, "ReplicaFailure", "True")));
    };
    let mut containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    let waiting = containers.find_map(|container| container["state"].get("waiting"));
    let state = if pod["status"]["phase"] == "Pending" { "pending" } else { "not ready" };
    let cause = why(condition(pod, "PodScheduled", "False").or(waiting));
    format!("Its {} is {state}{cause}.", name_of(Kind::Pod, pod))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_quotes_what_keeps_a_pod_from_being_ready() {
        let name = ObjectRef::namespaced(Kind::Deployment, "g", "guard");
        let quota = json!({"status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "quota"}]}});
        assert_eq!(from_pods(&name, &quota, &[]), "Its Deployment g/guard has no Pods: quota.");

        let pod = |status| json!({"metadata": {"name": "one", "namespace": "g"}, "status": status});
        let waiting = |reason| json!([{"state": {"waiting": {"reason": reason}}}]);
        for (status, expected) in [
            (
                json!({"phase": "Pending", "containerStatuses": waiting("ErrImagePull")}),
                "is pending: ErrImagePull.",
            ),
            (
                json!({"phase": "Running", "containerStatuses": waiting("CrashLoopBackOff")}),
                "Its Pod g/one is not ready: CrashLoopBackOff.",
            ),
            (json!({"conditions": [{"type": "Ready", "status": "True"}]}), "at the certificate."),
        ] {
            let cause = from_pods(&name, &quota, &[pod(status)]);
            assert!(cause.ends_with(expected), "{cause}");
        }
    }
}
