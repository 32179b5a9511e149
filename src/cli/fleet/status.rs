//! `fleet status`: visits each tenant, and prints a row for it. Users read the JSON field names, so they must not
//! change.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::Round;
use crate::{
    cli::{
        Exit,
        diagnose::{
            Code, Finding, Survey,
            enforcement::{self, Enforcement},
            observation,
        },
        findings::{Located, Reporting},
        options, output,
    },
    config::{Mode, Owner, Profile, RequestedMode, TenantEntry},
    fleet::{inspection, overview::FleetOverview, registrant::FoundRegistration, secrets::TenantSecret},
    k8s::{
        client::{Api, Collection},
        object::{Kind, Lease, Object},
    },
    rules::{
        decision::Facts,
        finding::{self, Severity},
        inventory::Inventory,
    },
    text::clipped,
};

/// Show one row for each tenant, the troubled ones first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  node-readiness-guard fleet status
  node-readiness-guard fleet status --selector cluster.x-k8s.io/cluster-name --name-suffix -kubeconfig --kubeconfig-key value")]
pub struct FleetStatus {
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
    /// The state, reason and cause are as the guard last stored them.
    state: Option<String>,
    reason: Option<String>,
    cause: Option<String>,
    /// The owner of the first profile that has one.
    owner: Option<Owner>,
    mode: Option<&'static str>,
    enforcing: Option<bool>,
    /// The namespaces of the live Leases.
    leaders: Vec<String>,
    duplicates: Option<usize>,
    findings: Vec<Finding>,
}

impl FleetStatus {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        let usual = self.profiles.all()?;
        let entries = Arc::from(self.profiles.tenants()?);
        let own_profiles = |tenant: &TenantSecret| {
            let entries: &[TenantEntry] = &entries;
            let own = entries[tenant.entry?].profiles.as_ref()?;
            self.profiles.among(own.iter().map(|each| Profile::clone(each)).collect()).ok()
        };
        let visit = async |tenant: TenantSecret, stored: &FleetOverview| {
            let mut row = Row::new(&tenant, stored);
            let own = own_profiles(&tenant);
            let outcome = row.fill(&tenant, own.as_ref().unwrap_or(&usual), &self.round.registration).await;
            let own_cause = outcome.err().map(|error| format!("{error:#}"));
            let cause =
                own_cause.or_else(|| row.cause.clone().filter(|_| row.state.as_deref() == Some("failing")));
            if !row.is_off(&tenant) || stored.is_registered(&tenant.name) == Some(true) {
                row.findings.extend(cause.map(|cause| Finding::new(Code::TenantFailing, &cause)));
            }
            row
        };
        let mut rows = self.round.visit(cluster, Arc::clone(&entries), visit).await?;
        rows.sort_by_cached_key(|row| {
            (Reverse((row.has_error(), !row.findings.is_empty())), row.name.clone())
        });

        let of_tenant = |row: &Row, each: &Finding| Finding {
            message: format!("{}: {}", row.name, each.message),
            ..each.clone()
        };
        let findings: Vec<Located> =
            rows.iter().flat_map(|row| row.findings.iter().map(|each| of_tenant(row, each).into())).collect();
        let header = ["TENANT", "OWNER", "MODE", "ENFORCING", "LEADER IN", "DUPLICATES", "PROBLEM", "STATE"];
        let text = output::table(&header, rows.iter().map(Row::cells), "No Secret matches.");
        self.reporting.print(&BTreeMap::from([("tenants", &rows)]), text, &findings)
    }
}

impl Row {
    fn new(tenant: &TenantSecret, stored: &FleetOverview) -> Self {
        let status = stored.statuses.get(&tenant.name);
        Self {
            name: tenant.name.clone(),
            state: status.map(|it| it.state.clone()),
            reason: status.and_then(|it| it.reason.clone()),
            cause: status.and_then(|it| it.cause.clone()),
            findings: tenant.warning().iter().map(|warning| Finding::new(Code::Warning, warning)).collect(),
            ..Self::default()
        }
    }

    /// True if the tenant is off. That can also come from an entry of `tenants`, which the stored state shows.
    fn is_off(&self, tenant: &TenantSecret) -> bool {
        tenant.is_off() || self.state.as_deref() == Some("off")
    }

    async fn fill(&mut self, tenant: &TenantSecret, profiles: &[Profile], own_name: &str) -> Result<()> {
        let is_off = self.is_off(tenant);
        self.mode = match tenant.requested_mode()? {
            Some(RequestedMode::On(mode)) => Some(mode.name()),
            _ => is_off.then_some("off"),
        };
        let api = tenant.connect().await?;
        inspection::cluster_uid(&api).await?;
        let crds: Vec<_> = profiles.iter().map(|profile| profile.crd.as_str()).collect();
        let registered = FoundRegistration::find(&api, own_name, &tenant.name, &crds).await?;
        let is_registered = registered.endpoint.is_some();
        let registration = &registered.name;
        if let Some(other) = registered.tenant().filter(|other| *other != tenant.name && !is_off) {
            bail!("it is the same cluster as {}, or a clone of it that is not enrolled yet", clipped(other));
        }
        if !is_registered && !is_off && self.reason.is_none() {
            self.findings.push(Finding::new(
                Code::TenantFailing,
                "it is not registered; the guard's /tenants has the cause",
            ));
        }
        let mut survey = Survey::new(&api);
        let workloads = survey.workloads().await?;
        for profile in profiles {
            let profile = &registered.summary.complete(profile);
            let crd = api.metadata(&profile.crd_ref()).await?;
            let record = profile.record(crd.as_ref());
            let leaders = leaders(&api, profile).await?;
            let observed = observation::observe(&survey, profile, crd.as_ref(), None, &workloads).await?;
            let inventory = Inventory::new(Arc::new(profile.clone()), Arc::clone(&record), observed);
            let facts = Facts::new(&inventory, &leaders);
            let duplicates = finding::duplicates(facts);
            let nobody_leads = finding::nobody_leads(facts);
            *self.duplicates.get_or_insert(0) += duplicates.len();
            self.owner = self.owner.take().or_else(|| record.owner.clone());
            self.leaders.extend(leaders.into_iter().map(|lease| lease.namespace));
            if is_registered && !is_off {
                self.findings.extend(duplicates.into_iter().chain(nobody_leads));
                self.ask_the_guard(&mut survey, profile, registration).await?;
            } else {
                self.enforcing = Some(false);
            }
        }
        self.leaders.sort();
        self.leaders.dedup();
        self.findings.extend(survey.gaps());
        Ok(())
    }

    async fn ask_the_guard(
        &mut self,
        survey: &mut Survey<'_>,
        profile: &Profile,
        registration: &str,
    ) -> Result<()> {
        let guard_check = enforcement::ask_the_guard(survey, profile, registration).await?;
        self.mode = guard_check.mode().map(Mode::name).or(self.mode);
        if guard_check.enforcement != Enforcement::Unknown {
            self.enforcing = Some(guard_check.enforcement == Enforcement::Deny);
        }
        for finding in guard_check.findings {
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
        let problem = error.or_else(|| self.findings.iter().find(|each| each.code == Code::NobodyLeads));
        let cells = [
            Some(self.name.clone()),
            self.owner.as_ref().map(Owner::to_string),
            self.mode.map(str::to_owned),
            self.enforcing.map(|is| if is { "yes" } else { "no" }.to_owned()),
            Some(self.leaders.join(",")).filter(|list| !list.is_empty()),
            self.duplicates.map(|count| count.to_string()),
            problem.map(|each| each.code.name().to_owned()),
            self.state
                .as_ref()
                .map(|state| self.reason.as_ref().map_or(state.clone(), |it| format!("{state} ({it})"))),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).into()
    }
}

async fn leaders(api: &Api, profile: &Profile) -> Result<Vec<Lease>> {
    let mut live = Vec::new();
    let now = Timestamp::now();
    for name in profile.leases() {
        let select = |lease: Object<_>| Some(Lease::from(lease)).filter(|lease| lease.looks_live(now));
        live.extend(api.list(&Collection::of(Kind::Lease, "").named(name), select).await?);
    }
    Ok(live)
}
