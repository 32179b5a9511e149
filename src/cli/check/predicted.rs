//! What `check` finds and prints. Users read the JSON field names, so they must not change.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    cli::{
        diagnose::{Code, Finding, PodLabelIndex, Prediction, SelectingWorkload, apply::Counterpart, labels},
        findings::Located,
        manifest::{Manifest, Place},
        output,
    },
    config::Profile,
    k8s::object::Kind,
    rules::Verdict,
};

/// The cluster that the manifests would be applied to.
pub struct Destination<'a> {
    pub predictions: Vec<Prediction<'a>>,
    /// For each manifest, the object that it would overwrite.
    pub counterparts: Vec<Option<Counterpart>>,
    pub workloads: Vec<SelectingWorkload>,
    pub gaps: Vec<Finding>,
}

#[derive(Default, Serialize)]
pub struct CheckReport {
    objects: usize,
    verdicts: Vec<Judged>,
    overwrites: Vec<String>,
    pub findings: Vec<Located>,
}

#[derive(Serialize)]
struct Judged {
    object: String,
    profile: String,
    verdict: &'static str,
    reason: Option<&'static str>,
    #[serde(flatten)]
    place: Place,
}

impl CheckReport {
    pub fn new(profiles: &[Profile], manifests: &[Manifest], destination: Destination<'_>) -> Result<Self> {
        let Destination { predictions, counterparts, workloads, gaps } = destination;
        let findings = gaps.into_iter().map(Located::from).collect();
        let mut report = Self { objects: manifests.len(), findings, ..Self::default() };
        let mut advised_labels = Vec::new();
        for (profile, mut prediction) in profiles.iter().zip(predictions) {
            let verdicts_before = report.verdicts.len();
            for (manifest, live) in manifests.iter().zip(&counterparts) {
                if let Some(verdict) =
                    prediction.apply(manifest, live.as_ref()).with_context(|| malformed(manifest))?
                {
                    report.add_verdict(profile, manifest, &verdict);
                }
            }
            for manifest in manifests {
                report.add(manifest, prediction.stray(manifest));
            }
            // With several profiles, advice on labels comes only from those that the manifests concern.
            let is_relevant = profiles.len() == 1 || report.verdicts.len() > verdicts_before;
            if is_relevant && !advised_labels.contains(&&profile.owner_label) {
                advised_labels.push(&profile.owner_label);
                let common =
                    labels::common_owner(profile, manifests, prediction.inventory.record.owner.as_ref());
                for manifest in manifests {
                    report.add(manifest, labels::owner_advice(profile, manifest, common.as_ref()));
                }
            }
        }
        for (manifest, live) in manifests.iter().zip(&counterparts) {
            report.add(manifest, labels::general_advice(manifest));
            report.overwrites.extend(live.as_ref().map(|_| manifest.to_string()));
        }
        report.add_overlaps(manifests, workloads)?;
        Ok(report)
    }

    fn add(&mut self, manifest: &Manifest, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(
            findings.into_iter().map(|finding| Located { finding, place: Some(manifest.place.clone()) }),
        );
    }

    fn add_verdict(&mut self, profile: &Profile, manifest: &Manifest, verdict: &Verdict) {
        match verdict {
            Verdict::Deny(denial) => {
                self.add(manifest, [Finding::new(Code::Denied(denial.reason), &denial.explanation)]);
            }
            Verdict::Allow { warnings } => {
                self.add(manifest, warnings.iter().map(|text| Finding::new(Code::Warning, text)));
            }
        }
        self.verdicts.push(Judged {
            object: manifest.to_string(),
            profile: profile.name.clone(),
            verdict: verdict.name(),
            reason: verdict.denial().map(|denial| denial.reason.code()),
            place: manifest.place.clone(),
        });
    }

    /// Finds overlapping selectors among the manifests, and between them and the workloads that they would leave in
    /// place.
    fn add_overlaps(&mut self, manifests: &[Manifest], live: Vec<SelectingWorkload>) -> Result<()> {
        let mut sources = Vec::new();
        let mut workloads = Vec::new();
        let mut named = HashSet::new();
        for manifest in manifests {
            let Some(kind) = manifest.kind().filter(|kind| kind.is_workload()) else { continue };
            let described =
                SelectingWorkload::new(kind, &manifest.value).with_context(|| malformed(manifest))?;
            if !described.workload.is_managed_pod() && named.insert(described.workload.to_ref()) {
                sources.push(manifest);
                workloads.push(described);
            }
        }
        workloads.extend(live.into_iter().filter(|each| !named.contains(&each.workload.to_ref())));
        let carriers = PodLabelIndex::new(&workloads);
        for (position, finding) in carriers.overlaps() {
            if let Some(manifest) = sources.get(position) {
                self.add(manifest, [finding]);
            }
        }
        for service in manifests.iter().filter(|each| each.kind() == Some(Kind::Service)) {
            self.add(service, carriers.crowded_service(&service.value));
        }
        Ok(())
    }

    pub fn text(&self) -> String {
        let verdicts = self.verdicts.iter().map(|each| {
            vec![
                each.verdict.to_owned(),
                each.object.clone(),
                each.reason.unwrap_or("-").to_owned(),
                each.place.to_string(),
            ]
        });
        let none = format!("Of {} objects, none would reach the guard.", self.objects);
        let mut text = output::table(&["VERDICT", "OBJECT", "REASON", "PLACE"], verdicts, &none);
        if !self.overwrites.is_empty() {
            let rows = self.overwrites.iter().map(|object| vec![object.clone()]);
            text += &output::table(&["EXISTS, AND WOULD BE OVERWRITTEN"], rows, "");
        }
        text
    }
}

fn malformed(manifest: &Manifest) -> String {
    format!("{}: {manifest} is malformed", manifest.place)
}
