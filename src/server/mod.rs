//! The running guard: its listeners, and the path of a review through them.

mod body;
mod connection;
mod listener;
mod ops;
mod outcomes;
mod validate;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;

pub use self::listener::Listener;
use self::{body::Budget, connection::Phase};
use crate::{
    client::Api,
    engine::{Events, FreshReads, Reservations, cache},
    policy::{Exemptions, Mode, Profile},
    tls::Serving,
};
use crate::{
    engine::{duplicates, judge::Judge},
    telemetry::metrics::Metrics,
};

/// Probes and scrapes only.
const MAX_OPS_CONNECTIONS: usize = 64;

pub struct Settings {
    pub profiles: Vec<Profile>,
    pub namespace: String,
    pub exemptions: Exemptions,
    pub mode: Mode,
    pub max_connections: usize,
    pub shutdown_delay: Duration,
}

pub struct Ports {
    pub webhook: Listener,
    pub tls: TlsAcceptor,
    pub ops: Listener,
}

/// What the routes share.
struct Guard {
    judge: Judge,
    metrics: Metrics,
    events: Arc<Events>,
    budget: Budget,
    certificate: Arc<Serving>,
    phase: watch::Receiver<Phase>,
}

/// Serves until SIGTERM or SIGINT, and returns once the requests under way are answered.
pub async fn serve(settings: Settings, api: Api, ports: Ports, certificate: Arc<Serving>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot catch SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot catch SIGINT")?;
    let (set_phase, phase) = watch::channel(Phase::Serving);

    let cache = cache::start(&api, settings.profiles);
    let events = Arc::new(Events::start(api.clone()));

    let live = Arc::new(FreshReads::new(&api));
    let reservations =
        Reservations { api: api.clone(), live: Arc::clone(&live), namespace: settings.namespace };
    for each in &cache {
        tokio::spawn(duplicates::run(Arc::clone(each), Arc::clone(&events)));
        if settings.mode == Mode::Deny {
            tokio::spawn(reservations.clone().mark_sightings(Arc::clone(each)));
        }
    }
    let guard = Arc::new(Guard {
        metrics: Metrics::new(cache.clone(), Arc::clone(&certificate)),
        judge: Judge { mode: settings.mode, exemptions: settings.exemptions, cache, live, reservations },
        events,
        budget: Budget::default(),
        certificate,
        phase: phase.clone(),
    });

    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        listen = %ports.webhook.address()?,
        ops_listen = %ports.ops.address()?,
        api_server = api.server(),
        mode = settings.mode.name(),
        "started"
    );
    let webhook_routes = validate::routes(Arc::clone(&guard));
    let webhook =
        tokio::spawn(ports.webhook.serve(webhook_routes, Some(ports.tls), settings.max_connections, phase));
    // Probes are answered to the very end.
    let (_never_changed, always_serving) = watch::channel(Phase::Serving);
    tokio::spawn(ports.ops.serve(ops::routes(guard), None, MAX_OPS_CONNECTIONS, always_serving));

    // Endpoints take a moment to drop this replica. Ctrl-C has none to wait for.
    let delay = tokio::select! {
        _ = terminate.recv() => settings.shutdown_delay,
        _ = interrupt.recv() => Duration::ZERO,
    };
    tracing::info!(?delay, "shutting down");
    set_phase.send_replace(Phase::Leaving);
    tokio::time::sleep(delay).await;
    set_phase.send_replace(Phase::Draining);
    Ok(webhook.await?)
}
