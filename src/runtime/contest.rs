//! Notices that someone keeps undoing the guard's writes, and slows down so that the fight causes little load.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;

use super::{Failure, FailureReason};
use crate::{
    k8s::{
        client::{Api, Collection, FIELD_MANAGER},
        object::ObjectRef,
    },
    text::clipped,
};

/// After this many overwrites in a row, the object counts as contested.
const BURST: u32 = 5;
const SPACING: Duration = Duration::from_mins(1);
const URGENT_SPACING: Duration = Duration::from_secs(1);
/// A contest ends after this long with no overwrite. It is over a minute, as another guard writes once a minute
/// too.
const CALM: Duration = Duration::from_secs(90);

/// A hash of the part of an object that the guard writes, or of its version if the guard never rewrites it soon.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Content(u64);

impl Content {
    pub fn of(part: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        part.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// An object that the guard is about to replace.
pub struct Overwrite<'a> {
    pub api: &'a Api,
    pub object: &'a ObjectRef,
    pub found: Content,
    /// What the object will hold afterwards, if the reconciler can tell.
    pub wanted: Option<Content>,
    /// True if nothing is guarded until the object is put back. Even in a contest that is then done within a
    /// second.
    pub is_urgent: bool,
    /// False if any replica may make this write.
    pub takes_the_leader: bool,
    /// Who wrote the object, if its content shows that. Otherwise it is taken from `managedFields`.
    pub author: Option<String>,
}

#[derive(Default)]
pub struct Contest {
    /// What the guard last wrote, or found as it wanted. Replacing that undoes nobody else's change.
    own: Option<Content>,
    overwrites: u32,
    last_write: Option<Instant>,
    failure: Option<Failure>,
    is_waiting: bool,
}

impl<'a> Overwrite<'a> {
    pub fn of(api: &'a Api, object: &'a ObjectRef, found: Content) -> Self {
        Self { api, object, found, wanted: None, is_urgent: false, takes_the_leader: true, author: None }
    }

    async fn author(&self) -> String {
        if let Some(author) = &self.author {
            return author.clone();
        }
        let ObjectRef { kind, namespace, name } = self.object;
        let stored = self.api.metadata_in(&Collection::of(*kind, namespace), name).await.ok().flatten();
        // A writer that only removes fields, or deletes the object, leaves no entry in `managedFields`.
        stored.as_ref().and_then(latest_manager).map_or_else(
            || "another guard, or a tool that removes what the guard writes,".to_owned(),
            |manager| format!("the field manager \"{}\"", clipped(manager)),
        )
    }
}

fn latest_manager(object: &Value) -> Option<&str> {
    let is_ours =
        |entry: &Value| entry["manager"].as_str().is_some_and(|name| name.starts_with(FIELD_MANAGER));
    let entries = object["metadata"]["managedFields"].as_array()?.iter();
    let entries = entries.filter(|entry| entry["subresource"].is_null());
    let latest = entries.max_by_key(|entry| (entry["time"].as_str(), !is_ours(entry)))?;
    latest["manager"].as_str().filter(|_| !is_ours(latest))
}

impl Contest {
    pub fn mark_in_sync(&mut self, found: Content) {
        self.own = Some(found);
        self.is_waiting = false;
    }

    pub fn refresh_failure(&mut self) -> Option<Failure> {
        if !self.is_waiting && self.last_write.is_some_and(|then| then.elapsed() >= CALM) {
            (self.overwrites, self.failure) = (0, None);
        }
        self.failure.clone()
    }

    pub(super) fn time_until_it_ends(&self) -> Option<Duration> {
        let last_write = self.last_write.filter(|_| self.failure.is_some() && !self.is_waiting)?;
        Some(CALM.saturating_sub(last_write.elapsed()))
    }

    pub(super) async fn delay(&mut self, overwrite: &Overwrite<'_>) -> Option<Duration> {
        let is_reported = self.refresh_failure().is_some();
        if self.is_own(overwrite) || self.overwrites < BURST {
            return None;
        }
        if !is_reported {
            let author = overwrite.author().await;
            let object = overwrite.object;
            let cause =
                format!("{author} keeps rewriting {object}, so the guard writes it only once a minute");
            self.failure = Some(FailureReason::Contested.because(cause));
        }
        let spacing = if overwrite.is_urgent { URGENT_SPACING } else { SPACING };
        let wait = spacing.checked_sub(self.last_write?.elapsed()).filter(|wait| !wait.is_zero());
        self.is_waiting = wait.is_some();
        wait
    }

    pub(super) fn record_write(&mut self, overwrite: &Overwrite<'_>) {
        if !self.is_own(overwrite) {
            (self.overwrites, self.last_write) = (self.overwrites.saturating_add(1), Some(Instant::now()));
        }
        self.own = overwrite.wanted;
    }

    fn is_own(&self, overwrite: &Overwrite<'_>) -> bool {
        self.own == Some(overwrite.found)
    }
}
