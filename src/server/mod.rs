//! The HTTP servers: HTTPS for reviews, and plain HTTP for health checks and metrics.
//!
//! `listener` accepts connections, and `connection` speaks TLS and HTTP on each. `validate` handles a review: `body`
//! reads it, an engine judges it, and `reply` answers. In a fleet, `tenant` keeps it within its tenant's share.

mod body;
mod connection;
mod listener;
mod metrics;
mod ops;
mod reply;
mod tenant;
mod validate;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;

use self::connection::Phase;
pub use self::listener::Listener;
use crate::{
    cluster::{Engine, Host},
    fleet::{Fleet, share},
    runtime::Tasks,
    telemetry::logging::DroppedLines,
    tls::ServedPair,
};

/// The limit for the plain port, which serves only health checks and scrapes.
const MAX_OPS_CONNECTIONS: usize = 64;

pub struct Server {
    pub webhook: Listener,
    pub tls: TlsAcceptor,
    pub ops: Listener,
    pub max_connections: usize,
    pub shutdown_delay: Duration,
}

/// Everything that the routes need.
pub struct Guard {
    pub clusters: Clusters,
    /// The process's own tasks, such as renewing the certificate.
    pub tasks: Tasks,
    pub certificate: Arc<ServedPair>,
    pub host: Host,
    pub dropped_lines: DroppedLines,
}

pub enum Clusters {
    One(Engine),
    Fleet(Fleet),
}

impl Clusters {
    fn tasks(&self) -> &Tasks {
        match self {
            Self::One(engine) => engine.tasks(),
            Self::Fleet(fleet) => fleet.tasks(),
        }
    }

    fn not_ready_reason(&self) -> Option<String> {
        match self {
            Self::One(engine) => engine.not_ready_reason(),
            Self::Fleet(fleet) => fleet.not_ready_reason(),
        }
    }

    fn further_connections(&self) -> usize {
        match self {
            Self::One(_) => 0,
            Self::Fleet(fleet) => share::CONNECTIONS * fleet.size(),
        }
    }
}

impl Guard {
    fn failure(&self) -> Option<String> {
        self.tasks.failure().or_else(|| self.clusters.tasks().failure())
    }

    async fn failed(&self) -> String {
        tokio::select! {
            cause = self.tasks.failed() => cause,
            cause = self.clusters.tasks().failed() => cause,
        }
    }
}

impl Server {
    /// Serves until a signal or the end of a task, and returns once the requests under way are answered.
    pub async fn serve(self, service: Guard) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate()).context("cannot catch SIGTERM")?;
        let mut interrupt = signal(SignalKind::interrupt()).context("cannot catch SIGINT")?;
        let service = Arc::new(service);
        let (set_phase, phase) = watch::channel(Phase::Serving);

        // Health checks are answered until the process exits.
        let (_never_changed, always_serving) = watch::channel(Phase::Serving);
        let probes = ops::routes(Arc::clone(&service), phase.clone());
        let ops = pin!(self.ops.serve(probes, None, || MAX_OPS_CONNECTIONS, always_serving));
        let reviews = validate::routes(Arc::clone(&service));
        let limit = || self.max_connections + service.clusters.further_connections();
        let webhook = self.webhook.serve(reviews, Some(self.tls), limit, phase);
        let shutdown = async {
            // After SIGTERM, the Service takes a moment to drop this replica. After Ctrl-C there is nothing to wait
            // for.
            let (delay, outcome) = tokio::select! {
                _ = terminate.recv() => (self.shutdown_delay, Ok(())),
                _ = interrupt.recv() => (Duration::ZERO, Ok(())),
                cause = service.failed() => (self.shutdown_delay, Err(anyhow!(cause))),
            };
            tracing::info!(?delay, "shutting down");
            service.host.election.resign();
            set_phase.send_replace(Phase::Leaving);
            tokio::time::sleep(delay).await;
            set_phase.send_replace(Phase::Draining);
            outcome
        };
        tokio::select! {
            ((), outcome) = async { tokio::join!(webhook, shutdown) } => outcome,
            () = ops => Err(anyhow!("the ops port closed")),
        }
    }
}
