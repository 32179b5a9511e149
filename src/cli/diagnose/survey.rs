//! Reads a cluster with the caller's rights, and keeps a list of what was forbidden.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
};

use kube::{
    api::Patch,
    core::GroupVersion,
    discovery::{ApiGroup, Scope},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Code, Finding, SelectingWorkload,
    apply::{self, Counterpart},
};
use crate::{
    cli::manifest::Manifest,
    config::Profile,
    k8s::{
        client::{Api, ApiError, Cause, Collection},
        object::{Kind, ObjectRef},
    },
    rules::{Controller, Denial, NamespaceState},
};

pub struct Survey<'a> {
    pub api: &'a Api,
    /// Where to look if the whole cluster is forbidden.
    pub namespaces: BTreeSet<String>,
    /// What was forbidden. It is reported, so that it is never mistaken for "none".
    unseen: Vec<Unseen>,
    discovered: HashMap<String, Option<ApiGroup>>,
}

#[derive(PartialEq, Eq)]
pub enum Unseen {
    All(Kind),
    Some(String),
}

impl<T: Into<String>> From<T> for Unseen {
    fn from(what: T) -> Self {
        Self::Some(what.into())
    }
}

impl fmt::Display for Unseen {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All(kind) => write!(formatter, "all {}", kind.plural()),
            Self::Some(what) => formatter.write_str(what),
        }
    }
}

impl<'a> Survey<'a> {
    pub fn new(api: &'a Api) -> Self {
        let namespaces = BTreeSet::from([api.default_namespace()]);
        Self { api, namespaces, unseen: Vec::new(), discovered: HashMap::new() }
    }

    pub fn unseen(&self) -> Vec<String> {
        self.unseen.iter().map(Unseen::to_string).collect()
    }

    pub fn gaps(&self) -> impl Iterator<Item = Finding> {
        self.unseen
            .iter()
            .map(|what| Finding::new(Code::Forbidden, &format!("could not see {what}: forbidden")))
    }

    /// Passes the outcome on. If the call was forbidden, it notes that in `unseen` and returns `None`.
    pub fn permitted<T>(
        &mut self,
        what: impl Into<Unseen>,
        outcome: Result<T, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        match outcome {
            Err(error) if error.is_forbidden() => {
                let what = what.into();
                if !self.unseen.contains(&what) {
                    self.unseen.push(what);
                }
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned, U>(
        &mut self,
        kind: Kind,
        name: Option<&str>,
        select: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>, ApiError> {
        let all = name.into_iter().fold(Collection::of(kind, ""), Collection::named);
        let everywhere = self.api.list(&all, &select).await;
        if let Some(found) = self.permitted(Unseen::All(kind), everywhere)? {
            return Ok(found);
        }
        let mut found = Vec::new();
        for namespace in self.namespaces.iter().filter(|_| kind.is_namespaced()) {
            match self.api.list(&all.clone().within(namespace), &select).await {
                Err(error) if error.is_forbidden() => {}
                listed => found.extend(listed?),
            }
        }
        Ok(found)
    }

    pub fn saw_all(&self, kinds: &[Kind]) -> bool {
        kinds.iter().all(|kind| !self.unseen.contains(&Unseen::All(*kind)))
    }

    /// Every Deployment, DaemonSet and StatefulSet that is not terminating.
    pub async fn workloads(&mut self) -> anyhow::Result<Vec<SelectingWorkload>> {
        let mut all = Vec::new();
        for kind in Kind::APPS {
            for each in
                self.list(kind, None, |value: Value| Some(SelectingWorkload::new(kind, &value))).await?
            {
                all.push(each?);
            }
        }
        all.retain(|each| !each.workload.meta.is_terminating());
        Ok(all)
    }

    /// The controllers among `workloads` that exist. A namespace that may not be read counts as active.
    pub async fn controllers(
        &self,
        profile: &Profile,
        workloads: &[SelectingWorkload],
    ) -> Result<Vec<Controller>, ApiError> {
        let mut controllers: Vec<_> =
            workloads.iter().filter_map(|each| Controller::run_by(profile, &each.workload)).collect();
        let mut states = HashMap::new();
        for name in controllers.iter().map(|each| each.workload.namespace.clone()).collect::<BTreeSet<_>>() {
            let state = match self.api.metadata(&ObjectRef::cluster_scoped(Kind::Namespace, &name)).await {
                Err(error) if error.is_forbidden() => NamespaceState::Active,
                namespace => NamespaceState::of(namespace?.as_ref()),
            };
            states.insert(name, state);
        }
        controllers.retain(|each| each.exists(states[&each.workload.namespace]));
        Ok(controllers)
    }

    /// Where a kind is kept, and whether it is namespaced. `None` if the cluster does not have it.
    async fn discover(
        &mut self,
        (api_version, kind): (&str, &str),
    ) -> anyhow::Result<Option<(Collection, bool)>> {
        if !self.discovered.contains_key(api_version) {
            self.discovered.insert(
                api_version.to_owned(),
                self.api.discover(&api_version.parse::<GroupVersion>()?).await?,
            );
        }
        let found = self.discovered[api_version].as_ref().and_then(|group| group.recommended_kind(kind));
        Ok(found.map(|(resource, served)| {
            (Collection::new(&resource.api_version, &resource.plural, ""), served.scope == Scope::Namespaced)
        }))
    }

    /// An object of any kind, with nothing but its metadata.
    pub async fn metadata_of(
        &mut self,
        kind: (&str, &str),
        namespace: &str,
        name: &str,
    ) -> anyhow::Result<Option<Value>> {
        let Some((all, is_namespaced)) = self.discover(kind).await? else { return Ok(None) };
        let stored =
            self.api.metadata_in(&all.within(if is_namespaced { namespace } else { "" }), name).await;
        let place = if is_namespaced { format!("{namespace}/") } else { String::new() };
        Ok(self.permitted(format!("{} {place}{name}", kind.1), stored)?.flatten())
    }

    /// The stored object that the manifest would overwrite. It also fills in the manifest's namespace, as kubectl
    /// would.
    pub async fn counterpart(
        &mut self,
        manifest: &mut Manifest,
        namespace: &str,
        may_be_a_rule: bool,
    ) -> anyhow::Result<Option<Counterpart>> {
        let served = self.discover((manifest.api_version(), manifest.kind_name())).await?;
        let Some((all, is_namespaced)) = served else { return Ok(None) };
        manifest.settle_namespace(is_namespaced, namespace);
        let namespace = manifest.namespace().to_owned();
        let name = manifest.name().to_owned();
        if may_be_a_rule {
            let stored = self.api.get_in(&all.within(&namespace), &name).await;
            let stored = self.permitted(manifest.to_string(), stored)?.flatten();
            return Ok(stored.map(|stored| Counterpart { stored, merged: None }));
        }
        // Of other kinds, Secrets among them, the metadata is enough.
        let Some(kind) = manifest.kind() else {
            let stored =
                self.metadata_of((manifest.api_version(), manifest.kind_name()), &namespace, &name).await?;
            return Ok(stored.map(|stored| Counterpart { stored, merged: None }));
        };
        let object = ObjectRef { kind, namespace, name };
        let stored = self.api.get(&object).await;
        let Some(stored) = self.permitted(manifest.to_string(), stored)?.flatten() else { return Ok(None) };
        let merged = match apply::patch(&stored, &manifest.value) {
            Some(patch) => self.dry_run(&object, patch).await?,
            None => None,
        };
        Ok(Some(Counterpart { stored, merged }))
    }

    /// Has the API server apply the patch in a dry run. `None` if it refuses for a reason of its own, such as the
    /// caller's rights.
    async fn dry_run(
        &self,
        object: &ObjectRef,
        patch: Value,
    ) -> Result<Option<Result<Value, Denial>>, ApiError> {
        match self.api.with_dry_run(true).patch(object, &Patch::Strategic(patch)).await {
            Err(ApiError { cause: Cause::Refused { message, .. }, .. }) => {
                Ok(Denial::quoted_in(&message).map(Err))
            }
            merged => Ok(Some(Ok(merged?))),
        }
    }
}
