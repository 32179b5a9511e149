//! Nodes that carry a taint which node-readiness-controller will never lift.
//!
//! The controller skips a Node that it has marked as bootstrapped. Up to v0.3 it does not know the later
//! mark, so such a copy taints the Node again, and the fence may then stop it from undoing that.

use serde_json::Value;

use super::{Code, Finding, Survey};
use crate::{
    config::Profile,
    k8s::{
        client::{ApiError, Collection},
        object::Kind,
    },
    text::clipped,
};

const CRD: &str = "nodereadinessrules.readiness.node.x-k8s.io";
const API_VERSION: &str = "readiness.node.x-k8s.io/v1alpha1";
/// The prefix of the annotation that marks a Node as bootstrapped. The rule's UID follows, or up to v0.3 its name.
const BOOTSTRAPPED: &str = "readiness.k8s.io/bootstrap-completed-";

struct Rule {
    marks: [String; 2],
    taint: [String; 2],
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn key_and_effect(taint: &Value) -> [String; 2] {
    ["key", "effect"].map(|field| text(&taint[field]))
}

impl Rule {
    fn if_bootstrap_only(rule: &Value) -> Option<Self> {
        (rule["spec"]["enforcementMode"] == "bootstrap-only").then(|| Self {
            marks: ["uid", "name"].map(|field| format!("{BOOTSTRAPPED}{}", text(&rule["metadata"][field]))),
            taint: key_and_effect(&rule["spec"]["taint"]),
        })
    }

    fn has_stranded(&self, node: &Value) -> bool {
        let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
        self.marks.iter().any(|mark| node["metadata"]["annotations"][mark].is_string())
            && taints.any(|each| key_and_effect(each) == self.taint)
    }
}

pub async fn find(survey: &mut Survey<'_>, profile: &Profile) -> Result<Vec<Finding>, ApiError> {
    if profile.crd != CRD {
        return Ok(Vec::new());
    }
    let all = Collection::new(API_VERSION, profile.resource().0, "");
    let rules = match survey.api.list(&all, |rule| Rule::if_bootstrap_only(&rule)).await {
        Err(error) if error.status() == Some(404) => Vec::new(),
        listed => survey.permitted("all rules", listed)?.unwrap_or_default(),
    };
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let findings = |node: Value| {
        let name = text(&node["metadata"]["name"]);
        let finding = |Rule { taint: [key, effect], .. }: &Rule| {
            let taint = clipped(&format!("{key}:{effect}")).into_owned();
            let message = format!(
                "Node {name} was tainted again after its bootstrap, so the controller skips it; \
                 lift that with `kubectl taint node {name} {taint}-`"
            );
            Finding::new(Code::StrandedTaint, &message)
        };
        Some(rules.iter().filter(|rule| rule.has_stranded(&node)).map(finding).collect::<Vec<_>>())
    };
    Ok(survey.list(Kind::Node, None, findings).await?.concat())
}
