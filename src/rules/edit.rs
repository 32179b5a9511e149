//! What an update changes, and whether anyone may make that change to one of the owner's objects.
//!
//! Platforms, dashboards and backup tools write to every object in a cluster. They keep to metadata and to a few
//! well-known fields, so an update that stays within those is harmless, whoever sends it.

use crate::{
    config::{Profile, record},
    k8s::object::{
        ARGO_CD_TRACKING, FLUX_TRACKING, HELM_RELEASE, HELM_RELEASE_NAMESPACE, INSTANCE_LABEL, Kind,
        MIRROR_POD, REVISION_LABELS,
    },
};

/// kubectl's client-side apply keeps the manifest that it last applied under this annotation.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Kubernetes' own roles and bindings have this label.
pub const BOOTSTRAPPING: &str = "kubernetes.io/bootstrapping";

/// The difference between a stored object and its update.
#[derive(Debug, Default)]
pub struct Edit {
    /// True if the object is written back exactly as it is, as storage migrators and key rotation do.
    pub is_no_op: bool,
    pub labels: Vec<KeyChange>,
    pub annotations: Vec<KeyChange>,
    /// True if anything changes but labels, annotations and [`open_fields`], or if a workload is scaled to zero.
    pub changes_content: bool,
    /// Part of the content. The garbage collector deletes an object whose owners have gone.
    pub changes_owner_references: bool,
    /// The fields that this server-side apply comes to manage. The owner's next apply of a new value would conflict.
    pub newly_applied: Vec<Field>,
}

#[derive(Debug)]
pub struct KeyChange {
    pub key: String,
    /// False if the key had another value, or is removed.
    pub is_new: bool,
}

/// A field in `managedFields`, other than the [`open_fields`].
#[derive(Debug)]
pub enum Field {
    LabelOrAnnotation(String),
    Content,
}

/// The fields that anyone may change, as paths from the top of the object.
pub fn open_fields(kind: Kind) -> Vec<&'static [&'static str]> {
    const OF_EVERY_KIND: [&[&str]; 5] = [
        &["status"],
        &["metadata", "finalizers"],
        &["metadata", "managedFields"],
        &["metadata", "generation"],
        &["metadata", "resourceVersion"],
    ];
    // Every tool restarts a workload by changing one of these.
    const POD_ANNOTATIONS: &[&str] = &["spec", "template", "metadata", "annotations"];

    let of_this_kind: &[&[&str]] = match kind {
        Kind::Deployment | Kind::StatefulSet => &[POD_ANNOTATIONS, &["spec", "replicas"]],
        Kind::DaemonSet => &[POD_ANNOTATIONS],
        Kind::ServiceAccount => &[&["secrets"], &["imagePullSecrets"]],
        Kind::Namespace => &[&["spec", "finalizers"]],
        Kind::ApiService => &[&["spec", "caBundle"]],
        Kind::CustomResourceDefinition => &[&["spec", "conversion", "webhook", "clientConfig", "caBundle"]],
        _ => &[],
    };
    [&OF_EVERY_KIND, of_this_kind].concat()
}

/// A set of label and annotation keys. It is data, so that the admission policy can say the same in CEL.
pub struct KeySet<'a> {
    pub keys: Vec<&'a str>,
    /// Any key under one of these domains, or under a subdomain, is in the set too.
    pub domains: Vec<&'static str>,
}

impl<'a> KeySet<'a> {
    /// The keys that say whose an object is, to the guard, Helm or kubectl. Only a writer may add one.
    pub fn of_ownership(profile: &'a Profile, kind: Kind) -> Self {
        let mut keys = vec![&profile.owner_label, INSTANCE_LABEL, LAST_APPLIED, BOOTSTRAPPING];
        if kind == Kind::Pod {
            keys.push(MIRROR_POD);
            keys.extend(REVISION_LABELS);
            keys.extend(profile.pod_labels.iter().flat_map(|set| set.keys().map(String::as_str)));
        }
        Self { keys, domains: vec![record::DOMAIN, "helm.sh"] }
    }

    /// The keys that only a writer may change or remove: those of ownership, and those that the owner's tools go by.
    pub fn of_the_owner(profile: &'a Profile, kind: Kind) -> Self {
        let mut set = Self::of_ownership(profile, kind);
        set.keys.push(ARGO_CD_TRACKING);
        set.keys.extend(FLUX_TRACKING);
        set.domains.push("app.kubernetes.io");
        set
    }

    fn contains(&self, key: &str) -> bool {
        let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
        let is_within = |domain: &&str| {
            prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        self.keys.contains(&key) || self.domains.iter().any(is_within)
    }
}

impl Edit {
    pub fn keys(&self) -> impl Iterator<Item = &KeyChange> {
        self.labels.iter().chain(&self.annotations)
    }

    pub fn changes_release(&self) -> bool {
        self.annotations.iter().any(|each| [HELM_RELEASE, HELM_RELEASE_NAMESPACE].contains(&&*each.key))
    }

    /// True if anyone may make this update to one of the owner's objects.
    pub fn is_harmless(&self, profile: &Profile, kind: Kind) -> bool {
        if self.changes_content || self.changes_release() {
            return false;
        }
        if kind == Kind::CustomResourceDefinition && !profile.has_controller() {
            // Many charts bundle a shared CRD, so their applies may add keys and share fields. But programs read
            // the bundle's version from a key, so only those that name the last tool or the record may change.
            let may_change = |key: &str| {
                key == LAST_APPLIED || key == profile.owner_label || key.starts_with(record::PREFIX)
            };
            return self.keys().all(|each| each.is_new || may_change(&each.key));
        }

        let ownership_keys = KeySet::of_ownership(profile, kind);
        let owners_keys = KeySet::of_the_owner(profile, kind);
        let is_open = |KeyChange { key, is_new }: &KeyChange| {
            !if *is_new { &ownership_keys } else { &owners_keys }.contains(key)
        };
        let may_manage = |field: &Field| match field {
            Field::LabelOrAnnotation(key) => {
                !owners_keys.contains(key) || self.keys().any(|each| each.key == *key)
            }
            Field::Content => false,
        };
        self.keys().all(is_open) && self.newly_applied.iter().all(may_manage)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        rules::Change,
        testing::{deployment, profile, request},
    };

    fn is_harmless(patch: &Value) -> bool {
        let mut old = deployment("a", "acme");
        let labels =
            json!({"tier": "a", "app.kubernetes.io/name": "a", "kustomize.toolkit.fluxcd.io/name": "a"});
        let annotations = json!({"note": "a", "argocd.argoproj.io/tracking-id": "a"});
        let stored =
            json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"replicas": 1}});
        json_patch::merge(&mut old, &stored);
        let mut new = old.clone();
        json_patch::merge(&mut new, patch);

        let request = request("tool", Change::Update { old, new });
        request.edit.unwrap().is_harmless(&profile(), request.object.kind)
    }

    #[test]
    fn tools_may_change_metadata_restart_and_scale() {
        for patch in [
            json!({"metadata": {"labels": {"tier": "b", "app.kubernetes.io/part-of": "new"}}}),
            json!({"metadata": {"labels": {"tier": null}, "annotations": {"note": null}, "finalizers": ["a"]}}),
            json!({"metadata": {"managedFields": [{"manager": "a", "operation": "Apply", "fieldsV1": {"f:spec": {"f:paused": {}}}}]}}),
            json!({"spec": {"replicas": 3, "template": {"metadata": {"annotations": {"any": "thing"}}}}}),
            json!({"status": {"replicas": 7}}),
        ] {
            assert!(is_harmless(&patch), "{patch}");
        }
    }

    #[test]
    fn what_says_whose_it_is_or_how_it_runs_stays_the_owners() {
        for patch in [
            json!({"metadata": {"labels": {"app.kubernetes.io/name": "b"}}}),
            json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": null}}}),
            json!({"metadata": {"labels": {"helm.sh/chart": "new"}}}),
            json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "b"}}}),
            json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "new"}}}),
            json!({"metadata": {"ownerReferences": [{}]}}),
            json!({"spec": {"replicas": 0}}),
            json!({"spec": {"paused": true}}),
            json!({"spec": {"template": {"metadata": {"labels": {"any": "thing"}}}}}),
        ] {
            assert!(!is_harmless(&patch), "{patch}");
        }
    }
}
