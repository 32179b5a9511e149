//! The ValidatingWebhookConfiguration: which requests reach the guard, and which wait for it.

use serde_json::{Value, json};

use super::conditions;
use crate::{
    object::Kind,
    policy::{Exemptions, Mode, Profile, rules::protected},
};

pub const DEFAULT_NAME: &str = "node-readiness-guard";
/// Ends the name of each webhook, which the API server quotes when it cannot call one.
pub const WEBHOOK_SUFFIX: &str = ".node-readiness-guard.internal";
pub const PATH: &str = "/validate";

#[derive(Clone)]
pub enum Endpoint {
    Url(String),
    Service { namespace: String, name: String },
}

pub struct Registration<'a> {
    pub name: &'a str,
    pub endpoint: Endpoint,
    /// PEM. Without it, the guard or cert-manager fills the field in.
    pub ca_bundle: Option<k8s_openapi::ByteString>,
    pub mode: Mode,
    pub profiles: &'a [Profile],
    pub exemptions: &'a Exemptions,
}

/// What happens to a request while the guard cannot answer.
#[derive(Clone, Copy, PartialEq)]
enum Outage {
    Waits,
    Passes,
}

impl Registration<'_> {
    pub fn render(&self) -> Value {
        const CRD: &[Kind] = &[Kind::CustomResourceDefinition];
        use Outage::{Passes, Waits};
        let profiles = self.profiles;
        let mut webhooks = vec![
            self.webhook(
                "ownership",
                Waits,
                CRD,
                &["CREATE", "UPDATE", "DELETE"],
                &conditions::ownership(profiles),
            ),
            self.webhook(
                "installations",
                Waits,
                &Kind::APPS,
                &["CREATE", "UPDATE"],
                &conditions::installations(profiles),
            ),
            self.webhook("crd-updates", Passes, CRD, &["UPDATE"], &conditions::crd_updates(profiles)),
            self.webhook(
                "controller-updates",
                Passes,
                &Kind::APPS,
                &["UPDATE"],
                &conditions::controller_updates(profiles),
            ),
            self.webhook(
                "pods",
                Passes,
                &[Kind::Pod],
                &["CREATE", "UPDATE"],
                &conditions::bare_pods(profiles),
            ),
        ];
        let condition = conditions::protected_objects(profiles);
        let mut protection =
            self.webhook("protected", Passes, &protected::KINDS, &["UPDATE", "DELETE"], &condition);
        let names: Vec<_> = profiles.iter().map(|profile| &profile.name).collect();
        protection["objectSelector"] =
            json!({"matchExpressions": [{"key": protected::LABEL, "operator": "In", "values": names}]});
        webhooks.push(protection);
        if let Some(condition) = conditions::leases(profiles) {
            let mut fence = self.webhook("lease", Passes, &[Kind::Lease], &["CREATE", "UPDATE"], &condition);
            // A leader that cannot renew for 10 s exits, so a hung guard must leave it time to.
            fence["timeoutSeconds"] = json!(2);
            webhooks.push(fence);
        }
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {
                "name": self.name,
                "labels": {"app.kubernetes.io/name": DEFAULT_NAME},
                // AKS would otherwise exclude kube-system, where duplicates often go.
                "annotations": {"admissions.enforcer/disabled": "true"},
            },
            "webhooks": webhooks,
        })
    }

    fn webhook(
        &self,
        name: &str,
        outage: Outage,
        kinds: &[Kind],
        operations: &[&str],
        condition: &str,
    ) -> Value {
        let waits = outage == Outage::Waits && self.mode == Mode::Deny;
        let rules = kinds.chunk_by(|one, next| one.group() == next.group()).map(|kinds| {
            let resources: Vec<_> = kinds.iter().map(|kind| kind.plural()).collect();
            json!({"apiGroups": [kinds[0].group()], "apiVersions": ["v1"], "operations": operations, "resources": resources})
        });
        let mut match_conditions = vec![json!({"name": "guarded", "expression": condition})];
        if let Some(expression) = conditions::not_exempt(self.exemptions) {
            match_conditions.push(json!({"name": "not-exempt", "expression": expression}));
        }
        json!({
            "name": format!("{name}{WEBHOOK_SUFFIX}"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": self.client_config(),
            "failurePolicy": if waits { "Fail" } else { "Ignore" },
            "timeoutSeconds": if waits { 10 } else { 5 },
            "sideEffects": "NoneOnDryRun",
            "rules": rules.collect::<Vec<_>>(),
            "matchConditions": match_conditions,
        })
    }

    fn client_config(&self) -> Value {
        let mut config = match &self.endpoint {
            Endpoint::Url(base) => json!({"url": format!("{}{PATH}", base.trim_end_matches('/'))}),
            Endpoint::Service { namespace, name } => {
                json!({"service": {"namespace": namespace, "name": name, "path": PATH, "port": 443}})
            }
        };
        if let Some(bundle) = &self.ca_bundle {
            config["caBundle"] = json!(bundle);
        }
        config
    }
}
