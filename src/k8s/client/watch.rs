//! List, then watch, resuming from the last version seen for as long as that can be trusted.
//!
//! After an etcd restore, a watch from a version in the future is accepted and stays silent. So any sign
//! that the API server was away leads to a new list.
//!
//! kube's watcher hides bookmarks and reconnections, which are the only signs that a quiet watch is
//! alive, and it holds each page of a list in memory.

use std::{convert::Infallible, mem, ops::Range, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use http_body_util::BodyExt;
use kube::{api::WatchParams, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    Api, ApiError, Cause, Collection,
    api::{CALL_DEADLINE, LARGEST_OBJECT, too_large, within},
};
use crate::k8s::object::{Binding, Object, Secret, WorkloadWithStatus};

/// The least time between two watch requests, in case a proxy ends each one at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// The least time between two lists, in case a proxy breaks each watch.
const SHORTEST_RELIST: Duration = Duration::from_secs(10);
/// The seconds after which even a healthy watch lists again.
const USUAL_RELIST: Range<u64> = 3300..3900;
/// The pauses between retries. Jitter can double each. They stay short, as an install may be waiting for the retry.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The API server ends each watch after this long. That shows a quiet watch to be alive.
    pub seconds: u32,
    /// The time between two reads of what is polled and not watched.
    pub poll_interval: Duration,
    /// The most JSON that is kept from one list, and again from the events after it.
    pub kept_bytes: usize,
    /// The most that one object counts for, if only a small part of it is kept.
    pub bytes_of_one: usize,
}

impl Limits {
    pub const USUAL: Self = Self {
        seconds: 25,
        poll_interval: Duration::from_secs(10),
        kept_bytes: usize::MAX,
        bytes_of_one: usize::MAX,
    };

    pub fn check(self, bytes: usize) -> Result<(), Cause> {
        let excess =
            || Cause::Malformed(format!("more than {} MiB of objects to keep", self.kept_bytes >> 20));
        if bytes > self.kept_bytes { Err(excess()) } else { Ok(()) }
    }
}

/// How far a watch has got since its last list.
struct Position {
    version: String,
    kept_bytes: usize,
    listed: Instant,
    expires: Instant,
}

impl Position {
    fn distrust(&mut self) {
        self.expires = self.expires.min(self.listed + SHORTEST_RELIST);
    }
}

pub enum Event<T> {
    /// All objects that exist. They replace whatever was known before.
    Listed(Vec<T>),
    Written(T),
    Deleted(T),
    Alive,
    /// The watch has failed. Changes may be missed until the next event.
    Interrupted(ApiError),
}

pub trait Versioned: DeserializeOwned {
    fn version(&self) -> &str;
}

impl<Spec: DeserializeOwned> Versioned for Object<Spec> {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Versioned for WorkloadWithStatus {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Versioned for Binding {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Versioned for Secret {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

pub struct Watch {
    api: Api,
    collection: Collection,
}

impl Api {
    pub fn watch(&self, collection: Collection) -> Watch {
        Watch { api: self.clone(), collection }
    }
}

impl Watch {
    /// Says that the caller keeps no more than this of each object, so that more of them fit into the limit.
    pub fn keeping_at_most(mut self, bytes: usize) -> Self {
        self.api.limits.bytes_of_one = bytes;
        self
    }

    /// Reports each event, forever. A list holds only the objects that `keep` accepts, so unrelated ones take no
    /// memory.
    pub async fn run<Wire: Versioned, T>(
        self,
        convert: impl Fn(Wire) -> T,
        keep: impl Fn(&T) -> bool,
        mut report: impl FnMut(Event<T>),
    ) -> Infallible {
        let mut position = None;
        let mut pauses = BACKOFF.build();
        let mut last_fault = String::new();
        let mut connections = self.api.connection.subscribe();
        let mut era = connections.borrow().era;
        loop {
            let began = Instant::now();
            let earlier = mem::replace(&mut era, connections.borrow_and_update().era);
            position.take_if(|_| era != earlier);
            let outcome = tokio::select! {
                outcome = self.watch_once(&mut position, &convert, &keep, &mut report) => outcome,
                _ = connections.changed() => continue,
            };
            if outcome.is_ok() || began.elapsed() > 2 * CALL_DEADLINE {
                (pauses, last_fault) = (BACKOFF.build(), String::new());
            }
            let Err(error) = outcome else {
                sleep_until(began + SHORTEST_WATCH).await;
                continue;
            };
            match error.cause {
                // The version is too old, or an event cannot be read. Resuming would fail in the same way, so list
                // again.
                Cause::Refused { code: 410, .. } | Cause::Malformed(_) => position = None,
                Cause::Refused { code: 403 | 429, .. } => {}
                _ => position.iter_mut().for_each(Position::distrust),
            }
            if last_fault != error.to_string() {
                last_fault = error.to_string();
                tracing::warn!(cause = last_fault, "watch interrupted");
            }
            report(Event::Interrupted(error));
            sleep(pauses.next().unwrap_or(CALL_DEADLINE)).await;
        }
    }

    /// Makes one watch request, after a list if there is no position to resume from.
    async fn watch_once<Wire: Versioned, T>(
        &self,
        position: &mut Option<Position>,
        convert: &impl Fn(Wire) -> T,
        keep: &impl Fn(&T) -> bool,
        report: &mut impl FnMut(Event<T>),
    ) -> Result<(), ApiError> {
        position.take_if(|position| position.expires <= Instant::now());
        let position = if let Some(position) = position {
            position
        } else {
            // Boxing the list keeps this future small while it only watches. A fleet has thousands.
            let list = self.api.gather(&self.collection, |object| Some(convert(object)).filter(keep));
            let listed = Box::pin(list).await?;
            report(Event::Listed(listed.kept));
            let now = Instant::now();
            let lifetime = Duration::from_secs(fastrand::u64(USUAL_RELIST));
            position.insert(Position {
                version: listed.version,
                kept_bytes: 0,
                listed: now,
                expires: now + lifetime,
            })
        };
        // Watches that began together should not stay in step.
        let seconds = fastrand::u32(self.api.limits.seconds * 9 / 10..=self.api.limits.seconds);
        let began = Instant::now();
        let lasts = Duration::from_secs(seconds.into());
        let expires = position.expires;
        let followed = within(
            Duration::from_secs(self.api.limits.seconds.into()) + CALL_DEADLINE,
            self.follow(position, seconds, convert, keep, report),
        );
        let Ok(followed) = timeout_at(expires, followed).await else { return Ok(()) };
        // An API server that shuts down ends its watches early, with no error. It may come back with a restored
        // etcd.
        if began.elapsed() + SHORTEST_WATCH < lasts && followed.is_ok() {
            position.distrust();
        }
        followed.map_err(|cause| cause.during("watch", &self.collection))
    }

    async fn follow<Wire: Versioned, T>(
        &self,
        Position { version, kept_bytes, expires, .. }: &mut Position,
        seconds: u32,
        convert: &impl Fn(Wire) -> T,
        keep: &impl Fn(&T) -> bool,
        report: &mut impl FnMut(Event<T>),
    ) -> Result<(), Cause> {
        let limits = self.api.limits;
        let params = WatchParams {
            field_selector: self.collection.field_selector.clone(),
            label_selector: self.collection.label_selector.clone(),
            ..WatchParams::default().timeout(seconds)
        };
        let call = self.collection.requests().watch(&params, version);
        let mut body = Box::pin(within(CALL_DEADLINE, self.api.open(call))).await?;
        report(Event::Alive);
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            for piece in frame?.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                if line.len() + piece.len() > LARGEST_OBJECT {
                    return Err(too_large());
                }
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let line = mem::take(&mut line);
                    let event = decode(&line, version, convert)?;
                    if matches!(&event, Event::Written(object) if keep(object)) {
                        *kept_bytes = kept_bytes.saturating_add(line.len().min(limits.bytes_of_one));
                    }
                    report(event);
                    // The count only ever grows. A new list shows how much of it still exists.
                    if limits.check(*kept_bytes).is_err() {
                        *expires = Instant::now();
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}

fn decode<Wire: Versioned, T>(
    line: &[u8],
    version: &mut String,
    convert: &impl Fn(Wire) -> T,
) -> Result<Event<T>, Cause> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }

    let Line { r#type, object } = serde_json::from_slice(line)?;
    let event = match r#type {
        "ADDED" | "MODIFIED" => Event::Written,
        "DELETED" => Event::Deleted,
        "ERROR" => return Err(serde_json::from_str::<Status>(object.get())?.into()),
        _ => {
            *version = serde_json::from_str::<Object>(object.get())?.metadata.resource_version;
            return Ok(Event::Alive);
        }
    };
    let object: Wire = serde_json::from_str(object.get())?;
    object.version().clone_into(version);
    Ok(event(convert(object)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{k8s::object::Kind, testing::memory_api::MemoryApi};

    #[tokio::test(start_paused = true)]
    async fn renewals_that_add_up_to_the_limit_are_no_fault() {
        let memory = MemoryApi::default();
        let api =
            Api::new(memory.client(), String::new()).limited_to(Limits { kept_bytes: 1000, ..Limits::USUAL });
        let report = |event| assert!(!matches!(event, Event::Interrupted(_)));
        let watch = api.watch(Collection::of(Kind::Lease, "")).run(|_: Object| (), |()| true, report);
        let renewals = async {
            for renewal in 0..100 {
                memory
                    .put(&json!({"kind": "Lease", "metadata": {"name": "l"}, "spec": {"renewal": renewal}}));
                sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::select! { never = watch => match never {}, () = renewals => {} }
        assert!(memory.count("list leases") > 1);
    }
}
