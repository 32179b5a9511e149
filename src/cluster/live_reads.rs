//! Reads from the API server, for when the cache may lag. Each shows every write that had finished before it was
//! asked for.

use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::de::IgnoredAny;
use tokio::sync::Semaphore;

use super::shared_reads::SharedReads;
use crate::{
    config::{Profile, Record},
    k8s::{
        client::{Api, ApiError, Collection},
        object::{Kind, Meta, ObjectRef, Workload},
    },
    rules::{
        Controller, NamespaceState,
        inventory::{Inventory, bindings},
    },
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
        let metadata = SharedReads::default();
        let workloads = SharedReads::default();
        Self { api, metadata, workloads, slots: Semaphore::new(MOST_AT_ONCE) }
    }

    pub async fn metadata(&self, object: &ObjectRef) -> Read<Meta> {
        let read = async {
            let _slot = self.slots.acquire().await;
            Ok(self.api.metadata(object).await?.map(Arc::new))
        };
        self.metadata.get(object, read).await
    }

    async fn workload(&self, object: &ObjectRef) -> Read<Workload> {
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
        inventory: &Inventory,
        namespace: &str,
    ) -> Result<Vec<Controller>, ApiError> {
        let _slot = self.slots.acquire().await;
        let list = async |kind| {
            let controller = |object| inventory.controller_in(&Workload::new(kind, object));
            self.api.list(&Collection::of(kind, namespace), controller).await
        };
        Ok(try_join_all(Kind::APPS.map(list)).await?.concat())
    }

    pub async fn has_any_lease(&self, leases: impl Iterator<Item = ObjectRef>) -> Result<bool, ApiError> {
        let _slot = self.slots.acquire().await;
        // The guard may list these by name, but not get them.
        let list = async |lease: ObjectRef| {
            self.api
                .list(&Collection::of(Kind::Lease, &lease.namespace).named(&lease.name), Some::<IgnoredAny>)
                .await
        };
        Ok(try_join_all(leases.map(list)).await?.iter().any(|found| !found.is_empty()))
    }

    /// Whether any binding gives rights to an identity in the record's `runsAs`.
    pub async fn is_runs_as_bound(&self, record: &Record) -> Result<bool, ApiError> {
        let _slot = self.slots.acquire().await;
        let list = async |kind| {
            let binds_it = |binding| bindings::binds_the_controller(record, &binding).then_some(());
            self.api.list(&Collection::of(kind, ""), binds_it).await
        };
        Ok(try_join_all(Kind::BINDINGS.map(list)).await?.iter().any(|found| !found.is_empty()))
    }

    /// The controller of that name, if it exists.
    pub async fn controller(
        &self,
        inventory: &Inventory,
        workload: &ObjectRef,
    ) -> Result<Option<Controller>, ApiError> {
        let (found, namespace) =
            tokio::try_join!(self.workload(workload), self.namespace(&workload.namespace))?;
        Ok(found.and_then(|found| inventory.controller_in(&found)).filter(|each| each.exists(namespace)))
    }
}
