//! Reads that reflect every write which finished before they were asked for.

use std::sync::Arc;

use super::shared_reads::SharedReads;
use crate::client::{Api, ApiError};
use crate::{
    object::{Kind, Meta, ObjectRef, Workload},
    policy::{Controller, Profile, Record},
};

pub struct FreshReads {
    metadata: SharedReads<ObjectRef, Option<Meta>>,
    workloads: SharedReads<ObjectRef, Option<Workload>>,
}

impl FreshReads {
    pub fn new(api: &Api) -> Self {
        let (for_metadata, for_workloads) = (api.clone(), api.clone());
        Self {
            metadata: SharedReads::new(move |object| {
                let api = for_metadata.clone();
                async move { api.metadata(&object).await }
            }),
            workloads: SharedReads::new(move |object: ObjectRef| {
                let api = for_workloads.clone();
                async move { Ok(api.get(&object).await?.map(|found| Workload::new(object.kind, found))) }
            }),
        }
    }

    pub async fn metadata(&self, object: ObjectRef) -> Result<Arc<Option<Meta>>, ApiError> {
        self.metadata.get(object).await
    }

    pub async fn record(&self, profile: &Profile) -> Result<Record, ApiError> {
        Ok(Record::read(profile, Option::as_ref(&*self.metadata(profile.crd_ref()).await?)))
    }

    /// The controller of that name, unless it or its namespace is gone or going.
    pub async fn controller(
        &self,
        profile: &Profile,
        workload: &ObjectRef,
    ) -> Result<Option<Controller>, ApiError> {
        let namespace = ObjectRef::cluster_scoped(Kind::Namespace, &workload.namespace);
        let (workload, namespace) =
            tokio::try_join!(self.workloads.get(workload.clone()), self.metadata(namespace))?;
        Ok(match (&*workload, &*namespace) {
            (Some(workload), Some(namespace)) if !namespace.is_terminating() => {
                Controller::existing(profile, workload)
            }
            _ => None,
        })
    }
}
