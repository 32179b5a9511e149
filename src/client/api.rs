//! Calls to the API server, each with a deadline, into any type that serde can read.

use std::{path::Path, time::Duration};

use anyhow::Context;
use futures_util::AsyncBufRead;
use kube::{
    Client, Config,
    api::{GetParams, ListParams, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::ApiError;
use crate::object::{Kind, Meta, Object, ObjectRef, null_as_default};

/// Short of the 10 s that a fail-closed webhook gets, so one hung call does not use up the next request's time.
const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// A page is held in memory whole, unrelated objects included.
const PAGE_SIZE: u32 = 100;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);
pub const FIELD_MANAGER: &str = "node-readiness-guard";

pub type Call = hyper::Request<Vec<u8>>;

#[derive(Clone)]
pub struct Api {
    client: Client,
    server: String,
}

/// The objects of one kind, in one namespace or (given `""`) in all.
pub fn collection(kind: Kind, namespace: &str) -> Request {
    let root = if kind.group().is_empty() { "api".to_owned() } else { format!("apis/{}", kind.group()) };
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    Request::new(format!("/{root}/v1/{scope}{}", kind.plural()))
}

impl Api {
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let options =
            KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
        let config = match (kubeconfig, context) {
            (Some(path), _) => {
                let file = Kubeconfig::read_from(path)
                    .with_context(|| format!("--kubeconfig {}", path.display()))?;
                Config::from_custom_kubeconfig(file, &options).await.map_err(|error| error.to_string())
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(|error| error.to_string()),
            (None, None) => Config::infer().await.map_err(|error| error.to_string()),
        };
        let mut config = config
            .map_err(anyhow::Error::msg)
            .context("no cluster; set KUBECONFIG, --kubeconfig or --context")?;
        // kube would retry for minutes. The callers know how long they can wait.
        config.default_retry = false;
        let server = config.cluster_url.to_string();
        let client =
            Client::try_from(config).with_context(|| format!("cannot set up a client for {server}"))?;
        Ok(Self { client, server })
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// The context for an error, naming the cluster in case it is the wrong one.
    pub fn reading(&self, object: &ObjectRef) -> String {
        format!("cannot read {object} from {}", self.server)
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Call) -> Result<T, ApiError> {
        // Not `Client::request`, which logs the whole body when it does not parse.
        Ok(serde_json::from_str(&within(CALL_DEADLINE, self.client.request_text(call)).await?)?)
    }

    /// Like [`Self::send`], with `None` for an object that does not exist.
    pub async fn find<T: DeserializeOwned>(&self, call: Call) -> Result<Option<T>, ApiError> {
        match self.send(call).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The `Warning` headers and the body, whatever the status. Waits out a webhook that hangs.
    pub async fn warnings_and_body(&self, call: Call) -> Result<(String, Value), ApiError> {
        let exchange = async {
            let (parts, body) = self.client.send(call.map(Into::into)).await?.into_parts();
            let warnings =
                parts.headers.get_all("warning").iter().map(|each| String::from_utf8_lossy(each.as_bytes()));
            Ok((warnings.collect(), body.collect_bytes().await?))
        };
        let (warnings, body) = within(PAGE_DEADLINE, exchange).await?;
        Ok((warnings, serde_json::from_slice(&body)?))
    }

    pub async fn stream(&self, call: Call) -> Result<impl AsyncBufRead + use<>, ApiError> {
        within(CALL_DEADLINE, self.client.request_stream(call)).await
    }

    /// The objects that `select` keeps, and the list's `resourceVersion`.
    pub async fn list<T: DeserializeOwned, U>(
        &self,
        collection: &Request,
        field_selector: Option<String>,
        select: impl Fn(T) -> Option<U>,
    ) -> Result<(Vec<U>, String), ApiError> {
        #[derive(Deserialize)]
        #[serde(bound = "T: DeserializeOwned")]
        struct Page<T> {
            metadata: kube::core::ListMeta,
            #[serde(deserialize_with = "null_as_default")]
            items: Vec<T>,
        }

        let mut params = ListParams { field_selector, limit: Some(PAGE_SIZE), ..ListParams::default() };
        let mut kept = Vec::new();
        loop {
            let text = within(PAGE_DEADLINE, self.client.request_text(collection.list(&params)?)).await?;
            let Page { metadata, items } = serde_json::from_str::<Page<T>>(&text)?;
            kept.extend(items.into_iter().filter_map(&select));
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((kept, metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, object: &ObjectRef) -> Result<Option<T>, ApiError> {
        self.find(collection(object.kind, &object.namespace).get(&object.name, &GetParams::default())?).await
    }

    /// Creates the object empty, or leaves it as it is. RBAC can limit an apply to one name, but not a POST.
    pub async fn ensure_exists(&self, object: &ObjectRef) -> Result<(), ApiError> {
        let empty = json!({
            "apiVersion": object.kind.api_version(),
            "kind": object.kind,
            "metadata": {"name": object.name, "labels": {"app.kubernetes.io/name": FIELD_MANAGER}},
        });
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let call =
            collection(object.kind, &object.namespace).patch(&object.name, &params, &Patch::Apply(empty))?;
        self.send::<Object>(call).await.map(drop)
    }

    /// Merges `change` in if the object is still at `version`. False if someone else got there first.
    pub async fn swap(&self, object: &ObjectRef, version: &str, mut change: Value) -> Result<bool, ApiError> {
        change["metadata"]["resourceVersion"] = json!(version);
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let call =
            collection(object.kind, &object.namespace).patch(&object.name, &params, &Patch::Merge(change))?;
        match self.find::<Object>(call).await {
            Err(error) if error.is_conflict() => Ok(false),
            written => Ok(written?.is_some()),
        }
    }

    pub async fn metadata(&self, object: &ObjectRef) -> Result<Option<Meta>, ApiError> {
        let call =
            collection(object.kind, &object.namespace).get_metadata(&object.name, &GetParams::default())?;
        match self.find::<Object>(call).await? {
            Some(found) if found.metadata.name != object.name => {
                Err(ApiError::Malformed(format!("asked for {object} and got something else")))
            }
            found => Ok(found.map(|object| object.metadata)),
        }
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(deadline, call).await.map_err(|_| ApiError::Timeout(deadline))??)
}
