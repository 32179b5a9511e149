//! Changing an object that the replicas share: read it, decide, and write if it is still as it was read.

use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::k8s::{
    client::{Api, ApiError, Cause, watch::Versioned},
    object::ObjectRef,
};

/// The caller loops until a write succeeds. Every step fails once the deadline has passed, which ends that loop.
pub struct CompareAndSwap {
    api: Api,
    object: ObjectRef,
    began: Instant,
    deadline: Instant,
    /// This is `None` while the object is missing.
    pub version: Option<String>,
}

impl CompareAndSwap {
    pub fn new(api: Api, object: ObjectRef, deadline: Instant) -> Self {
        Self { api, object, began: Instant::now(), deadline, version: None }
    }

    pub async fn read<T: Versioned>(&mut self) -> Result<Option<T>, ApiError> {
        let stored: Option<T> = self.in_time(self.api.get(&self.object)).await?;
        self.version = stored.as_ref().map(|stored| stored.version().to_owned());
        Ok(stored)
    }

    /// Returns false if the caller has to read again: it lost a race, or the object had first to be created.
    pub async fn write(&self, change: Value) -> Result<bool, ApiError> {
        match &self.version {
            Some(version) => self.in_time(self.api.swap(&self.object, version, change)).await,
            None => self.in_time(self.api.ensure_exists(&self.object)).await.map(|()| self.api.is_dry_run()),
        }
    }

    pub async fn in_time<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        // Whole seconds keep the cause the same from one attempt to the next.
        let allowed = std::time::Duration::from_secs((self.deadline - self.began).as_secs() + 1);
        let late = |_| Cause::Timeout(allowed).during("update", &self.object);
        timeout_at(self.deadline, Box::pin(call)).await.map_err(late)?
    }
}
