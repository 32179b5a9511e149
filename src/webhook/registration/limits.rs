//! Keeps each condition within what the API server accepts.
//!
//! Lists from the configuration are used whole, so those that do not fit stop the start. What the cluster adds to
//! them is checked each time the registration is made.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;

use super::{Endpoint, FailurePolicy, GuardedProfile, Registration, table::Table};
use crate::{
    config::{Exemptions, Mode, Profile},
    rules::{fence::Gate, inventory::Inventory},
};

/// The API server refuses a longer expression.
const LONGEST_CONDITION: usize = 100_000;
/// The part of that which the configuration may take. The rest is for the inventory.
const LONGEST_FROM_THE_CONFIGURATION: usize = 80_000;
/// For all conditions together. etcd takes 1.5 MiB for an object.
const LONGEST_IN_ALL: usize = 1_000_000;
/// The most characters in all profiles' `objects`.
const LONGEST_NAMES: usize = 16_000;

fn lengths(webhooks: &[ValidatingWebhook]) -> impl Iterator<Item = usize> {
    webhooks.iter().flat_map(|each| each.match_conditions.iter().flatten()).map(|each| each.expression.len())
}

pub fn fit(webhooks: &[ValidatingWebhook]) -> bool {
    lengths(webhooks).all(|length| length <= LONGEST_CONDITION)
}

/// Refuses profiles for which no registration could be made.
pub fn check_limits(profiles: &[Profile]) -> Result<()> {
    let names = profiles.iter().flat_map(|profile| &profile.objects);
    ensure!(
        names.map(|name| name.len() + 3).sum::<usize>() <= LONGEST_NAMES,
        "profiles: their objects are more than the API server can match; shorten the lists"
    );

    // The longest that the conditions get with nothing installed, which is once the fence is confirmed.
    let inventories: Vec<_> =
        profiles.iter().map(|each| Inventory::of_controllers(each, &each.record(None), Vec::new())).collect();
    let gates: BTreeSet<_> = profiles.iter().flat_map(Gate::all).collect();
    let kept: Vec<_> = inventories.iter().map(|inventory| GuardedProfile::kept(inventory, &gates)).collect();
    let printed: Vec<_> = profiles.iter().map(GuardedProfile::printed).collect();
    let registration = Registration {
        name: "",
        release: "",
        endpoint: &Endpoint::under(""),
        ca_bundle: None,
        mode: Mode::Deny,
        failure_policy: FailurePolicy::Fail,
        guarded: Vec::new(),
        exemptions: &Exemptions::default(),
        is_kept: true,
        own_user: None,
    };
    for guarded in [&kept, &printed] {
        let table = Table::new(guarded, None);
        ensure!(
            table.recognition.is_affordable(),
            "profiles: they list more images and ignoreImages than the API server can match; shorten the lists"
        );
        let webhooks: Vec<_> =
            table.routes().iter().flat_map(|route| registration.webhooks_of(route)).collect();
        ensure!(
            lengths(&webhooks).all(|length| length <= LONGEST_FROM_THE_CONFIGURATION)
                && lengths(&webhooks).sum::<usize>() <= LONGEST_IN_ALL,
            "writers, runsAs and podLabels are together longer than the API server can match; \
             list groups in place of users, or shorten the lists"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{config::MOST_PROFILES, testing::profile};

    fn numbered(number: usize) -> Profile {
        let mut each = profile();
        each.name = format!("operator-{number}");
        each.crd = format!("things.operator-{number}.example.com");
        each.images = vec![format!("an-operator-{number}")];
        each.ignore_images = vec![format!("agent-{number}")];
        each.pod_labels = vec![[("app.kubernetes.io/name".to_owned(), format!("operator-{number}"))].into()];
        each.objects = (0..8).map(|part| format!("operator-{number}-part-{part}")).collect();
        each
    }

    fn owned_by(profile: &Profile, prefix: &str, writers: usize) -> Profile {
        let writers: Vec<_> = (0..writers).map(|each| format!("user:{prefix}{each:04}")).collect();
        let owner =
            json!({"name": "acme", "writers": writers, "runsAs": ["user:system:serviceaccount:a:nrc"]});
        profile.with_owner(Some(serde_json::from_value(owner).unwrap()))
    }

    #[test]
    fn the_most_profiles_fit_with_no_owner_and_with_one() {
        let profiles: Vec<_> = (0..MOST_PROFILES).map(numbered).collect();
        check_limits(&profiles).unwrap();
        check_limits(&profiles.iter().map(|each| owned_by(each, "person-", 10)).collect::<Vec<_>>()).unwrap();
    }

    #[test]
    fn the_longest_list_of_writers_fits_once_and_is_never_cut() {
        let long = |number| owned_by(&numbered(number), &format!("{}-{number}-", "x".repeat(50)), 250);
        check_limits(&[long(0)]).unwrap();
        assert!(check_limits(&[long(0), long(1), long(2)]).unwrap_err().to_string().contains("writers"));
    }

    #[test]
    fn endless_lists_are_refused() {
        let [mut images, mut labels, mut names] = [(); 3].map(|()| profile());
        images.images = (0..1000).map(|number| format!("operator-{number}")).collect();
        labels.pod_labels = (0..1000).flat_map(|number| numbered(number).pod_labels).collect();
        names.objects = (0..2000).map(|number| format!("object-{number}")).collect();
        for (profile, field) in [(images, "images"), (labels, "podLabels"), (names, "objects")] {
            assert!(check_limits(&[profile]).unwrap_err().to_string().contains(field), "{field}");
        }
    }
}
