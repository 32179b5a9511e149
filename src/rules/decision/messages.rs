//! What a refused person is told. A tenant has never heard of the guard, and does not have its CLI.

use super::Facts;
use crate::{
    k8s::object::{Release, User},
    rules::{Change, Denial, Reason, Request, Subject, Verdict},
    text::{clipped, printable},
};

impl Facts<'_> {
    /// Words a denial. `for_the_owner` is a sentence of advice, or empty. A writer gets no advice that is meant for
    /// tenants.
    pub(super) fn deny(self, reason: Reason, conflict: &str, for_the_owner: &str) -> Verdict {
        let by_a_writer = self.request.is_some_and(|request| self.record.has_writer(&request.user));
        let (opening, step) = if by_a_writer || reason == Reason::InvalidRecord {
            (self.record.headline(self.profile), None)
        } else {
            (self.record.invitation(self.profile), self.request.map(|request| self.safe_next_step(request)))
        };
        let mut explanation = [&opening, " ", conflict, "."].concat();
        for advice in step.as_deref().into_iter().chain([for_the_owner]).filter(|text| !text.is_empty()) {
            explanation.extend([" ", advice]);
        }
        Verdict::Deny(Denial { reason, explanation: printable(&explanation).into_owned() })
    }

    /// Refuses someone who is not a writer. It never lists the writers, as that would say whom to impersonate.
    pub(super) fn not_a_writer(self, user: &User, action: &str) -> Verdict {
        let conflict = format!("Only the owner may {action}");
        self.deny(
            Reason::NotAWriter,
            &conflict,
            &format!("If you act for the owner, {}.", self.how_to_list(user)),
        )
    }

    fn safe_next_step(self, request: &Request) -> String {
        let manager = request.field_manager.as_str();
        let release = match (&request.subject, request.metadata()) {
            (Subject::Lease(_) | Subject::Status { .. } | Subject::Node(_), _) => {
                return "Stop this copy, which may be a static Pod or run outside the cluster.".to_owned();
            }
            (Subject::CustomResource { .. }, Some(Change::Create(_))) => {
                return "Choose another key for your rule's taint.".to_owned();
            }
            (_, None | Some(Change::Delete(_))) => return "Leave it as it is.".to_owned(),
            (_, Some(Change::Create(new))) => new.release(),
            _ => request.adopter(),
        };
        let step = match release.filter(|_| !request.is_by_a_person()) {
            _ if manager == "helm-controller" => {
                "Suspend your HelmRelease before you remove it, or Flux may delete the owner's objects with it."
            }
            _ if manager == "kustomize-controller" || manager.starts_with("argocd") => {
                "Remove it from Git with pruning off: some of its objects may be the owner's."
            }
            Some(release) => return self.helm_step(&release, request.edit.is_some()),
            None if manager.starts_with("helm") && matches!(request.subject, Subject::Crd { .. }) => {
                "If your chart only bundles the CRD, install it with `--skip-crds`."
            }
            None if manager.starts_with("helm") => "Leave it out of what you install with Helm.",
            None => "Do not `kubectl delete` what you applied: some of it may be the owner's.",
        };
        step.to_owned()
    }

    /// How to clean up a refused release. `helm uninstall` deletes whatever the release tried to adopt, even if
    /// that was refused.
    fn helm_step(self, release: &Release, is_adopting: bool) -> String {
        let name = clipped(&release.name);
        let namespace = clipped(&release.namespace);
        if is_adopting || self.learnt.adopters.contains(&release.path()) {
            return format!(
                "Uninstalling your release would delete the owner's objects, so only make Helm forget it: \
                 `kubectl delete secret -n {namespace} -l owner=helm,name={name}`."
            );
        }
        format!(
            "If this was a new release, without --take-ownership, clean up with `helm uninstall {name} -n {namespace}`."
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        rules::Change::{self, Create, Update},
        testing::{Scene, crd, deployment, meta, request},
    };

    fn released(namespace: &str) -> Value {
        let mut workload = deployment(namespace, "Helm");
        workload["metadata"]["annotations"] =
            json!({"meta.helm.sh/release-name": "mine", "meta.helm.sh/release-namespace": "b"});
        workload
    }

    fn told(scene: &Scene, manager: &str, change: Change<Value>) -> String {
        let mut request = request("tenant", change);
        request.field_manager = manager.to_owned();
        scene.decide(&request).denial().unwrap().to_string()
    }

    #[test]
    fn a_tenant_learns_that_it_is_there_to_be_used_and_one_step_for_its_tool() {
        let scene =
            Scene::new(&crd("acme", &[("contact", "help@acme.example"), ("writers", "user:provider")]));
        assert_eq!(
            told(&scene, "kubectl-client-side-apply", Create(deployment("b", "kustomize"))),
            "OwnerConflict: node-readiness-controller is already provided on this cluster, so you can simply create \
             its resources. It belongs to \"acme\" (contact: help@acme.example). Deployment b/nrc (managed by \
             \"kustomize\") would be another installation. Do not `kubectl delete` what you applied: some of it may \
             be the owner's."
        );
        for (manager, step) in [
            ("helm", "`helm uninstall mine -n b`"),
            ("helm-controller", "Suspend"),
            ("argocd-controller", "pruning off"),
        ] {
            let message = told(&scene, manager, Create(released("b")));
            assert!(
                message.contains(step) && message.contains("helm uninstall") == (manager == "helm"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_release_that_tried_to_adopt_is_never_told_to_uninstall() {
        let mut scene = Scene::new(&crd("acme", &[]));
        let adopting = told(&scene, "helm", Update { old: deployment("a", "acme"), new: released("a") });
        scene.learnt.adopters.push(meta(&released("a")).release().unwrap().path());
        for message in [adopting, told(&scene, "helm", Create(released("b")))] {
            assert!(
                message.contains("owner=helm,name=mine") && !message.contains("helm uninstall"),
                "{message}"
            );
        }
    }
}
