//! Selectors that catch pods which are not theirs.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector, SelectorExt};
use serde::{Deserialize, de::Error};
use serde_json::Value;

use super::{Code, Finding};
use crate::object::{Kind, Labels, Object, Workload};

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

    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.matches(&self.workload.pod_labels)
    }
}

pub fn service_selector(service: &Value) -> Option<Selector> {
    let labels = Labels::deserialize(&service["spec"]["selector"]).ok()?;
    (!labels.is_empty()).then(|| labels.into_iter().collect())
}

/// Each pair of workloads where one selects the other's pods, once, with the lower of their positions.
pub fn overlaps(workloads: &[SelectingWorkload]) -> Vec<(usize, Finding)> {
    // By namespace and label, so that ten thousand workloads do not take a hundred million comparisons.
    let mut carriers: HashMap<_, Vec<usize>> = HashMap::new();
    for (position, SelectingWorkload { workload, .. }) in workloads.iter().enumerate() {
        for label in
            workload.pod_labels.iter().map(|(key, value)| Some((key.clone(), value.clone()))).chain([None])
        {
            carriers.entry((&workload.meta.namespace, label)).or_default().push(position);
        }
    }
    let mut found = Vec::new();
    for (position, one) in workloads.iter().enumerate() {
        let Some(selector) = &one.selector else { continue };
        let required = selector.clone().into_iter().map(|expression| match expression {
            Expression::Equal(key, value) => Some((key, value)),
            _ => None,
        });
        let candidates = required.map(|label| carriers.get(&(&one.workload.meta.namespace, label)));
        for &at in candidates.min_by_key(|list| list.map_or(0, Vec::len)).flatten().into_iter().flatten() {
            let other = &workloads[at];
            let is_reported =
                at < position && other.selector.as_ref().is_some_and(|theirs| one.is_selected_by(theirs));
            let (ours, theirs) = (one.workload.to_ref(), other.workload.to_ref());
            if ours != theirs && !is_reported && other.is_selected_by(selector) {
                let message = format!(
                    "{ours} selects the pods of {theirs} ({selector}); give each a selector of its own"
                );
                found.push((position.min(at), Finding::new(Code::SelectorOverlap, &message)));
            }
        }
    }
    found
}

pub fn crowded_service(service: &Value, workloads: &[SelectingWorkload]) -> Option<Finding> {
    let (selector, metadata) = (service_selector(service)?, &service["metadata"]);
    let (namespace, name) = (metadata["namespace"].as_str()?, metadata["name"].as_str()?);
    let selected = workloads
        .iter()
        .filter(|each| each.workload.meta.namespace == namespace && each.is_selected_by(&selector));
    let names: Vec<_> = selected.map(|each| each.workload.to_ref().to_string()).collect();
    (names.len() > 1).then(|| {
        Finding::new(
            Code::SelectorOverlap,
            &format!("Service {namespace}/{name} selects the pods of {}", names.join(" and ")),
        )
    })
}
