//! A bounded set of names that were refused recently. Replicas merge theirs in any order, and come to agree.

use std::{cmp::Reverse, collections::BTreeMap, mem};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::text::clipped;

const MOST_NAMES: usize = 64;
/// A name's time is renewed at most this often, so that a client which keeps trying causes few writes.
const RENEWED_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// Each name, with the time of its last refusal. It is forgotten `MINUTES` later.
///
/// Stored as a JSON object, which later releases read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RecentlyRefused<const MINUTES: i64>(BTreeMap<String, Timestamp>);

/// The Helm releases that tried to take over the owner's objects, as `NAMESPACE/NAME`.
///
/// Uninstalling such a release would delete those objects. Ten minutes outlast Helm's pause between two objects.
pub type Adopters = RecentlyRefused<10>;

impl<const MINUTES: i64> RecentlyRefused<MINUTES> {
    pub fn names(&self, now: Timestamp) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(_, then)| Self::is_recent(**then, now)).map(|(name, _)| name)
    }

    /// Returns whether the name is new.
    pub fn add(&mut self, name: &str, now: Timestamp) -> bool {
        let name = clipped(name);
        let known = self.0.get(&*name).copied().filter(|then| Self::is_recent(*then, now));
        if known.is_none_or(|then| now.duration_since(then) >= RENEWED_AFTER) {
            self.0.insert(name.into_owned(), now);
            self.prune(now);
        }
        known.is_none()
    }

    /// Takes in the stored set. Returns whether this one has a refusal that the stored one lacks.
    pub fn merge(&mut self, stored: &Self, now: Timestamp) -> bool {
        for (name, then) in stored.0.iter().filter(|(_, then)| Self::is_recent(**then, now)) {
            let known = self.0.entry(name.clone()).or_insert(*then);
            *known = (*known).max(*then);
        }
        self.prune(now);
        self.0.iter().any(|(name, then)| stored.0.get(name) != Some(then))
    }

    fn prune(&mut self, now: Timestamp) {
        self.0.retain(|_, then| Self::is_recent(*then, now));
        if self.0.len() > MOST_NAMES {
            let mut newest: Vec<_> = mem::take(&mut self.0).into_iter().collect();
            newest.sort_by_key(|(_, then)| Reverse(*then));
            self.0.extend(newest.into_iter().take(MOST_NAMES));
        }
    }

    /// A time far in the future comes from a wrong clock or an edit, and does not count either.
    fn is_recent(then: Timestamp, now: Timestamp) -> bool {
        now.duration_since(then).abs() < SignedDuration::from_mins(MINUTES)
    }
}
