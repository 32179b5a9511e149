//! Loads a kubeconfig as kubectl does. kube's defaults sometimes pick another cluster, or none.

use std::{
    env, fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// The Pod's own cluster is used only if no kubeconfig is given or found.
pub async fn load(flag: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    let file = if let Some(path) = flag {
        read(path).context("--kubeconfig")?
    } else if listed.is_empty() {
        let home = env::home_dir().map(|home| home.join(".kube/config"));
        let file = merge(home.filter(|path| path.exists()).as_slice())?;
        if file.clusters.is_empty() && context.is_none() {
            return Config::incluster().ok().context("no cluster; set KUBECONFIG or --kubeconfig");
        }
        file
    } else {
        let present: Vec<_> = listed.iter().filter(|path| path.exists()).cloned().collect();
        ensure!(
            !present.is_empty(),
            "no cluster; none of the files in KUBECONFIG exists: {}",
            env::join_paths(listed)?.display()
        );
        merge(&present).context("KUBECONFIG")?
    };
    let mut config =
        select(file, context).await.context("no cluster; check the kubeconfig, or give --context")?;
    // kube would send the file's final newline as part of the token. When the token changes, the next reload reads
    // it.
    if let Some(path) = config.auth_info.token_file.take() {
        let token = fs::read_to_string(&path).with_context(|| format!("tokenFile {path}"))?;
        config.auth_info.token = Some(token.trim().into());
    }
    Ok(config)
}

fn read(path: &Path) -> Result<Kubeconfig> {
    // Only the first line of a parser's error is shown. The others would quote the file, which holds secrets.
    let first_line =
        |error: &dyn ToString| anyhow!("{}", error.to_string().lines().next().unwrap_or_default());
    let mut file = Kubeconfig::read_from(path)
        .map_err(|error| first_line(&error))
        .with_context(|| path.display().to_string())?;
    // kubectl writes an empty `current-context`, which must not hide the one in the next file.
    file.current_context.take_if(|name| name.is_empty());
    (file.kind, file.api_version) = (None, None);
    Ok(file)
}

fn merge(paths: &[PathBuf]) -> Result<Kubeconfig> {
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| Ok(merged.merge(read(path)?)?))
}

/// Builds the settings for one context. It reads no file but those that the kubeconfig names.
pub(super) async fn select(mut file: Kubeconfig, context: Option<&str>) -> Result<Config> {
    let mut own_proxies = Vec::new();
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
            server.insert_str(0, "https://");
        }
        own_proxies.extend(cluster.proxy_url.as_ref().and_then(|url| url.parse::<hyper::Uri>().ok()));
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config =
        Config::from_custom_kubeconfig(file, &options).await.map_err(|error| anyhow!("{error}"))?;

    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    config.proxy_url.take_if(|proxy| is_loopback && !own_proxies.contains(proxy));
    Ok(config)
}
