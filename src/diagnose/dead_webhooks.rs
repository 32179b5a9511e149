//! Fail-closed webhooks on the guarded API group that have nothing behind them.
//!
//! A half-applied install leaves one, and then no one can write the operator's objects.

use kube::{api::GetParams, core::Request};
use serde_json::Value;

use super::Survey;
use crate::client::ApiError;
use crate::policy::{Finding, Profile};

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub async fn find(survey: &mut Survey<'_>, profile: &Profile) -> Result<Vec<Finding>, ApiError> {
    let (plural, group) = profile.crd.split_once('.').unwrap_or_default();
    let covers = |rule: &Value| {
        each(&rule["apiGroups"]).any(|name| name == group)
            || (each(&rule["apiGroups"]).any(|name| name == "*")
                && each(&rule["resources"]).any(|name| name == "*" || name == "*/*" || name == plural))
    };
    let mut findings = Vec::new();
    for resource in ["validatingwebhookconfigurations", "mutatingwebhookconfigurations"] {
        let collection = Request::new(format!("/apis/admissionregistration.k8s.io/v1/{resource}"));
        let listed = survey.api.list(&collection, None, Some::<Value>).await;
        for configuration in survey.permitted(resource, listed)?.unwrap_or_default().0 {
            for webhook in each(&configuration["webhooks"]) {
                let service = &webhook["clientConfig"]["service"];
                let (Some(namespace), Some(name)) = (service["namespace"].as_str(), service["name"].as_str())
                else {
                    continue;
                };
                if webhook["failurePolicy"] == "Ignore" || !each(&webhook["rules"]).any(covers) {
                    continue;
                }
                let backed = has_backend(survey, namespace, name).await;
                if survey.permitted(&format!("the endpoints of Service {namespace}/{name}"), backed)?
                    == Some(false)
                {
                    let configuration = configuration["metadata"]["name"].as_str().unwrap_or_default();
                    let message = format!(
                        "{resource}/{configuration} blocks writes to {group}: its Service {namespace}/{name} has no \
                         endpoints. If a refused install left it behind, delete that one object."
                    );
                    findings.push(Finding::error("DeadWebhook", &message));
                }
            }
        }
    }
    findings.dedup();
    Ok(findings)
}

async fn has_backend(survey: &Survey<'_>, namespace: &str, name: &str) -> Result<bool, ApiError> {
    let get = async |resource| {
        let call = Request::new(format!("/api/v1/namespaces/{namespace}/{resource}"))
            .get(name, &GetParams::default())?;
        survey.api.find::<Value>(call).await
    };
    let Some(service) = get("services").await? else { return Ok(false) };
    let is_ready = |slice: Value| {
        let is_ours = slice["metadata"]["labels"]["kubernetes.io/service-name"] == name;
        (is_ours && each(&slice["endpoints"]).any(|endpoint| endpoint["conditions"]["ready"] != false))
            .then_some(())
    };
    let slices = Request::new(format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"));
    if service["spec"]["type"] == "ExternalName"
        || !survey.api.list(&slices, None, is_ready).await?.0.is_empty()
    {
        return Ok(true);
    }
    let endpoints = get("endpoints").await?.unwrap_or_default();
    Ok(each(&endpoints["subsets"]).any(|subset| each(&subset["addresses"]).next().is_some()))
}
