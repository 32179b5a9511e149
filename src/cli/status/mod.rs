//! `status`: reads the cluster, and gathers the facts and findings that `view` prints.

mod view;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use self::view::{ControllerRow, LeaderRow, PodRow, ProfileReport, RecordView, StatusReport};
use super::{
    Exit,
    diagnose::{
        Code, Finding, PodLabelIndex, SelectingWorkload, Survey, accounts, belongings, dead_webhooks,
        declaration, enforcement, fence, labels, observation,
        protection::{ProtectedObject, Protection, Search},
        releases, rules, stranded, strays,
    },
    findings::{Located, Reporting},
    options,
};
use crate::{
    config::{Owner, Profile, Record},
    k8s::object::{Binding, Kind, Lease, Meta, Object, Rule, Workload},
    rules::{
        Controller, Standing,
        decision::Facts,
        finding,
        inventory::{Inventory, memory::Memory},
    },
    webhook::registration::{DEFAULT_NAME, Summary},
};

/// Show who owns the controller, what is running and who leads
#[derive(clap::Args)]
#[command(after_help = "Examples:
  node-readiness-guard status
  node-readiness-guard status --context customer-17 -o json")]
pub struct Status {
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    profiles: options::ChosenProfiles,
}

impl Status {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        let known = self.profiles.known()?;
        let mut profiles = self.profiles.among(known.clone())?;
        let api = cluster.connect().await?;
        let mut survey = Survey::new(&api);
        let mut summaries = Vec::new();
        for profile in &mut profiles {
            let summary = enforcement::readable_summary(&survey, profile).await?;
            if let Some(summary) = &summary {
                *profile = summary.complete(profile);
            }
            summaries.push(summary);
        }

        let mut crds = Vec::new();
        for profile in &profiles {
            let crd = profile.crd_ref();
            let read = survey.permitted(crd.to_string(), api.metadata(&crd).await)?;
            let record =
                read.as_ref().map(|crd| profile.record(crd.as_ref())).or_else(|| profile.declared().cloned());
            survey.namespaces.extend(record.as_ref().and_then(|record| record.namespace.clone()));
            crds.push((read, record));
        }
        let workloads = survey.workloads().await?;

        let mut reports = Vec::new();
        let mut findings = Vec::new();
        for ((profile, summary), (crd, record)) in profiles.iter().zip(&summaries).zip(crds) {
            let crd_installed = crd.as_ref().map(Option::is_some);
            let mut inquiry = ProfileSurvey {
                survey: &mut survey,
                known: &known,
                profile,
                crd: crd.flatten(),
                record: record.as_deref(),
                registration: summary.as_ref(),
                findings: &mut findings,
            };
            reports.push(inquiry.report(crd_installed, &workloads).await?);
        }
        findings.extend(PodLabelIndex::new(&workloads).overlaps().into_iter().map(|(_, finding)| finding));
        findings.extend(survey.gaps());

        let findings = findings.into_iter().map(Located::from).collect();
        let report = StatusReport { profiles: reports, findings, unseen: survey.unseen() };
        let outcome = self.reporting.print(&report, report.text(), &report.findings)?;
        if outcome == Exit::Fine && report.profiles.iter().any(|each| each.record.is_none()) {
            bail!("forbidden to read the CRD, so the owner is unknown");
        }
        Ok(outcome)
    }
}

struct ProfileSurvey<'a, 'api> {
    survey: &'a mut Survey<'api>,
    known: &'a [Profile],
    profile: &'a Profile,
    crd: Option<Meta>,
    /// `None` if the CRD may not be read.
    record: Option<&'a Record>,
    /// `None` if there is none, or it may not be read.
    registration: Option<&'a Summary>,
    findings: &'a mut Vec<Finding>,
}

impl ProfileSurvey<'_, '_> {
    async fn report(
        &mut self,
        crd_installed: Option<bool>,
        workloads: &[SelectingWorkload],
    ) -> Result<ProfileReport> {
        let profile = self.profile;
        let unknown = Record::default();
        let record = self.record.unwrap_or(&unknown);
        let bindings = if record.protects { observation::bindings(self.survey).await? } else { Vec::new() };
        let rules =
            if record.writers.is_empty() { None } else { observation::rules(self.survey, profile).await? };
        let (rule_kind, rules) = rules.unwrap_or_default();
        let inventory = self.take_inventory(record, workloads, &bindings, &rules).await?;
        let controllers = &inventory.controllers;
        let pods = self.pods().await?;
        let mut leases = Vec::new();
        for name in profile.leases() {
            leases.extend(
                self.survey
                    .list(Kind::Lease, Some(name), |lease: Object<_>| Some(Lease::from(lease)))
                    .await?,
            );
        }
        let now = Timestamp::now();
        let guard_check = enforcement::ask_the_guard(self.survey, profile, DEFAULT_NAME).await?;
        let is_declared = guard_check.findings.iter().any(|each| each.code == Code::DeclaredOwner);
        for finding in guard_check.findings.clone() {
            self.note(finding);
        }

        // Static and bare Pods are listed too, as each is a copy of the controller.
        let unmanaged = pods.iter().filter(|(pod, _)| pod.is_mirror_pod() || !pod.is_managed_pod());
        let existing: Vec<_> = controllers
            .iter()
            .cloned()
            .chain(unmanaged.map(|(pod, _)| Controller::of(profile, pod)))
            .collect();
        let leaders: Vec<_> = leases.iter().filter(|lease| lease.looks_live(now)).cloned().collect();
        let with_pods = Inventory::of_controllers(profile, record, existing.clone());
        let facts = Facts::new(&with_pods, &leaders);
        self.findings.extend(finding::duplicates(facts));
        let strays = strays::find(self.survey, profile, workloads).await?;
        self.findings.extend(strays.iter().filter_map(|stray| stray.finding(profile, record, &existing)));
        self.findings.extend(finding::nobody_leads(facts).filter(|_| self.survey.saw_all(&[Kind::Lease])));
        self.findings.extend(stranded::find(self.survey, profile).await?);
        self.advise_on_record(is_declared);
        let protected = self.inspect_inventory(&inventory, workloads, &bindings, &rule_kind).await?;
        self.findings.extend(rules::find(&inventory, &rule_kind, &rules));
        self.advise_on_identity(record, controllers);
        self.findings.extend(accounts::renamed(&inventory));
        if crd_installed != Some(false) {
            self.findings.extend(accounts::without_rights(self.survey, &inventory, &leaders).await?);
        }
        self.findings.extend(fence::find(profile, record));

        let caller = self.survey.api.caller().await;
        let caller = self.survey.permitted("who you are", caller)?.unwrap_or_default();
        let standing = |controller: &Controller| self.record.map(|record| record.standing(controller));
        Ok(ProfileReport {
            name: profile.name.clone(),
            crd: profile.crd.clone(),
            crd_installed,
            record: self.record.map(RecordView::new),
            guard_check,
            matching_owner: declaration::suggest(record, controllers, &caller),
            installations: controllers.iter().map(|each| ControllerRow::new(each, standing(each))).collect(),
            pods: pods.iter().map(|(pod, phase)| PodRow::new(pod, phase)).collect(),
            leaders: leases.iter().map(|lease| LeaderRow::new(lease, now)).collect(),
            protected,
            complete: [&Kind::APPS[..], &[Kind::Pod], &[Kind::Lease]].map(|kinds| self.survey.saw_all(kinds)),
        })
    }

    async fn take_inventory(
        &mut self,
        record: &Record,
        workloads: &[SelectingWorkload],
        bindings: &[(Kind, Binding)],
        rules: &[Arc<Rule>],
    ) -> Result<Inventory> {
        let Self { profile, registration, .. } = *self;
        let is_printed_without_owner =
            registration.is_some_and(|summary| !summary.is_kept && !summary.declared.contains(&profile.crd));
        if record.protects && is_printed_without_owner {
            let message = "the record has protect, but the registration was printed without the owner, so the API \
                           server does not send those requests; give `webhook-config` a --config that declares it";
            self.note(Finding::new(Code::Unprotected, message));
        }
        let record = Record { protects: record.protects && !is_printed_without_owner, ..record.clone() };

        let mut observed =
            observation::observe(self.survey, profile, self.crd.as_ref(), registration, workloads).await?;
        observed.grants = observation::grants(profile, &record, bindings);
        observed.rules = rules.to_vec();
        Ok(Inventory::new(Arc::new(profile.clone()), Arc::new(record), observed))
    }

    /// Returns what is protected, and notes what is wrong with the owner's objects.
    async fn inspect_inventory(
        &mut self,
        inventory: &Inventory,
        workloads: &[SelectingWorkload],
        bindings: &[(Kind, Binding)],
        rule_kind: &str,
    ) -> Result<BTreeSet<ProtectedObject>> {
        self.findings.extend(dead_webhooks::find(self.survey, inventory).await?);
        for release in inventory.release_storage() {
            self.findings.extend(releases::find(self.survey, &release).await?);
        }
        let search = Search {
            survey: self.survey,
            profiles: self.known,
            inventory,
            registration: self.registration,
            found: Protection::default(),
        };
        let Protection { objects, findings } = search.run(workloads, bindings, rule_kind).await?;
        for finding in findings {
            self.note(finding);
        }
        for controller in inventory.own_controllers() {
            for described in workloads.iter().filter(|each| each.workload.to_ref() == controller.workload) {
                self.advise_on_belongings(&inventory.record, described, &objects).await?;
            }
        }
        Ok(objects)
    }

    fn note(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// Lists the controller Pods that have not finished, each with its phase.
    async fn pods(&mut self) -> Result<Vec<(Workload, String)>> {
        let select = |value: Value| {
            let pod = Workload::new(Kind::Pod, Object::deserialize(&value).ok()?);
            let phase = value["status"]["phase"].as_str().unwrap_or_default();
            let is_running = !matches!(phase, "Succeeded" | "Failed") && !pod.meta.is_terminating();
            (is_running && self.profile.runs_controller(&pod)).then(|| (pod, phase.to_owned()))
        };
        Ok(self.survey.list(Kind::Pod, None, select).await?)
    }

    fn advise_on_record(&mut self, is_declared: bool) {
        let Some(record) = self.record else { return };
        if record.owner.is_none() && !is_declared {
            self.findings.push(Finding::new(
                Code::Unclaimed,
                &format!(
                    "{} Declare one in the guard's configuration, or run `claim`.",
                    record.headline(self.profile)
                ),
            ));
        }
        let of_the_memory = Memory::of(self.profile, self.crd.as_ref()).err();
        for problem in record.problems.iter().chain(&of_the_memory) {
            self.findings.push(Finding::new(Code::InvalidRecord, &format!("{problem}, and is ignored")));
        }
    }

    fn advise_on_identity(&mut self, record: &Record, controllers: &[Controller]) {
        let is_visible = controllers.iter().any(|each| record.standing(each) == Standing::Owner);
        let message = if !record.runs_as.is_empty() && record.writers.is_empty() {
            "runs-as has no effect, as no writers are listed"
        } else if self.profile.has_controller()
            && record.owner.is_some()
            && record.runs_as.is_empty()
            && !is_visible
            && self.survey.saw_all(&Kind::APPS)
        {
            "the owner has no workload here, so the guard cannot tell its controller from a copy; \
             record its identity with owner.runsAs, or `claim --runs-as`"
        } else {
            return;
        };
        self.findings.push(Finding::new(Code::NoRunsAs, message));
    }

    async fn advise_on_belongings(
        &mut self,
        record: &Record,
        controller: &SelectingWorkload,
        protected: &BTreeSet<ProtectedObject>,
    ) -> Result<()> {
        let key = &self.profile.owner_label;
        // If the owner is a Helm release, the label holds the tool's name, and `stamp` cannot change that.
        let expected = [record.owner.clone(), controller.workload.meta.label(key).map(Owner::new)];
        for (object, metadata) in belongings::of(self.survey, controller).await? {
            let owner = metadata.label(key).map(Owner::new);
            if record.protects && !protected.iter().any(|each| each.is(&object)) {
                let message = format!("the owner's controller uses {object}, which is not protected");
                self.note(Finding::new(Code::Unprotected, &message));
            } else if !record.protects && (owner.is_none() || !expected.contains(&owner)) {
                self.note(labels::missing_owner_label(self.profile, &object.to_string()));
            }
        }
        Ok(())
    }
}
