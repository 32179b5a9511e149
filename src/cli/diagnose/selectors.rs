//! Finds selectors that also match another workload's Pods.

use std::collections::HashMap;

use indexmap::IndexMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector, SelectorExt};
use serde::{Deserialize, de::Error};
use serde_json::Value;

use super::{Code, Finding};
use crate::k8s::object::{Kind, Labels, Object, Workload};

/// A workload with the details that only the commands need.
#[derive(Debug, Clone)]
pub struct SelectingWorkload {
    pub workload: Workload,
    selector: Option<Selector>,
}

impl SelectingWorkload {
    pub fn new(kind: Kind, value: &Value) -> serde_json::Result<Self> {
        let spec = &value["spec"];
        let selector =
            Option::<LabelSelector>::deserialize(&spec["selector"])?.map(Selector::try_from).transpose();
        Ok(Self {
            workload: Workload::new(kind, Object::deserialize(value)?),

            selector: selector.map_err(serde_json::Error::custom)?.filter(|selector| !selector.selects_all()),
        })
    }

    pub fn selects(&self, other: &Workload) -> bool {
        self.workload.meta.namespace == other.meta.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&other.pod_labels))
    }

    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.matches(&self.workload.pod_labels)
    }
}

pub fn service_selector(service: &Value) -> Option<Selector> {
    let labels = Labels::deserialize(&service["spec"]["selector"]).ok()?;
    (!labels.is_empty()).then(|| labels.into_iter().collect())
}

/// Workloads by their pods' labels, so that ten thousand do not take a hundred million comparisons.
pub struct PodLabelIndex<'a> {
    workloads: &'a [SelectingWorkload],
    /// The workloads' positions, by namespace, label key and value. An empty key stands for all Pods, and `None`
    /// for any value.
    positions: HashMap<(&'a str, String, Option<String>), Vec<usize>>,
}

const MOST_NAMED: usize = 3;

impl<'a> PodLabelIndex<'a> {
    pub fn new(workloads: &'a [SelectingWorkload]) -> Self {
        let mut positions: HashMap<_, Vec<usize>> = HashMap::new();
        for (position, SelectingWorkload { workload, .. }) in workloads.iter().enumerate() {
            let labels = workload
                .pod_labels
                .iter()
                .flat_map(|(key, value)| [(key.clone(), Some(value.clone())), (key.clone(), None)]);
            for (key, value) in labels.chain([(String::new(), None)]) {
                positions.entry((&*workload.meta.namespace, key, value)).or_default().push(position);
            }
        }
        Self { workloads, positions }
    }

    fn selected(&self, namespace: &'a str, selector: &Selector) -> impl Iterator<Item = usize> {
        let carrying = |key: &str, value| {
            self.positions.get(&(namespace, key.to_owned(), value)).map_or(&[][..], Vec::as_slice)
        };
        let choices = selector.clone().into_iter().map(|expression| match expression {
            Expression::Equal(key, value) => vec![carrying(&key, Some(value))],
            Expression::In(key, values) => {
                values.into_iter().map(|value| carrying(&key, Some(value))).collect()
            }
            Expression::Exists(key) => vec![carrying(&key, None)],
            _ => vec![carrying("", None)],
        });
        let fewest = choices.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        fewest
            .into_iter()
            .flatten()
            .flatten()
            .copied()
            .filter(|at| self.workloads[*at].is_selected_by(selector))
    }

    /// Names the first few workloads. Pass one more than that, so that it can tell whether there are others.
    fn names(&self, positions: &[usize]) -> String {
        let names: Vec<_> = positions
            .iter()
            .take(MOST_NAMED)
            .map(|at| self.workloads[*at].workload.to_ref().to_string())
            .collect();
        names.join(" and ") + if positions.len() > MOST_NAMED { " and others" } else { "" }
    }

    /// One finding for each selector that catches another workload's pods, with the lowest position involved.
    pub fn overlaps(&self) -> Vec<(usize, Finding)> {
        let mut sharers = IndexMap::<_, (_, Vec<usize>)>::new();
        for (position, each) in self.workloads.iter().enumerate() {
            if let Some(selector) = &each.selector {
                let key = (&*each.workload.meta.namespace, selector.to_string());
                sharers.entry(key).or_insert((selector, Vec::new())).1.push(position);
            }
        }
        let overlap = |((namespace, text), (selector, group)): ((_, String), (&Selector, Vec<usize>))| {
            let first = group[0];
            let one = &self.workloads[group[0]];
            let is_reported = |at: usize| {
                at < first
                    && group.len() == 1
                    && self.workloads[at].selector.as_ref().is_some_and(|theirs| one.is_selected_by(theirs))
            };
            let others = self.selected(namespace, selector).filter(|at| *at != first).take(MOST_NAMED + 1);
            let caught: Vec<_> = others.filter(|at| !is_reported(*at)).collect();
            let lowest = first.min(*caught.iter().min()?);
            let sharing = if group.len() > 2 {
                format!(", which {} workloads share", group.len())
            } else {
                String::new()
            };
            let message = format!(
                "{} selects the pods of {} ({text}{sharing}); give each a selector of its own",
                one.workload.to_ref(),
                self.names(&caught)
            );
            Some((lowest, Finding::new(Code::SelectorOverlap, &message)))
        };
        sharers.into_iter().filter_map(overlap).collect()
    }

    pub fn crowded_service(&self, service: &'a Value) -> Option<Finding> {
        let selector = service_selector(service)?;
        let metadata = &service["metadata"];
        let namespace = metadata["namespace"].as_str()?;
        let name = metadata["name"].as_str()?;
        let selected: Vec<_> = self.selected(namespace, &selector).take(MOST_NAMED + 1).collect();
        let message = || format!("Service {namespace}/{name} selects the pods of {}", self.names(&selected));
        (selected.len() > 1).then(|| Finding::new(Code::SelectorOverlap, &message()))
    }
}
