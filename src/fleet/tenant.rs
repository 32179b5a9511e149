//! One tenant: its Secret, its engine if it has one, and the state that is reported for it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tracing::Span;

use super::{enrolment::Enrolment, secrets::TenantSecret, share::Share};
use crate::{
    cluster::Engine,
    runtime::{Condition, Conditions, Duty, Failure, FailureReason},
    text::clipped,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TenantState {
    Guarded,
    Starting,
    Held,
    Off,
    Failing,
}

/// An element of `/tenants`. Users read these field names, so they must not change.
#[derive(Debug, Serialize)]
pub struct TenantReport {
    pub name: String,
    pub state: TenantState,
    /// Only a failing tenant has one.
    pub reason: Option<FailureReason>,
    pub cause: Option<String>,
}

/// A report as it is stored for `fleet status`. State and reason are text, as a later release may add values.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredStatus {
    pub name: String,
    pub state: String,
    pub reason: Option<String>,
    pub cause: Option<String>,
    pub since: Timestamp,
}

impl TenantReport {
    pub fn failing(name: &str, Failure { reason, cause }: Failure) -> Self {
        Self { name: name.to_owned(), state: TenantState::Failing, reason: Some(reason), cause: Some(cause) }
    }
}

impl StoredStatus {
    pub fn new(TenantReport { name, state, reason, cause }: TenantReport, since: Timestamp) -> Self {
        let state = <&str>::from(state).to_owned();
        let reason = reason.map(|it| it.code().to_owned());
        Self { name, state, reason, cause: cause.map(|cause| clipped(&cause).into_owned()), since }
    }

    /// True if state and reason are the same. The cause does not count, as its wording varies during an outage.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.state, &self.reason) == (&other.state, &other.reason)
    }
}

pub struct Tenant {
    pub name: String,
    /// The span that adds the tenant's name to its log lines.
    pub span: Span,
    pub share: Share,
    pub secret: watch::Sender<Arc<TenantSecret>>,
    pub condition: Condition,
    pub status: watch::Sender<Lifecycle>,
    /// When a review last found no engine. That shows that the cluster is awake, and triggers an attempt to
    /// connect.
    pub demand: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
pub struct Lifecycle {
    /// The engine. It keeps running if the Secret changes to one that does not work.
    running: Option<Running>,
    /// While there is no connection to the cluster, this judges its reviews by the declaration alone.
    standby: Option<Running>,
    /// As this replica last stored or read it.
    pub enrolment: Option<Enrolment>,
    /// The subjects of clusters that the Secret once led to.
    pub former_subjects: BTreeSet<String>,
    /// The UID of the cluster that this tenant is about to guard, or guards.
    pub cluster: Option<String>,
    pub progress: Progress,
    /// The number of attempts to apply the Secret that have ended.
    pub attempts: u64,
}

pub struct Running {
    pub engine: Arc<Engine>,
    /// The engine judges only reviews whose path has this subject.
    pub subject: String,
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
        let tenant = Self {
            name: secret.name.clone(),
            span: tracing::error_span!(parent: None, "fleet", tenant = secret.name),
            share: Share::default(),
            secret: watch::Sender::new(secret),
            condition: Conditions::default().of(Duty::Tenant, ""),
            status: watch::Sender::default(),
            demand: watch::Sender::default(),
        };
        tenant.warn_of_secret();
        tenant
    }

    /// Takes up a changed Secret. `off` takes effect at once, as the reconciler may be waiting for a cluster that
    /// hangs.
    pub(super) fn take_up(&self, secret: Arc<TenantSecret>) {
        if self.secret.send_if_modified(|present| *std::mem::replace(present, secret) != **present) {
            self.warn_of_secret();
            self.status.send_modify(|status| status.standby = None);
        }
        if self.is_off() {
            self.stop_engine();
        }
    }

    fn warn_of_secret(&self) {
        if let Some(detail) = self.secret.borrow().warning() {
            tracing::warn!(parent: &self.span, detail, "check the tenant's Secret");
        }
    }

    pub fn is_off(&self) -> bool {
        self.secret.borrow().is_off()
    }

    pub fn run(&self, running: Running) {
        self.status.send_modify(|status| {
            status.former_subjects.remove(&running.subject);
            status.standby = None;
            status.running = Some(running);
        });
        if self.is_off() {
            self.stop_engine();
        }
    }

    pub fn is_about_to_register(&self, cluster: &str) -> bool {
        let has_claimed = self.status.borrow().cluster.as_deref() == Some(cluster);
        has_claimed && self.engine().is_none_or(|engine| engine.is_registered() != Some(true))
    }

    pub fn request_attempt(&self) {
        self.demand.send_replace(Some(Instant::now()));
    }

    pub async fn await_lists(&self, longest: Duration) {
        if let Some(engine) = self.engine() {
            drop(timeout(longest, engine.synced()).await);
        }
    }

    pub fn engine(&self) -> Option<Arc<Engine>> {
        Some(Arc::clone(&self.status.borrow().running.as_ref()?.engine))
    }

    pub fn engine_of(&self, subject: &str) -> Option<Arc<Engine>> {
        Some(Arc::clone(&self.status.borrow().running.as_ref().filter(|it| it.subject == subject)?.engine))
    }

    pub fn standby_of(&self, subject: &str) -> Option<Arc<Engine>> {
        Some(Arc::clone(&self.status.borrow().standby.as_ref().filter(|it| it.subject == subject)?.engine))
    }

    /// Returns the engine for the subject, and starts a standby if there is none. That is kept only while the
    /// Secret is as it was when `start` was decided on.
    pub fn stand_by(
        &self,
        secret: &Arc<TenantSecret>,
        subject: &str,
        start: impl FnOnce() -> Running,
    ) -> Option<Arc<Engine>> {
        self.engine_of(subject).or_else(|| self.standby_of(subject)).or_else(|| {
            let standby = start();
            let engine = Arc::clone(&standby.engine);
            let present = self.secret.borrow();
            if **present == **secret {
                self.status.send_modify(|status| status.standby = Some(standby));
            }
            Some(engine)
        })
    }

    pub fn mark_former(&self, subject: &str) {
        self.status.send_modify(|status| status.former_subjects.extend([subject.to_owned()]));
    }

    /// If there is no engine yet, triggers an attempt to connect and waits for its end.
    pub async fn await_engine(&self, deadline: Instant) {
        let mut status = self.status.subscribe();
        let attempts = Some(status.borrow()).filter(|now| now.running.is_none()).map(|now| now.attempts);
        if let Some(attempts) = attempts {
            self.request_attempt();
            drop(
                timeout_at(deadline, status.wait_for(|now| now.running.is_some() || now.attempts > attempts))
                    .await,
            );
        }
    }

    pub fn report(&self) -> TenantReport {
        let engine = self.engine();
        let progress = self.status.borrow().progress.clone();
        let standing = match (self.condition.failure(), progress, engine) {
            (failure, Progress::Off, _) if self.is_off() => {
                Ok((TenantState::Off, failure.map(|it| format!("it could not be cleared up: {it}"))))
            }
            _ if self.is_off() => Ok((TenantState::Starting, None)),
            (Some(failure), ..) => Err(failure),
            (_, Progress::Running { held }, Some(engine)) => running(&engine, held),
            _ => Ok((TenantState::Starting, None)),
        };
        match standing {
            Ok((state, cause)) => TenantReport { name: self.name.clone(), state, reason: None, cause },
            Err(failure) => TenantReport::failing(&self.name, failure),
        }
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
            status.running.take().is_some()
        });
    }
}

/// The state of a tenant with an engine. Failures in the management cluster do not count, as it is guarded in spite
/// of them.
fn running(engine: &Engine, held: Option<String>) -> Result<(TenantState, Option<String>), Failure> {
    let mut conditions = engine.conditions();
    let duties = [Duty::Watch, Duty::Registration, Duty::Record, Duty::Policy, Duty::Probe];
    match duties.iter().find_map(|duty| conditions.remove(duty)?) {
        Some(failure) => Err(failure),
        _ if engine.is_registered() != Some(true) => Ok((TenantState::Starting, engine.not_ready_reason())),
        _ if engine.is_reachable() == Some(false) => {
            Ok((TenantState::Starting, Some("waiting for the probe".to_owned())))
        }
        _ if held.is_some() => Ok((TenantState::Held, held)),
        _ => {
            let gap = conditions.remove(&Duty::Protection).flatten();
            Ok((
                TenantState::Guarded,
                gap.map(|failure| format!("some of the owner's objects are not protected: {failure}")),
            ))
        }
    }
}
