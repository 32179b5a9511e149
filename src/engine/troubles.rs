//! What the guard should be doing besides judging, and cannot.

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use crate::sync::lock;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Duty {
    Reservation,
    Record,
    Registration,
    Policy,
    Fence,
    Election,
}

impl Duty {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How the last attempt at each duty ended, by profile. The profile is empty for a duty of the whole cluster.
#[derive(Default)]
pub struct Troubles(Mutex<BTreeMap<(Duty, String), Option<String>>>);

impl Troubles {
    /// Logs a trouble when it begins, changes or ends, and not each time that it is met.
    pub(super) fn note<T>(&self, duty: Duty, profile: &str, outcome: &Result<T, impl Display>) {
        let cause = outcome.as_ref().err().map(ToString::to_string);
        let before = lock(&self.0).insert((duty, profile.to_owned()), cause.clone()).flatten();
        let (duty, profile) = (duty.name(), Some(profile).filter(|name| !name.is_empty()));
        match cause {
            _ if cause == before => {}
            Some(cause) => tracing::error!(duty, profile, cause, "a duty is failing"),
            None => tracing::info!(duty, profile, "a duty works again"),
        }
    }

    /// Each duty that has been attempted, with a cause if it fails for any profile.
    pub fn by_duty(&self) -> BTreeMap<Duty, Option<String>> {
        let mut duties: BTreeMap<_, Option<_>> = BTreeMap::new();
        for ((duty, _), cause) in lock(&self.0).iter() {
            let first = duties.entry(*duty).or_default();
            *first = first.take().or_else(|| cause.clone());
        }
        duties
    }

    pub(super) fn has_attempted(&self, duty: Duty, profile: &str) -> bool {
        lock(&self.0).contains_key(&(duty, profile.to_owned()))
    }

    pub(super) fn is_failing(&self, duty: Duty, profile: &str) -> bool {
        lock(&self.0).get(&(duty, profile.to_owned())).is_some_and(Option::is_some)
    }
}
