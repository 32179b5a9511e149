//! Fail-closed webhooks on the guarded API group that have nothing behind them.
//!
//! A half-applied install leaves one, and then no one can write the operator's objects.

use k8s_openapi::api::{
    admissionregistration::v1::{RuleWithOperations, ServiceReference, ValidatingWebhookConfiguration},
    core::v1::{Endpoints, Service},
    discovery::v1::EndpointSlice,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Code, Finding, Survey};
use crate::{
    config::Record,
    k8s::{
        client::{Api, ApiError, Collection},
        object::{Kind, Meta, ObjectRef},
    },
    rules::{
        Provenance,
        inventory::{Candidate, Inventory},
    },
    webhook::registration::WEBHOOK_SUFFIX,
};

pub async fn find(survey: &mut Survey<'_>, inventory: &Inventory) -> Result<Vec<Finding>, ApiError> {
    let (plural, group) = inventory.profile.resource();
    let covers = |rule: &RuleWithOperations| {
        let has = |list: &Option<Vec<String>>, names: &[&str]| {
            list.iter().flatten().any(|name| names.contains(&&**name))
        };
        has(&rule.api_groups, &[group])
            || (has(&rule.api_groups, &["*"]) && has(&rule.resources, &["*", "*/*", plural]))
    };
    // A mutating configuration is read as a validating one. It has every field that matters here.
    let read = |mut value: Value| {
        value["kind"] = Kind::ValidatingWebhookConfiguration.name().into();
        let metadata = Meta::deserialize(&value["metadata"]).ok()?;
        Some((metadata, serde_json::from_value::<ValidatingWebhookConfiguration>(value).ok()?))
    };
    let mut findings = Vec::new();
    for kind in Kind::WEBHOOKS {
        let listed = survey.api.list(&Collection::of(kind, ""), read).await;
        for (metadata, configuration) in survey.permitted(kind.plural(), listed)?.unwrap_or_default() {
            for webhook in configuration.webhooks.into_iter().flatten() {
                // The guard's own webhooks hold up only strangers, and `enforcement` says why it is down.
                let blocks = webhook.failure_policy.as_deref() != Some("Ignore")
                    && !webhook.name.ends_with(WEBHOOK_SUFFIX)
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
                        "{}/{} blocks writes to {group}: its Service {namespace}/{name} has no endpoints. {}",
                        kind.plural(),
                        metadata.name,
                        advice(inventory, &metadata, &namespace),
                    );
                    findings.push(Finding::new(Code::DeadWebhook, &message));
                }
            }
        }
    }
    findings.dedup();
    Ok(findings)
}

/// What to do about a dead webhook. `namespace` is that of its Service.
fn advice(inventory: &Inventory, configuration: &Meta, namespace: &str) -> &'static str {
    let Inventory { profile, record, controllers, .. } = inventory;
    // Whether it is the owner's does not depend on whether it is protected.
    let record_with_protect = Record { protects: true, ..Record::clone(record) };
    let with_protect = Inventory::of_controllers(profile, &record_with_protect, controllers.clone());
    let candidate = Candidate::plain(Kind::ValidatingWebhookConfiguration, configuration);
    let is_owners = Provenance::of(profile, configuration).is_owners(record)
        || !with_protect.grounds(candidate).is_empty();
    let is_at_home = record.namespaces().contains(namespace)
        || controllers.iter().any(|each| each.workload.namespace == namespace && !record.is_foreign(each));

    if is_owners && is_at_home {
        "It is the owner's, so bring back that Service and the Pods behind it."
    } else if is_owners {
        "It is the owner's, but points at a namespace that has none of its controllers. Apply the owner's files again."
    } else if is_at_home {
        "If the owner's controller serves a webhook, bring back that Service and the Pods behind it. \
         If not, a refused install left it behind."
    } else {
        "If a refused install left it behind, delete that one object."
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Scene, crd, deployment, meta};

    #[test]
    fn a_webhook_that_may_be_the_owners_is_never_to_be_deleted() {
        let mut upstreams = deployment("a", "acme");
        upstreams["metadata"]["name"] = json!("nrr-controller-manager");
        let scene =
            Scene::new(&crd("acme", &[("runs-as", "user:system:serviceaccount:b:nrc")])).running(&upstreams);
        for (name, label, namespace, is_deleted) in [
            ("other", "", "a", false),
            ("other", "", "b", false),
            ("other", "acme", "c", false),
            ("nrr-validating-webhook-configuration", "", "c", false),
            ("other", "", "c", true),
        ] {
            let webhook =
                meta(&json!({"metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": label}}}));
            let advice = advice(scene.facts().inventory, &webhook, namespace);
            assert_eq!(advice.contains("delete"), is_deleted, "{name} {label} {namespace}");
        }
    }
}
