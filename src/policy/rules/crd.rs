//! Writes to the guarded CRD. The first rule that applies decides.

use super::{ASK_THE_OWNER, Facts, Need};
use crate::{
    object::Meta,
    policy::{Change, HelmApply, Owner, Reason, Record, User, Verdict, record::CONFIRM},
    text::clipped,
};

pub fn decide(
    facts: Facts<'_>,
    user: &User,
    change: &Change<Meta>,
    schema_changed: bool,
    helm_apply: Option<&HelmApply>,
) -> Result<Verdict, Need> {
    let Facts { profile, record, .. } = facts;
    if record.shuts_out(user) {
        return Ok(facts.not_a_writer(user, "change its CRD"));
    }
    let Some(new) = change.after() else {
        return Ok(delete(facts, user));
    };
    let wanted = Record::read(profile, Some(new));
    let confirmed = change.before().is_some_and(|old| new.annotation(CONFIRM) == Some(&old.resource_version));
    if let Some(denial) = invalid_record(facts, user, &wanted, confirmed) {
        return Ok(denial);
    }
    let Some(owner) = &record.owner else {
        return unclaimed(facts, &wanted, confirmed, schema_changed);
    };

    let is_update = change.before().is_some();
    let is_casual_update = is_update && !confirmed;
    if is_casual_update && wanted.owner != record.owner {
        return Ok(owner_change(facts, wanted.owner.as_ref()));
    }
    if record.has_writer(user) {
        return Ok(Verdict::warn(is_casual_update.then(|| dropped_parts(record, &wanted)).flatten()));
    }
    if is_casual_update && let Some(part) = changed_part(record, &wanted) {
        let next_step = "The owner changes the record with `node-readiness-guard claim`.";
        return Ok(facts.deny(
            Reason::OwnerChange,
            &format!("This would change the recorded {part}"),
            next_step,
        ));
    }
    if !is_update || helm_apply.is_some() {
        let manifest_has_label =
            helm_apply.is_none_or(|apply| apply.label_keys.contains(&profile.owner_label));
        let named = wanted.owner.as_ref().filter(|_| manifest_has_label);
        if let Some(denial) = installs_again(facts, owner, named, schema_changed) {
            return Ok(denial);
        }
    }
    Ok(Verdict::warn(
        schema_changed.then(|| format!("this changes the schema of a CRD that belongs to \"{owner}\"")),
    ))
}

fn delete(facts: Facts<'_>, user: &User) -> Verdict {
    if facts.record.owner.is_none() || facts.record.has_writer(user) {
        return Verdict::ALLOW;
    }
    facts.deny(
        Reason::OwnedCrdDeletion,
        "Deleting its CRD would erase the owner record and every object of that kind",
        "Leave the CRD in place. An owner that is uninstalling runs `node-readiness-guard release` first.",
    )
}

fn invalid_record(facts: Facts<'_>, user: &User, wanted: &Record, confirmed: bool) -> Option<Verdict> {
    let stored = facts.record;
    let conflict = match wanted.problems.iter().find(|problem| !stored.problems.contains(problem)) {
        Some(problem) => format!("The new record is malformed: {problem}"),
        None if !confirmed && wanted.shuts_out(user) => {
            format!("The new list of writers would lock you (\"{}\") out", clipped(&user.name))
        }
        None => return None,
    };
    Some(facts.deny(
        Reason::InvalidRecord,
        &conflict,
        "Correct it, or write it with `node-readiness-guard claim`.",
    ))
}

fn unclaimed(
    facts: Facts<'_>,
    wanted: &Record,
    confirmed: bool,
    schema_changed: bool,
) -> Result<Verdict, Need> {
    if !confirmed && wanted.owner.is_some() {
        if let Some(running) = facts.find_existing(|each| wanted.is_foreign(&each.installation))? {
            return Ok(facts.deny(
                Reason::OwnerChange,
                &format!("This would record an owner that {running} does not match"),
                "Use that installation. If it is yours, run `node-readiness-guard claim --adopt` or `stamp` it first.",
            ));
        }
        facts.require_watches()?;
    }
    let affected = facts.controllers.first().filter(|_| schema_changed);
    Ok(Verdict::warn(affected.map(|running| format!("this changes the CRD's schema under {running}"))))
}

fn owner_change(facts: Facts<'_>, wanted: Option<&Owner>) -> Verdict {
    let conflict = match wanted {
        Some(owner) => format!("This would change the owner to \"{owner}\""),
        None => "This would remove the owner from the CRD".to_owned(),
    };
    let next_step = "The owner keeps the record in its manifests with `node-readiness-guard stamp`, \
                     and hands over with `transfer`; anyone else should ask the owner.";
    facts.deny(Reason::OwnerChange, &conflict, next_step)
}

/// Refusing here stops a chart before it has created anything.
fn installs_again(
    facts: Facts<'_>,
    owner: &Owner,
    named: Option<&Owner>,
    schema_changed: bool,
) -> Option<Verdict> {
    // A chart's CRD carries no label, so this may be the owner's own release. Its workload will tell.
    let owner_uses_helm = facts.record.instance.is_some() || owner.is_helm();
    let (conflict, next_step) = match named {
        Some(named) if named == owner => return None,
        Some(named) => {
            (format!("This would install its CRD again for \"{named}\""), ASK_THE_OWNER.to_owned())
        }
        None if !owner_uses_helm => (
            "This would install its CRD again".to_owned(),
            format!("{ASK_THE_OWNER} {}", super::controller::RECORD_AN_INSTANCE),
        ),
        None if schema_changed => (
            "This would replace the schema of its CRD".to_owned(),
            format!("{ASK_THE_OWNER} The owner upgrades the CRD with kubectl, before the chart."),
        ),
        None => return None,
    };
    Some(facts.deny(Reason::OwnerConflict, &conflict, &next_step))
}

fn changed_part(stored: &Record, wanted: &Record) -> Option<&'static str> {
    [
        (stored.namespace != wanted.namespace, "namespace"),
        (stored.instance != wanted.instance, "instance"),
        (stored.writers != wanted.writers, "writers"),
    ]
    .into_iter()
    .find_map(|(changed, part)| changed.then_some(part))
}

fn dropped_parts(stored: &Record, wanted: &Record) -> Option<String> {
    let pairs = stored.annotations().into_iter().zip(wanted.annotations());
    let dropped: Vec<_> = pairs
        .filter_map(|((key, before), (_, after))| (before.is_some() && after.is_none()).then_some(key))
        .collect();
    (!dropped.is_empty()).then(|| format!("this drops part of the owner record: {}", dropped.join(", ")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::policy::{
        Change::{Create, Delete, Update},
        HelmApply, Reason, Subject, Verdict,
        testing::{Scene, crd, deployment, request},
    };

    const WRITERS: (&str, &str) = ("writers", "user:provider");
    const CONFIRMED: (&str, &str) = ("confirm", "7");

    fn update(user: &str, old: &Value, new: Value) -> Verdict {
        Scene::new(old).judge(user, Update { old: old.clone(), new })
    }

    fn with_other_schema(mut crd: Value) -> Value {
        crd["spec"]["scope"] = json!("Namespaced");
        crd
    }

    #[test]
    fn the_owner_changes_only_when_confirmed_for_this_version() {
        let owned = crd("acme", &[WRITERS]);
        for owner in ["team", "", "node-readiness-controller"] {
            update("provider", &owned, crd(owner, &[WRITERS])).assert_denied(Reason::OwnerChange, "transfer");
            update("provider", &owned, crd(owner, &[("confirm", "6")]))
                .assert_denied(Reason::OwnerChange, "acme");
            assert_eq!(update("provider", &owned, crd(owner, &[CONFIRMED])), Verdict::ALLOW);
        }
        update("tenant", &owned, crd("team", &[CONFIRMED])).assert_denied(Reason::NotAWriter, "tenant");
        assert_eq!(update("provider", &owned, crd("ACME", &[WRITERS])), Verdict::ALLOW);
    }

    #[test]
    fn the_rest_of_the_record_changes_by_a_writer_or_confirmed() {
        let bare = crd("acme", &[]);
        for part in [("namespace", "a"), ("instance", "ours"), WRITERS] {
            update("provider", &bare, crd("acme", &[part])).assert_denied(Reason::OwnerChange, part.0);
            assert_eq!(update("provider", &bare, crd("acme", &[part, CONFIRMED])), Verdict::ALLOW);
        }
        assert_eq!(update("tenant", &bare, crd("acme", &[("contact", "x")])), Verdict::ALLOW);
        update("provider", &crd("acme", &[WRITERS]), bare).assert_warns("drops part of the owner record");
    }

    #[test]
    fn only_new_mistakes_in_the_record_are_refused() {
        let unclaimed = crd("", &[]);
        for (part, words) in
            [(("writers", "bob"), "bob"), (("namespace", "A"), "\"A\""), (WRITERS, "lock you")]
        {
            update("tenant", &unclaimed, crd("acme", &[part])).assert_denied(Reason::InvalidRecord, words);
        }
        assert_eq!(update("tenant", &unclaimed, crd("acme", &[WRITERS, CONFIRMED])), Verdict::ALLOW);
        let stored = crd("acme", &[("writers", "bob")]);
        assert_eq!(update("tenant", &stored, with_other_schema(stored.clone())).denial(), None);
        assert_eq!(update("tenant", &stored, stored.clone()), Verdict::ALLOW);
    }

    #[test]
    fn an_owned_crd_is_deleted_only_by_a_writer() {
        let delete = |user, crd: Value| Scene::new(&crd).judge(user, Delete(crd.clone()));
        delete("provider", crd("acme", &[])).assert_denied(Reason::OwnedCrdDeletion, "release");
        assert_eq!(delete("provider", crd("acme", &[WRITERS])), Verdict::ALLOW);
        assert_eq!(delete("tenant", crd("", &[])), Verdict::ALLOW);
    }

    #[test]
    fn a_claim_does_not_strand_what_runs() {
        let scene = Scene::new(&crd("", &[])).running(&deployment("a", "kustomize"));
        let write = |new| scene.judge("tenant", Update { old: crd("", &[]), new });
        write(crd("team", &[])).assert_denied(Reason::OwnerChange, "a/nrc");
        scene.judge("tenant", Create(crd("team", &[]))).assert_denied(Reason::OwnerChange, "a/nrc");
        assert_eq!(write(crd("kustomize", &[])), Verdict::ALLOW);
        assert_eq!(write(crd("team", &[CONFIRMED])), Verdict::ALLOW);
        write(with_other_schema(crd("", &[]))).assert_warns("schema");
    }

    #[test]
    fn creating_it_again_passes_only_for_what_may_be_the_owner() {
        let create = |stored, new| Scene::new(&stored).judge("tenant", Create(new));
        create(crd("acme", &[]), crd("", &[])).assert_denied(Reason::OwnerConflict, "--instance");
        create(crd("Helm", &[]), crd("team", &[])).assert_denied(Reason::OwnerConflict, "team");
        assert_eq!(create(crd("acme", &[]), crd("acme", &[])), Verdict::ALLOW);
        // A CREATE ends in AlreadyExists, so whatever it holds, the schema stays.
        assert_eq!(create(crd("Helm", &[]), with_other_schema(crd("", &[]))), Verdict::ALLOW);
    }

    #[test]
    fn helms_apply_is_judged_by_what_its_manifest_said() {
        let apply = |old: Value, new, label_keys: &[&str]| {
            let mut request = request("tenant", Update { old: old.clone(), new });
            let Subject::Crd { helm_apply, .. } = &mut request.subject else { panic!("not a CRD") };
            *helm_apply =
                Some(HelmApply { label_keys: label_keys.iter().map(ToString::to_string).collect() });
            Scene::new(&old).decide(&request)
        };
        let (plain, helm) = (crd("acme", &[]), crd("acme", &[("instance", "ours")]));
        apply(plain.clone(), plain.clone(), &[]).assert_denied(Reason::OwnerConflict, "again");
        assert_eq!(apply(plain.clone(), plain, &["app.kubernetes.io/managed-by"]), Verdict::ALLOW);
        assert_eq!(apply(helm.clone(), helm.clone(), &[]), Verdict::ALLOW);
        apply(helm.clone(), with_other_schema(helm), &[]).assert_denied(Reason::OwnerConflict, "schema");
    }

    #[test]
    fn a_write_that_changes_nothing_passes_but_a_new_field_manager_is_a_change() {
        let stored = crd("acme", &[WRITERS]);
        let mut written_back = stored.clone();
        written_back["metadata"]["generation"] = json!(2);
        assert_eq!(update("migrator", &stored, written_back.clone()), Verdict::ALLOW);
        written_back["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
        update("tenant", &stored, written_back).assert_denied(Reason::NotAWriter, "tenant");
    }
}
