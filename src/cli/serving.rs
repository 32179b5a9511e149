//! What `serve` and `fleet serve` share: their flags, and the process's start and shutdown.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use anyhow::Result;
use tracing::level_filters::LevelFilter;

use super::{Exit, certificate::TlsFlags, options};
use crate::{
    cluster::{Engine, Host, OwnRegistration, Settings},
    config::{Config, Mode},
    fleet::{Fleet, secrets::Selection},
    runtime::{Clock, CredentialsReconciler, Duty, Runner, Tasks},
    server::{Clusters, Guard, Listener, Server},
    telemetry::logging::{self, Log},
    webhook::registration::Endpoint,
};

#[derive(clap::Args)]
pub struct ServeFlags {
    /// Address for HTTPS: POST /validate
    #[arg(long, value_name = "ADDR", env = "NRG_LISTEN", default_value = ":10250")]
    listen: String,
    /// Address for plain HTTP: /livez, /readyz and /metrics
    #[arg(long, value_name = "ADDR", env = "NRG_OPS_LISTEN", default_value = ":8080")]
    ops_listen: String,
    /// The guard's own namespace, the same for all replicas [default: the Pod's or the context's]
    #[arg(long, value_name = "NS", env = "NRG_NAMESPACE", value_parser = options::namespace)]
    namespace: Option<String>,
    /// What becomes of a denial: deny refuses, warn admits with a warning, audit admits silently
    #[arg(long, env = "NRG_MODE", default_value = "deny", value_parser = options::mode())]
    mode: Mode,
    #[command(flatten)]
    while_down: options::WhileDown,
    #[command(flatten)]
    profiles: options::Profiles,
    #[command(flatten)]
    exempt: options::Exempt,
    /// Open connections; at the limit, an idle one makes way for a new one
    #[arg(long, value_name = "COUNT", env = "NRG_MAX_CONNECTIONS", default_value = "256")]
    max_connections: NonZeroUsize,
    /// How long to keep serving after SIGTERM
    #[arg(long, value_name = "DURATION", env = "NRG_SHUTDOWN_DELAY", default_value = "5s", value_parser = options::duration)]
    shutdown_delay: Duration,
    /// Format of the log on standard error
    #[arg(long, value_name = "FORMAT", env = "NRG_LOG_FORMAT", default_value = "text")]
    log_format: logging::LogFormat,
    /// One of error, warn, info and debug
    #[arg(long, value_name = "LEVEL", env = "NRG_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
    #[command(flatten)]
    certificate: TlsFlags,
}

impl ServeFlags {
    /// Serves until the process is told to stop. With `tenants` it serves a fleet, which always has an `endpoint`.
    pub async fn run(
        self,
        cluster: &options::ClusterFlags,
        endpoint: Option<Endpoint>,
        tenants: Option<Selection>,
    ) -> Result<Exit> {
        let log = Log::start(self.log_format, self.log_level);
        let served = self.serve(cluster, endpoint, tenants, &log).await;
        if !log.finish() {
            std::process::exit(if served.is_ok() { 0 } else { 2 });
        }
        served.map(|()| Exit::Fine)
    }

    async fn serve(
        self,
        cluster: &options::ClusterFlags,
        endpoint: Option<Endpoint>,
        tenants: Option<Selection>,
        log: &Log,
    ) -> Result<()> {
        let Config { profiles, tenants: entries } = self.profiles.load_without_warnings()?;
        let profiles: Vec<_> = profiles.into_iter().map(Arc::new).collect();
        if tenants.is_none() && !entries.is_empty() {
            tracing::warn!(detail = "tenants: only `fleet serve` has any", "check the configuration");
        }
        let tenants = tenants.map(|selection| Selection { entries: entries.into(), ..selection });
        for detail in profiles.iter().flat_map(|profile| profile.warnings()) {
            tracing::warn!(detail, "check the configuration");
        }
        let (source, tls) = self.certificate.open(endpoint.clone())?;
        let name = self.certificate.registration.clone();
        let certificate = Arc::clone(&source.serving);
        let registration = endpoint.map(|endpoint| OwnRegistration {
            name: name.clone(),
            release: name.clone(),
            endpoint,
            trust: source.trust.subscribe(),
            laggards: source.laggards.clone(),
        });
        let settings = Settings {
            profiles,
            exemptions: self.exempt.load(),
            mode: self.mode,
            failure_policy: self.while_down.failure_policy,
            registration: registration.clone(),
        };
        let server = Server {
            tls,
            webhook: Listener::bind("--listen", &self.listen).await?,
            ops: Listener::bind("--ops-listen", &self.ops_listen).await?,
            max_connections: self.max_connections.get(),
            shutdown_delay: self.shutdown_delay,
        };
        let mut credentials = cluster.credentials();
        let api = credentials.connect().await?;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            listen = %server.webhook.address()?,
            ops_listen = %server.ops.address()?,
            api_server = api.server(),
            mode = self.mode.name(),
            "started"
        );

        let namespace = self.namespace.unwrap_or_else(|| api.default_namespace());
        let mut tasks = Tasks::default();
        let group = tenants.as_ref().map_or(name, Selection::shard);
        let host = Host::new(api.clone(), namespace, &group, Clock::system(), &mut tasks);
        let runner = Runner::reporting(host.conditions.of(Duty::Credentials, ""));
        tasks.spawn("credentials", runner.run(CredentialsReconciler(credentials, api.clone())));
        self.certificate.start_renewing(source, &host, tenants.is_some(), &mut tasks).await?;
        let clusters = match tenants.zip(registration) {
            Some((selection, keeping)) => {
                Clusters::Fleet(Fleet::start(host.clone(), settings, keeping, &selection))
            }
            None => Clusters::One(Engine::start(api, host.clone(), settings)),
        };
        server.serve(Guard { clusters, tasks, certificate, host, dropped_lines: log.dropped.clone() }).await
    }
}
