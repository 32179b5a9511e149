//! Calls to the API server, each with a deadline, into any type that serde can read.

use std::{path::Path, time::Duration};

use anyhow::Context;
use kube::{
    Client, Config,
    api::GetParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde::de::DeserializeOwned;

use super::ApiError;
use crate::object::{Kind, Meta, Object, ObjectRef};

/// Short of the 10 s that a fail-closed webhook gets, so one hung call does not use up the next request's time.
const CALL_DEADLINE: Duration = Duration::from_secs(5);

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
