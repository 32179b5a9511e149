//! Writes to the guarded CRD when no owner is declared, so that the record on it is the only one.
//!
//! The first rule that applies decides.

use super::{Facts, Need};
use crate::{
    config::{
        Owner, Record,
        record::{CONFIRM, OWNER},
    },
    k8s::object::{HELM_RELEASE, HELM_RELEASE_NAMESPACE, Meta, User},
    rules::{Change, Edit, HelmApply, Reason, Request, SchemaChange, Verdict},
    text::clipped,
};

#[derive(Clone, Copy)]
pub struct CrdWrite<'a> {
    pub request: &'a Request,
    pub change: &'a Change<Meta>,
    pub schema: Option<&'a SchemaChange>,
    pub helm_apply: Option<&'a HelmApply>,
}

impl CrdWrite<'_> {
    pub fn is_deliberate(self) -> bool {
        matches!(self.change, Change::Update { old, new } if new.annotation(CONFIRM) == Some(&old.resource_version))
    }
}

pub fn write_of_the_crd(facts: Facts<'_>, write: CrdWrite<'_>) -> Result<Verdict, Need> {
    // The review's copy of the CRD is as fresh as a live read.
    let in_review = write.change.before().map(|stored| Record::read(facts.profile, Some(stored)));
    let facts = facts.with_record(in_review.as_ref().unwrap_or(facts.record));
    let CrdWrite { request: Request { user, .. }, change, schema, helm_apply } = write;
    let Facts { profile, record, .. } = facts;
    if record.shuts_out(user) {
        return Ok(facts.not_a_writer(user, "change its CRD"));
    }
    let Some(new) = change.after() else {
        return Ok(delete(facts, user));
    };
    let wanted = Record::read(profile, Some(new));
    let is_update = change.before().is_some();
    let is_deliberate = write.is_deliberate();
    let is_restore = !is_update && record.owner.is_none() && wanted.shuts_out(user);
    if let Some(denial) = invalid_record(facts, user, &wanted, is_deliberate || is_restore) {
        return Ok(denial);
    }
    let Some(owner) = &record.owner else {
        let verdict = unclaimed(facts, &wanted, is_deliberate, schema)?;
        return Ok(if is_restore && verdict.denial().is_none() { restored(user) } else { verdict });
    };

    let is_casual_update = is_update && !is_deliberate;
    if is_casual_update && wanted.owner != record.owner {
        return Ok(owner_change(facts, owner, &wanted, new));
    }
    if is_casual_update && let Some(denial) = taken_by_another_release(facts, write) {
        return Ok(denial);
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
        if let Some(denial) = installs_again(facts, user, owner, named, schema.is_some()) {
            return Ok(denial);
        }
    }
    Ok(Verdict::warn(schema.map(|schema| {
        format!("this changes the schema of a CRD that belongs to \"{owner}\"{}", schema.losses())
    })))
}

fn delete(facts: Facts<'_>, user: &User) -> Verdict {
    if facts.record.owner.is_none() || facts.record.is_implicit || facts.record.has_writer(user) {
        return Verdict::ALLOW;
    }
    facts.deny(
        Reason::OwnedCrdDeletion,
        "Deleting its CRD would erase the owner record and every object of that kind",
        "An owner that is uninstalling runs `node-readiness-guard release` first.",
    )
}

fn invalid_record(facts: Facts<'_>, user: &User, wanted: &Record, is_deliberate: bool) -> Option<Verdict> {
    let stored = facts.record;
    let conflict = match wanted.problems.iter().find(|problem| !stored.problems.contains(problem)) {
        Some(problem) => format!("The new record is malformed: {problem}"),
        None if !is_deliberate && wanted.shuts_out(user) => {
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
    is_deliberate: bool,
    schema: Option<&SchemaChange>,
) -> Result<Verdict, Need> {
    if !is_deliberate && wanted.owner.is_some() {
        if let Some(running) = facts.find_existing(|each| wanted.is_foreign(each))? {
            return Ok(facts.deny(
                Reason::OwnerChange,
                &format!("This would record an owner that {running} does not match"),
                "If that installation is yours, run `node-readiness-guard claim --adopt` or `stamp` it first.",
            ));
        }
        facts.require_watches()?;
    }
    let affected = facts.controllers.first().zip(schema);
    Ok(Verdict::warn(affected.map(|(running, schema)| {
        format!("this changes the CRD's schema under {running}{}", schema.losses())
    })))
}

pub fn restored(user: &User) -> Verdict {
    let name = clipped(&user.name);
    Verdict::warn([format!(
        "taken for a restore: the CRD's writers leave you (\"{name}\") out, so you cannot change it again"
    )])
}

fn owner_change(facts: Facts<'_>, owner: &Owner, wanted: &Record, new: &Meta) -> Verdict {
    let conflict = match &wanted.owner {
        Some(other) => format!("This would change the owner to \"{other}\""),
        None => "This would remove the owner from the CRD".to_owned(),
    };
    let next_step = if new.annotation(HELM_RELEASE).is_some()
        && wanted.owner.as_ref().is_some_and(Owner::is_helm)
    {
        format!("If this release is the owner's, annotate the CRD with {OWNER}={owner} first.")
    } else {
        "The owner keeps the record in its manifests with `node-readiness-guard stamp`, or declares it in the \
         guard's configuration, and hands over with `transfer`."
            .to_owned()
    };
    facts.deny(Reason::OwnerChange, &conflict, &next_step)
}

/// Refuses to move the CRD into another Helm release. Uninstalling that release would delete it.
fn taken_by_another_release(facts: Facts<'_>, write: CrdWrite<'_>) -> Option<Verdict> {
    let record = facts.record;
    let new = write.change.after()?;
    let release = new.annotation(HELM_RELEASE)?;
    let is_recorded = record.instance.as_deref() == Some(release)
        && record.allows_namespace(new.annotation(HELM_RELEASE_NAMESPACE).unwrap_or_default());
    let is_first_by_a_writer =
        record.has_writer(&write.request.user) && write.change.before()?.annotation(HELM_RELEASE).is_none();
    let is_taken = write.request.edit.as_ref().is_some_and(Edit::changes_release) && !record.is_implicit;
    (is_taken && !is_recorded && !is_first_by_a_writer).then(|| {
        let conflict = format!("This would move its CRD into the Helm release \"{}\"", clipped(release));
        facts.deny(
            Reason::OwnerConflict,
            &conflict,
            "The owner records its release with `node-readiness-guard claim --instance`.",
        )
    })
}

/// Refuses a second install of the CRD. That stops a chart before it has created anything.
fn installs_again(
    facts: Facts<'_>,
    user: &User,
    owner: &Owner,
    named: Option<&Owner>,
    schema_changed: bool,
) -> Option<Verdict> {
    // A chart's CRD has no owner label, so this may be the owner's own release. Its workload is judged later.
    let owner_uses_helm = facts.record.instance.is_some() || owner.is_helm();
    let (conflict, next_step) = match named {
        Some(named) if named == owner => return None,
        Some(named) => {
            (format!("This would install its CRD again for \"{named}\""), String::new())
        }
        None if !owner_uses_helm => (
            "This would install its CRD again".to_owned(),
            "An owner that installs with Helm records its release first, with `node-readiness-guard claim --instance`.".to_owned(),
        ),
        None if schema_changed => (
            "This would replace the schema of its CRD".to_owned(),
            format!(
                "If you are the owner, run `node-readiness-guard claim {owner} --writer user:{}`.",
                clipped(&user.name)
            ),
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
        (stored.runs_as != wanted.runs_as, "runs-as"),
        (stored.protects != wanted.protects, "protection"),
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

    use crate::{
        rules::{
            Change::{Create, Delete, Update},
            HelmApply, Reason, Subject, Verdict,
        },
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
        let plain = crd("acme", &[]);
        let helm = crd("acme", &[("instance", "ours")]);
        apply(plain.clone(), plain.clone(), &[]).assert_denied(Reason::OwnerConflict, "again");
        assert_eq!(apply(plain.clone(), plain, &["app.kubernetes.io/managed-by"]), Verdict::ALLOW);
        assert_eq!(apply(helm.clone(), helm.clone(), &[]), Verdict::ALLOW);
        apply(helm.clone(), with_other_schema(helm), &[]).assert_denied(Reason::OwnerConflict, "schema");
    }

    #[test]
    fn anyone_may_write_it_back_or_restore_its_field_managers() {
        let stored = crd("acme", &[WRITERS]);
        let mut written_back = stored.clone();
        written_back["metadata"]["generation"] = json!(2);
        assert_eq!(update("migrator", &stored, written_back.clone()), Verdict::ALLOW);
        written_back["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
        assert_eq!(update("velero", &stored, written_back), Verdict::ALLOW);
    }

    #[test]
    fn a_missing_crd_may_be_restored_by_someone_who_is_no_writer() {
        let restore = |stored| Scene::new(&stored).judge("velero", Create(crd("acme", &[WRITERS])));
        restore(crd("", &[])).assert_warns("restore");
        restore(crd("acme", &[])).assert_denied(Reason::InvalidRecord, "lock you");
    }

    #[test]
    fn a_releases_crd_is_nobodys_until_claimed_and_then_stays_with_that_release() {
        let released = |release, annotations: &[_]| {
            let mut crd = crd("Helm", annotations);
            crd["metadata"]["annotations"]["meta.helm.sh/release-name"] = json!(release);
            crd
        };
        let delete = |crd: Value| Scene::new(&crd).judge("tenant", Delete(crd.clone()));
        assert_eq!(delete(released("ours", &[])), Verdict::ALLOW);
        let record = [("owner", "acme"), ("instance", "ours")];
        let claimed = released("ours", &record);
        delete(claimed.clone()).assert_denied(Reason::OwnedCrdDeletion, "acme");
        assert_eq!(update("provider", &claimed, with_other_schema(claimed.clone())).denial(), None);
        update("tenant", &claimed, released("theirs", &record))
            .assert_denied(Reason::OwnerConflict, "theirs");

        let plain = crd("acme", &record[1..]);
        update("provider", &plain, released("ours", &record[1..]))
            .assert_denied(Reason::OwnerChange, "/owner=acme");
        assert_eq!(update("provider", &crd("acme", &record), claimed), Verdict::ALLOW);
    }
}
