//! An object's metadata.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{Kind, null_as_default};

const ANNOTATION_PREFIX: &str = "node-readiness-guard/";
pub const HELM_RELEASE: &str = "meta.helm.sh/release-name";
pub const HELM_RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub const HELM_CHART: &str = "helm.sh/chart";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const ARGO_CD_TRACKING: &str = "argocd.argoproj.io/tracking-id";
pub const FLUX_KUSTOMIZATION: &str = "kustomize.toolkit.fluxcd.io/name";
/// The namespace of the HelmRelease that made an object. Flux keeps the release's Secrets there.
pub const FLUX_HELM_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";
/// The labels by which Flux finds what a Kustomization or a HelmRelease has made.
pub const FLUX_TRACKING: [&str; 4] = [
    FLUX_KUSTOMIZATION,
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    FLUX_HELM_NAMESPACE,
];
/// Velero puts this label on every object that it restores.
pub const VELERO_RESTORE: &str = "velero.io/restore-name";
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[serde(deserialize_with = "null_as_default")]
    pub name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,
    #[serde(deserialize_with = "null_as_default")]
    pub uid: String,
    #[serde(deserialize_with = "null_as_default")]
    pub resource_version: String,
    #[serde(deserialize_with = "labels")]
    pub labels: Labels,
    /// Only the annotations that the guard reads. Others can be large: kubectl keeps the whole object in one.
    #[serde(deserialize_with = "annotations")]
    pub annotations: Labels,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<IgnoredAny>,
    #[serde(deserialize_with = "null_as_default")]
    pub owner_references: Vec<IgnoredAny>,
}

impl Meta {
    pub fn keeps_annotation(key: &str) -> bool {
        key.starts_with(ANNOTATION_PREFIX)
            || [HELM_RELEASE, HELM_RELEASE_NAMESPACE, ARGO_CD_TRACKING, MIRROR_POD].contains(&key)
    }

    /// The label's value, unless it is absent or empty.
    pub fn label(&self, key: &str) -> Option<&str> {
        non_empty(&self.labels, key)
    }

    /// The annotation's value, unless it is absent or empty.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        non_empty(&self.annotations, key)
    }

    pub fn release(&self) -> Option<Release> {
        let namespace = self.annotation(HELM_RELEASE_NAMESPACE).unwrap_or(&self.namespace).to_owned();
        Some(Release { name: self.annotation(HELM_RELEASE)?.to_owned(), namespace })
    }

    /// The name of the chart that made this object. Its label is `NAME-VERSION`.
    pub fn chart(&self) -> Option<&str> {
        let label = self.label(HELM_CHART)?;
        let is_version = |text: &str| {
            let major = text.strip_prefix('v').unwrap_or(text).split('.').next().unwrap_or_default();
            !major.is_empty() && major.bytes().all(|byte| byte.is_ascii_digit())
        };
        let end = label.match_indices('-').map(|(at, _)| at).find(|at| is_version(&label[at + 1..]));
        Some(&label[..end.unwrap_or(label.len())])
    }

    /// The Argo CD Application or Flux Kustomization that would prune this object.
    pub fn application(&self) -> Option<&str> {
        let by_argo_cd = self.annotation(ARGO_CD_TRACKING).and_then(|id| id.split(':').next());
        by_argo_cd.or_else(|| self.label(FLUX_KUSTOMIZATION))
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn to_ref(&self, kind: Kind) -> ObjectRef {
        ObjectRef { kind, namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

/// The Helm release that an object belongs to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub name: String,
    pub namespace: String,
}

impl Release {
    /// `NAMESPACE/NAME`
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

fn non_empty<'a>(map: &'a Labels, key: &str) -> Option<&'a str> {
    map.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn cluster_scoped(kind: Kind, name: &str) -> Self {
        Self::namespaced(kind, "", name)
    }

    /// `NAMESPACE/NAME`, or only the name of a cluster-scoped object.
    pub fn path(&self) -> String {
        if self.namespace.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.namespace, self.name)
        }
    }

    pub fn namespaced(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.path())
    }
}

pub(super) fn labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    deserializer.deserialize_any(Keep(|_| true))
}

fn annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    deserializer.deserialize_any(Keep(Meta::keeps_annotation))
}

/// Reads a map of strings and skips the values of unwanted keys without copying them.
struct Keep(fn(&str) -> bool);

impl<'de> Visitor<'de> for Keep {
    type Value = Labels;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map of strings")
    }

    fn visit_unit<E>(self) -> Result<Labels, E> {
        Ok(Labels::new())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
        let mut kept = Labels::new();
        while let Some(key) = map.next_key::<String>()? {
            if self.0(&key) {
                kept.insert(key, map.next_value::<Option<String>>()?.unwrap_or_default());
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(kept)
    }
}
