//! Changes an object that the replicas share: read it, decide, and write only if it is still as it was read.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::k8s::{
    client::{Api, ApiError, Cause, watch::Versioned},
    object::{Meta, ObjectRef},
};

/// The caller loops over reading and writing until a write succeeds. After the deadline every step fails, which
/// ends that loop.
pub struct CompareAndSwap {
    api: Api,
    pub object: ObjectRef,
    began: Instant,
    deadline: Instant,
    /// The labels that the object gets if it has to be created.
    labels: Value,
    /// The resource version that was last read. `None` if the object was missing.
    pub version: Option<String>,
}

impl CompareAndSwap {
    pub fn new(api: Api, object: ObjectRef, deadline: Instant) -> Self {
        Self { api, object, began: Instant::now(), deadline, labels: json!({}), version: None }
    }

    pub fn creating_with_labels(self, labels: Value) -> Self {
        Self { labels, ..self }
    }

    pub async fn read<T: Versioned>(&mut self) -> Result<Option<T>, ApiError> {
        let stored: Option<T> = self.in_time(self.api.get(&self.object)).await?;
        self.version = stored.as_ref().map(|stored| stored.version().to_owned());
        Ok(stored)
    }

    /// Like [`Self::read`], with a read of the metadata that the caller may share with others.
    pub async fn read_with(
        &mut self,
        read: impl Future<Output = Result<Option<Arc<Meta>>, ApiError>>,
    ) -> Result<Option<Arc<Meta>>, ApiError> {
        let stored = self.in_time(read).await?;
        self.version = stored.as_ref().map(|stored| stored.resource_version.clone());
        Ok(stored)
    }

    /// Applies a merge patch. False if the caller has to read again: it lost a race, or the object was only just created.
    pub async fn write(&self, change: Value) -> Result<bool, ApiError> {
        if let Some(version) = &self.version {
            return self.in_time(self.api.swap(&self.object, version, change)).await;
        }
        self.in_time(self.api.apply(&self.object, json!({"metadata": {"labels": self.labels}}))).await?;
        Ok(self.api.is_dry_run())
    }

    /// Runs another call within the same deadline.
    pub async fn in_time<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        // Rounded to whole seconds, so that the error reads the same each time and is logged once.
        let allowed = Duration::from_secs((self.deadline - self.began).as_secs() + 1);
        let late = |_| Cause::Timeout(allowed).during("update", &self.object);
        timeout_at(self.deadline, Box::pin(call)).await.map_err(late)?
    }
}
