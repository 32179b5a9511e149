//! The identities that have shown themselves to be a copy of the controller.

use std::{cmp::Reverse, collections::BTreeMap, mem};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::MOST_IDENTITIES;
use crate::text::clipped;

const REMEMBERED_FOR: SignedDuration = SignedDuration::from_mins(30);
const REFRESHED_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// Other releases read this as JSON, and 0.2.0 drops the fields that it does not know.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rivals {
    /// This is a fingerprint of the owner's identities at the time.
    identities: String,
    /// Each was last refused at this time, to the minute.
    #[serde(rename = "rivals")]
    refused: BTreeMap<String, Timestamp>,
}

impl Rivals {
    pub(super) fn of(identities: String) -> Self {
        Self { identities, refused: BTreeMap::new() }
    }

    pub(super) fn is_about_the_same(&self, other: &Self) -> bool {
        self.identities == other.identities
    }

    pub(super) fn names(&self, now: Timestamp) -> impl Iterator<Item = &String> {
        self.refused.iter().filter(move |(_, then)| is_recent(**then, now)).map(|(name, _)| name)
    }

    /// Returns whether the rival is new.
    pub(super) fn add(&mut self, user_name: &str, now: Timestamp) -> bool {
        let name = clipped(user_name);
        let known = self.refused.get(&*name).copied().filter(|then| is_recent(*then, now));
        if known.is_none_or(|then| now.duration_since(then) >= REFRESHED_AFTER) {
            self.refused.insert(name.into_owned(), now);
            self.prune(now);
        }
        known.is_none()
    }

    /// Returns whether this knew of a refusal that `theirs` lacks.
    pub(super) fn merge(&mut self, theirs: &Self, now: Timestamp) -> bool {
        let is_comparable = self.is_about_the_same(theirs);
        for (name, then) in theirs.refused.iter().filter(|(_, then)| is_comparable && is_recent(**then, now))
        {
            let known = self.refused.entry(name.clone()).or_insert(*then);
            *known = (*known).max(*then);
        }
        self.prune(now);
        self.refused.iter().any(|(name, then)| !is_comparable || theirs.refused.get(name) != Some(then))
    }

    fn prune(&mut self, now: Timestamp) {
        self.refused.retain(|_, then| is_recent(*then, now));
        if self.refused.len() > MOST_IDENTITIES {
            let mut newest: Vec<_> = mem::take(&mut self.refused).into_iter().collect();
            newest.sort_by_key(|(_, then)| Reverse(*then));
            self.refused.extend(newest.into_iter().take(MOST_IDENTITIES));
        }
    }
}

/// A time far ahead comes from a wrong clock or an edit, and must not last either.
fn is_recent(then: Timestamp, now: Timestamp) -> bool {
    now.duration_since(then).abs() < REMEMBERED_FOR
}
