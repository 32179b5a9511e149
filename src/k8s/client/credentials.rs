//! Builds a client from the guard's kubeconfig, and replaces it when the kubeconfig changes.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use kube::{Client, Config};

use super::{Api, error::known_limit, kubeconfig};

/// Polled by path, as inotify misses the symlink swap by which a kubelet updates a mounted Secret.
pub const POLL: Duration = Duration::from_secs(3);

pub struct Credentials {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    in_use: u64,
}

impl Credentials {
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context, in_use: 0 }
    }

    pub async fn connect(&mut self) -> Result<Api> {
        let config = self.load().await?;
        let digest = digest(&config);
        let api = connect(config)?;
        self.in_use = digest;
        Ok(api)
    }

    pub async fn reload(&mut self, api: &Api) -> Result<()> {
        // A login plugin's client certificate is the one credential that kube does not renew.
        let has_expired = api.client().valid_until().is_some_and(|end| end < Timestamp::now() + 2 * POLL);
        if has_expired || digest(&self.load().await?) != self.in_use {
            api.switch_to(&self.connect().await?);
            tracing::info!(api_server = api.server(), "reloaded the credentials");
        }
        Ok(())
    }

    async fn load(&self) -> Result<Config> {
        kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

fn connect(config: Config) -> Result<Api> {
    let server = config.cluster_url.to_string();
    let client = client(config).map_err(|error| match known_limit(&error) {
        Some(limit) => anyhow!(limit),
        None => error.into(),
    });
    Ok(Api::new(client.with_context(|| format!("cannot set up a client for {server}"))?, server))
}

pub(super) fn client(mut config: Config) -> kube::Result<Client> {
    // kube would retry for minutes. Our callers have deadlines, and retry by themselves.
    config.default_retry = false;
    Client::try_from(config)
}

/// A hash of everything that a client is built from, including the files that the kubeconfig names.
fn digest(config: &Config) -> u64 {
    let Config { cluster_url, root_cert, auth_info: user, proxy_url, tls_server_name, .. } = config;
    let files = [&user.client_certificate, &user.client_key, &user.token_file]
        .map(|path| fs::read(path.as_ref()?).ok());
    // Sorted, as some of the user's settings are hash maps.
    let mut user = serde_json::to_value(user).unwrap_or_default();
    user.sort_all_objects();
    let mut hasher = DefaultHasher::new();
    (cluster_url, root_cert, proxy_url, tls_server_name, config.accept_invalid_certs).hash(&mut hasher);
    (user.to_string(), files).hash(&mut hasher);
    hasher.finish()
}
