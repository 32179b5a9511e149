//! Whether the fence by identity is up, and who the rivals are.
//!
//! A mistyped or rotated identity must not stop the controller for good, so the fence gives way when
//! nobody leads. Replicas merge what they know in any order, and work the phase out from one timestamp.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Profile, Record};
use crate::text::{clipped, fingerprint};

pub const GIVES_WAY_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// Each cycle ends in a trial.
const CYCLE: SignedDuration = SignedDuration::from_mins(10);
const TRIAL: SignedDuration = SignedDuration::from_secs(30);
/// A leader that is refused stops within 10 s, so a renewal later in a trial is the owner's.
const TRIAL_DECIDES_AFTER: SignedDuration = SignedDuration::from_secs(15);
/// A renewal just before the fence gives way may have been let through by a replica whose clock is ahead.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(4);
/// Shorter silences are not worth telling the other replicas.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);
const RIVAL_FOR: SignedDuration = SignedDuration::from_mins(30);
const REFRESH_RIVAL: SignedDuration = SignedDuration::from_mins(1);
pub const MOST_RIVALS: usize = 64;

/// Stored as JSON, and read by later releases: add fields only.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shared {
    /// A fingerprint of the identities that all this is about.
    identities: String,
    /// By the Lease's name, which is empty for a profile that has none.
    silences: BTreeMap<String, Silence>,
    /// Rivals from before this do not count.
    forgotten_at: Option<Timestamp>,
    /// When each was last refused, to the minute.
    rivals: BTreeMap<String, Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Silence {
    since: Option<Timestamp>,
    /// When the last one ended.
    ended: Option<Timestamp>,
}

/// The firmest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Up,
    Trial,
    GivenWay,
}

impl Silence {
    fn phase(self, now: Timestamp) -> Phase {
        match self.time_in_cycle(now) {
            None => Phase::Up,
            Some(time) if time < CYCLE - TRIAL => Phase::GivenWay,
            Some(_) => Phase::Trial,
        }
    }

    fn time_in_cycle(self, now: Timestamp) -> Option<SignedDuration> {
        let given_way = now.duration_since(self.since?) - GIVES_WAY_AFTER;
        let within = SignedDuration::from_nanos_i128(given_way.as_nanos() % CYCLE.as_nanos());
        (!given_way.is_negative()).then_some(within)
    }

    fn was_fenced(self, at: Timestamp) -> bool {
        let stays_up = self.phase(at + CLOCK_SKEW) != Phase::GivenWay;
        stays_up && self.time_in_cycle(at).is_none_or(|time| time >= CYCLE - TRIAL + TRIAL_DECIDES_AFTER)
    }
}

/// What one replica knows.
#[derive(Debug, Clone)]
pub struct Fence {
    shared: Shared,
    /// With the keys of `shared.silences`.
    last_led: BTreeMap<String, Timestamp>,
}

impl Fence {
    /// `None` for a record that raises no fence. New identities start afresh.
    pub fn following(
        earlier: Option<Self>,
        profile: &Profile,
        record: &Record,
        now: Timestamp,
    ) -> Option<Self> {
        let listed: Vec<_> = record.identities(&[]).iter().map(ToString::to_string).collect();
        let identities = fingerprint(listed.join(",").as_bytes());
        let same = earlier.filter(|earlier| earlier.shared.identities == identities);
        let leases = || profile.leases().iter().cloned().chain(profile.leases().is_empty().then(String::new));
        let fresh = || Self {
            shared: Shared {
                identities,
                silences: leases().map(|name| (name, Silence::default())).collect(),
                ..Shared::default()
            },
            last_led: leases().map(|name| (name, now)).collect(),
        };
        record.fences_by_identity().then(|| same.unwrap_or_else(fresh))
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Whether storing its state over `stored` would tell anyone anything.
    pub fn has_news_for(&self, stored: &Shared) -> bool {
        let Shared { identities, silences, rivals, .. } = &self.shared;
        let is_blank = rivals.is_empty() && silences.values().all(|each| *each == Silence::default());
        self.shared != *stored && (!is_blank || stored.identities == *identities)
    }

    /// For status and taints: it gives way once that of every Lease has.
    pub fn phase(&self, now: Timestamp) -> Phase {
        self.shared.silences.values().map(|each| each.phase(now)).min().unwrap_or_default()
    }

    /// The Leases whose own fence has given way.
    pub fn unfenced(&self, now: Timestamp) -> Vec<String> {
        let given_way = self.shared.silences.iter().filter(|(_, each)| each.phase(now) == Phase::GivenWay);
        given_way.map(|(lease, _)| lease.clone()).collect()
    }

    pub fn rivals(&self) -> Vec<String> {
        self.shared.rivals.keys().cloned().collect()
    }

    /// True if the rival is new.
    pub fn refused(&mut self, user_name: &str, now: Timestamp) -> bool {
        let name = clipped(user_name).into_owned();
        let known = self.shared.rivals.get(&name).copied();
        if known.is_none_or(|then| now.duration_since(then) >= REFRESH_RIVAL) {
            self.shared.rivals.insert(name, now);
            self.tidy(now);
        }
        known.is_none()
    }

    /// `renewal` gives the last one of a Lease that the watch has shown.
    pub fn observe(&mut self, renewal: impl Fn(&str) -> Option<Timestamp>, now: Timestamp) {
        for ((lease, silence), last_led) in self.shared.silences.iter_mut().zip(self.last_led.values_mut()) {
            if let Some(at) = renewal(lease).filter(|at| at > last_led && silence.was_fenced(*at)) {
                *last_led = at;
                if silence.since.take_if(|since| *since < at).is_some() {
                    silence.ended = Some(at);
                }
            }
            if silence.since.is_none() && now.duration_since(*last_led) >= SILENCE {
                silence.since = Some(*last_led);
            }
        }
        self.tidy(now);
    }

    pub fn merge(&mut self, theirs: &Shared, now: Timestamp) {
        if theirs.identities != self.shared.identities {
            return;
        }
        // A time far ahead comes from a wrong clock or an edit, and must not hold the fence up or down.
        let is_past = |time: &Timestamp| time.duration_since(now) < SILENCE;
        let Shared { silences, forgotten_at, rivals, .. } = &mut self.shared;
        for ((lease, silence), last_led) in silences.iter_mut().zip(self.last_led.values_mut()) {
            let other = theirs.silences.get(lease).copied().unwrap_or_default();
            silence.ended = silence.ended.max(other.ended.filter(is_past));
            let starts = [silence.since, other.since.filter(is_past)].into_iter().flatten();
            silence.since = starts.filter(|since| Some(*since) >= silence.ended).min();
            *last_led = (*last_led).max(silence.ended.unwrap_or(Timestamp::MIN));
        }
        *forgotten_at = (*forgotten_at).max(theirs.forgotten_at.filter(is_past));
        for (name, then) in theirs.rivals.iter().filter(|(_, then)| is_past(then)) {
            let known = rivals.entry(name.clone()).or_insert(*then);
            *known = (*known).max(*then);
        }
        self.tidy(now);
    }

    fn tidy(&mut self, now: Timestamp) {
        let has_given_way = self.phase(now) == Phase::GivenWay;
        if has_given_way && !self.shared.rivals.is_empty() {
            self.shared.forgotten_at =
                self.shared.forgotten_at.max(self.shared.rivals.values().max().copied());
        }
        let Shared { rivals, forgotten_at, .. } = &mut self.shared;
        rivals.retain(|_, then| now.duration_since(*then) < RIVAL_FOR && Some(*then) > *forgotten_at);
        if rivals.len() > MOST_RIVALS {
            let mut newest: Vec<_> = std::mem::take(rivals).into_iter().collect();
            newest.sort_by_key(|(_, then)| std::cmp::Reverse(*then));
            rivals.extend(newest.into_iter().take(MOST_RIVALS));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::{LEASE, crd, profile, record};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn running_as(earlier: Option<Fence>, identity: &str) -> Fence {
        let record = record(&crd("acme", &[("writers", "user:provider"), ("runs-as", identity)]));
        Fence::following(earlier, &profile(), &record, at(0)).unwrap()
    }

    #[test]
    fn the_newest_rivals_are_kept_for_half_an_hour_or_until_the_identities_change() {
        let mut fence = running_as(None, "user:nrc");
        for second in 0..1000 {
            fence.observe(|_| Some(at(second)), at(second));
            assert!(fence.refused(&format!("copy-{second}"), at(second)));
        }
        assert!(fence.rivals().len() == MOST_RIVALS && fence.rivals().contains(&"copy-999".to_owned()));
        assert!(running_as(Some(fence.clone()), "user:other").rivals().is_empty());
        fence.observe(|_| Some(at(2798)), at(2798));
        assert_eq!(running_as(Some(fence), "user:nrc").rivals(), ["copy-999"]);
    }

    #[test]
    fn times_from_the_future_do_not_keep_it_up() {
        let mut fence = running_as(None, "user:nrc");
        let far = Some(Timestamp::MAX);
        fence.merge(
            &Shared {
                silences: [(LEASE.to_owned(), Silence { since: far, ended: far })].into(),
                ..fence.shared().clone()
            },
            at(1),
        );
        fence.observe(|_| None, at(120));
        assert_eq!(fence.phase(at(120)), Phase::GivenWay);
    }

    #[test]
    fn each_lease_gives_way_on_its_own() {
        let config = "owner: {name: a, writers: ['user:a'], runsAs: ['user:b']}\nprofiles: [{name: w, crd: ws.x.io, images: [w], lease: [led, idle]}]";
        let profile = crate::policy::config::parse(config.as_bytes()).unwrap().remove(0);
        let mut fence = Fence::following(None, &profile, &profile.record(None), at(0)).unwrap();
        for second in 0..=120 {
            fence.observe(|lease| (lease == "led").then_some(at(second)), at(second));
        }
        assert_eq!((fence.phase(at(120)), fence.unfenced(at(120))), (Phase::Up, vec!["idle".to_owned()]));
    }
}
