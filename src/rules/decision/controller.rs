//! Writes to a workload that runs the controller. The first rule that applies decides.

use super::{Facts, Need};
use crate::{
    config::{Owner, Profile},
    k8s::object::{HELM_RELEASE, User, Workload},
    rules::{
        Change, Controller, Reason, Request, Standing, Subject, Verdict,
        reservation::{Availability, TIME_TO_APPEAR},
    },
};

pub fn concerns(profile: &Profile, change: &Change<Workload>) -> bool {
    change.after().is_some_and(|new| {
        !new.is_managed_pod()
            && (profile.runs_controller(new)
                || change.before().is_some_and(|old| profile.runs_controller(old)))
    })
}

/// The controller that this write brings into the cluster, or into the owner's installation.
fn new_installation(facts: Facts<'_>, change: &Change<Workload>) -> Option<Controller> {
    let Facts { inventory, profile, record, .. } = facts;
    let new = change.after().filter(|new| !new.is_managed_pod() && profile.runs_controller(new))?;
    let standing = |workload: &Workload| record.standing(&inventory.controller(workload));
    let already_ran = change.before().is_some_and(|old| {
        profile.runs_controller(old) && (standing(old), standing(new)) != (Standing::Foreign, Standing::Owner)
    });
    (!already_ran).then(|| inventory.controller(new))
}

/// Passes anything that is no workload, or no controller.
pub fn write_of_a_workload(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let Subject::Workload { change, pods_changed } = &request.subject else { return Ok(Verdict::ALLOW) };
    if let Some(arriving) = new_installation(facts, change) {
        let by_helm = change.latest().meta.annotation(HELM_RELEASE).is_some()
            || arriving.installation.managed_by.as_ref().is_some_and(Owner::is_helm);
        return arrive(facts, &request.user, &arriving, by_helm);
    }
    if let Change::Update { old, new } = change
        && concerns(facts.profile, change)
        && !old.meta.is_terminating()
    {
        let [old, new] = [old, new].map(|workload| facts.inventory.controller(workload));
        if let Some(denial) = harmful_update(facts, &request.user, &old, &new, *pods_changed) {
            return Ok(denial);
        }
    }
    Ok(warn_if_foreign(facts, request))
}

/// Passes the request. Someone who edits a duplicate is told that it is one.
pub fn warn_if_foreign(facts: Facts<'_>, request: &Request) -> Verdict {
    let Subject::Workload { change, .. } = &request.subject else { return Verdict::ALLOW };
    let written = concerns(facts.profile, change).then(|| facts.inventory.controller(change.latest()));
    Verdict::warn(written.filter(|it| facts.record.is_foreign(it)).map(|foreign| {
        if may_depart_from_the_record(facts, &request.user) {
            return mismatch_warning(facts, &foreign);
        }
        let headline = facts.record.headline(facts.profile);
        format!("{headline} {} is a duplicate and should be removed.", foreign.workload)
    }))
}

fn may_depart_from_the_record(facts: Facts<'_>, user: &User) -> bool {
    facts.profile.trusted_writers().any(|writer| writer.is(user))
}

fn mismatch_warning(facts: Facts<'_>, controller: &Controller) -> String {
    format!("{} does not match the declared owner: {}", controller.workload, facts.mismatch(controller))
}

/// Advice on how to fix the mismatch, for a user who is or may well be the owner. Empty for anyone else.
fn next_step(facts: Facts<'_>, user: &User, controller: &Controller, by_helm: bool) -> String {
    let record = facts.record;
    let installation = &controller.installation;
    let shares_a_name = record.owner == installation.managed_by
        || (record.instance.is_some() && record.instance == installation.instance);
    if record.has_writer(user) {
        format!("You act for the owner, so fix the mismatch: {}.", facts.mismatch(controller))
    } else if record.writers.is_empty() && (by_helm || shares_a_name) {
        format!("If you are the owner: {}.", facts.mismatch(controller))
    } else {
        String::new()
    }
}

fn harmful_update(
    facts: Facts<'_>,
    user: &User,
    old: &Controller,
    new: &Controller,
    pods_changed: bool,
) -> Option<Verdict> {
    let record = facts.record;
    if record.standing(old) != Standing::Owner || may_depart_from_the_record(facts, user) {
        return None;
    }
    if record.is_foreign(new) {
        let conflict = format!("This would replace the owner's controller with {new}");
        return Some(facts.deny(Reason::OwnerConflict, &conflict, &next_step(facts, user, new, false)));
    }
    (pods_changed && record.shuts_out(user))
        .then(|| facts.not_a_writer(user, &format!("change the pods of {}", old.workload)))
}

fn arrive(facts: Facts<'_>, user: &User, arriving: &Controller, by_helm: bool) -> Result<Verdict, Need> {
    let Facts { profile, record, controllers, .. } = facts;
    let is_foreign = record.is_foreign(arriving);
    // Upstream's service account has the same name in every install, so it stands for the label only from a writer.
    let conflicts = if record.has_writer(user) { is_foreign } else { record.is_labelled_foreign(arriving) };
    if conflicts && !may_depart_from_the_record(facts, user) {
        let place = if record.allows_namespace(&arriving.installation.namespace) {
            ""
        } else {
            ", outside the owner's namespace"
        };
        let conflict = format!("{arriving} would be another installation{place}");
        return Ok(facts.deny(Reason::OwnerConflict, &conflict, &next_step(facts, user, arriving, by_helm)));
    }
    if record.shuts_out(user) {
        return Ok(facts.not_a_writer(user, &format!("install {}", arriving.workload)));
    }
    let mut warnings = Vec::from_iter(is_foreign.then(|| mismatch_warning(facts, arriving)));
    if let Some(denial) = second_installation(facts, user, arriving, &mut warnings)? {
        return Ok(denial);
    }
    if record.owner.is_none() {
        warnings.push(format!("{} Record one with `node-readiness-guard claim`.", record.headline(profile)));
    }
    let stranger = controllers.iter().find(|each| {
        record.is_foreign(each)
            && each.workload != arriving.workload
            && each.installation != arriving.installation
    });
    warnings.extend(
        stranger.map(|stranger| format!("{stranger} also runs {} and should be removed", profile.name)),
    );
    Ok(Verdict::warn(warnings))
}

/// Refuses an install beside another one. If the guard itself cannot find out, the owner passes with a warning.
fn second_installation(
    facts: Facts<'_>,
    user: &User,
    arriving: &Controller,
    warnings: &mut Vec<String>,
) -> Result<Option<Verdict>, Need> {
    let record = facts.record;
    let is_competitor =
        |other: &Controller| other.installation != arriving.installation && !record.is_foreign(other);
    if let Some(first) = facts.find_existing(is_competitor)? {
        return Ok(Some(already_installed(facts, first, arriving)));
    }
    // A writer is checked too, as the owner's GitOps account may apply a tenant's files.
    if !arriving.runs_as_recorded(record) && facts.is_hosted()? {
        let conflict = format!(
            "It already runs, though not as a workload here, and {} would be a second copy",
            arriving.workload
        );
        let fix = format!("If this one is to replace it, {}.", facts.how_to_record(&arriving.user_name));
        return Ok(Some(facts.deny(Reason::SecondInstallation, &conflict, &fix)));
    }
    // The label alone is not enough. It may be a tool's name, which a tenant's copy in another namespace has too.
    let is_surely_the_owners =
        record.owner.is_some() && (record.namespace.is_some() || record.has_writer(user));
    match facts.require_watches() {
        Err(Need::Unobtainable(cause)) if is_surely_the_owners => {
            warnings.push(format!(
                "admitted as the owner's, though the guard may have missed another copy: {cause}"
            ));
        }
        watches => watches?,
    }
    match facts.reservation_for(arriving) {
        Err(Need::Unobtainable(cause)) if record.owner.is_some() => {
            warnings
                .push(format!("admitted as the owner's, though the guard cannot rule out a race: {cause}"));
            Ok(None)
        }
        availability => Ok(match availability? {
            Availability::Free => None,
            Availability::Installed(first) => Some(already_installed(facts, &first, arriving)),
            Availability::Pending(first) => Some(being_installed(facts, &first, arriving)),
        }),
    }
}

fn already_installed(facts: Facts<'_>, first: &Controller, arriving: &Controller) -> Verdict {
    facts.deny(
        Reason::SecondInstallation,
        &format!("It is already installed as {first}, and {} would be a second copy", arriving.workload),
        "If that one is yours, upgrade it, or uninstall it first.",
    )
}

fn being_installed(facts: Facts<'_>, first: &Controller, arriving: &Controller) -> Verdict {
    facts.deny(
        Reason::SecondInstallation,
        &format!("It is being installed as {first}, and {} would be a second copy", arriving.workload),
        &format!("If that installation failed, try again in {TIME_TO_APPEAR:#}."),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        rules::{
            Change::{Create, Delete, Update},
            Reason, Verdict,
        },
        testing::{IMAGE, Scene, crd, deployment, pod},
    };

    fn with_containers(mut workload: Value, field: &str, image: &str) -> Value {
        workload["spec"]["template"]["spec"][field] = json!([{ "image": image }]);
        workload
    }

    fn owned() -> Scene {
        Scene::new(&crd("acme", &[("contact", "help@acme.example")]))
    }

    #[test]
    fn a_contact_stays_one_short_line() {
        let scene = Scene::new(&crd("acme", &[("contact", &"x\n\u{1b}".repeat(9000))]));
        let message = scene.judge("tenant", Create(deployment("b", ""))).denial().unwrap().to_string();
        assert!(message.len() < 1024 && !message.contains(char::is_control), "{message}");
    }

    #[test]
    fn a_controller_is_known_by_any_container_or_by_its_labels() {
        let running = |image| with_containers(deployment("b", ""), "containers", image);
        let labelled = |image| {
            let mut workload = running(image);
            workload["spec"]["template"]["metadata"] =
                json!({"labels": {"app.kubernetes.io/name": "nrrcontroller"}});
            workload
        };
        for controller in [with_containers(running("nginx"), "initContainers", IMAGE), labelled("controller")]
        {
            owned().judge("tenant", Create(controller)).assert_denied(Reason::OwnerConflict, "unlabelled");
        }
        let reporter = with_containers(labelled("node-readiness-reporter"), "initContainers", "busybox");
        for other in [running("nginx"), reporter] {
            assert_eq!(owned().judge("tenant", Create(other)), Verdict::ALLOW);
        }
    }

    #[test]
    fn only_bare_pods_are_judged_and_an_orphan_is_no_arrival() {
        let with = |field: &str, value| {
            let mut pod = pod("b");
            pod["metadata"][field] = value;
            pod
        };
        owned().judge("tenant", Create(pod("b"))).assert_denied(Reason::OwnerConflict, "Pod b/nrc");
        for managed in [
            with("ownerReferences", json!([{}])),
            with("labels", json!({"pod-template-hash": "1"})),
            with("annotations", json!({"kubernetes.io/config.mirror": ""})),
        ] {
            assert_eq!(owned().judge("tenant", Create(managed.clone())), Verdict::ALLOW);
            owned().judge("tenant", Update { old: managed, new: pod("b") }).assert_warns("duplicate");
        }
    }

    #[test]
    fn an_instance_is_matched_in_place_of_the_label() {
        let scene = Scene::new(&crd("acme", &[("instance", "ours"), ("namespace", "a")]));
        let release = |namespace, name| {
            let mut workload = deployment(namespace, "Helm");
            workload["metadata"]["labels"]["app.kubernetes.io/instance"] = json!("ours");
            workload["metadata"]["annotations"] = json!({ "meta.helm.sh/release-name": name });
            scene.judge("tenant", Create(workload))
        };
        assert_eq!(release("a", "ours"), Verdict::ALLOW);
        release("a", "theirs").assert_denied(Reason::OwnerConflict, "--instance");
        release("b", "ours").assert_denied(Reason::OwnerConflict, "outside the owner's namespace");
        scene.judge("tenant", Create(deployment("a", "acme"))).assert_denied(Reason::OwnerConflict, "acme");
    }

    #[test]
    fn others_may_scale_and_delete_the_owners_controller_but_not_change_it() {
        let scene = Scene::new(&crd("acme", &[("writers", "user:provider")]));
        let ours = deployment("a", "acme");
        let update = |user, new| scene.judge(user, Update { old: ours.clone(), new });
        let mut scaled = ours.clone();
        scaled["spec"]["replicas"] = json!(0);
        assert_eq!(update("tenant", scaled), Verdict::ALLOW);
        assert_eq!(scene.judge("tenant", Delete(ours.clone())), Verdict::ALLOW);
        let swapped = with_containers(ours.clone(), "containers", "nginx");
        update("tenant", swapped.clone()).assert_denied(Reason::NotAWriter, "pods");
        assert_eq!(update("provider", swapped), Verdict::ALLOW);
        update("provider", deployment("a", "team")).assert_denied(Reason::OwnerConflict, "replace");
    }

    #[test]
    fn a_foreign_controller_keeps_working_but_relabelling_it_is_an_arrival() {
        let theirs = deployment("b", "kustomize");
        let alone = owned().running(&theirs);
        let upgraded = with_containers(theirs.clone(), "initContainers", "busybox");
        alone.judge("tenant", Update { old: theirs.clone(), new: upgraded }).assert_warns("duplicate");
        alone.judge("provider", Create(deployment("a", "acme"))).assert_warns("b/nrc");

        let relabel = || Update { old: theirs.clone(), new: deployment("b", "acme") };
        assert_eq!(alone.judge("tenant", relabel()), Verdict::ALLOW);
        let beside_the_owner = alone.running(&deployment("a", "acme"));
        beside_the_owner.judge("tenant", relabel()).assert_denied(Reason::SecondInstallation, "a/nrc");
    }

    /// A replica with no declaration meets such a record in the rollout that adds one, and after one is removed.
    #[test]
    fn under_the_copy_of_a_declaration_a_writer_installs_upstreams_files_unlabelled() {
        let mut upstream = deployment("a", "kustomize");
        upstream["spec"]["template"]["spec"]["serviceAccountName"] = json!("nrc");
        let record = [
            ("writers", "user:provider"),
            ("runs-as", "user:system:serviceaccount:a:nrc"),
            ("protect", "true"),
        ];
        let scene = Scene::new(&crd("acme", &record));
        assert_eq!(scene.judge("provider", Create(upstream.clone())), Verdict::ALLOW);

        scene
            .judge("tenant", Create(upstream.clone()))
            .assert_denied(Reason::OwnerConflict, "another installation");
        let elsewhere = Create(deployment("b", "kustomize"));
        scene.judge("provider", elsewhere).assert_denied(Reason::OwnerConflict, "--runs-as");
        let occupied = scene.running(&deployment("b", "acme"));
        occupied.judge("provider", Create(upstream)).assert_denied(Reason::SecondInstallation, "b/nrc");
    }

    #[test]
    fn an_unclaimed_cluster_takes_one_installation() {
        let scene = Scene::new(&crd("", &[])).running(&deployment("a", "kustomize"));
        scene.judge("tenant", Create(deployment("a", "kustomize-v5.8.1"))).assert_warns("no recorded owner");
        for second in [deployment("b", "kustomize"), deployment("a", "Helm")] {
            scene.judge("tenant", Create(second)).assert_denied(Reason::SecondInstallation, "a/nrc");
        }
    }
}
