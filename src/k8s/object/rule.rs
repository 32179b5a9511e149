//! An object of a guarded CRD, such as a NodeReadinessRule, and the taint that it asks for.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::{Meta, Object};

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub metadata: Meta,
    pub taint: Option<RuleTaint>,
}

/// A rule's `spec.taint`, and the Nodes that its `spec.nodeSelector` picks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleTaint {
    pub key: String,
    pub effect: String,
    /// What the selector allows for each label that it mentions, sorted by the label's key.
    labels: Vec<(String, AllowedValues)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct AllowedValues {
    must_exist: bool,
    /// `None` allows any value.
    only: Option<BTreeSet<String>>,
    except: BTreeSet<String>,
}

impl From<Object<Value>> for Rule {
    fn from(Object { metadata, spec }: Object<Value>) -> Self {
        Self { metadata, taint: spec.as_ref().and_then(RuleTaint::of) }
    }
}

impl RuleTaint {
    /// `None` if the spec has no taint and selector of the usual shape. Another operator's may hold anything.
    pub fn of(spec: &Value) -> Option<Self> {
        let key = spec["taint"]["key"].as_str()?.to_owned();
        let effect = spec["taint"]["effect"].as_str()?.to_owned();
        let selector = Option::<LabelSelector>::deserialize(&spec["nodeSelector"]).ok()?.unwrap_or_default();

        let mut labels = BTreeMap::<_, AllowedValues>::new();
        for (label, value) in selector.match_labels.unwrap_or_default() {
            labels.entry(label).or_default().require("In", [value].into());
        }
        for each in selector.match_expressions.unwrap_or_default() {
            labels
                .entry(each.key)
                .or_default()
                .require(&each.operator, each.values.into_iter().flatten().collect());
        }
        Some(Self { key, effect, labels: labels.into_iter().collect() })
    }

    /// True if both rules would manage the same taint on some Node. Each would then undo the other.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let is_excluded_by_other = |(label, ours): &(String, AllowedValues)| {
            let position = other.labels.binary_search_by_key(&label, |(label, _)| label);
            position.is_ok_and(|position| ours.excludes(&other.labels[position].1))
        };
        self.key == other.key && self.effect == other.effect && !self.labels.iter().any(is_excluded_by_other)
    }
}

impl AllowedValues {
    fn require(&mut self, operator: &str, mut values: BTreeSet<String>) {
        self.must_exist |= matches!(operator, "In" | "Exists");
        match operator {
            "In" => {
                values.retain(|value| self.only.as_ref().is_none_or(|only| only.contains(value)));
                self.only = Some(values);
            }
            "NotIn" => self.except.extend(values),
            "DoesNotExist" => self.only = Some(BTreeSet::new()),
            _ => {}
        }
    }

    fn allows(&self, value: &String) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(value)) && !self.except.contains(value)
    }

    /// True if no Node's label can satisfy both.
    fn excludes(&self, other: &Self) -> bool {
        let Some(values) = self.only.as_ref().or(other.only.as_ref()) else { return false };
        (self.must_exist || other.must_exist) && !values.iter().any(|it| self.allows(it) && other.allows(it))
    }
}

#[cfg(test)]
mod tests {
    use kube::core::{Selector, SelectorExt};
    use proptest::{collection::vec, prelude::*, sample::subsequence};
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn taint(key: &str, effect: &str, selector: &Value) -> RuleTaint {
        RuleTaint::of(&json!({"taint": {"key": key, "effect": effect}, "nodeSelector": selector})).unwrap()
    }

    #[test]
    fn only_the_same_key_and_effect_conflict() {
        let ours = taint("a", "NoSchedule", &Value::Null);
        assert!(ours.conflicts_with(&taint("a", "NoSchedule", &json!({"matchLabels": {"pool": "b"}}))));
        assert!(!ours.conflicts_with(&taint("a", "NoExecute", &Value::Null)));
        assert!(!ours.conflicts_with(&taint("b", "NoSchedule", &Value::Null)));
    }

    #[test]
    fn a_spec_of_another_shape_has_no_taint() {
        let usual = json!({"key": "a", "effect": "NoSchedule"});
        for spec in [json!("text"), json!({"taint": 7}), json!({"taint": usual, "nodeSelector": "pool=a"})] {
            assert_eq!(RuleTaint::of(&spec), None, "{spec}");
        }
    }

    fn selectors() -> impl Strategy<Value = Value> {
        let operators = prop::sample::select(vec!["In", "NotIn", "Exists", "DoesNotExist"]);
        let requirement = ("[xy]", operators, subsequence(vec!["a", "b"], 1..=2)).prop_map(|(key, operator, values)| {
            json!({"key": key, "operator": operator, "values": operator.ends_with("In").then_some(values)})
        });
        let labels = prop::collection::btree_map("[xy]", "[ab]", 0..2);
        (labels, vec(requirement, 0..3))
            .prop_map(|(labels, expressions)| json!({"matchLabels": labels, "matchExpressions": expressions}))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn two_rules_conflict_if_some_node_matches_both(one in selectors(), other in selectors()) {
            let values = [None, Some("a"), Some("b"), Some("c")];
            let nodes: Vec<BTreeMap<String, String>> = values
                .iter()
                .flat_map(|x| values.map(|y| [("x", *x), ("y", y)]))
                .map(|labels| labels.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect())
                .collect();
            let picked = |selector: &Value| -> BTreeSet<_> {
                let selector = Selector::try_from(LabelSelector::deserialize(selector).unwrap()).unwrap();
                nodes.iter().filter(|node| selector.matches(node)).collect()
            };
            prop_assume!(!picked(&one).is_empty() && !picked(&other).is_empty());

            let conflicts = taint("a", "NoSchedule", &one).conflicts_with(&taint("a", "NoSchedule", &other));
            prop_assert_eq!(conflicts, !picked(&one).is_disjoint(&picked(&other)));
        }
    }
}
