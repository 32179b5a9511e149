//! Who goes first when installations race: the rule behind the compare-and-swap.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Controller, Record};

/// The longest that the API server takes from admitting a workload to storing it, or to giving up.
pub const TIME_TO_APPEAR: SignedDuration = SignedDuration::from_secs(30);

/// Stored as JSON, and read by later releases: add fields only, each with a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    #[serde(flatten)]
    pub holder: Controller,
    pub admitted: Timestamp,
    /// The workload has existed, so its absence now means that it is gone.
    pub seen: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Hold {
    Free,
    /// The holder exists.
    Installed(Controller),
    /// The holder was admitted and may yet appear.
    Pending(Controller),
}

impl Reservation {
    /// Whether this is the admitted workload, and not an earlier or later one of the same name.
    pub fn names(&self, controller: &Controller) -> bool {
        let holder = &self.holder;
        holder.workload == controller.workload
            && holder.installation == controller.installation
            && (holder.uid.is_empty() || holder.uid == controller.uid)
    }

    /// `live` is the controller that a read after this reservation's found under the holder's name.
    pub fn against(
        &self,
        arriving: &Controller,
        live: Option<&Controller>,
        record: &Record,
        now: Timestamp,
    ) -> Hold {
        let is_rival = |other: &Controller| {
            other.installation != arriving.installation && !record.is_foreign(&other.installation)
        };
        if let Some(live) = live.filter(|live| is_rival(live)) {
            return Hold::Installed(live.clone());
        }
        // A time far ahead comes from a wrong clock, and must not hold anyone up either.
        let is_recent = now.duration_since(self.admitted).abs() < TIME_TO_APPEAR;
        if is_recent && !self.seen && is_rival(&self.holder) {
            Hold::Pending(self.holder.clone())
        } else {
            Hold::Free
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::{controller, crd, deployment, record};

    /// The first stored format.
    const STORED: &str = r#"{"workload":{"kind":"Deployment","namespace":"a","name":"nrc"},"uid":"",
        "installation":{"managedBy":"first","namespace":"a","instance":null},
        "admitted":"1970-01-01T00:01:40Z","seen":false}"#;

    #[test]
    fn a_rival_waits_only_for_a_holder_that_exists_or_may_yet_appear() {
        let (holder, rival) = (controller(&deployment("a", "first")), controller(&deployment("b", "second")));
        let pending: Reservation = serde_json::from_str(STORED).unwrap();
        let seen = Reservation { seen: true, ..pending.clone() };
        let at = |second| Timestamp::from_second(second).unwrap();
        let (unclaimed, rivals) = (Record::default(), record(&crd("second", &[])));

        assert_eq!(pending.against(&rival, None, &unclaimed, at(129)), Hold::Pending(holder.clone()));
        assert_eq!(seen.against(&rival, Some(&holder), &unclaimed, at(999)), Hold::Installed(holder.clone()));
        for (why, hold) in [
            ("never appeared", pending.against(&rival, None, &unclaimed, at(130))),
            ("wrong clock", pending.against(&rival, None, &unclaimed, at(0))),
            ("gone", seen.against(&rival, None, &unclaimed, at(101))),
            ("foreign", pending.against(&rival, Some(&holder), &rivals, at(101))),
            ("its own", pending.against(&holder, None, &unclaimed, at(101))),
        ] {
            assert_eq!(hold, Hold::Free, "{why}");
        }
    }
}
