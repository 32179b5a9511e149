//! With `protect`, only the owner may change what its controller needs in order to run.

use super::{Facts, Need, protected};
use crate::{
    object::{Kind, Meta},
    policy::{Change, Controller, Reason, Record, Request, Standing, Subject, Verdict, Writer, dependencies},
    text::clipped,
};

/// Gives the stored object, if it may turn out to be a dependency.
pub fn candidate<'a>(record: &Record, request: &'a Request) -> Option<&'a Meta> {
    let applies = record.protects && dependencies::KINDS.contains(&request.object.kind);
    request.metadata().filter(|_| applies)?.before().copied().filter(|old| !old.is_terminating())
}

pub fn decide(facts: Facts<'_>, request: &Request) -> Result<Verdict, Need> {
    let (record, Request { user, object, .. }) = (facts.record, request);
    let Some(stored) = candidate(record, request) else { return Ok(Verdict::ALLOW) };
    if record.has_writer(user) && protected::deletes_a_namespace(request) {
        return pruned_namespace(facts, stored);
    }
    if !record.shuts_out(user) || record.is_run_as(user) || protected::is_control_plane(user) {
        return Ok(Verdict::ALLOW);
    }
    let is_needed = match (&request.subject, object.kind) {
        (Subject::Binding(Change::Update { old, .. } | Change::Delete(old)), _) => {
            record.protects_binding(old)
        }
        (_, Kind::Role | Kind::ClusterRole) => {
            facts.recent.bound_roles.contains(object)
                && record.protects_role(stored, facts.bindings_of_role()?)
        }
        _ => {
            let needs_it = |user_name: &str| dependencies::of_account(user_name).any(|each| each == *object);
            let is_hosted_ones = |each: &Writer| each.user_name().is_some_and(needs_it);
            let is_its_user =
                |each: &Controller| record.standing(each) == Standing::Owner && needs_it(&each.user_name);
            (facts.recent.owner_is_hosted && record.runs_as.iter().any(is_hosted_ones))
                || facts.find_existing(is_its_user)?.is_some()
        }
    };
    if is_needed {
        return Ok(
            facts.not_a_writer(user, &format!("change or delete {object}, which its controller needs"))
        );
    }
    Ok(Verdict::ALLOW)
}

/// A duplicate that shares the owner's GitOps account takes the Namespace over before its workload is refused, and
/// prunes it when it is removed. The controller's labels tell such a Namespace from one that the owner keeps apart.
fn pruned_namespace(facts: Facts<'_>, namespace: &Meta) -> Result<Verdict, Need> {
    let Some(application) =
        namespace.application().filter(|_| facts.profile.is_labelled_by(&namespace.labels))
    else {
        return Ok(Verdict::ALLOW);
    };
    let would_go_with_it = |each: &Controller| {
        each.workload.namespace == namespace.name
            && facts.record.standing(each) == Standing::Owner
            && each.application.as_deref() != Some(application)
    };
    Ok(facts.find_existing(would_go_with_it)?.map_or(Verdict::ALLOW, |controller| {
        let (name, application) = (&namespace.name, clipped(application));
        let conflict = format!(
            "Namespace {name} came with the files of {application:?}, but holds the owner's {}, which did not",
            controller.workload
        );
        let step = format!(
            "Remove {application:?} without pruning. To delete the Namespace, uninstall the controller first."
        );
        facts.deny(Reason::OwnerConflict, &conflict, &step)
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::policy::{
        Change::Delete,
        Reason, Verdict,
        testing::{Scene, crd, deployment},
    };

    fn scene(runs_as: &str) -> Scene {
        Scene::declaring(&crd(
            "acme",
            &[("writers", "user:provider"), ("runs-as", runs_as), ("protect", "true")],
        ))
    }

    fn is_protected(scene: &Scene, object: Value) -> bool {
        assert_eq!(scene.judge("provider", Delete(object.clone())), Verdict::ALLOW);
        let verdict = scene.judge("tenant", Delete(object));
        verdict.denial().is_some_and(|denial| denial.reason == Reason::NotAWriter)
    }

    #[test]
    fn a_binding_is_protected_if_it_names_the_controller_alone() {
        let scene = scene("user:system:serviceaccount:a:nrc,user:hosted,group:system:serviceaccounts:b");
        let account =
            |namespace: &str| json!({"kind": "ServiceAccount", "name": "nrc", "namespace": namespace});
        let named = |kind: &str, name: &str| json!({"kind": kind, "name": name});
        for (subjects, owners, expected) in [
            (json!([account("a"), named("User", "hosted")]), json!([]), true),
            (json!([account(""), account("b")]), json!([]), true),
            (json!([named("Group", "system:serviceaccounts:b")]), json!([]), true),
            (json!([account("a"), account("c")]), json!([]), false),
            (json!([named("Group", "hosted")]), json!([]), false),
            (json!([account("a")]), json!([{}]), false),
            (json!(null), json!([]), false),
        ] {
            let metadata = json!({"name": "b", "namespace": "a", "ownerReferences": owners});
            let binding = json!({"kind": "RoleBinding", "metadata": metadata, "subjects": subjects});
            assert_eq!(is_protected(&scene, binding), expected, "{subjects}");
        }
    }

    #[test]
    fn an_account_is_protected_while_the_owner_runs_as_it_and_never_if_it_is_the_default() {
        let account = |name| json!({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": "a"}});
        for name in ["nrc", "default", "kube-proxy"] {
            let declared = || scene(&format!("user:system:serviceaccount:a:{name}"));
            let (mut workload, mut hosted) = (deployment("a", ""), declared());
            workload["spec"]["template"]["spec"]["serviceAccountName"] = json!(name);
            hosted.recent.owner_is_hosted = true;
            assert!(!is_protected(&declared(), account(name)));
            assert_eq!(is_protected(&declared().running(&workload), account(name)), name == "nrc");
            assert_eq!(is_protected(&hosted, account(name)), name == "nrc");
        }
    }
}
