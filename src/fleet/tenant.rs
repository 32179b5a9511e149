//! One tenant: how it stands, and its engine if it has one.

use std::sync::Arc;

use serde::Serialize;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};
use tracing::Span;

use super::rate_limiter::RateLimiter;
use crate::{engine::Engine, reconcile::Duty};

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
    pub(super) status: watch::Sender<Status>,
    /// Its API server has sent a review, so it is awake and should not wait for its turn.
    pub(super) demand: Notify,
}

#[derive(Default)]
pub(super) struct Status {
    /// It stays through a change of the Secret that does not work.
    pub engine: Option<Arc<Engine>>,
    /// The cluster that it has claimed.
    pub cluster: Option<String>,
    pub progress: Progress,
}

#[derive(Default, Clone, PartialEq, Eq)]
pub(super) enum Progress {
    #[default]
    Starting,
    Running {
        held: Option<String>,
    },
    Off,
    /// It will try again.
    Failed(String),
    /// Only another Secret can help.
    Invalid(String),
}

impl Tenant {
    pub(super) fn new(name: String) -> Self {
        let span = tracing::error_span!(parent: None, "fleet", tenant = name);
        Self {
            name,
            span,
            rate_limiter: RateLimiter::default(),
            status: watch::Sender::default(),
            demand: Notify::new(),
        }
    }

    pub fn engine(&self) -> Option<Arc<Engine>> {
        self.status.borrow().engine.clone()
    }

    /// With none yet, it hurries the next attempt along and waits for that.
    pub async fn await_engine(&self, deadline: Instant) -> Option<Arc<Engine>> {
        let mut status = self.status.subscribe();
        let may_come = |now: &Status| {
            now.engine.is_none() && matches!(now.progress, Progress::Starting | Progress::Failed(_))
        };
        if may_come(&status.borrow_and_update()) {
            self.demand.notify_one();
            let attempted = async {
                while status.changed().await.is_ok() && status.borrow().progress == Progress::Starting {}
            };
            drop(timeout_at(deadline, attempted).await);
        }
        self.engine()
    }

    pub fn report(&self) -> Report {
        let Status { engine, progress, .. } = &*self.status.borrow();
        let (state, cause) = match (progress.clone(), engine) {
            (Progress::Off, _) => (State::Off, None),
            (Progress::Failed(cause) | Progress::Invalid(cause), _) => (State::Failing, Some(cause)),
            (Progress::Running { held }, Some(engine)) => running(engine, held),
            _ => (State::Starting, None),
        };
        Report { name: self.name.clone(), state, cause }
    }

    pub(super) fn advance(&self, progress: Progress) {
        let before = self.status.borrow().progress.clone();
        match &progress {
            _ if progress == before => {}
            Progress::Failed(cause) | Progress::Invalid(cause) => {
                tracing::error!(parent: &self.span, cause, "cannot guard the tenant");
            }
            Progress::Running { held: Some(cause) } => {
                tracing::warn!(parent: &self.span, cause, "the tenant is held");
            }
            Progress::Running { held: None } => tracing::info!(parent: &self.span, "guarding the tenant"),
            Progress::Off => tracing::info!(parent: &self.span, "the tenant is off"),
            Progress::Starting => {}
        }
        self.status.send_modify(|status| status.progress = progress);
    }

    pub(super) fn stop_engine(&self) {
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
    let failing = [Duty::Registration, Duty::Record, Duty::Policy]
        .iter()
        .find_map(|duty| conditions.remove(duty)?)
        .map(|failure| failure.cause);
    match (interruption.or(failing), held) {
        (Some(cause), _) => (State::Failing, Some(cause)),
        _ if engine.is_registered() != Some(true) => (State::Starting, engine.obstacle()),
        (None, Some(cause)) => (State::Held, Some(cause)),
        (None, None) => (State::Guarded, None),
    }
}
