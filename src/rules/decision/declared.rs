//! Writes to the CRD of a declared owner, where the record on it is only a copy.

use super::{Facts, crd::CrdWrite};
use crate::{
    config::{Record, record},
    rules::{Change, Edit, Reason, Request, Verdict},
};

/// The commands recognise that denial by these words, also from a replica of another release. Do not change them.
pub const OWNER_IS_DECLARED: &str = "The owner is declared in the guard's configuration";

pub fn write_of_the_crd(facts: Facts<'_>, write: CrdWrite<'_>) -> Verdict {
    let CrdWrite { request, change, .. } = write;
    let Facts { profile, record: declared, .. } = facts;
    if request.is_status_inquiry() {
        return facts.deny(
            Reason::InvalidRecord,
            "This is the dry run that `status` sends",
            "Nothing needs doing.",
        );
    }
    let is_in_line = change.after().is_some_and(|new| Record::read(profile, Some(new)) == *declared);
    if write.is_deliberate() && !is_in_line {
        let conflict = format!("{OWNER_IS_DECLARED}, so the record on the CRD is only a copy");
        return facts.deny(Reason::OwnerChange, &conflict, "Whoever runs the guard changes `owner` there.");
    }
    if declared.has_writer(&request.user) || stores_the_memory(request) {
        return Verdict::ALLOW;
    }
    let is_only_the_record = |edit @ Edit { labels, annotations, .. }: &Edit| {
        let is_part =
            |key: &str| record::ANNOTATIONS.contains(&key) || [record::OWNER, record::CONFIRM].contains(&key);
        !edit.changes_content
            && labels.len() + annotations.len() > 0
            && labels.iter().all(|each| each.key == profile.owner_label)
            && annotations.iter().all(|each| is_part(&each.key))
    };
    match change {
        Change::Create(_) if is_in_line => super::crd::restored(&request.user),
        _ if is_in_line && request.edit.as_ref().is_some_and(is_only_the_record) => Verdict::ALLOW,
        _ => facts.not_a_writer(&request.user, "change its CRD"),
    }
}

/// True for a replica's write of its memory. A registration that the guard keeps does not even send that.
fn stores_the_memory(request: &Request) -> bool {
    let is_only_the_memory = |edit: &Edit| {
        !edit.changes_content && edit.labels.is_empty() && edit.keys().all(|each| each.key == record::MEMORY)
    };
    request.field_manager == record::FIELD_MANAGER && request.edit.as_ref().is_some_and(is_only_the_memory)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{
        config::record,
        rules::{
            Change::{Create, Delete, Update},
            Reason, Verdict,
        },
        testing::{Scene, crd, deployment, request},
    };

    const WRITERS: (&str, &str) = ("writers", "user:provider");

    fn declared() -> Scene {
        Scene::declaring(&crd("acme", &[WRITERS]))
    }

    #[test]
    fn a_writer_may_do_anything_to_the_crd_but_confirm_another_record() {
        let ours = crd("acme", &[WRITERS]);
        let stock = crd("", &[]);
        let update = |new| declared().judge("provider", Update { old: ours.clone(), new });
        for new in
            [stock.clone(), crd("Helm", &[("writers", "junk")]), crd("acme", &[WRITERS, ("confirm", "7")])]
        {
            assert_eq!(update(new), Verdict::ALLOW);
        }
        assert_eq!(declared().judge("provider", Create(stock)), Verdict::ALLOW);
        assert_eq!(declared().judge("provider", Delete(ours.clone())), Verdict::ALLOW);
        update(crd("", &[("confirm", "7")])).assert_denied(Reason::OwnerChange, "declared");
    }

    #[test]
    fn others_may_bring_the_record_into_line_and_do_nothing_more() {
        let hijacked = crd("team", &[("writers", "user:tenant")]);
        let ours = crd("acme", &[WRITERS]);
        let update = |new| declared().judge("tenant", Update { old: hijacked.clone(), new });
        assert_eq!(update(ours.clone()), Verdict::ALLOW);
        for pointer in ["/spec", "/metadata/labels", "/metadata/annotations"] {
            let mut more = ours.clone();
            more.pointer_mut(pointer).unwrap()["other"] = json!("x");
            update(more).assert_denied(Reason::NotAWriter, "acme");
        }
        let mut as_the_guard = request("tenant", Update { old: ours.clone(), new: hijacked.clone() });
        as_the_guard.field_manager = record::FIELD_MANAGER.to_owned();
        declared().decide(&as_the_guard).assert_denied(Reason::NotAWriter, "acme");
        declared().judge("tenant", Delete(hijacked)).assert_denied(Reason::NotAWriter, "acme");
        declared().judge("velero", Create(ours)).assert_warns("restore");
    }

    #[test]
    fn only_the_guard_and_writers_change_what_it_remembers() {
        let change = || Update { old: crd("", &[]), new: crd("", &[("memory", "{}")]) };
        declared().judge("tenant", change()).assert_denied(Reason::NotAWriter, "change its CRD");
        let mut by_the_guard = request("guard", change());
        by_the_guard.field_manager = record::FIELD_MANAGER.to_owned();
        assert_eq!(declared().decide(&by_the_guard), Verdict::ALLOW);
    }

    #[test]
    fn a_writers_mismatched_install_is_refused_only_beside_the_owners() {
        let mut release = deployment("b", "Helm");
        release["metadata"]["labels"]["app.kubernetes.io/instance"] = json!("nrc");
        declared().judge("provider", Create(release.clone())).assert_warns("set owner.instance to \"nrc\"");
        declared().judge("provider", Create(deployment("b", "kustomize"))).assert_warns("owner.name");
        let placed = Scene::declaring(&crd("acme", &[WRITERS, ("namespace", "a")]));
        placed.judge("provider", Create(deployment("b", "acme"))).assert_warns("owner.namespace");
        let relabelled = Update { old: deployment("a", "acme"), new: deployment("a", "argocd") };
        placed.judge("provider", relabelled).assert_warns("owner.name");

        declared().judge("tenant", Create(release.clone())).assert_denied(Reason::OwnerConflict, "acme");
        let beside = declared().running(&deployment("a", "acme"));
        beside.judge("provider", Create(release)).assert_denied(Reason::SecondInstallation, "a/nrc");
    }

    #[test]
    fn with_protect_the_service_account_stands_for_the_label() {
        let scene = |more: &[_]| {
            let runs_as = [WRITERS, ("runs-as", "user:system:serviceaccount:a:default")];
            Scene::declaring(&crd("acme", &[&runs_as[..], more].concat()))
        };
        let protect = ("protect", "true");
        let stock = || Create(deployment("a", "kustomize"));
        assert_eq!(scene(&[protect]).judge("provider", stock()), Verdict::ALLOW);
        scene(&[protect]).judge("tenant", stock()).assert_denied(Reason::OwnerConflict, "kustomize");
        scene(&[protect])
            .judge("tenant", Delete(deployment("a", "")))
            .assert_denied(Reason::NotAWriter, "a/nrc");
        scene(&[protect])
            .judge("provider", Create(deployment("b", "")))
            .assert_warns("serviceaccount:b:default");
        scene(&[]).judge("provider", stock()).assert_warns("does not match");
        scene(&[protect, ("instance", "nrc")]).judge("provider", stock()).assert_warns("does not match");
        scene(&[protect, ("namespace", "b")]).judge("provider", stock()).assert_warns("does not match");
    }
}
