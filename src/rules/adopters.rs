//! The Helm releases that have tried to take the owner's objects over. Uninstalling one would delete those.

use std::{cmp::Reverse, collections::BTreeMap, mem};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{k8s::object::Release, text::clipped};

/// This is longer than one run of Helm takes between two objects.
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_mins(10);
const MOST: usize = 32;

/// Each was last refused at that time. Later releases read this as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Adopters(BTreeMap<String, Timestamp>);

fn key(release: &Release) -> String {
    format!("{}/{}", clipped(&release.namespace), clipped(&release.name))
}

impl Adopters {
    pub const NONE: Self = Self(BTreeMap::new());

    pub fn contains(&self, release: &Release) -> bool {
        self.0.contains_key(&key(release))
    }

    pub fn add(&mut self, release: &Release, now: Timestamp) {
        self.merge(&Self([(key(release), now)].into()), now);
    }

    /// Returns whether this has a release that `theirs` lacks, or will soon forget.
    pub fn merge(&mut self, theirs: &Self, now: Timestamp) -> bool {
        let mut all: Vec<_> = mem::take(&mut self.0).into_iter().chain(theirs.0.clone()).collect();
        all.retain(|(_, then)| now.duration_since(*then).abs() < REMEMBERED_FOR);
        all.sort_by_key(|(_, then)| Reverse(*then));
        for (release, then) in all {
            if self.0.len() < MOST {
                self.0.entry(release).or_insert(then);
            }
        }
        let is_known = |release| {
            theirs.0.get(release).is_some_and(|then| now.duration_since(*then) < REMEMBERED_FOR / 2)
        };
        self.0.iter().any(|(release, then)| !is_known(release) && theirs.0.get(release) != Some(then))
    }
}
