//! Builds the *registration*, the ValidatingWebhookConfiguration that says which requests reach the guard, and the
//! admission policy beside it. All CEL is written here.
//!
//! Start with `table`. It lists the routes, and `route` turns each into webhooks. The conditions that the table names
//! are in `installations`, `damage` and `fence`. They use `recognition` for controllers and `protected` for the
//! inventory.
//!
//! The rules exist in Rust and here in CEL. `tests` generates requests to hold the two together.

mod admission_policy;
mod cel;
mod damage;
mod fence;
mod guarded;
mod installations;
mod limits;
mod protected;
mod recognition;
mod route;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod webhook_edits;

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        ValidatingWebhook, ValidatingWebhookConfiguration, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;

use self::table::Table;
pub use self::{
    guarded::GuardedProfile,
    limits::check_limits,
    route::{WEBHOOK_SUFFIX, is_probe_entry},
    summary::Summary,
};
use crate::config::{Exemptions, Mode};

pub const DEFAULT_NAME: &str = "node-readiness-guard";
pub const OLDEST_KUBERNETES: (u32, u32) = (1, 30);
pub const PATH: &str = "/validate";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    /// The whole URL, with its path.
    Url(String),
    Service {
        namespace: String,
        name: String,
        path: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
#[strum(ascii_case_insensitive)]
pub enum FailurePolicy {
    Fail,
    Ignore,
}

pub struct Registration<'a> {
    pub name: &'a str,
    /// The guard's `--registration`. In a fleet's tenant, `name` may have to be the default one.
    pub release: &'a str,
    pub endpoint: &'a Endpoint,
    /// The CAs in PEM. With `None`, the guard or cert-manager fills the field in later.
    pub ca_bundle: Option<ByteString>,
    pub mode: Mode,
    /// The policy of the entries that may fail closed. It counts only in `deny` mode.
    pub failure_policy: FailurePolicy,
    pub guarded: Vec<GuardedProfile<'a>>,
    pub exemptions: &'a Exemptions,
    /// True if the guard keeps this registration, and false if it is printed. A kept one has an entry for the
    /// probe.
    pub is_kept: bool,
    /// The guard's own user name, if it is known.
    pub own_user: Option<&'a str>,
}

impl Registration<'_> {
    pub fn configuration(&self) -> ValidatingWebhookConfiguration {
        let [mut labels, mut annotations] =
            platform_marks(self.is_kept && self.endpoint.puts_registration_back());
        annotations.insert(summary::ANNOTATION.to_owned(), json!(self.summary()).to_string());
        labels.insert("app.kubernetes.io/name".to_owned(), DEFAULT_NAME.to_owned());
        let metadata = ObjectMeta {
            name: Some(self.name.to_owned()),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        ValidatingWebhookConfiguration { metadata, webhooks: Some(self.webhooks()) }
    }

    /// A route that the cluster's contents would make too long or too costly is written as in a printed registration.
    /// That was found to fit at the start.
    fn webhooks(&self) -> Vec<ValidatingWebhook> {
        let printed: Vec<_> = self.guarded.iter().map(|each| GuardedProfile::printed(each.profile)).collect();
        let table = Table::new(&self.guarded, self.own_user);
        let mut webhooks = Vec::new();
        for (position, route) in table.routes().iter().enumerate() {
            let exact = self.webhooks_of(route);
            if limits::fit(&exact) && (route.runs.is_none() || table.recognition.is_affordable()) {
                webhooks.extend(exact);
            } else {
                webhooks.extend(self.webhooks_of(&Table::new(&printed, self.own_user).routes()[position]));
            }
        }
        if self.is_kept {
            webhooks.extend(self.webhooks_of(&table::probe()));
        }
        webhooks
    }
}

impl Endpoint {
    pub fn under(base: &str) -> Self {
        Self::Url(format!("{}{PATH}", base.trim_end_matches('/')))
    }

    pub fn of(WebhookClientConfig { url, service, .. }: &WebhookClientConfig) -> Option<Self> {
        let service = service.clone().map(|it| Self::Service {
            namespace: it.namespace,
            name: it.name,
            path: it.path.unwrap_or_default(),
        });
        url.clone().map(Self::Url).or(service)
    }

    /// True if the guard recreates a deleted registration. Behind a Service it is the chart's, and deleting it
    /// switches the guard off.
    pub fn puts_registration_back(&self) -> bool {
        matches!(self, Self::Url(_))
    }

    /// The address for messages. It leaves out the path, which has a token.
    pub fn address(&self) -> String {
        match self {
            Self::Url(url) => url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/"),
            Self::Service { namespace, name, .. } => format!("Service {namespace}/{name}"),
        }
    }

    #[must_use]
    pub fn joined(&self, path: &str) -> Self {
        match self {
            Self::Url(url) => Self::Url(format!("{url}/{path}")),
            Self::Service { namespace, name, path: base } => Self::Service {
                namespace: namespace.clone(),
                name: name.clone(),
                path: format!("{base}/{path}"),
            },
        }
    }

    /// What [`Self::joined`] has to add to make `other`. It is empty if they are equal, and `None` if `other` is elsewhere.
    pub fn path_to<'a>(&self, other: &'a Self) -> Option<&'a str> {
        let rest = match (self, other) {
            (Self::Url(base), Self::Url(url)) => url.strip_prefix(base)?,
            (Self::Service { path: base, .. }, Self::Service { path, .. }) if self.host() == other.host() => {
                path.strip_prefix(base)?
            }
            _ => return None,
        };
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// The name that the API server expects in the guard's certificate.
    pub fn host(&self) -> Option<String> {
        match self {
            Self::Url(url) => {
                Some(url.parse::<hyper::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
            }
            Self::Service { namespace, name, .. } => Some(format!("{name}.{namespace}.svc")),
        }
    }
}

/// The labels and annotations without which some platform would weaken or remove the registration.
pub fn platform_marks(is_put_back: bool) -> [BTreeMap<String, String>; 2] {
    let mut labels = vec![
        "hypershift.openshift.io/allow-guest-webhooks",
        "remediation.webhook.shoot.gardener.cloud/exclude",
    ];
    // Gardener deletes a cluster's webhooks before the cluster, and would wait forever for one that comes back.
    labels.extend(is_put_back.then_some("shoot.gardener.cloud/no-cleanup"));
    // AKS would otherwise exclude kube-system, where duplicates often go.
    let annotations = ["admissions.enforcer/disabled"];
    [&labels[..], &annotations]
        .map(|keys| keys.iter().map(|key| ((*key).to_owned(), "true".to_owned())).collect())
}
