//! Tracks how long this replica has been refusing would-be controllers, and whether anyone leads meanwhile.
//!
//! Times are the replica's uptime, so steps and skew of the wall clock do not matter.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Gate, MOST_IDENTITIES};
use crate::{k8s::object::Lease, text::clipped};

const SHORTEST_REFUSAL: Duration = Duration::from_mins(2);
const LONGEST_REFUSAL: Duration = Duration::from_mins(10);
/// controller-runtime waits up to 1,000 s before it tries a failed write again.
const LONGEST_BACKOFF: Duration = Duration::from_mins(20);

#[derive(Default)]
pub struct Refusals {
    streaks: BTreeMap<(Gate, String), Streak>,
    /// Each held Lease by name and namespace, and since when live reads have shown it unchanged.
    unchanged: BTreeMap<(String, String), (Lease, Duration)>,
}

struct Streak {
    refused_for: Duration,
    last_refusal: Duration,
    limit: Duration,
    /// After a longer gap between refusals, the timer starts again.
    longest_pause: Duration,
}

impl Streak {
    /// A gap between refusals adds at most this to the timer: 30 seconds of the usual 2 minutes. The rest may have
    /// been an outage.
    fn longest_step(&self) -> Duration {
        self.limit / 4
    }

    fn is_running(&self, now: Duration) -> bool {
        now <= self.last_refusal + self.longest_step()
    }
}

impl Refusals {
    /// Notes a refusal. `lease` is the Lease that the user tried to write, or `None` for a status.
    pub fn add(&mut self, gate: Gate, user_name: &str, lease: Option<&Lease>, now: Duration) {
        self.streaks.retain(|_, streak| now <= streak.last_refusal + streak.longest_pause);
        let key = (gate, clipped(user_name).into_owned());
        if self.streaks.len() >= MOST_IDENTITIES && !self.streaks.contains_key(&key) {
            // The shortest streak is dropped, so that a crowd of copies cannot push out the real controller's.
            let shortest =
                self.streaks.iter().min_by_key(|(_, each)| (each.is_running(now), each.refused_for));
            let shortest = shortest.map(|(key, _)| key.clone());
            self.streaks.retain(|key, _| Some(key) != shortest.as_ref());
        }
        let limit =
            (2 * lease.map(Lease::duration).unwrap_or_default()).clamp(SHORTEST_REFUSAL, LONGEST_REFUSAL);
        let longest_pause = if lease.is_some() { limit } else { LONGEST_BACKOFF };
        let earlier = self.streaks.get(&key);
        let refused_for = earlier
            .map(|each| each.refused_for + now.saturating_sub(each.last_refusal).min(each.longest_step()))
            .unwrap_or_default();
        self.streaks.insert(key, Streak { refused_for, last_refusal: now, limit, longest_pause });
    }

    pub fn are_running(&self, now: Duration) -> bool {
        self.streaks.values().any(|streak| streak.is_running(now))
    }

    pub fn forget(&mut self, gate: &Gate) {
        self.streaks.retain(|(each, _), _| each != gate);
    }

    /// Returns each gate that may fail open, and for whom. `leases` is a live read of all the profile's Leases.
    pub fn overdue(&mut self, leases: Vec<Lease>, now: Duration) -> BTreeMap<Gate, BTreeSet<String>> {
        let mut earlier = std::mem::take(&mut self.unchanged);
        for lease in leases.into_iter().filter(Lease::is_held) {
            let key = (lease.name.clone(), lease.namespace.clone());
            let since =
                earlier.remove(&key).filter(|(known, _)| *known == lease).map_or(now, |(_, then)| then);
            self.unchanged.insert(key, (lease, since));
        }
        let is_led = |gate: &Gate| {
            self.unchanged.values().any(|(lease, since)| {
                gate.depends_on(&lease.name) && now < *since + lease.duration().min(LONGEST_REFUSAL)
            })
        };
        let running = || self.streaks.iter().filter(|(_, streak)| streak.is_running(now));
        let refused_at = |gate: &Gate| {
            running().filter(|((each, _), _)| each == gate).map(|((_, name), _)| name.clone()).collect()
        };
        running()
            .filter(|((gate, _), streak)| streak.refused_for >= streak.limit && !is_led(gate))
            .map(|((gate, _), _)| (gate.clone(), refused_at(gate)))
            .collect()
    }
}
