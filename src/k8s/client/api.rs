//! Single calls to the API server. Each has a deadline and a size limit, and reads into any type that serde can.

use std::{sync::Arc, time::Duration};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{Response, body::Bytes, header};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Client,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    client::Body,
    core::{GroupVersion, Request, Status, request},
    discovery::{self, ApiGroup, ApiResource, Discovery, Scope, verbs},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use super::{ApiError, Cause, Collection, RateLimiter, ServedKind, watch::Limits};
use crate::{
    k8s::object::{Kind, Meta, Object, ObjectRef, User},
    text::clipped,
};

/// Half of the 10 s that a fail-closed webhook gets, so that a call which hangs leaves time to answer.
pub const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// The deadline for a write that may have to wait for a webhook's timeout.
const ADMISSION_DEADLINE: Duration = Duration::from_secs(15);
/// etcd takes 1.5 MiB, which JSON's escapes can make six times as long.
pub(super) const LARGEST_OBJECT: usize = 10 * 1024 * 1024;
/// The gap between a rate-limited client's calls. With its burst, it stays below five a second over any ten
/// seconds.
const SPACING: Duration = Duration::from_millis(300);
const BURST: u32 = 12;
pub const FIELD_MANAGER: &str = "node-readiness-guard";

type Call = Result<hyper::Request<Vec<u8>>, request::Error>;

/// A handle on one API server. Clones share the connection, also after it has been replaced.
#[derive(Clone)]
pub struct Api {
    pub(super) connection: watch::Sender<Connection>,
    dry_run: bool,
    field_manager: &'static str,
    pub(super) limits: Limits,
    rate_limiter: Option<Arc<RateLimiter>>,
    /// One permit for each call that may be under way. Over HTTP/1.1 each call takes a connection.
    slots: Option<Arc<Semaphore>>,
}

#[derive(Clone)]
pub(super) struct Connection {
    client: Client,
    server: String,
    /// Goes up when resource versions can no longer be trusted, as with another server. Watches then list again.
    pub era: u64,
}

fn home_of(object: &ObjectRef) -> Request {
    Collection::of(object.kind, &object.namespace).requests()
}

fn version_call() -> Call {
    hyper::Request::get("/version").body(Vec::new()).map_err(request::Error::BuildRequest)
}

impl Api {
    /// `server` is the address, and is used only in messages.
    pub fn new(client: Client, server: String) -> Self {
        Self {
            connection: watch::Sender::new(Connection { client, server, era: 0 }),
            dry_run: false,
            field_manager: FIELD_MANAGER,
            limits: Limits::USUAL,
            rate_limiter: None,
            slots: None,
        }
    }

    /// A client whose every call fails at once, for judging a cluster that the guard cannot connect to.
    pub fn disconnected() -> Self {
        let refuse =
            |_| async { Err::<Response<Body>, _>(std::io::Error::other("the guard is not connected to it")) };
        Self::new(Client::new(tower::service_fn(refuse), ""), "this cluster".to_owned())
    }

    pub(super) fn limited_to(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The result and its clones share one budget of calls.
    pub fn rate_limited(&self) -> Self {
        Self { rate_limiter: Some(Arc::new(RateLimiter::with_burst(SPACING * BURST))), ..self.clone() }
    }

    /// The result and its clones have at most this many calls under way. Watches and lists count only until they begin.
    pub fn with_most_calls(&self, count: usize) -> Self {
        Self { slots: Some(Arc::new(Semaphore::new(count))), ..self.clone() }
    }

    pub fn switch_to(&self, other: &Self) {
        let other = other.connection.borrow().clone();
        self.connection.send_modify(|own| {
            *own = Connection { era: own.era + u64::from(own.server != other.server), ..other }
        });
    }

    /// Makes every watch list again, for a caller that has reason to doubt what they show.
    pub fn relist_all_watches(&self) {
        self.connection.send_modify(|connection| connection.era += 1);
    }

    /// With `dry_run`, the API server judges each write and stores none.
    pub fn with_dry_run(&self, dry_run: bool) -> Self {
        Self { dry_run, ..self.clone() }
    }

    pub fn with_field_manager(&self, field_manager: &'static str) -> Self {
        Self { field_manager, ..self.clone() }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    pub fn poll_interval(&self) -> Duration {
        self.limits.poll_interval
    }

    pub fn server(&self) -> String {
        self.connection.borrow().server.clone()
    }

    pub fn default_namespace(&self) -> String {
        self.client().default_namespace().to_owned()
    }

    pub(super) fn client(&self) -> Client {
        self.connection.borrow().client.clone()
    }

    pub async fn get<T: DeserializeOwned>(&self, object: &ObjectRef) -> Result<Option<T>, ApiError> {
        let call = home_of(object).get(&object.name, &GetParams::default());
        optional(self.send(call).await.map_err(|cause| cause.during("get", object)))
    }

    pub async fn metadata(&self, object: &ObjectRef) -> Result<Option<Meta>, ApiError> {
        let call = home_of(object).get_metadata(&object.name, &GetParams::default());
        let read = self.send(call).await.and_then(|Object::<IgnoredAny> { metadata, .. }| {
            let is_it = metadata.name == object.name;
            is_it.then_some(metadata).ok_or_else(|| Cause::Malformed("another object".to_owned()))
        });
        optional(read.map_err(|cause| cause.during("get", object)))
    }

    /// An object of any kind, as unparsed JSON.
    pub async fn get_in(&self, collection: &Collection, name: &str) -> Result<Option<Value>, ApiError> {
        let read = self.send(collection.requests().get(name, &GetParams::default())).await;
        optional(read.map_err(|cause| cause.during("get", format_args!("{name} of {collection}"))))
    }

    /// The metadata of an object of any kind, as unparsed JSON.
    pub async fn metadata_in(&self, collection: &Collection, name: &str) -> Result<Option<Value>, ApiError> {
        let read = self.send(collection.requests().get_metadata(name, &GetParams::default())).await;
        optional(read.map_err(|cause| cause.during("get", format_args!("{name} of {collection}"))))
    }

    /// The resources of one API group and version. `None` if the cluster does not serve it.
    pub async fn discover(&self, version: &GroupVersion) -> Result<Option<ApiGroup>, ApiError> {
        let found =
            within(CALL_DEADLINE, async { Ok(discovery::pinned_group(&self.client(), version).await?) });
        match found.await {
            Err(Cause::Refused { code: 404, .. }) => Ok(None),
            found => found.map(Some).map_err(|cause| cause.during("discover", version.api_version())),
        }
    }

    /// Every kind whose objects can be listed and deleted.
    pub async fn served_kinds(&self) -> Result<Vec<ServedKind>, ApiError> {
        let discovery =
            within(CALL_DEADLINE, async { Ok(Discovery::new(self.client()).run_aggregated().await?) });
        let discovery = discovery.await.map_err(|cause| cause.during("discover", "the API groups"))?;

        let mut kinds = Vec::new();
        for (resource, served) in discovery.groups().flat_map(ApiGroup::resources_by_stability) {
            if served.supports_operation(verbs::LIST) && served.supports_operation(verbs::DELETE) {
                let ApiResource { kind: name, group, api_version, plural, .. } = resource;
                let is_namespaced = served.scope == Scope::Namespaced;
                kinds.push(ServedKind { name, group, api_version, plural, is_namespaced });
            }
        }
        Ok(kinds)
    }

    pub async fn caller(&self) -> Result<User, ApiError> {
        let reviews = Collection::of(Kind::SelfSubjectReview, "");
        let answer: SelfSubjectReview = self.create(&reviews, &json!(SelfSubjectReview::default())).await?;
        let user = answer.status.and_then(|status| status.user_info).unwrap_or_default();
        Ok(User { name: user.username.unwrap_or_default(), groups: user.groups.unwrap_or_default() })
    }

    /// Kubernetes's major and minor version. `None` if it does not say.
    pub async fn version(&self) -> Result<Option<(u32, u32)>, ApiError> {
        let answer: Value =
            self.send(version_call()).await.map_err(|cause| cause.during("get", "/version"))?;
        // Vendors add to the number, as in `30+`.
        let number = |part: &str| {
            answer[part].as_str()?.split(|each: char| !each.is_ascii_digit()).next()?.parse().ok()
        };
        Ok(number("major").zip(number("minor")))
    }

    /// The time by the API server's clock, to the second. `None` if it does not say.
    pub async fn time(&self) -> Result<Option<Timestamp>, ApiError> {
        let response = within(CALL_DEADLINE, self.exchange(version_call())).await;
        let response = response.map_err(|cause| cause.during("get", "/version"))?;
        let date = response.headers().get(header::DATE);
        Ok(date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()))
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        body: &Value,
    ) -> Result<T, ApiError> {
        self.send(self.creation(collection, body)).await.map_err(|cause| cause.during("create", collection))
    }

    /// Creates an object, and returns the API server's warnings too. A refusal can have warnings as well.
    pub async fn attempt_create(
        &self,
        collection: &Collection,
        body: &Value,
    ) -> (Vec<String>, Result<(), ApiError>) {
        let (warnings, outcome) = self.attempt(self.creation(collection, body)).await;
        (warnings, outcome.map_err(|cause| cause.during("create", collection)))
    }

    /// Applies a merge patch, with a deadline long enough for a webhook's timeout.
    pub async fn attempt_patch(&self, object: &ObjectRef, change: Value) -> Result<(), ApiError> {
        let (_, outcome) = self.attempt(self.patching(object, &Patch::Merge(change))).await;
        outcome.map_err(|cause| cause.during("patch", object))
    }

    async fn attempt(&self, call: Call) -> (Vec<String>, Result<(), Cause>) {
        let mut warnings = Vec::new();
        let outcome = within(ADMISSION_DEADLINE, async {
            let response = self.exchange(call).await?;
            // The header reads `299 - "text"`. Its quoting is a subset of JSON's.
            let headers = response.headers().get_all(header::WARNING).into_iter();
            warnings.extend(headers.filter_map(|header| {
                serde_json::from_slice::<String>(header.as_bytes().splitn(3, |byte| *byte == b' ').nth(2)?)
                    .ok()
            }));
            successful(response).await.map(drop)
        });
        let outcome = outcome.await;
        (warnings, outcome)
    }

    fn creation(&self, collection: &Collection, body: &Value) -> Call {
        let params = PostParams { dry_run: self.dry_run, field_manager: Some(self.field_manager.to_owned()) };
        collection.requests().create(&params, body.to_string().into_bytes())
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        object: &ObjectRef,
        patch: &Patch<Value>,
    ) -> Result<T, ApiError> {
        self.send(self.patching(object, patch)).await.map_err(|cause| cause.during("patch", object))
    }

    fn patching(&self, object: &ObjectRef, patch: &Patch<Value>) -> Call {
        let params = PatchParams {
            dry_run: self.dry_run,
            force: matches!(patch, Patch::Apply(_)),
            field_manager: Some(self.field_manager.to_owned()),
            ..PatchParams::default()
        };
        home_of(object).patch(&object.name, &params, patch)
    }

    /// Creates the object or sets these fields, by server-side apply. RBAC can limit an apply to one name, unlike a
    /// POST.
    pub async fn apply(&self, object: &ObjectRef, mut fields: Value) -> Result<(), ApiError> {
        fields["apiVersion"] = json!(object.kind.api_version());
        fields["kind"] = json!(object.kind);
        fields["metadata"]["name"] = json!(object.name);
        fields["metadata"]["labels"]["app.kubernetes.io/name"] = json!(FIELD_MANAGER);
        self.patch::<IgnoredAny>(object, &Patch::Apply(fields)).await.map(drop)
    }

    /// Merges `change` in if the object is still at `version`. False if someone else got there first.
    pub async fn swap(&self, object: &ObjectRef, version: &str, mut change: Value) -> Result<bool, ApiError> {
        change["metadata"]["resourceVersion"] = json!(version);
        self.patch_unless_outdated(object, &Patch::Merge(change)).await
    }

    /// Sets the field at each JSON Pointer whole, if the object is still at `version`.
    pub async fn swap_fields(
        &self,
        object: &ObjectRef,
        version: &str,
        fields: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<bool, ApiError> {
        // Setting the version makes a lost race a 409. A `test` operation would give a 422, like any invalid patch.
        let fields = fields.into_iter().chain([("/metadata/resourceVersion".to_owned(), json!(version))]);
        let operations =
            fields.map(|(path, value)| json!({"op": "add", "path": path, "value": value})).collect();
        let patch =
            serde_json::from_value(operations).map_err(|error| Cause::from(error).during("patch", object))?;
        self.patch_unless_outdated(object, &Patch::Json(patch)).await
    }

    async fn patch_unless_outdated(
        &self,
        object: &ObjectRef,
        patch: &Patch<Value>,
    ) -> Result<bool, ApiError> {
        match optional(self.patch::<IgnoredAny>(object, patch).await) {
            Err(error) if error.is_conflict() => Ok(false),
            written => Ok(written?.is_some()),
        }
    }

    /// Deletes the object. False if there was none.
    pub async fn delete(&self, object: &ObjectRef) -> Result<bool, ApiError> {
        self.delete_if(object, None).await
    }

    /// Deletes the object if it is still at `version`. False if it has changed or gone.
    pub async fn delete_at_version(&self, object: &ObjectRef, version: &str) -> Result<bool, ApiError> {
        let preconditions = Preconditions { resource_version: Some(version.to_owned()), uid: None };
        match self.delete_if(object, Some(preconditions)).await {
            Err(error) if error.is_conflict() => Ok(false),
            outcome => outcome,
        }
    }

    async fn delete_if(
        &self,
        object: &ObjectRef,
        preconditions: Option<Preconditions>,
    ) -> Result<bool, ApiError> {
        let params = DeleteParams { dry_run: self.dry_run, preconditions, ..DeleteParams::default() };
        let deleted = self.send::<IgnoredAny>(home_of(object).delete(&object.name, &params)).await;
        Ok(optional(deleted.map_err(|cause| cause.during("delete", object)))?.is_some())
    }

    /// Makes a call and parses the answer. kube's `Client::request` has no size limit, and logs a body that it
    /// cannot parse.
    async fn send<T: DeserializeOwned>(&self, call: Call) -> Result<T, Cause> {
        let whole_call = async {
            let mut response = self.exchange(call).await?;
            let _slot = std::mem::take(response.extensions_mut());
            read(successful(response).await?).await
        };
        let body = within(CALL_DEADLINE, whole_call).await?;
        Ok(serde_json::from_slice(&body)?)
    }

    pub(super) async fn open(&self, call: Call) -> Result<Body, Cause> {
        successful(self.exchange(call).await?).await
    }

    async fn exchange(&self, call: Call) -> Result<Response<Body>, Cause> {
        if let Some(rate_limiter) = &self.rate_limiter {
            Box::pin(rate_limiter.acquire(SPACING)).await;
        }
        // The slot comes second, so that a caller who waits for its own rate limiter holds up no other.
        let slot = match &self.slots {
            Some(slots) => Arc::clone(slots).acquire_owned().await.ok(),
            None => None,
        };
        let mut response =
            self.client().send(call?.map(Body::from)).await.map_err(|error| match error.into() {
                Cause::Transport(why) => Cause::Transport(format!("{}: {why}", self.server())),
                cause => cause,
            })?;
        if let Some(slot) = slot {
            response.extensions_mut().insert(Arc::new(slot));
        }
        Ok(response)
    }
}

async fn successful(response: Response<Body>) -> Result<Body, Cause> {
    let code = response.status();
    let body = response.into_body();
    if code.is_success() {
        return Ok(body);
    }
    let body = read(body).await?;
    let status = serde_json::from_slice(&body).unwrap_or_else(|_| Status {
        message: clipped(String::from_utf8_lossy(&body).trim()).into_owned(),
        ..Status::default()
    });
    Err(Status { code: code.as_u16(), ..status }.into())
}

async fn read(body: Body) -> Result<Bytes, Cause> {
    match Limited::new(body, LARGEST_OBJECT).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(Cause::transport(&*error)),
    }
}

pub(super) fn too_large() -> Cause {
    Cause::Malformed(format!("an object of more than {} MiB", LARGEST_OBJECT >> 20))
}

fn optional<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(super) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, Cause>>,
) -> Result<T, Cause> {
    tokio::time::timeout(deadline, call).await.map_err(|_| Cause::Timeout(deadline))?
}
