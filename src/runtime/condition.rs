//! Whether each piece of background work is failing, and why. The log, the metrics, `/tenants` and `status` all
//! read it here.

use std::{collections::BTreeMap, fmt};

use futures_util::{Stream, stream};
use serde::Serialize;
use tokio::sync::watch;

use crate::k8s::{
    client::{ApiError, Cause},
    object::syntax,
};

/// A piece of background work, and so a condition's type. Users see these names, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Duty {
    Reservation,
    Record,
    Memory,
    Registration,
    Policy,
    Protection,
    Fence,
    Election,
    Watch,
    Probe,
    Credentials,
    Certificate,
    PathKey,
    Tenant,
}

impl Duty {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Why a duty is failing. Users see these names, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
pub enum FailureReason {
    ApiUnavailable,
    Unauthorized,
    Forbidden,
    ApiError,
    NotFound,
    Invalid,
    Contested,
    Unreachable,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub reason: FailureReason,
    pub cause: String,
}

impl FailureReason {
    pub fn code(self) -> &'static str {
        self.into()
    }

    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure { reason: self, cause: cause.into() }
    }

    fn of(error: &ApiError) -> Self {
        match error.cause {
            Cause::Transport(_) | Cause::Timeout(_) | Cause::Refused { code: 408 | 429 | 500.., .. } => {
                Self::ApiUnavailable
            }
            Cause::Refused { code: 401, .. } => Self::Unauthorized,
            Cause::Refused { code: 403, .. } => Self::Forbidden,
            Cause::Refused { code: 404, .. } => Self::NotFound,
            Cause::Refused { .. } | Cause::Malformed(_) => Self::ApiError,
        }
    }
}

impl Failure {
    /// True if the API server is away or overloaded, so that the call may well work later.
    pub fn is_outage(&self) -> bool {
        self.reason == FailureReason::ApiUnavailable
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        FailureReason::of(&error).because(error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast_ref().map_or(FailureReason::Invalid, FailureReason::of).because(format!("{error:#}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

/// Each duty's last outcome. The key's text tells apart, for example, two profiles. A duty not yet attempted has no
/// entry.
type All = BTreeMap<(Duty, String), Option<Failure>>;

#[derive(Clone, Default)]
pub struct Conditions(watch::Sender<All>);

/// A handle on one entry of [`Conditions`], for whoever does that work.
#[derive(Clone)]
pub struct Condition {
    all: Conditions,
    key: (Duty, String),
}

impl Conditions {
    pub fn of(&self, duty: Duty, profile: &str) -> Condition {
        Condition { all: self.clone(), key: (duty, profile.to_owned()) }
    }

    /// Yields when a condition of one of these duties has changed.
    pub fn changes_of(&self, duties: &'static [Duty]) -> impl Stream<Item = ()> + use<> {
        let select = move |all: &All| -> All {
            let entries = all.iter().filter(|((duty, _), _)| duties.contains(duty));
            entries.map(|(key, failure)| (key.clone(), failure.clone())).collect()
        };
        stream::unfold((self.0.subscribe(), All::new()), move |(mut changes, seen)| async move {
            let now = select(&*changes.wait_for(|all| select(all) != seen).await.ok()?);
            Some(((), (changes, now)))
        })
    }

    /// Gives each duty that has been attempted, with a failure if it has one for any profile.
    pub fn by_duty(&self) -> BTreeMap<Duty, Option<Failure>> {
        let mut duties: BTreeMap<_, Option<_>> = BTreeMap::new();
        for ((duty, _), failure) in &*self.0.borrow() {
            let first = duties.entry(*duty).or_default();
            *first = first.take().or_else(|| failure.clone());
        }
        duties
    }
}

impl Condition {
    /// Records an outcome. A failure is logged when it begins, changes or ends, and not on each attempt.
    pub fn set(&self, failure: Option<Failure>) {
        let mut before = None;
        self.all.0.send_if_modified(|all| {
            before = all.insert(self.key.clone(), failure.clone());
            before.as_ref() != Some(&failure)
        });
        let duty = self.key.0.name();
        let profile = Some(&self.key.1).filter(|name| syntax::is_dns_label(name));
        // During an outage the wording of the error varies from call to call. That is no change worth logging.
        let is_outage = |each: &Option<Failure>| each.as_ref().is_some_and(Failure::is_outage);
        let before = before.flatten();
        match failure {
            _ if failure == before || (is_outage(&failure) && is_outage(&before)) => {}
            Some(Failure { reason, cause }) => {
                tracing::error!(duty, profile, reason = reason.code(), cause, "a duty is failing");
            }
            None => tracing::info!(duty, profile, "a duty works again"),
        }
    }

    pub fn note<T>(&self, outcome: &Result<T, ApiError>) {
        self.set(outcome.as_ref().err().cloned().map(Failure::from));
    }

    pub fn is_known(&self) -> bool {
        self.all.0.borrow().contains_key(&self.key)
    }

    pub fn is_failing(&self) -> bool {
        self.failure().is_some()
    }

    pub fn failure(&self) -> Option<Failure> {
        self.all.0.borrow().get(&self.key).cloned().flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, StreamExt};

    use super::*;

    #[test]
    fn a_change_of_another_duty_is_no_trigger() {
        let conditions = Conditions::default();
        let mut changes = pin!(conditions.changes_of(&[Duty::Fence]));
        let mut triggers = |duty, failure| {
            conditions.of(duty, "").set(failure);
            changes.next().now_or_never().is_some()
        };
        assert!(triggers(Duty::Fence, None));
        assert!(!triggers(Duty::Probe, None));
        assert!(!triggers(Duty::Fence, None));
        assert!(triggers(Duty::Fence, Some(FailureReason::Forbidden.because("no right"))));
    }
}
