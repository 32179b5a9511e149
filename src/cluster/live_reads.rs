//! Reads from the API server, for when the cache may lag. Each shows every write that had finished before it was
//! asked for.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;

use super::shared_reads::SharedReads;
use crate::{
    config::{Profile, Record},
    k8s::{
        client::{Api, ApiError, Collection},
        object::{Binding, Kind, Meta, ObjectRef, Workload},
    },
    rules::{Controller, NamespaceState, inventory},
};

/// The most reads under way at once, however many requests are waiting.
pub const MOST_AT_ONCE: usize = 16;

type Read<T> = Result<Option<Arc<T>>, ApiError>;

pub struct LiveReads {
    api: Api,
    metadata: SharedReads<ObjectRef, Read<Meta>>,
    workloads: SharedReads<ObjectRef, Read<Workload>>,
    slots: Semaphore,
}

impl LiveReads {
    pub fn new(api: Api) -> Self {
        let (metadata, workloads) = (SharedReads::default(), SharedReads::default());
        Self { api, metadata, workloads, slots: Semaphore::new(MOST_AT_ONCE) }
    }

    pub async fn metadata(&self, object: &ObjectRef) -> Read<Meta> {
        let read = async {
            let _slot = self.slots.acquire().await;
            Ok(self.api.metadata(object).await?.map(Arc::new))
        };
        self.metadata.get(object, read).await
    }

    pub async fn workload(&self, object: &ObjectRef) -> Read<Workload> {
        let read = async {
            let _slot = self.slots.acquire().await;
            Ok(self.api.get(object).await?.map(|found| Arc::new(Workload::new(object.kind, found))))
        };
        self.workloads.get(object, read).await
    }

    pub async fn record(&self, profile: &Profile) -> Result<Record, ApiError> {
        Ok(Record::read(profile, self.metadata(&profile.crd_ref()).await?.as_deref()))
    }

    pub async fn namespace(&self, name: &str) -> Result<NamespaceState, ApiError> {
        let namespace = self.metadata(&ObjectRef::cluster_scoped(Kind::Namespace, name)).await?;
        Ok(NamespaceState::of(namespace.as_deref()))
    }

    /// The controllers in a namespace.
    pub async fn controllers_in(
        &self,
        profile: &Profile,
        namespace: &str,
    ) -> Result<Vec<Controller>, ApiError> {
        let _slot = self.slots.acquire().await;
        let list = async |kind| {
            let controller = |object| Controller::run_by(profile, &Workload::new(kind, object));
            self.api.list(&Collection::of(kind, namespace), controller).await
        };
        Ok(try_join_all(Kind::APPS.map(list)).await?.concat())
    }

    /// Gives every binding that refers to the role.
    pub async fn bindings_of(&self, role: &ObjectRef) -> Result<Vec<Binding>, ApiError> {
        let _slot = self.slots.acquire().await;
        let kinds =
            Kind::BINDINGS.into_iter().filter(|kind| kind.is_namespaced() || !role.kind.is_namespaced());
        let list = async |kind| {
            let refers_to_it = |binding: Binding| (binding.role() == *role).then_some(binding);
            self.api.list(&Collection::of(kind, &role.namespace), refers_to_it).await
        };
        Ok(try_join_all(kinds.map(list)).await?.into_iter().flatten().collect())
    }

    /// Whether any binding gives rights to an identity in the record's `runsAs`.
    pub async fn is_runs_as_bound(&self, record: &Record) -> Result<bool, ApiError> {
        let _slot = self.slots.acquire().await;
        let list = async |kind| {
            let binds_it = |binding| inventory::binds_the_controller(record, &binding).then_some(());
            self.api.list(&Collection::of(kind, ""), binds_it).await
        };
        Ok(try_join_all(Kind::BINDINGS.map(list)).await?.iter().any(|found| !found.is_empty()))
    }

    /// The controller of that name, if it exists.
    pub async fn controller(
        &self,
        profile: &Profile,
        workload: &ObjectRef,
    ) -> Result<Option<Controller>, ApiError> {
        let (found, namespace) =
            tokio::try_join!(self.workload(workload), self.namespace(&workload.namespace))?;
        Ok(found.and_then(|found| Controller::run_by(profile, &found)).filter(|each| each.exists(namespace)))
    }
}
