//! Copies under a kind of workload that admission is not shown, such as a Rollout, a ReplicaSet or a Job.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::{Code, Finding, SelectingWorkload, Survey};
use crate::{
    config::{Profile, Record},
    k8s::{
        client::Collection,
        object::{Kind, Meta, Object, Workload},
    },
    rules::Controller,
    text::clipped,
};

/// The kinds that are listed directly. Copies of any other kind are found through their Pods.
const LISTED: [(&str, &str, &str); 6] = [
    ("v1", "Pod", "pods"),
    ("v1", "ReplicationController", "replicationcontrollers"),
    ("apps/v1", "ReplicaSet", "replicasets"),
    ("batch/v1", "Job", "jobs"),
    ("batch/v1", "CronJob", "cronjobs"),
    ("argoproj.io/v1alpha1", "Rollout", "rollouts"),
];
const MOST_GENERATIONS: usize = 4;

pub struct Stray {
    object: String,
    controller: Controller,
}

impl Stray {
    pub fn new(profile: &Profile, kind: &str, workload: &Workload) -> Self {
        let metadata = &workload.meta;
        let place =
            if metadata.namespace.is_empty() { String::new() } else { format!("{}/", metadata.namespace) };
        Self {
            object: clipped(&format!("{kind} {place}{}", metadata.name)).into_owned(),
            controller: Controller::of(profile, workload),
        }
    }

    /// The finding for this copy. `None` if it is the only installation, or part of it.
    pub fn finding(&self, profile: &Profile, record: &Record, controllers: &[Controller]) -> Option<Finding> {
        let unseen = "Admission does not see that kind, so only the fence can stop it.";
        let Self { object, controller } = self;
        if record.is_foreign(controller) {
            let message = format!("{} {object} is a duplicate. {unseen}", record.headline(profile));
            return Some(Finding::new(Code::ForeignInstallation, &message));
        }
        let first = controllers
            .iter()
            .find(|each| each.installation != controller.installation && !record.is_foreign(each))?;
        let message =
            format!("{} is installed as {first}, and {object} is a duplicate. {unseen}", profile.name);
        Some(Finding::new(Code::SecondInstallation, &message))
    }
}

/// The object as a workload, if it holds a pod template, and that runs the controller.
pub fn controller_in(profile: &Profile, kind: &str, object: &Value) -> Option<Workload> {
    let spec = object.pointer("/spec/jobTemplate/spec").unwrap_or(&object["spec"]);
    let parsed = Object {
        metadata: Meta::deserialize(&object["metadata"]).ok()?,
        spec: Some(Deserialize::deserialize(spec).ok()?),
    };
    let workload = Workload::new(if kind == "Pod" { Kind::Pod } else { Kind::CustomResource }, parsed);
    profile.runs_controller(&workload).then_some(workload)
}

fn has_ended(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    !object["metadata"]["deletionTimestamp"].is_null()
        || (object["spec"]["replicas"] == 0 && !object["metadata"]["ownerReferences"].is_null())
        || ["Succeeded", "Failed"].iter().any(|phase| object["status"]["phase"] == *phase)
        || conditions
            .any(|each| (each["type"] == "Complete" || each["type"] == "Failed") && each["status"] == "True")
}

/// Finds the copies. Each has the name and labels of the topmost owner of its Pods.
pub async fn find(
    survey: &mut Survey<'_>,
    profile: &Profile,
    workloads: &[SelectingWorkload],
) -> anyhow::Result<Vec<Stray>> {
    let known: Vec<_> = workloads.iter().filter(|each| profile.runs_controller(&each.workload)).collect();
    let mut strays = BTreeMap::new();
    let mut parents = HashMap::new();
    for (version, kind, plural) in LISTED {
        let select = |mut object: Value| {
            let workload = controller_in(profile, kind, &object).filter(|_| !has_ended(&object))?;
            // Static and bare Pods are reported as they are.
            let is_told = kind == "Pod" && (workload.is_mirror_pod() || !workload.is_managed_pod());
            let is_a_known_ones = (kind == "Pod" || !workload.meta.owner_references.is_empty())
                && known.iter().any(|each| each.selects(&workload));
            (!is_told && !is_a_known_ones).then(|| (workload, object["metadata"].take()))
        };
        let listed = match survey.api.list(&Collection::new(version, plural, ""), select).await {
            Err(error) if error.status() == Some(404) => continue,
            listed => listed,
        };
        for (workload, metadata) in
            survey.permitted("all other kinds of workload", listed)?.unwrap_or_default()
        {
            if let Some((kind, metadata)) = outermost(survey, &mut parents, kind.to_owned(), metadata).await?
            {
                let stray =
                    Stray::new(profile, &kind, &Workload { meta: Meta::deserialize(&metadata)?, ..workload });
                strays.insert(stray.object.clone(), stray);
            }
        }
    }
    Ok(strays.into_values().collect())
}

/// Follows ownerReferences to the topmost owner. `None` if that is of a kind which admission sees.
async fn outermost(
    survey: &mut Survey<'_>,
    parents: &mut HashMap<String, Option<Value>>,
    mut kind: String,
    mut metadata: Value,
) -> anyhow::Result<Option<(String, Value)>> {
    for _ in 0..MOST_GENERATIONS {
        let owner = &metadata["ownerReferences"][0];
        let [Some(version), Some(owners_kind), Some(name)] =
            ["apiVersion", "kind", "name"].map(|field| owner[field].as_str())
        else {
            break;
        };
        if Kind::APPS.iter().any(|each| each.api_version() == version && each.name() == owners_kind) {
            return Ok(None);
        }
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        let key = format!("{namespace} {version} {owners_kind} {name}");
        if !parents.contains_key(&key) {
            parents.insert(key.clone(), survey.metadata_of((version, owners_kind), namespace, name).await?);
        }
        let Some(parent) = &parents[&key] else { break };
        (kind, metadata) = (owners_kind.to_owned(), parent["metadata"].clone());
    }
    Ok(Some((kind, metadata)))
}
