//! `check`: reads manifests and what the cluster has, for `predicted` to judge.

mod predicted;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use self::predicted::{CheckReport, Destination};
use super::{
    Exit,
    diagnose::{Prediction, Survey, enforcement, observation},
    findings::Reporting,
    manifest::{Document, Manifest},
    options,
};
use crate::{
    config::{Owner, Profile},
    k8s::{
        client::Api,
        object::{Kind, Meta},
    },
    webhook::registration::Summary,
};

/// Say what the guard would make of manifests, before they are applied; writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  node-readiness-guard check -f install.yaml
  helm template nrc ./chart -n nrr-system | node-readiness-guard check -n nrr-system -f -
  kustomize build overlay | node-readiness-guard check -f - --owner acme-cloud -o json")]
pub struct Check {
    #[command(flatten)]
    files: options::FileFlags,
    /// The namespace of objects that name none [default: the context's]
    #[arg(short, long, value_name = "NS", value_parser = options::namespace)]
    namespace: Option<String>,
    /// Use no cluster, and assume that this is the recorded owner
    #[arg(long, value_name = "NAME", value_parser = options::owner)]
    owner: Option<Owner>,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    profiles: options::ChosenProfiles,
}

impl Check {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        let mut profiles = self.profiles.all()?;
        let mut manifests: Vec<_> =
            self.files.read()?.into_iter().flat_map(Document::into_manifests).collect();
        let destination = if let Some(owner) = &self.owner {
            self.offline(&profiles, owner, &mut manifests)?
        } else {
            let api = cluster.connect().await.context("to check without a cluster, give --owner")?;
            let mut summaries = Vec::new();
            for profile in &mut profiles {
                let summary = enforcement::readable_summary(&Survey::new(&api), profile).await?;
                if let Some(summary) = &summary {
                    *profile = summary.complete(profile);
                }
                summaries.push(summary);
            }
            self.live(&api, &profiles, &summaries, &mut manifests).await?
        };
        let report = CheckReport::new(&profiles, &manifests, destination)?;
        self.reporting.print(&report, report.text(), &report.findings)
    }

    fn offline<'a>(
        &self,
        profiles: &'a [Profile],
        owner: &Owner,
        manifests: &mut [Manifest],
    ) -> Result<Destination<'a>> {
        for manifest in &mut *manifests {
            let has_pods = ["/spec/template", "/spec/jobTemplate"]
                .iter()
                .any(|pointer| manifest.value.pointer(pointer).is_some());
            if let Some(is_namespaced) = manifest.kind().map(Kind::is_namespaced).or(has_pods.then_some(true))
            {
                manifest.settle_namespace(is_namespaced, self.namespace.as_deref().unwrap_or("default"));
            }
        }
        let predictions = profiles.iter().map(|profile| Prediction::offline(profile, owner, manifests));
        Ok(Destination {
            predictions: predictions
                .collect::<Result<_, _>>()
                .context("the CRD in the manifests is malformed")?,
            counterparts: vec![None; manifests.len()],
            workloads: Vec::new(),
            gaps: Vec::new(),
        })
    }

    async fn live<'a>(
        &self,
        api: &Api,
        profiles: &'a [Profile],
        summaries: &[Option<Summary>],
        manifests: &mut [Manifest],
    ) -> Result<Destination<'a>> {
        let mut survey = Survey::new(api);
        let caller = survey.api.caller().await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| api.default_namespace());
        let mut counterparts = Vec::new();
        for manifest in &mut *manifests {
            let may_be_a_rule = profiles.iter().any(|profile| profile.resource().1 == manifest.group());
            let found = survey.counterpart(manifest, &namespace, may_be_a_rule).await;
            counterparts.push(found.with_context(|| format!("{}: {manifest}", manifest.place))?);
            survey.namespaces.extend(Some(manifest.namespace().to_owned()).filter(|name| !name.is_empty()));
        }
        let workloads = survey.workloads().await?;
        let mut predictions = Vec::new();
        let has_a_role =
            manifests.iter().any(|each| matches!(each.kind(), Some(Kind::Role | Kind::ClusterRole)));
        for (profile, summary) in profiles.iter().zip(summaries) {
            let crd: Option<Value> = api.get(&profile.crd_ref()).await?;
            let metadata = crd.as_ref().map(|crd| Meta::deserialize(&crd["metadata"])).transpose()?;
            let record = profile.record(metadata.as_ref());
            let mut observed =
                observation::observe(&survey, profile, metadata.as_ref(), summary.as_ref(), &workloads)
                    .await?;
            if has_a_role && record.protects && observed.known_roles.is_none() {
                observed.grants =
                    observation::grants(profile, &record, &observation::bindings(&mut survey).await?);
            }
            if manifests.iter().any(|each| each.group() == profile.resource().1) {
                observed.rules = observation::rules(&mut survey, profile).await?.unwrap_or_default().1;
            }
            predictions.push(Prediction::new(profile, caller.clone(), crd, observed)?);
        }
        Ok(Destination { predictions, counterparts, workloads, gaps: survey.gaps().collect() })
    }
}
