//! Recognises a controller in CEL, within the API server's limits on cost and length.
//!
//! All profiles share one pattern. A workload that is too large to examine is sent to the guard unexamined.

use anyhow::{Result, ensure};

use super::cel::{all, any, changed, literal, not};
use crate::{
    config::{Profile, image},
    k8s::object::{HELM_RELEASE, INSTANCE_LABEL},
};

/// The part of an expression's cost limit of 1,000,000 that matching images may use.
const COST_FOR_IMAGES: usize = 800_000;
const LONGEST_EXAMINED_IMAGE: usize = 300;
/// Workloads with up to this many containers have to be examined. Otherwise ordinary ones would depend on the
/// guard.
const FEWEST_CONTAINERS: usize = 8;
const MOST_CONTAINERS: usize = 128;
/// The longest test for a controller. An expression holds it twice, and may have 100,000 characters.
const LONGEST_TEST: usize = 35_000;
/// The most characters in all profiles' `objects`, which share an expression with that test.
const LONGEST_NAMES: usize = 16_000;

pub struct Recognition<'a>(pub Vec<&'a Profile>);

/// Refuses profiles for which no registration could be made.
pub fn check_limits(profiles: &[Profile]) -> Result<()> {
    let recognition = Recognition(profiles.iter().collect());
    ensure!(
        recognition.most_containers() >= FEWEST_CONTAINERS,
        "profiles: they list more images and ignoreImages than the API server can match; shorten the lists"
    );
    ensure!(
        recognition.was_controller().len() <= LONGEST_TEST,
        "profiles: their podLabels are longer than the API server can match; shorten the lists"
    );
    ensure!(
        profiles.iter().flat_map(|profile| &profile.objects).map(|name| name.len() + 3).sum::<usize>()
            <= LONGEST_NAMES,
        "profiles: their objects are more than the API server can match; shorten the lists"
    );
    Ok(())
}

impl Recognition<'_> {
    /// Pairs of image names to match and to ignore. The first pair has the names of all profiles with nothing to
    /// ignore.
    fn images(&self) -> Vec<(Vec<String>, &[String])> {
        let (narrowed, plain): (Vec<&&Profile>, Vec<_>) =
            self.0.iter().partition(|each| image::may_overlap(&each.images, &each.ignore_images));
        let shared = (plain.iter().flat_map(|profile| profile.images.clone()).collect(), &[][..]);
        let own = narrowed.into_iter().map(|profile| (profile.images.clone(), &profile.ignore_images[..]));
        [shared].into_iter().chain(own).filter(|(images, _)| !images.is_empty()).collect()
    }

    /// How many containers fit in the cost limit. A match costs a tenth of the text's length times a quarter of the
    /// pattern's.
    fn most_containers(&self) -> usize {
        let ignored =
            self.0.iter().filter(|each| !each.pod_labels.is_empty()).map(|each| each.ignore_images.clone());
        let images = self.images().into_iter().flat_map(|(images, ignored)| [images, ignored.to_vec()]);
        let lists = ignored.chain(images).filter(|names| !names.is_empty());
        let cost = |names: Vec<_>| {
            (LONGEST_EXAMINED_IMAGE + 1).div_ceil(10) * image::pattern(&names).len().div_ceil(4) + 30
        };
        let for_old_and_new = 2 * lists.map(cost).sum::<usize>();
        MOST_CONTAINERS.min(COST_FOR_IMAGES / for_old_and_new.max(1))
    }

    /// `Profile::runs_controller` for any profile, in CEL. It is also true for a Pod that is too large to examine.
    pub fn may_run_controller(&self, pod: &str) -> String {
        // Before 1.34 a StatefulSet may have null containers, and a container no image.
        let containers =
            format!("({pod}.spec.?containers.orValue([]) == null ? [] : {pod}.spec.?containers.orValue([]))");
        let runs = |names: &[String], if_long: &str| {
            let pattern = literal(image::pattern(names));
            format!(
                "has(c.image) && (size(c.image) > {LONGEST_EXAMINED_IMAGE} ? {if_long} : c.image.matches({pattern}))"
            )
        };
        let mut terms = vec![format!("size(cs) > {}", self.most_containers())];
        let is_its_image = self.images().into_iter().map(|(images, ignored)| {
            let is_listed = runs(&images, &format!("size(c.image) <= {}", image::LONGEST_REFERENCE));
            all([is_listed].into_iter().chain((!ignored.is_empty()).then(|| not(&runs(ignored, "false")))))
        });
        terms.push(format!("cs.exists(c, {})", any(is_its_image)));
        let labelled = self.0.iter().filter(|profile| !profile.pod_labels.is_empty()).map(|profile| {
            let has = |(key, value)| format!("{0} in ls && ls[{0}] == {1}", literal(key), literal(value));
            let has_a_set = any(profile.pod_labels.iter().map(|set| all(set.iter().map(has))));
            match profile.ignore_images.as_slice() {
                [] => has_a_set,
                ignored => format!("{has_a_set} && !{containers}.all(c, {})", runs(ignored, "false")),
            }
        });
        terms.push(format!("[{pod}.?metadata.?labels.orValue({{}})].exists(ls, {})", any(labelled)));
        // CEL has no variables. `exists` over a list of one element gives that element a name.
        format!("[{containers} + {pod}.spec.?initContainers.orValue([])].exists(cs, {})", any(terms))
    }

    pub fn is_controller(&self) -> String {
        self.may_run_controller("object.spec.template")
    }

    pub fn was_controller(&self) -> String {
        self.may_run_controller("oldObject.spec.template")
    }

    pub fn installation_changed(&self) -> String {
        let owners = self.0.iter().map(|profile| changed("labels", &profile.owner_label));
        any(owners.chain([changed("labels", INSTANCE_LABEL), changed("annotations", HELM_RELEASE)]))
    }

    /// True if a workload becomes a controller, or a controller moves to another installation.
    pub fn installs(&self) -> String {
        let (was, moved, is) = (self.was_controller(), self.installation_changed(), self.is_controller());
        format!("(oldObject != null && {was} ? {moved} : {is})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::MOST_PROFILES, testing::profile};

    #[test]
    fn the_most_profiles_fit_and_endless_lists_are_refused() {
        let numbered = |number| {
            let mut each = profile();
            (each.images, each.ignore_images) =
                (vec![format!("an-operator-{number}")], vec![format!("agent-{number}")]);
            each.pod_labels =
                vec![[("app.kubernetes.io/name".to_owned(), format!("operator-{number}"))].into()];
            each.objects = (0..8).map(|part| format!("operator-{number}-part-{part}")).collect();
            each
        };
        check_limits(&(0..MOST_PROFILES).map(numbered).collect::<Vec<_>>()).unwrap();
        let (mut images, mut labels) = (profile(), profile());
        images.images = (0..1000).map(|number| format!("operator-{number}")).collect();
        labels.pod_labels = (0..1000).flat_map(|number| numbered(number).pod_labels).collect();
        let mut names = profile();
        names.objects = (0..2000).map(|number| format!("object-{number}")).collect();
        assert!(check_limits(&[names]).unwrap_err().to_string().contains("objects"));
        assert!(check_limits(&[images]).unwrap_err().to_string().contains("images"));
        assert!(check_limits(&[labels]).unwrap_err().to_string().contains("podLabels"));
    }
}
