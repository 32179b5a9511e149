//! What `status` prints. Scripts depend on the JSON field names, so they must not change.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::{
    cli::{
        diagnose::{declaration::SuggestedOwner, enforcement::GuardCheck, protection::ProtectedObject},
        findings::Located,
        output::table,
    },
    config::{Owner, Record},
    k8s::object::{Kind, Lease, Workload},
    rules::{Controller, Installation, Standing},
    text::printable,
};

#[derive(Serialize)]
pub struct StatusReport {
    pub profiles: Vec<ProfileReport>,
    pub findings: Vec<Located>,
    pub unseen: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileReport {
    pub name: String,
    pub crd: String,
    pub crd_installed: Option<bool>,
    pub record: Option<RecordView>,
    #[serde(flatten)]
    pub guard_check: GuardCheck,
    pub matching_owner: Option<SuggestedOwner>,
    pub installations: Vec<ControllerRow>,
    pub pods: Vec<PodRow>,
    pub leaders: Vec<LeaderRow>,
    pub protected: BTreeSet<ProtectedObject>,
    /// Whether each of the three lists could be read in full.
    #[serde(skip)]
    pub complete: [bool; 3],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordView {
    owner: Option<Owner>,
    namespace: Option<String>,
    instance: Option<String>,
    writers: Vec<String>,
    contact: Option<String>,
    runs_as: Vec<String>,
    protect: bool,
    #[serde(skip)]
    parts: Vec<(&'static str, Option<String>)>,
}

#[derive(Serialize)]
pub struct ControllerRow {
    kind: Kind,
    name: String,
    #[serde(flatten)]
    installation: Installation,
    standing: Option<Standing>,
}

#[derive(Serialize)]
pub struct PodRow {
    namespace: String,
    name: String,
    origin: &'static str,
    phase: String,
}

#[derive(Serialize)]
pub struct LeaderRow {
    name: String,
    namespace: String,
    holder: String,
    renewed: Option<Timestamp>,
    live: bool,
}

impl RecordView {
    pub fn new(record: &Record) -> Self {
        let Record { owner, namespace, instance, writers, contact, runs_as, .. } = record.clone();
        let [writers, runs_as] =
            [writers, runs_as].map(|list| list.iter().map(ToString::to_string).collect());
        Self {
            owner,
            namespace,
            instance,
            writers,
            contact,
            runs_as,
            protect: record.protects,
            parts: record.parts(),
        }
    }
}

impl ControllerRow {
    pub fn new(controller: &Controller, standing: Option<Standing>) -> Self {
        let Controller { workload, installation, .. } = controller.clone();
        Self { kind: workload.kind, name: workload.name, installation, standing }
    }

    fn cells(&self) -> Vec<String> {
        let Installation { managed_by, namespace, instance } = &self.installation;
        let standing = match self.standing {
            Some(Standing::Owner) => "owner",
            Some(Standing::Foreign) => "foreign",
            Some(Standing::Unclaimed) => "unclaimed",
            None => "unknown",
        };
        let workload = format!("{} {namespace}/{}", self.kind, self.name);
        vec![workload, cell(managed_by.as_ref()), cell(instance.as_ref()), standing.to_owned()]
    }
}

impl PodRow {
    pub fn new(pod: &Workload, phase: &str) -> Self {
        let origin = if pod.is_mirror_pod() {
            "static"
        } else if pod.is_managed_pod() {
            "workload"
        } else {
            "bare"
        };
        Self {
            namespace: pod.meta.namespace.clone(),
            name: pod.meta.name.clone(),
            origin,
            phase: phase.to_owned(),
        }
    }

    fn cells(&self) -> Vec<String> {
        vec![format!("{}/{}", self.namespace, self.name), self.origin.to_owned(), self.phase.clone()]
    }
}

impl LeaderRow {
    pub fn new(lease: &Lease, now: Timestamp) -> Self {
        let namespace = lease.namespace.clone();
        let holder = lease.spec.holder_identity.clone();
        Self {
            name: lease.name.clone(),
            namespace,
            holder,
            renewed: lease.spec.renew_time,
            live: lease.looks_live(now),
        }
    }

    fn cells(&self) -> Vec<String> {
        let state = if self.live { "leading" } else { "not leading" };
        vec![
            format!("{}/{}", self.namespace, self.name),
            self.holder.clone(),
            cell(self.renewed.map(|at| format!("{at:.0}"))),
            state.to_owned(),
        ]
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

impl StatusReport {
    pub fn text(&self) -> String {
        self.profiles.iter().map(ProfileReport::text).collect()
    }
}

impl ProfileReport {
    fn text(&self) -> String {
        let absence = if self.crd_installed == Some(false) { " (not installed)" } else { "" };
        let mut facts = vec![("crd", format!("{}{absence}", self.crd))];
        match &self.record {
            None => facts.push(("owner", "unknown: forbidden".to_owned())),
            Some(record) => {
                facts.extend(record.owner.is_none().then(|| ("owner", "none: unclaimed".to_owned())));
                facts.extend(record.parts.iter().filter_map(|(part, value)| Some((*part, value.clone()?))));
            }
        }
        facts.push(("guard", self.guard_check.describe().to_owned()));
        let empty = |what: &str, at: usize| {
            format!("{what}: {}", if self.complete[at] { "none" } else { "unknown (forbidden)" })
        };
        [
            table(
                &["PROFILE", &self.name],
                facts.into_iter().map(|(name, value)| vec![name.to_owned(), value]),
                "",
            ),
            table(
                &["INSTALLATION", "MANAGED BY", "INSTANCE", "STANDING"],
                self.installations.iter().map(ControllerRow::cells),
                &empty("Installations", 0),
            ),
            table(&["POD", "ORIGIN", "PHASE"], self.pods.iter().map(PodRow::cells), &empty("Pods", 1)),
            table(
                &["LEASE", "HOLDER", "RENEWED", "STATE"],
                self.leaders.iter().map(LeaderRow::cells),
                &empty("Leaders", 2),
            ),
            table(
                &["PROTECTED"],
                self.protected.iter().map(|object| vec![object.to_string()]),
                "Protected: nothing",
            ),
            self.owner_block().unwrap_or_default(),
        ]
        .concat()
    }

    fn owner_block(&self) -> Option<String> {
        let unfolded = serde_saphyr::ser_options! { prefer_block_scalars: false };
        let block =
            serde_saphyr::to_string_with_options(&json!({"owner": self.matching_owner.as_ref()?}), unfolded)
                .ok()?;
        let lines: String = block.lines().map(|line| printable(line).into_owned() + "\n").collect();
        Some(format!(
            "# To declare what runs, for the guard's configuration or the chart's values:\n{lines}\n"
        ))
    }
}
