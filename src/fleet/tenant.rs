//! One tenant: how it stands, and its engine if it has one.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tracing::Span;

use super::{rate_limiter::RateLimiter, secrets::TenantSecret};
use crate::{
    engine::Engine,
    reconcile::{Condition, Conditions, Duty},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Guarded,
    Starting,
    Held,
    Off,
    Failing,
}

/// An element of `/tenants`. The field names are a promise.
#[derive(Debug, Serialize)]
pub struct Report {
    pub name: String,
    pub state: State,
    pub cause: Option<String>,
}

pub struct Tenant {
    pub name: String,
    /// Gives its log lines their label.
    pub span: Span,
    pub rate_limiter: RateLimiter,
    pub secret: watch::Sender<Arc<TenantSecret>>,
    pub condition: Condition,
    pub status: watch::Sender<Status>,
    /// Its API server last sent a review that found no engine at this time, so it is awake.
    pub demand: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
pub struct Status {
    /// It stays through a change of the Secret that does not work.
    pub engine: Option<Arc<Engine>>,
    /// The cluster that it has claimed.
    pub cluster: Option<String>,
    pub progress: Progress,
    /// This counts the attempts to apply the Secret that have ended.
    pub attempts: u64,
}

#[derive(Default, Clone, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Starting,
    Running {
        held: Option<String>,
    },
    Off,
}

impl Tenant {
    pub(super) fn new(secret: Arc<TenantSecret>) -> Self {
        Self {
            name: secret.name.clone(),
            span: tracing::error_span!(parent: None, "fleet", tenant = secret.name),
            rate_limiter: RateLimiter::default(),
            secret: watch::Sender::new(secret),
            condition: Conditions::default().of(Duty::Tenant, ""),
            status: watch::Sender::default(),
            demand: watch::Sender::default(),
        }
    }

    pub fn hurry(&self) {
        self.demand.send_replace(Some(Instant::now()));
    }

    pub async fn await_lists(&self, longest: Duration) {
        if let Some(engine) = self.engine() {
            drop(timeout(longest, engine.synced()).await);
        }
    }

    pub fn engine(&self) -> Option<Arc<Engine>> {
        self.status.borrow().engine.clone()
    }

    /// With none yet, it hurries the next attempt along and waits for that.
    pub async fn await_engine(&self, deadline: Instant) -> Option<Arc<Engine>> {
        let mut status = self.status.subscribe();
        let attempts = {
            let now = status.borrow();
            (now.engine.is_none() && now.progress != Progress::Off).then_some(now.attempts)
        };
        if let Some(attempts) = attempts {
            self.hurry();
            drop(
                timeout_at(deadline, status.wait_for(|now| now.engine.is_some() || now.attempts > attempts))
                    .await,
            );
        }
        self.engine()
    }

    pub fn report(&self) -> Report {
        let Status { engine, progress, .. } = &*self.status.borrow();
        let (state, cause) = match (self.condition.failure(), progress.clone(), engine) {
            (Some(failure), ..) => (State::Failing, Some(failure.cause)),
            (_, Progress::Off, _) => (State::Off, None),
            (_, Progress::Running { held }, Some(engine)) => running(engine, held),
            _ => (State::Starting, None),
        };
        Report { name: self.name.clone(), state, cause }
    }

    pub fn advance(&self, progress: Progress) {
        let before = self.status.borrow().progress.clone();
        match &progress {
            _ if progress == before => {}
            Progress::Running { held: Some(cause) } => {
                tracing::warn!(parent: &self.span, cause, "the tenant is held");
            }
            Progress::Running { held: None } => tracing::info!(parent: &self.span, "guarding the tenant"),
            Progress::Off => tracing::info!(parent: &self.span, "the tenant is off"),
            Progress::Starting => {}
        }
        self.status.send_modify(|status| status.progress = progress);
    }

    pub fn stop_engine(&self) {
        self.status.send_if_modified(|status| {
            status.cluster = None;
            status.engine.take().is_some()
        });
    }
}

/// The reservation and the fence are kept in the management cluster, and the tenant is guarded without them.
fn running(engine: &Engine, held: Option<String>) -> (State, Option<String>) {
    let interruption =
        engine.caches().iter().find_map(|cache| cache.interruption()).map(|error| error.to_string());
    let mut conditions = engine.conditions();
    let failing = [Duty::Registration, Duty::Record, Duty::Policy, Duty::Probe]
        .iter()
        .find_map(|duty| conditions.remove(duty)?)
        .map(|failure| failure.cause);
    match (interruption.or(failing), held) {
        (Some(cause), _) => (State::Failing, Some(cause)),
        _ if engine.is_registered() != Some(true) => (State::Starting, engine.obstacle()),
        _ if engine.is_reachable() == Some(false) => {
            (State::Starting, Some("waiting for the probe".to_owned()))
        }
        (None, Some(cause)) => (State::Held, Some(cause)),
        (None, None) => (State::Guarded, None),
    }
}
