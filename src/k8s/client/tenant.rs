//! A client for a tenant's API server. Neither its kubeconfig nor its answers are trusted.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt, config::Kubeconfig};
use rustls::client::Resumption;
use tower::{BoxError, ServiceBuilder};

use super::{Api, api::CALL_DEADLINE, credentials, error::known_limit, kubeconfig, watch::Limits};

const LIMITS: Limits = Limits {
    seconds: 90,
    poll_interval: Duration::from_mins(1),
    kept_bytes: 16 * 1024 * 1024,
    ..Limits::USUAL
};
const PING_EVERY: Duration = Duration::from_secs(30);

/// Builds a client from a kubeconfig's content. No error quotes that content, as it is a secret.
pub async fn connect(content: &[u8]) -> Result<Api> {
    let (text, _, _) = encoding_rs::UTF_8.decode(content);
    let file = Kubeconfig::from_yaml(&text).ok().context("it is not a kubeconfig")?;
    if let Some(key) = local_access(&file) {
        return Err(anyhow!(
            "it has `{key}`, and a kubeconfig from a Secret may not run a command or read a local file"
        ));
    }
    let config = kubeconfig::select(file, None).await?;
    let server = config.cluster_url.to_string();
    ensure!(!server.contains('@'), "its server has a user name in it");
    let client = if config.proxy_url.is_some() {
        credentials::client(config).map_err(BoxError::from)
    } else {
        multiplexed(&config)
    };
    let client = client.map_err(|error| {
        anyhow!(known_limit(&*error).unwrap_or("its certificates, key or proxy cannot be used"))
    })?;
    Ok(Api::new(client, server).limited_to(LIMITS))
}

fn local_access(file: &Kubeconfig) -> Option<&'static str> {
    let clusters = file.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let users = file.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let mut keys = users
        .chain(clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some())));
    keys.find_map(|(key, is_there)| is_there.then_some(key))
}

/// Builds an HTTP/2 client, in which all watches share one connection. kube's own would take a connection for each.
fn multiplexed(config: &Config) -> Result<Client, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CALL_DEADLINE));
    let mut settings = config.rustls_client_config()?;
    // The one connection lasts, so a cache of sessions would only take up memory.
    settings.resumption = Resumption::disabled();
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(settings).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let http = legacy::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(2 * u64::from(LIMITS.seconds)))
        // Without pings, a connection that has died unnoticed would be used again and again.
        .http2_keep_alive_interval(PING_EVERY)
        .http2_keep_alive_timeout(2 * CALL_DEADLINE)
        .http2_keep_alive_while_idle(true)
        .build(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_refusal_names_its_cause_and_nothing_secret() {
        let file = |cluster, user| {
            let context = json!([{"name": "c", "context": {"cluster": "c", "user": "u"}}]);
            json!({"current-context": "c", "contexts": context, "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]}).to_string()
        };
        let server = || json!({"server": "https://127.0.0.1:1"});
        for (kubeconfig, cause) in [
            ("users: [{user: {token: hunter2".to_owned(), "not a kubeconfig"),
            (file(server(), json!({"token": ["hunter2"], "as-groups": "hunter2"})), "not a kubeconfig"),
            (file(server(), json!({"exec": {"command": "hunter2"}})), "`exec`"),
            (file(server(), json!({"auth-provider": {"name": "gcp"}})), "`auth-provider`"),
            (file(server(), json!({"tokenFile": "hunter2"})), "`tokenFile`"),
            (file(server(), json!({"client-key": "hunter2"})), "`client-key`"),
            (file(json!({"certificate-authority": "ca.crt"}), json!({})), "`certificate-authority`"),
            (file(json!({"server": "https://a:hunter2@127.0.0.1:1"}), json!({})), "user name"),
            (
                file(
                    json!({"server": "https://a.invalid", "proxy-url": "ftp://a:hunter2@127.0.0.1:1"}),
                    json!({}),
                ),
                "proxy",
            ),
            (String::new(), "current context"),
        ] {
            let error = format!("{:#}", connect(kubeconfig.as_bytes()).await.err().unwrap());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{kubeconfig}: {error}");
        }
    }
}
