//! `fleet status`. The JSON field names are a promise.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::Round;
use crate::{
    cli::{
        Outcome,
        findings::{Located, Reporting},
        options, output,
    },
    client::{Api, Collection},
    diagnose::{
        Code, Finding, Survey,
        enforcement::{self, Enforcement},
    },
    finding::{self, Severity},
    fleet::{
        enrolment::{self, Registrant},
        secrets::{RequestedMode, TenantSecret},
    },
    object::{Kind, Lease, Object},
    policy::{Mode, Owner, Profile, rules::Facts},
};

/// Show one row for each tenant, the troubled ones first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  node-readiness-guard fleet status
  node-readiness-guard fleet status --selector cluster.x-k8s.io/cluster-name --name-suffix -kubeconfig --kubeconfig-key value")]
pub struct Status {
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    profiles: options::ChosenProfiles,
    #[command(flatten)]
    round: Round,
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    /// Of the first profile that has one.
    owner: Option<Owner>,
    mode: Option<&'static str>,
    enforcing: Option<bool>,
    /// The namespaces of the live Leases.
    leaders: Vec<String>,
    duplicates: Option<usize>,
    findings: Vec<Finding>,
    /// For a Secret that the cluster's registration is not for, that cluster's id comes with `true`.
    #[serde(skip)]
    cluster: Option<(String, bool)>,
}

impl Status {
    pub async fn run(self, cluster: &options::Cluster) -> Result<Outcome> {
        let profiles = self.profiles.all()?;
        let visit = async |tenant: TenantSecret| {
            let mut row = Row { name: tenant.name.clone(), ..Row::default() };
            if let Err(error) = row.fill(&tenant, &profiles, &self.round.registration).await {
                row.findings.push(Finding::new(Code::TenantFailing, &format!("{error:#}")));
            }
            row
        };
        let mut rows = self.round.visit(cluster, visit).await?;
        name_the_doubles(&mut rows);
        rows.sort_by_cached_key(|row| {
            (Reverse((row.has_error(), !row.findings.is_empty())), row.name.clone())
        });

        let of_tenant = |row: &Row, each: &Finding| Finding {
            message: format!("{}: {}", row.name, each.message),
            ..each.clone()
        };
        let findings: Vec<Located> =
            rows.iter().flat_map(|row| row.findings.iter().map(|each| of_tenant(row, each).into())).collect();
        let header = ["TENANT", "OWNER", "MODE", "ENFORCING", "LEADER IN", "DUPLICATES", "PROBLEM"];
        let text = output::table(&header, rows.iter().map(Row::cells), "No Secret matches.");
        self.reporting.print(&BTreeMap::from([("tenants", &rows)]), text, &findings)
    }
}

fn name_the_doubles(rows: &mut [Row]) {
    rows.sort_by(|one, other| (&one.cluster, &one.name).cmp(&(&other.cluster, &other.name)));
    let id = |row: &Row| row.cluster.as_ref().map(|(id, _)| id.clone());
    for same in rows.chunk_by_mut(|one, other| id(one).is_some() && id(one) == id(other)) {
        let message = format!("it is the same cluster as {}", same[0].name);
        for double in same[1..].iter_mut().filter(|each| each.mode != Some("off")) {
            double.findings = vec![Finding::new(Code::TenantFailing, &message)];
        }
    }
}

impl Row {
    async fn fill(&mut self, tenant: &TenantSecret, profiles: &[Profile], registration: &str) -> Result<()> {
        let (requested, api) = (tenant.requested_mode()?, tenant.connect().await?);
        self.mode = match requested {
            RequestedMode::Off => Some("off"),
            RequestedMode::Mode(mode) => Some(mode.name()),
            RequestedMode::None => None,
        };
        let id = enrolment::identify(&api).await?;
        let registered = Registrant::read(&api, registration).await?;
        self.cluster = Some((id, registered.is_not_for(&tenant.name) || requested == RequestedMode::Off));
        if registered == Registrant::Nobody && requested != RequestedMode::Off {
            self.findings.push(Finding::new(
                Code::TenantFailing,
                "it is not registered; the guard's /tenants has the cause",
            ));
        }
        let mut survey = Survey::new(&api);
        let workloads = survey.workloads().await?;
        for profile in profiles {
            let record = profile.record(api.metadata(&profile.crd_ref()).await?.as_ref());
            let (controllers, leaders) =
                (survey.controllers(profile, &workloads).await?, leaders(&api, profile).await?);
            let duplicates = finding::duplicates(Facts::new(profile, &record, &controllers, &leaders));
            *self.duplicates.get_or_insert(0) += duplicates.len();
            self.owner = self.owner.take().or_else(|| record.owner.clone());
            self.leaders.extend(leaders.into_iter().map(|lease| lease.namespace));
            if requested != RequestedMode::Off && registered != Registrant::Nobody {
                self.findings.extend(duplicates);
                self.probe(&mut survey, profile, registration).await?;
            } else {
                self.enforcing = Some(false);
            }
        }
        self.leaders.sort();
        self.leaders.dedup();
        self.findings.extend(survey.gaps());
        Ok(())
    }

    async fn probe(&mut self, survey: &mut Survey<'_>, profile: &Profile, registration: &str) -> Result<()> {
        let probed = enforcement::probe(survey, profile, registration).await?;
        self.mode = probed.mode().map(Mode::name).or(self.mode);
        if probed.enforcement != Enforcement::Unknown {
            self.enforcing = Some(probed.enforcement == Enforcement::Deny);
        }
        for finding in probed.findings {
            *self.duplicates.get_or_insert(0) += usize::from(finding.code == Code::Rival);
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
        Ok(())
    }

    fn has_error(&self) -> bool {
        self.findings.iter().any(|each| each.severity == Severity::Error)
    }

    fn cells(&self) -> Vec<String> {
        let error = self.findings.iter().find(|each| each.severity == Severity::Error);
        let cells = [
            Some(self.name.clone()),
            self.owner.as_ref().map(Owner::to_string),
            self.mode.map(str::to_owned),
            self.enforcing.map(|is| if is { "yes" } else { "no" }.to_owned()),
            Some(self.leaders.join(",")).filter(|list| !list.is_empty()),
            self.duplicates.map(|count| count.to_string()),
            error.map(|each| each.code.name().to_owned()),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).into()
    }
}

async fn leaders(api: &Api, profile: &Profile) -> Result<Vec<Lease>> {
    let (mut live, now) = (Vec::new(), Timestamp::now());
    for name in profile.leases() {
        let select = |lease: Object<_>| Some(Lease::from(lease)).filter(|lease| lease.looks_live(now));
        live.extend(api.list(&Collection::of(Kind::Lease, "").named(name), select).await?);
    }
    Ok(live)
}
