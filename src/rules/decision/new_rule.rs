//! The creation of a rule. A writer's becomes the owner's, and nobody else's may undo one of the owner's.

use super::Facts;
use crate::{
    config::{Profile, is_control_plane},
    k8s::object::{Meta, RuleTaint},
    rules::{Change, Reason, Request, Subject, Verdict},
    text::clipped,
};

/// The metadata and the taint of the rule that the request creates, if it is one of this profile's.
pub(super) fn created<'a>(
    profile: &Profile,
    request: &'a Request,
) -> Option<(&'a Meta, Option<&'a RuleTaint>)> {
    match &request.subject {
        Subject::CustomResource { crd, change: Change::Create(new), taint, .. } if *crd == profile.crd => {
            Some((new, taint.as_ref()))
        }
        _ => None,
    }
}

/// The UID of the rule, if a writer creates one that the guard should remember.
pub fn uid_to_remember<'a>(profile: &Profile, request: &'a Request) -> Option<&'a str> {
    let (new, _) = created(profile, request).filter(|_| profile.remembers_rules())?;
    profile.declared()?.has_writer(&request.user).then_some(&new.uid)
}

pub(super) fn creation(facts: Facts<'_>, request: &Request) -> Verdict {
    let Facts { profile, record, inventory, controllers, .. } = facts;
    let user = &request.user;
    let Some((new, Some(taint))) = created(profile, request) else { return Verdict::ALLOW };
    if !record.shuts_out(user) || record.is_controller(controllers, user) || is_control_plane(user) {
        return Verdict::ALLOW;
    }
    let Some(owners) = inventory.rule_in_conflict_with(new, taint) else { return Verdict::ALLOW };
    let conflict = format!(
        "The owner's rule \"{}\" already manages the taint {}:{} on Nodes that this rule selects, and the two \
         would undo each other",
        clipped(&owners.metadata.name),
        clipped(&taint.key),
        clipped(&taint.effect),
    );
    facts.deny(Reason::TaintConflict, &conflict, "")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        rules::PROTECT,
        testing::{Scene, crd, profile, request, rule},
    };

    fn labelled(mut rule: Value, owner: &str) -> Value {
        rule["metadata"]["labels"] = json!({PROTECT: profile().name, "app.kubernetes.io/managed-by": owner});
        rule
    }

    fn scene() -> Scene {
        let record = [("writers", "user:provider"), ("runs-as", "user:nrc"), ("protect", "true")];
        Scene::declaring(&crd("acme", &record))
    }

    #[test]
    fn only_the_owners_side_may_create_a_rule_with_the_owners_taint() {
        let scene = scene().with_rule(&labelled(rule("network", "a"), "acme")).with_rule(&rule("gpu", "b"));
        let create = |user, rule| scene.judge(user, Change::Create(rule));

        for copy in [rule("mine", "a"), labelled(rule("mine", "a"), "acme")] {
            let denial = create("tenant", copy);
            denial.assert_denied(
                Reason::TaintConflict,
                "\"network\" already manages the taint readiness.k8s.io/a",
            );
            denial.assert_denied(Reason::TaintConflict, "Choose another key");
        }
        for (user, rule) in [
            ("provider", rule("mine", "a")),
            ("nrc", rule("mine", "a")),
            ("tenant", rule("mine", "b")),
            // The API server says that it exists.
            ("tenant", rule("network", "a")),
        ] {
            assert_eq!(create(user, rule), Verdict::ALLOW, "{user}");
        }
    }

    #[test]
    fn a_rule_that_is_going_or_is_a_former_owners_holds_no_taint() {
        let mut going = labelled(rule("network", "a"), "acme");
        going["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        for stored in [going, labelled(rule("network", "a"), "former")] {
            let verdict = scene().with_rule(&stored).judge("tenant", Change::Create(rule("mine", "a")));
            assert_eq!(verdict, Verdict::ALLOW);
        }
    }

    #[test]
    fn only_a_declared_writers_rule_is_to_be_remembered() {
        let is_remembered = |profile: &Profile, user| {
            uid_to_remember(profile, &request(user, Change::Create(rule("network", "a")))).is_some()
        };
        let declared = scene().facts().profile.clone();
        let mut namespaced = declared.clone();
        namespaced.scope = None;

        assert!(is_remembered(&declared, "provider"));
        assert!(!is_remembered(&declared, "tenant"));
        assert!(!is_remembered(&namespaced, "provider"));
        assert!(!is_remembered(&profile(), "provider"));
    }
}
