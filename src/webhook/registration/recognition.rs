//! Recognises a controller in CEL, within the API server's limit on cost.
//!
//! A route examines the old and the new object once, and keeps the answers in the variable [`RUNS`]. Profiles with the
//! same writers share one pattern. A workload that is too large to examine counts as a controller of each profile.

use super::{
    GuardedProfile,
    cel::{Cel, FALSE, all, any, literal, text},
};
use crate::{
    config::{Profile, image},
    k8s::object::MIRROR_POD,
};

/// `RUNS[0]` is for the old object, and `RUNS[1]` for the new one. Each has an answer for each group of profiles.
pub const RUNS: &str = "runs";

/// The part of an expression's cost limit of 1,000,000 that matching images may use.
const COST_FOR_IMAGES: usize = 800_000;
const LONGEST_EXAMINED_IMAGE: usize = 300;
/// Workloads with up to this many containers have to be examined. Otherwise ordinary ones would depend on the
/// guard.
const FEWEST_CONTAINERS: usize = 8;
const MOST_CONTAINERS: usize = 128;

pub struct Recognition<'a> {
    groups: Vec<Group<'a>>,
}

/// The profiles whose controllers the same writers may install.
struct Group<'a> {
    is_by_a_writer_in_place: Cel,
    profiles: Vec<&'a Profile>,
}

/// `Workload::is_managed_pod`, in CEL. A selector has already left out the Pods with a revision label.
pub fn is_managed_pod(pod: &str) -> Cel {
    text(format!("size({pod}.metadata.?ownerReferences.orValue([])) > 0"))
        | text(format!("{pod}.metadata.?annotations[?{}].hasValue()", literal(MIRROR_POD)))
}

impl<'a> Recognition<'a> {
    pub fn of(guarded: &[GuardedProfile<'a>]) -> Self {
        let mut groups = Vec::<Group<'a>>::new();
        for each in guarded.iter().filter(|each| each.profile.has_controller()) {
            let is_by_a_writer_in_place = each.is_by_a_writer_in_place();
            match groups.iter_mut().find(|group| group.is_by_a_writer_in_place == is_by_a_writer_in_place) {
                Some(group) => group.profiles.push(each.profile),
                None => groups.push(Group { is_by_a_writer_in_place, profiles: vec![each.profile] }),
            }
        }
        Self { groups }
    }

    pub fn was_controller(&self, guarded: GuardedProfile<'_>) -> Cel {
        self.answer(0, guarded.profile)
    }

    pub fn is_controller(&self, guarded: GuardedProfile<'_>) -> Cel {
        self.answer(1, guarded.profile)
    }

    fn answer(&self, object: usize, profile: &Profile) -> Cel {
        let has_it = |group: &Group<'_>| group.profiles.iter().any(|each| each.name == profile.name);
        self.groups.iter().position(has_it).map_or(FALSE, |group| text(format!("{RUNS}[{object}][{group}]")))
    }

    /// The value of [`RUNS`] for Deployments, DaemonSets and StatefulSets. Any other kind runs nothing.
    pub fn of_templates(&self) -> String {
        self.examine("o.spec.template", &text("o != null && has(o.spec) && has(o.spec.template)"))
    }

    /// The value of [`RUNS`] for Pods. One that is managed both before and after the write runs nothing.
    pub fn of_bare_pods(&self) -> String {
        let is_bare = text("pod != null") & !is_managed_pod("pod");
        self.examine("o", &text(format!("o != null && [oldObject, object].exists(pod, {is_bare})")))
    }

    /// `pod` and `is_examined` are expressions of the object `o`.
    fn examine(&self, pod: &str, is_examined: &Cel) -> String {
        let most = self.most_containers();
        let answers =
            self.groups.iter().map(|group| text(format!("size(cs) > {most}")) | group.runs_a_controller());
        let answers: Vec<_> = answers.map(|answer| answer.to_string()).collect();
        // Before 1.34 a StatefulSet may have null containers, and a container no image.
        let main = format!("{pod}.spec.?containers.orValue(null) == null ? [] : {pod}.spec.containers");
        format!(
            "[oldObject, object].map(o, {is_examined} ? [{main}].map(ms, [ms + {pod}.spec.?initContainers.orValue([])]\
             .map(cs, [{pod}.?metadata.?labels.orValue({{}})].map(ls, [{}])[0])[0])[0] : {})",
            answers.join(", "),
            literal(vec![false; answers.len()]),
        )
    }

    /// False if the profiles list so many images that the API server could examine only a few containers.
    pub fn is_affordable(&self) -> bool {
        self.most_containers() >= FEWEST_CONTAINERS
    }

    /// How many containers fit in the cost limit. A match costs a tenth of the text's length times a quarter of the
    /// pattern's.
    fn most_containers(&self) -> usize {
        let cost = |names: Vec<_>| {
            (LONGEST_EXAMINED_IMAGE + 1).div_ceil(10) * image::pattern(&names).len().div_ceil(4) + 30
        };
        let lists = self.groups.iter().flat_map(Group::matched_lists);
        let for_old_and_new = 2 * lists.map(cost).sum::<usize>();
        MOST_CONTAINERS.min(COST_FOR_IMAGES / for_old_and_new.max(1))
    }
}

impl Group<'_> {
    /// Pairs of image names to match and to ignore. The first pair has the names of all profiles with nothing to
    /// ignore.
    fn images(&self) -> Vec<(Vec<String>, &[String])> {
        let (narrowed, plain): (Vec<&&Profile>, Vec<_>) =
            self.profiles.iter().partition(|each| image::may_overlap(&each.images, &each.ignore_images));
        let shared = (plain.iter().flat_map(|profile| profile.images.clone()).collect(), &[][..]);
        let own = narrowed.into_iter().map(|profile| (profile.images.clone(), &profile.ignore_images[..]));
        [shared].into_iter().chain(own).filter(|(images, _)| !images.is_empty()).collect()
    }

    fn labelled(&self) -> impl Iterator<Item = &Profile> {
        self.profiles.iter().copied().filter(|profile| !profile.pod_labels.is_empty())
    }

    /// Each list of image names that [`Self::runs_a_controller`] matches a container against.
    fn matched_lists(&self) -> Vec<Vec<String>> {
        let by_labels = self.labelled().map(|profile| profile.ignore_images.clone());
        let by_image = self.images().into_iter().flat_map(|(images, ignored)| [images, ignored.to_vec()]);
        by_labels.chain(by_image).filter(|names| !names.is_empty()).collect()
    }

    /// `Profile::runs_controller`, for the main containers `ms`, all containers `cs` and the Pod's labels `ls`.
    fn runs_a_controller(&self) -> Cel {
        let has_image = |names: &[String], if_long: &str| {
            let pattern = literal(image::pattern(names));
            Cel::from(!names.is_empty())
                & text(format!(
                    "has(c.image) && (size(c.image) > {LONGEST_EXAMINED_IMAGE} ? {if_long} : c.image.matches({pattern}))"
                ))
        };
        let could_be_pulled = format!("size(c.image) <= {}", image::LONGEST_REFERENCE);
        let is_its_image = self.images().into_iter();
        let is_its_image = is_its_image
            .map(|(images, ignored)| has_image(&images, &could_be_pulled) & !has_image(ignored, "false"));

        let by_labels = self.labelled().map(|profile| {
            let has =
                |(key, value)| text(format!("{0} in ls && ls[{0}] == {1}", literal(key), literal(value)));
            let is_all_ignored = text(format!("ms.all(c, {})", has_image(&profile.ignore_images, "false")));
            any(profile.pod_labels.iter().map(|set| all(set.iter().map(has)))) & !is_all_ignored
        });
        text(format!("cs.exists(c, {})", any(is_its_image))) | any(by_labels)
    }
}
