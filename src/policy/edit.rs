//! What an update changes, and whether that can do any harm.

use super::{Profile, record};
use crate::object::{
    HELM_RELEASE, HELM_RELEASE_NAMESPACE, INSTANCE_LABEL, Kind, MIRROR_POD, REVISION_LABELS,
};

/// These platforms keep state of their own on every object, under these domains and their subdomains.
const PLATFORM_DOMAINS: [&str; 6] =
    ["cattle.io", "openshift.io", "gardener.cloud", "kubesphere.io", "kubernetes.azure.com", "gke.io"];
/// kubectl's client-side apply takes an object for its own by this.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Kubernetes' own roles and bindings have this label.
pub const BOOTSTRAPPING: &str = "kubernetes.io/bootstrapping";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Edit {
    pub labels: Vec<KeyChange>,
    pub annotations: Vec<KeyChange>,
    pub managed_fields: bool,
    /// Of `spec`, it changes only the CA of an APIService or of a conversion webhook.
    pub ca_bundle: bool,
    pub content: Content,
    /// A server-side apply comes to own these, and did not before.
    pub applied: Vec<Field>,
}

/// This is how much changes beyond labels, annotations, field managers and an injected CA.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    #[default]
    Same,
    /// These are finalizers, a ServiceAccount's Secrets, and the mark of `kubectl rollout restart`.
    Incidental,
    Substantial,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KeyChange {
    pub key: String,
    pub is_new: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Field {
    /// This is a label or an annotation.
    Key(String),
    Incidental,
    Other,
}

impl KeyChange {
    /// Whether it leaves every value alone that is not a platform's own.
    pub fn is_additive(&self) -> bool {
        self.is_new || is_a_platforms(&self.key)
    }
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn changes_content(&self) -> bool {
        self.content != Content::Same
    }

    pub fn keys(&self) -> impl Iterator<Item = &KeyChange> {
        self.labels.iter().chain(&self.annotations)
    }

    /// Whether it changes a label or the Helm release, which is what says whose an object is.
    pub fn relabels(&self) -> bool {
        !self.labels.is_empty() || self.changes_release()
    }

    pub fn is_ca_injection(&self) -> bool {
        self.ca_bundle && !self.changes_content() && self.keys().next().is_none()
    }

    pub fn only_adds_keys(&self) -> bool {
        let mut keys = self.keys().peekable();
        !self.changes_content()
            && !self.changes_release()
            && keys.peek().is_some()
            && keys.all(|each| each.is_new)
    }

    pub fn changes_release(&self) -> bool {
        self.annotations.iter().any(|each| [HELM_RELEASE, HELM_RELEASE_NAMESPACE].contains(&&*each.key))
    }

    /// Platforms and people do this to every object, so it passes from anyone.
    pub fn is_harmless(&self, profile: &Profile, kind: Kind) -> bool {
        let is_own = |field: &Field| match field {
            Field::Key(key) => is_a_platforms(key) || self.keys().any(|each| each.key == *key),
            field => *field == Field::Incidental,
        };
        // Rewriting the field managers by hand is none of these.
        let does_something =
            self.changes_content() || self.keys().next().is_some() || !self.applied.is_empty();
        does_something
            && self.content < Content::Substantial
            && self.keys().all(|each| each.is_additive() && !says_whose_it_is(profile, kind, &each.key))
            && self.applied.iter().all(is_own)
    }
}

fn is_within(key: &str, domain: &str) -> bool {
    let rest = key.split_once('/').and_then(|(prefix, _)| prefix.strip_suffix(domain));
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_a_platforms(key: &str) -> bool {
    PLATFORM_DOMAINS.iter().any(|domain| is_within(key, domain))
}

/// The guard, Helm or kubectl goes by such a key.
fn says_whose_it_is(profile: &Profile, kind: Kind, key: &str) -> bool {
    let marks_a_pod = || {
        key == MIRROR_POD
            || REVISION_LABELS.contains(&key)
            || profile.pod_labels.iter().any(|set| set.contains_key(key))
    };
    key.starts_with(record::PREFIX)
        || is_within(key, "helm.sh")
        || [&profile.owner_label, INSTANCE_LABEL, LAST_APPLIED, BOOTSTRAPPING].contains(&key)
        || (kind == Kind::Pod && marks_a_pod())
}
