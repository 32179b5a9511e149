//! List, then watch, resuming from the last version seen.
//!
//! kube's watcher hides bookmarks and reconnections, which are the only signs that a quiet watch is
//! alive, and it holds each page of a list in memory.

use std::{convert::Infallible, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use http_body_util::BodyExt;
use kube::{api::WatchParams, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Api, ApiError, Cause, Collection,
    api::{CALL_DEADLINE, LARGEST_OBJECT, too_large, within},
};
use crate::object::{Object, Secret, WorkloadWithStatus};

/// A proxy that ends every watch at once must not set off a storm of them.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// Jitter adds up to as much again. Installations wait for what is being retried, so the pauses stay short.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The API server ends each watch after this long, which is its sign of life.
    pub seconds: u32,
    /// For what is polled and not watched.
    pub poll_interval: Duration,
    /// Of JSON, for the objects that are kept of one list, and again for those of the events after it.
    pub kept_bytes: usize,
}

impl Limits {
    pub const USUAL: Self =
        Self { seconds: 25, poll_interval: Duration::from_secs(10), kept_bytes: usize::MAX };

    pub fn check(self, bytes: usize) -> Result<(), Cause> {
        let excess =
            || Cause::Malformed(format!("more than {} MiB of objects to keep", self.kept_bytes >> 20));
        if bytes > self.kept_bytes { Err(excess()) } else { Ok(()) }
    }
}

/// Where a watch has got to since its list.
struct Position {
    version: String,
    kept_bytes: usize,
}

pub enum Event<T> {
    /// Everything there is. Whatever was known before no longer counts.
    Listed(Vec<T>),
    Written(T),
    Deleted(T),
    Alive,
    /// Changes are held up until the next event.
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
    /// `keep` thins out lists, so that memory does not grow with unrelated objects.
    pub async fn run<Wire: Versioned, T>(
        self,
        convert: impl Fn(Wire) -> T,
        keep: impl Fn(&T) -> bool,
        mut report: impl FnMut(Event<T>),
    ) -> Infallible {
        let (mut version, mut pauses, mut last_fault) = (None, BACKOFF.build(), String::new());
        let (mut connections, mut server) = (self.api.connection.subscribe(), self.api.server());
        loop {
            let began = Instant::now();
            let outcome = tokio::select! {
                outcome = self.turn(&mut version, &convert, &keep, &mut report) => outcome,
                _ = connections.changed() => {
                    // Another server's versions mean nothing to this one.
                    version.take_if(|_| server != self.api.server());
                    server = self.api.server();
                    continue;
                }
            };
            if outcome.is_ok() || began.elapsed() > 2 * CALL_DEADLINE {
                (pauses, last_fault) = (BACKOFF.build(), String::new());
            }
            let Err(error) = outcome else {
                sleep_until(began + SHORTEST_WATCH).await;
                continue;
            };
            // Resuming would meet an event that cannot be read again and again.
            version
                .take_if(|_| matches!(error.cause, Cause::Refused { code: 410, .. } | Cause::Malformed(_)));
            if last_fault != error.to_string() {
                last_fault = error.to_string();
                tracing::warn!(cause = last_fault, "watch interrupted");
            }
            report(Event::Interrupted(error));
            sleep(pauses.next().unwrap_or(CALL_DEADLINE)).await;
        }
    }

    async fn turn<Wire: Versioned, T>(
        &self,
        position: &mut Option<Position>,
        convert: &impl Fn(Wire) -> T,
        keep: &impl Fn(&T) -> bool,
        report: &mut impl FnMut(Event<T>),
    ) -> Result<(), ApiError> {
        let position = if let Some(position) = position {
            position
        } else {
            let listed =
                self.api.gather(&self.collection, |object| Some(convert(object)).filter(keep)).await?;
            report(Event::Listed(listed.kept));
            position.insert(Position { version: listed.version, kept_bytes: 0 })
        };
        let deadline = Duration::from_secs(self.api.limits.seconds.into()) + CALL_DEADLINE;
        let followed = within(deadline, self.follow(position, convert, keep, report)).await;
        followed.map_err(|cause| cause.during("watch", &self.collection))
    }

    async fn follow<Wire: Versioned, T>(
        &self,
        Position { version, kept_bytes }: &mut Position,
        convert: &impl Fn(Wire) -> T,
        keep: &impl Fn(&T) -> bool,
        report: &mut impl FnMut(Event<T>),
    ) -> Result<(), Cause> {
        let limits = self.api.limits;
        let params = WatchParams {
            field_selector: self.collection.field_selector.clone(),
            label_selector: self.collection.label_selector.clone(),
            // So that watches which began together do not stay in step.
            ..WatchParams::default().timeout(fastrand::u32(limits.seconds * 9 / 10..=limits.seconds))
        };
        let call = self.collection.requests().watch(&params, version);
        let mut body = within(CALL_DEADLINE, self.api.open(call)).await?;
        report(Event::Alive);
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            for piece in frame?.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                if line.len() + piece.len() > LARGEST_OBJECT {
                    return Err(too_large());
                }
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let line = std::mem::take(&mut line);
                    let event = decode(&line, version, convert)?;
                    if matches!(&event, Event::Written(object) if keep(object)) {
                        // Past the limit it lists again, which replaces all that was kept.
                        *kept_bytes = kept_bytes.saturating_add(line.len());
                        limits.check(*kept_bytes)?;
                    }
                    report(event);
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
