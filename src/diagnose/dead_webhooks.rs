//! Fail-closed webhooks on the guarded API group that have nothing behind them.
//!
//! A half-applied install leaves one, and then no one can write the operator's objects.

use k8s_openapi::api::{
    admissionregistration::v1::{RuleWithOperations, ServiceReference, ValidatingWebhookConfiguration},
    core::v1::{Endpoints, Service},
    discovery::v1::EndpointSlice,
};
use serde_json::Value;

use super::{Code, Finding, Survey};
use crate::{
    client::{Api, ApiError, Collection},
    object::{Kind, ObjectRef},
    policy::Profile,
};

pub async fn find(survey: &mut Survey<'_>, profile: &Profile) -> Result<Vec<Finding>, ApiError> {
    let (plural, group) = profile.resource();
    let covers = |rule: &RuleWithOperations| {
        let has = |list: &Option<Vec<String>>, names: &[&str]| {
            list.iter().flatten().any(|name| names.contains(&&**name))
        };
        has(&rule.api_groups, &[group])
            || (has(&rule.api_groups, &["*"]) && has(&rule.resources, &["*", "*/*", plural]))
    };
    // A mutating configuration has every field that matters here.
    let read = |mut value: Value| {
        value["kind"] = Kind::ValidatingWebhookConfiguration.name().into();
        serde_json::from_value::<ValidatingWebhookConfiguration>(value).ok()
    };
    let mut findings = Vec::new();
    for kind in Kind::WEBHOOKS {
        let listed = survey.api.list(&Collection::of(kind, ""), read).await;
        for configuration in survey.permitted(kind.plural(), listed)?.unwrap_or_default() {
            for webhook in configuration.webhooks.into_iter().flatten() {
                let blocks = webhook.failure_policy.as_deref() != Some("Ignore")
                    && webhook.rules.iter().flatten().any(covers);
                let Some(ServiceReference { namespace, name, .. }) =
                    webhook.client_config.service.filter(|_| blocks)
                else {
                    continue;
                };
                let backed = has_backend(survey.api, &namespace, &name).await;
                if survey.permitted(format!("the endpoints of Service {namespace}/{name}"), backed)?
                    == Some(false)
                {
                    let message = format!(
                        "{}/{} blocks writes to {group}: its Service {namespace}/{name} has no \
                         endpoints. If a refused install left it behind, delete that one object.",
                        kind.plural(),
                        configuration.metadata.name.as_deref().unwrap_or_default(),
                    );
                    findings.push(Finding::new(Code::DeadWebhook, &message));
                }
            }
        }
    }
    findings.dedup();
    Ok(findings)
}

async fn has_backend(api: &Api, namespace: &str, name: &str) -> Result<bool, ApiError> {
    let named = |kind| ObjectRef { kind, namespace: namespace.to_owned(), name: name.to_owned() };
    let Some(service) = api.get::<Service>(&named(Kind::Service)).await? else { return Ok(false) };
    let slices = Collection::of(Kind::EndpointSlice, namespace)
        .labelled(&format!("kubernetes.io/service-name={name}"));
    let ready = |slice: EndpointSlice| {
        slice
            .endpoints
            .into_iter()
            .find(|each| each.conditions.as_ref().and_then(|it| it.ready) != Some(false))
    };
    if service.spec.and_then(|spec| spec.type_).as_deref() == Some("ExternalName")
        || !api.list(&slices, ready).await?.is_empty()
    {
        return Ok(true);
    }
    let subsets = api.get::<Endpoints>(&named(Kind::Endpoints)).await?.and_then(|each| each.subsets);
    Ok(subsets.into_iter().flatten().any(|subset| subset.addresses.is_some_and(|list| !list.is_empty())))
}
