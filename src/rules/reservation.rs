//! Decides who goes first when installations race. `cluster::reservation` stores the result by compare-and-swap.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Controller;
use crate::{
    config::Record,
    k8s::object::{ObjectRef, syntax},
};

/// The longest that the API server takes from admitting a workload to storing it, or to giving up.
pub const TIME_TO_APPEAR: SignedDuration = SignedDuration::from_secs(30);
/// The most workloads of one installation that are kept. The watches have long shown any earlier ones.
const MOST_HOLDERS: usize = 16;

/// The workloads that were admitted last. Stored as JSON, which later releases read: only add fields, each with a
/// default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    #[serde(flatten)]
    pub latest: Admitted,
    /// Those admitted before it that exist or may yet appear, newest first. A watch may not have shown them yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Admitted>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Admitted {
    #[serde(flatten)]
    pub controller: Controller,
    #[serde(rename = "admitted")]
    at: Timestamp,
    /// True once the workload has existed. If it is missing after that, it has been deleted.
    seen: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Availability {
    Free,
    /// Another installation holds the reservation, and exists.
    Installed(Box<Controller>),
    /// Another installation holds the reservation. It was admitted, and may yet appear.
    Pending(Box<Controller>),
}

impl Reservation {
    /// The holders, newest first. An entry with an invalid name is left out, as it could not be looked up.
    pub fn into_holders(self) -> Vec<Admitted> {
        let could_exist = |holder: &Controller| {
            let ObjectRef { namespace, name, .. } = &holder.workload;
            holder.can_make_installation_exist()
                && syntax::is_dns_label(namespace)
                && syntax::is_object_name(name)
        };
        let all = [self.latest].into_iter().chain(self.earlier);
        all.filter(|each| could_exist(&each.controller)).take(MOST_HOLDERS).collect()
    }

    /// Returns the reservation that admits `arriving`, or what stands in its way.
    ///
    /// Each holder comes with the controller that a live read found under its name, after the reservation was read.
    pub fn try_take(
        holders: Vec<(Option<Controller>, Admitted)>,
        arriving: &Controller,
        record: &Record,
        now: Timestamp,
    ) -> Result<Self, Availability> {
        let is_competitor =
            |other: &&Controller| other.installation != arriving.installation && !record.is_foreign(other);
        if let Some(live) = holders.iter().filter_map(|(live, _)| live.as_ref()).find(is_competitor) {
            return Err(Availability::Installed(Box::new(live.clone())));
        }
        let pending = holders.iter().map(|(_, holder)| holder).filter(|holder| holder.may_yet_appear(now));
        if let Some(holder) = pending.map(|holder| &holder.controller).find(is_competitor) {
            return Err(Availability::Pending(Box::new(holder.clone())));
        }
        let earlier = holders.into_iter().filter(|(live, holder)| {
            holder.controller.workload != arriving.workload && (live.is_some() || holder.may_yet_appear(now))
        });
        Ok(Self {
            latest: Admitted { controller: arriving.clone(), at: now, seen: false },
            earlier: earlier.map(|(_, holder)| holder).take(MOST_HOLDERS - 1).collect(),
        })
    }

    /// Marks the holders that are among the `observed` controllers. `None` if that changes nothing.
    pub fn mark_seen(mut self, observed: &[Controller]) -> Option<Self> {
        let mut is_news = false;
        for holder in [&mut self.latest].into_iter().chain(&mut self.earlier) {
            if !holder.seen && observed.iter().any(|each| holder.is_workload_of(each)) {
                (holder.seen, is_news) = (true, true);
            }
        }
        is_news.then_some(self)
    }
}

impl Admitted {
    /// True if `other` is the admitted workload, and not an earlier or later one of the same name.
    fn is_workload_of(&self, other: &Controller) -> bool {
        let Controller { workload, installation, uid, .. } = &self.controller;
        *workload == other.workload
            && *installation == other.installation
            && (uid.is_empty() || *uid == other.uid)
    }

    /// True if it was admitted just now and has not been seen. A time far in the future comes from a wrong clock,
    /// and does not count.
    fn may_yet_appear(&self, now: Timestamp) -> bool {
        !self.seen && now.duration_since(self.at).abs() < TIME_TO_APPEAR
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{controller, crd, deployment, record};

    /// The first stored format.
    const STORED: &str = r#"{"workload":{"kind":"Deployment","namespace":"a","name":"nrc"},"uid":"",
        "installation":{"managedBy":"first","namespace":"a","instance":null},
        "admitted":"1970-01-01T00:01:40Z","seen":false}"#;

    #[test]
    fn a_rival_waits_only_for_a_holder_that_exists_or_may_yet_appear() {
        let holder = controller(&deployment("a", "first"));
        let rival = controller(&deployment("b", "second"));
        let pending: Reservation = serde_json::from_str(STORED).unwrap();
        let seen = pending.clone().mark_seen(std::slice::from_ref(&holder)).unwrap();
        let unclaimed = Record::default();
        let rivals = record(&crd("second", &[]));
        let hold = |stored: &Reservation, arriving, live: Option<&Controller>, record, second| {
            let holders =
                stored.clone().into_holders().into_iter().map(|each| (live.cloned(), each)).collect();
            Reservation::try_take(holders, arriving, record, Timestamp::from_second(second).unwrap()).err()
        };

        let waiting = hold(&pending, &rival, None, &unclaimed, 129);
        assert!(
            matches!(waiting, Some(Availability::Pending(first)) if first.to_string() == holder.to_string())
        );
        assert_eq!(
            hold(&seen, &rival, Some(&holder), &unclaimed, 999),
            Some(Availability::Installed(holder.clone().into()))
        );
        for (why, hold) in [
            ("never appeared", hold(&pending, &rival, None, &unclaimed, 130)),
            ("wrong clock", hold(&pending, &rival, None, &unclaimed, 0)),
            ("gone", hold(&seen, &rival, None, &unclaimed, 101)),
            ("foreign", hold(&pending, &rival, Some(&holder), &rivals, 101)),
            ("its own", hold(&pending, &holder, None, &unclaimed, 101)),
        ] {
            assert_eq!(hold, None, "{why}");
        }
    }

    #[test]
    fn one_holder_is_stored_as_in_the_first_format() {
        let read: Reservation = serde_json::from_str(STORED).unwrap();
        // Earlier releases skip the one key that has been added.
        let written = serde_json::json!(read).to_string().replace(r#","userName":"""#, "");
        assert_eq!(
            written.parse::<serde_json::Value>().unwrap(),
            STORED.parse::<serde_json::Value>().unwrap()
        );
    }

    #[test]
    fn the_earlier_holders_of_the_second_release_are_read() {
        let earlier = STORED.replace("nrc", "older");
        let stored = STORED.replace(r#""seen":false"#, &format!(r#""seen":true,"earlier":[{earlier}]"#));
        let holders = serde_json::from_str::<Reservation>(&stored).unwrap().into_holders();
        let read: Vec<_> =
            holders.iter().map(|each| (each.controller.workload.name.as_str(), each.seen)).collect();
        assert_eq!(read, [("nrc", true), ("older", false)]);
    }
}
