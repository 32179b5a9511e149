//! An API server in memory, for tests of time and faults and for benchmarks of scale.
//!
//! It stores any object under its path, and knows nothing of kinds, admission or field managers.
#![allow(clippy::unwrap_used, reason = "a wrong call fails the test")]

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    body::Body,
    http::{Request, Response, header},
};
use futures_util::stream;
use http_body_util::BodyExt;
use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

#[derive(Clone)]
pub struct MemoryApi {
    state: Arc<Mutex<MemoryState>>,
    changes: watch::Sender<()>,
    epoch: (Timestamp, Instant),
}

#[derive(Clone, Default)]
pub struct MemoryState {
    /// By plural, namespace and name.
    objects: BTreeMap<(String, String, String), Value>,
    /// Every change so far, with its plural. An object's version is its place here, counted from 1.
    history: Vec<(String, Value)>,
    /// Each call as `VERB PLURAL`.
    pub calls: Vec<String>,
    /// The status that a `VERB PLURAL` gets.
    pub refusals: HashMap<&'static str, u16>,
    /// A write of an object with this name gets a 500.
    pub unwritable: Option<String>,
    /// Every call gets a 503.
    pub is_down: bool,
    /// The guard's probe is accepted without its answer.
    pub guard_is_unreachable: bool,
    pub minor_version: Option<&'static str>,
    pub latency: Duration,
    /// Watches stay open and show nothing.
    pub watches_lag: bool,
    /// Raising it breaks the open watches.
    pub connections_cut: u32,
    in_flight: usize,
    pub most_in_flight: usize,
    oldest_watchable: usize,
}

/// What a call's path and query pick.
#[derive(Clone)]
struct Target {
    key: (String, String, String),
    query: HashMap<String, String>,
}

impl Default for MemoryApi {
    fn default() -> Self {
        let epoch = (Timestamp::now(), Instant::now());
        Self { state: Arc::default(), changes: watch::Sender::new(()), epoch }
    }
}

impl MemoryApi {
    pub fn client(&self) -> kube::Client {
        let api = self.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            api.clone().answer(request.map(Body::new))
        });
        kube::Client::new(service, "default")
    }

    pub fn state(&self) -> MutexGuard<'_, MemoryState> {
        self.state.lock().unwrap()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut MemoryState) -> T) -> T {
        let outcome = change(&mut self.state());
        self.changes.send_replace(());
        outcome
    }

    /// Follows tokio's clock, which tests pause.
    pub fn now(&self) -> Timestamp {
        self.epoch.0 + self.epoch.1.elapsed()
    }

    pub fn count(&self, call: &str) -> usize {
        self.state().calls.iter().filter(|each| *each == call).count()
    }

    pub fn put(&self, object: &Value) {
        self.change(|state| state.store(key_of(object), object.clone()));
    }

    pub fn remove(&self, object: &Value) {
        self.change(|state| state.remove(&key_of(object)));
    }

    /// Null if there is none.
    pub fn get(&self, plural: &str, namespace: &str, name: &str) -> Value {
        self.state().objects.get(&(plural.into(), namespace.into(), name.into())).cloned().unwrap_or_default()
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        let state = self.state();
        state.objects.iter().filter(|(key, _)| key.0 == plural).map(|(_, object)| object.clone()).collect()
    }

    pub async fn answer(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let (parts, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        let target = Target::of(&parts.uri);
        let verb = match parts.method.as_str() {
            "GET" if target.query.contains_key("watch") => "watch",
            "GET" if target.key.2.is_empty() => "list",
            "GET" => "get",
            "POST" => "create",
            "PATCH" => "patch",
            _ => "delete",
        };
        let call = format!("{verb} {}", target.key.0);
        let latency = {
            let mut state = self.state();
            state.calls.push(call.clone());
            state.in_flight += 1;
            state.most_in_flight = state.most_in_flight.max(state.in_flight);
            state.latency
        };
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let media = parts.headers.get(header::CONTENT_TYPE).map_or("", |media| media.to_str().unwrap());
        let outcome = self.change(|state| {
            state.in_flight -= 1;
            let is_unwritable = verb == "patch" && state.unwritable.as_ref() == Some(&target.key.2);
            let refusal = state
                .refusals
                .get(&*call)
                .copied()
                .or(state.is_down.then_some(503))
                .or(is_unwritable.then_some(500));
            refusal.map_or_else(|| state.serve(verb, &target, media, body), Err)
        });
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&self.now()).unwrap();
        let mut response = Response::builder().header(header::DATE, date);
        if outcome.is_ok() && call == "create events" && !self.state().guard_is_unreachable {
            response = response.header(header::WARNING, r#"299 - "node-readiness-guard is reachable""#);
        }
        let (code, body) = match outcome {
            Ok(_) if verb == "watch" => (200, self.watch(target)),
            Ok(object) => (200, object.to_string().into()),
            Err(code) => (code, status(code).to_string().into()),
        };
        Ok(response.status(code).body(body).unwrap())
    }

    fn watch(self, target: Target) -> Body {
        let end = Instant::now() + Duration::from_secs(target.query["timeoutSeconds"].parse().unwrap());
        let seen = target.query["resourceVersion"].parse().unwrap();
        let cut = self.state().connections_cut;
        let changes = self.changes.subscribe();
        Body::from_stream(stream::unfold(Some((seen, self, target, changes)), move |watching| async move {
            let (mut seen, api, target, mut changes): (usize, _, _, _) = watching?;
            loop {
                {
                    let state = api.state();
                    if state.connections_cut != cut {
                        return Some((Err("connection reset"), None));
                    }
                    if seen < state.oldest_watchable {
                        return Some((
                            Ok(format!("{}\n", json!({"type": "ERROR", "object": status(410)}))),
                            None,
                        ));
                    }
                    while let Some((plural, event)) = state.history.get(seen).filter(|_| !state.watches_lag) {
                        seen += 1;
                        if target.picks(plural, &event["object"]) {
                            return Some((
                                Ok(format!("{event}\n")),
                                Some((seen, api.clone(), target, changes)),
                            ));
                        }
                    }
                }
                timeout_at(end, changes.changed()).await.ok()?.unwrap();
            }
        }))
    }
}

impl MemoryState {
    /// Watches from any earlier version get a 410.
    pub fn compact(&mut self) {
        self.oldest_watchable = self.history.len();
    }

    /// Puts a backup's objects back. Watches from a later version are accepted, and show nothing of it.
    pub fn restore(&mut self, backup: Self) {
        (self.objects, self.history) = (backup.objects, backup.history);
    }

    fn serve(&mut self, verb: &str, target: &Target, media: &str, body: Value) -> Result<Value, u16> {
        let mut key = target.key.clone();
        let stored = self.objects.get(&key).cloned().ok_or(404_u16);
        let written = match verb {
            "list" if key.0 == "version" => {
                return Ok(json!({"major": "1", "minor": self.minor_version.unwrap_or("34")}));
            }
            "watch" => return Ok(Value::Null),
            "create" if key.0 == "selfsubjectreviews" => return Ok(body),
            "get" => return stored,
            "delete" => return self.remove(&key).ok_or(404),
            "list" => {
                let picked = self.objects.iter().filter(|(key, object)| target.picks(&key.0, object));
                let items: Vec<_> = picked.map(|(_, object)| object).collect();
                return Ok(
                    json!({"metadata": {"resourceVersion": self.history.len().to_string()}, "items": items}),
                );
            }
            "create" => {
                key.2 = body["metadata"]["name"]
                    .as_str()
                    .map_or_else(|| self.history.len().to_string(), str::to_owned);
                if self.objects.contains_key(&key) { Err(409_u16) } else { Ok(body) }?
            }
            _ => {
                let before = if media.contains("apply") { stored.unwrap_or_default() } else { stored? };
                let mut after = before.clone();
                if media.contains("json-patch") {
                    let patch: json_patch::Patch = serde_json::from_value(body).unwrap();
                    json_patch::patch(&mut after, &patch).map_err(|_| 422_u16)?;
                } else {
                    json_patch::merge(&mut after, &body);
                }
                if after["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"] {
                    return Err(409);
                }
                if after == before {
                    return Ok(after);
                }
                after
            }
        };
        Ok(if target.query.contains_key("dryRun") { written } else { self.store(key, written) })
    }

    fn store(&mut self, key: (String, String, String), mut object: Value) -> Value {
        let version = json!((self.history.len() + 1).to_string());
        let metadata = &mut object["metadata"];
        if metadata["uid"].is_null() {
            metadata["uid"] = self.objects.get(&key).map_or(&version, |old| &old["metadata"]["uid"]).clone();
        }
        (metadata["resourceVersion"], metadata["name"]) = (version, json!(key.2));
        if !key.1.is_empty() {
            metadata["namespace"] = json!(key.1);
        }
        self.history.push((key.0.clone(), json!({"type": "MODIFIED", "object": object})));
        self.objects.insert(key, object.clone());
        object
    }

    fn remove(&mut self, key: &(String, String, String)) -> Option<Value> {
        let mut object = self.objects.remove(key)?;
        object["metadata"]["resourceVersion"] = json!((self.history.len() + 1).to_string());
        self.history.push((key.0.clone(), json!({"type": "DELETED", "object": object})));
        Some(object)
    }
}

impl Target {
    fn of(uri: &axum::http::Uri) -> Self {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (plural, namespace, name) = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] | rest => match *rest {
                ["namespaces", namespace, plural, name] => (plural, namespace, name),
                ["namespaces", namespace, plural] => (plural, namespace, ""),
                [plural, name] => (plural, "", name),
                _ => (rest[0], "", ""),
            },
        };
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Self { key: (plural.into(), namespace.into(), name.into()), query }
    }

    fn picks(&self, plural: &str, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let has_label = |selector: &String| match selector.split_once('=') {
            Some((key, value)) => metadata["labels"][key] == value,
            None => metadata["labels"][selector].is_string(),
        };
        plural == self.key.0
            && (self.key.1.is_empty() || metadata["namespace"] == self.key.1)
            && self
                .query
                .get("fieldSelector")
                .is_none_or(|field| metadata["name"] == field["metadata.name=".len()..])
            && self.query.get("labelSelector").is_none_or(has_label)
    }
}

fn key_of(object: &Value) -> (String, String, String) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let plural = (text(&object["kind"]).to_lowercase() + "s").replace("ys", "ies");
    (plural, text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

fn status(code: u16) -> Value {
    let reason = axum::http::StatusCode::from_u16(code).unwrap().canonical_reason().unwrap().replace(' ', "");
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "no"})
}
