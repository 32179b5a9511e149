//! One look at a cluster with the caller's rights, keeping account of what those did not cover.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{
    api::{GetParams, PostParams},
    core::Request,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::{Api, ApiError, collection};
use crate::{
    diagnose::SelectingWorkload,
    manifest::Manifest,
    object::{Kind, Meta, ObjectRef},
    policy::{Controller, Finding, Profile, User},
};

pub struct Survey<'a> {
    pub api: &'a Api,
    /// Where to look if the whole cluster is forbidden.
    pub namespaces: BTreeSet<String>,
    /// What was forbidden, which is never the same as "none".
    pub unseen: Vec<String>,
    discovered: HashMap<String, Option<APIResourceList>>,
}

impl<'a> Survey<'a> {
    pub fn new(api: &'a Api) -> Self {
        let namespaces = BTreeSet::from([api.default_namespace().to_owned()]);
        Self { api, namespaces, unseen: Vec::new(), discovered: HashMap::new() }
    }

    pub fn gaps(&self) -> impl Iterator<Item = Finding> {
        self.unseen
            .iter()
            .map(|what| Finding::advice("Forbidden", &format!("could not see {what}: forbidden")))
    }

    /// `None`, and a note in `unseen`, if the call was forbidden.
    pub fn permitted<T>(&mut self, what: &str, outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
        match outcome {
            Err(error) if error.is_forbidden() => {
                if self.unseen.iter().all(|noted| noted != what) {
                    self.unseen.push(what.to_owned());
                }
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub async fn caller(&self) -> Result<User, ApiError> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let reviews = Request::new("/apis/authentication.k8s.io/v1/selfsubjectreviews");
        let mut answer: Value =
            self.api.send(reviews.create(&PostParams::default(), serde_json::to_vec(&review)?)?).await?;
        Ok(serde_json::from_value(
            answer.pointer_mut("/status/userInfo").map(Value::take).unwrap_or_default(),
        )?)
    }

    pub async fn list<T: DeserializeOwned, U>(
        &mut self,
        kind: Kind,
        name: Option<&str>,
        select: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>, ApiError> {
        let selector = name.map(|name| format!("metadata.name={name}"));
        let everywhere = self.api.list(&collection(kind, ""), selector.clone(), &select).await;
        if let Some((found, _)) = self.permitted(&format!("all {}", kind.plural()), everywhere)? {
            return Ok(found);
        }
        let mut found = Vec::new();
        for namespace in self.namespaces.iter().filter(|_| kind.is_namespaced()) {
            match self.api.list(&collection(kind, namespace), selector.clone(), &select).await {
                Err(error) if error.is_forbidden() => {}
                listed => found.extend(listed?.0),
            }
        }
        Ok(found)
    }

    pub fn saw_all(&self, kinds: &[Kind]) -> bool {
        kinds.iter().all(|kind| !self.unseen.contains(&format!("all {}", kind.plural())))
    }

    /// Every Deployment, DaemonSet and StatefulSet that is not terminating.
    pub async fn workloads(&mut self) -> Result<Vec<SelectingWorkload>, ApiError> {
        let mut all = Vec::new();
        for kind in Kind::APPS {
            for described in
                self.list(kind, None, |value: Value| Some(SelectingWorkload::new(kind, &value))).await?
            {
                all.push(described?);
            }
        }
        all.retain(|each| !each.workload.meta.is_terminating());
        Ok(all)
    }

    /// The controllers among `workloads` whose namespace is not known to be terminating.
    pub async fn controllers(
        &self,
        profile: &Profile,
        workloads: &[SelectingWorkload],
    ) -> Result<Vec<Controller>, ApiError> {
        let mut existing = Vec::new();
        for controller in workloads.iter().filter_map(|each| Controller::existing(profile, &each.workload)) {
            match self
                .api
                .metadata(&ObjectRef::cluster_scoped(Kind::Namespace, &controller.workload.namespace))
                .await
            {
                Ok(namespace) if namespace.as_ref().is_none_or(Meta::is_terminating) => {}
                Err(error) if !error.is_forbidden() => return Err(error),
                _ => existing.push(controller),
            }
        }
        Ok(existing)
    }

    /// The stored object that the manifest would overwrite. Settles the manifest's namespace on the way.
    pub async fn counterpart(
        &mut self,
        manifest: &mut Manifest,
        namespace: &str,
    ) -> Result<Option<Value>, ApiError> {
        let root = format!(
            "/{}/{}",
            if manifest.group().is_empty() { "api" } else { "apis" },
            manifest.api_version()
        );
        if !self.discovered.contains_key(&root) {
            let call = hyper::Request::get(&root)
                .body(Vec::new())
                .map_err(|error| ApiError::Malformed(error.to_string()))?;
            let served = match self.api.send(call).await {
                Err(ApiError::Refused { code: 404, .. }) => None,
                served => Some(served?),
            };
            self.discovered.insert(root.clone(), served);
        }
        let mut resources = self.discovered.get(&root).into_iter().flatten().flat_map(|list| &list.resources);
        let Some(resource) =
            resources.find(|each| each.kind == manifest.kind_name() && !each.name.contains('/'))
        else {
            return Ok(None);
        };
        manifest.settle_namespace(resource.namespaced, namespace);
        let scope =
            if resource.namespaced { format!("namespaces/{}/", manifest.namespace()) } else { String::new() };
        let objects = Request::new(format!("{root}/{scope}{}", resource.name));
        // Of other kinds, Secrets among them, the metadata is enough.
        let call = match manifest.kind() {
            Some(_) => objects.get(manifest.name(), &GetParams::default())?,
            None => objects.get_metadata(manifest.name(), &GetParams::default())?,
        };
        let stored = self.api.find(call).await;
        Ok(self.permitted(&manifest.to_string(), stored)?.flatten())
    }
}
