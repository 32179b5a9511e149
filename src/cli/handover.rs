//! `claim`, `transfer` and `release`: they read the record on the CRD, plan the new one, and write it with one
//! patch.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, builder::NonEmptyStringValueParser};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Exit,
    diagnose::{Survey, enforcement},
    options, output,
    record_change::RecordChange,
    record_patch,
};
use crate::{
    config::{Identity, Owner, Profile, Record},
    k8s::{
        client::{Api, ApiError, Cause},
        object::Meta,
    },
    rules::{
        Controller, Reason,
        decision::OWNER_IS_DECLARED,
        handover::{Handover, Terms},
    },
    webhook::registration::DEFAULT_NAME,
};

/// How often to retry a write that raced with a change to something other than the record, such as a GitOps
/// annotation.
const ATTEMPTS: usize = 10;
const ROLLOUT_PAUSE: Duration = Duration::from_secs(2);

/// Record the owner on the CRD, or update the same owner's record
#[derive(Args)]
#[command(after_help = "Examples:
  node-readiness-guard claim acme-cloud --writer group:acme:operators --contact help@acme.example
  node-readiness-guard claim acme-cloud --add-writer user:alice --dry-run")]
pub struct Claim {
    /// The value for the CRD's owner label
    #[arg(value_parser = options::owner)]
    owner: Owner,
    #[command(flatten)]
    terms: TermFlags,
    /// Add to the writers, and keep the others; repeatable
    #[arg(long, value_name = "WRITER", value_delimiter = ',', conflicts_with = "writer")]
    add_writer: Vec<Identity>,
    /// Take one off the writers, and keep the others; repeatable
    #[arg(long, value_name = "WRITER", value_delimiter = ',', conflicts_with = "writer")]
    remove_writer: Vec<Identity>,
    #[command(flatten)]
    target: TargetFlags,
}

/// Replace the whole record with a new owner's
#[derive(Args)]
#[command(after_help = "Examples:
  node-readiness-guard transfer --from acme-cloud --to platform-team")]
pub struct Transfer {
    /// The present owner
    #[arg(long, value_name = "OLD", value_parser = options::owner)]
    from: Owner,
    /// The new owner
    #[arg(long, value_name = "NEW", value_parser = options::owner)]
    to: Owner,
    #[command(flatten)]
    terms: TermFlags,
    #[command(flatten)]
    target: TargetFlags,
}

/// Clear the record, and keep the CRD and its objects
#[derive(Args)]
#[command(after_help = "Examples:
  node-readiness-guard release acme-cloud")]
pub struct ReleaseCommand {
    /// The present owner
    #[arg(value_parser = options::owner)]
    owner: Owner,
    #[command(flatten)]
    target: TargetFlags,
}

#[derive(Args)]
struct TermFlags {
    /// Record the namespace and instance of the one existing installation
    #[arg(long)]
    adopt: bool,
    /// Go ahead even if an installation turns foreign or you are locked out
    #[arg(long)]
    force: bool,
    /// The only namespace that the owner's controller, or its Lease, lives in
    #[arg(long, value_name = "NS", value_parser = options::namespace)]
    controller_namespace: Option<String>,
    /// The owner's Helm release or instance label, matched in place of the owner label
    #[arg(long, value_name = "NAME", value_parser = options::label_value)]
    instance: Option<String>,
    /// user:NAME or group:NAME; repeatable, and replaces the list. Only writers act for the owner
    #[arg(long, value_name = "WRITER", value_delimiter = ',')]
    writer: Vec<Identity>,
    /// user:NAME or group:NAME of the owner's controller; repeatable. No one else may then do its work
    #[arg(long, value_name = "IDENTITY", value_delimiter = ',')]
    runs_as: Vec<Identity>,
    /// Where a refused person should turn
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    contact: Option<String>,
}

#[derive(Args)]
struct TargetFlags {
    /// Ask the API server and the guard, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    profile: options::ChosenProfiles,
}

impl TermFlags {
    fn for_owner(self, owner: Owner) -> Terms {
        let given = Record {
            owner: Some(owner),
            namespace: self.controller_namespace,
            instance: self.instance,
            writers: self.writer.into_iter().collect(),
            runs_as: self.runs_as.into_iter().collect(),
            contact: self.contact.map(|contact| contact.trim().to_owned()),
            ..Record::default()
        };
        Terms {
            given,
            added_writers: Vec::new(),
            removed_writers: Vec::new(),
            adopt: self.adopt,
            force: self.force,
        }
    }
}

impl Claim {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        let terms = Terms {
            added_writers: self.add_writer,
            removed_writers: self.remove_writer,
            ..self.terms.for_owner(self.owner)
        };
        self.target.run(cluster, &Handover::Claim(terms)).await
    }
}

impl Transfer {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        self.target
            .run(cluster, &Handover::Transfer { from: self.from, to: self.terms.for_owner(self.to) })
            .await
    }
}

impl ReleaseCommand {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        self.target.run(cluster, &Handover::Release(self.owner)).await
    }
}

impl TargetFlags {
    async fn run(&self, cluster: &options::ClusterFlags, handover: &Handover) -> Result<Exit> {
        let profile = &self.profile.one()?;
        if let Some(owner) = handover.terms().and_then(|terms| terms.given.owner.as_ref()) {
            options::refuse_placeholder(profile, owner)?;
        }
        let api = &cluster.connect().await?;
        let refused = |record: &Record, why: &str| {
            output::complain("refused", &format!("{} {why}", record.headline(profile)));
            Ok(Exit::Refused)
        };

        let (mut crd, stored) = read(api, profile).await?;
        if let Err(why) = handover.check_owner(&stored) {
            return refused(&stored, &why);
        }
        if crd.is_null() || !crd["metadata"]["deletionTimestamp"].is_null() {
            bail!(
                "the CRD {} is not installed, or is being deleted; it has to exist to hold the record",
                profile.crd
            );
        }
        let report = |after: &Record| {
            let change =
                RecordChange { profile, server: api.server(), before: &stored, after, dry_run: self.dry_run };
            output::print(&change.text(handover)).map(|()| Exit::Fine)
        };
        let mut survey = Survey::new(api);
        let existing = installations(&mut survey, profile, handover).await?;
        let wanted = match handover.plan(&stored, &existing, &survey.api.caller().await?) {
            // Helm's own label is not ours to remove.
            Ok(wanted) if wanted == stored || (stored.is_implicit && wanted.owner.is_none()) => {
                return report(&stored);
            }
            Ok(wanted) => wanted,
            Err(why) => return refused(&stored, &why),
        };

        for attempt in 1..=ATTEMPTS {
            let error =
                match record_patch::write(&api.with_dry_run(self.dry_run), profile, &crd, &wanted).await {
                    Ok(()) => return report(&wanted),
                    Err(ApiError { cause: Cause::Refused { message, .. }, .. })
                        if Reason::quoted_in(&message).is_some() =>
                    {
                        if is_from_an_old_replica(&survey, profile, &message).await && attempt < ATTEMPTS {
                            tokio::time::sleep(ROLLOUT_PAUSE).await;
                            continue;
                        }
                        output::complain("refused", &message);
                        return Ok(Exit::Refused);
                    }
                    // A failed `test` is a 422.
                    Err(error) if matches!(error.status(), Some(409 | 422)) => error,
                    Err(error) => {
                        return Err(error).context(format!("cannot write the record at {}", api.server()));
                    }
                };
            let (latest, record) = read(api, profile).await?;
            if record != stored {
                return refused(&record, "Someone else changed the record just now, so nothing was written.");
            }
            if latest["metadata"]["resourceVersion"] == crd["metadata"]["resourceVersion"] {
                return Err(error).context("cannot write the record");
            }
            crd = latest;
        }
        bail!("the CRD changed {ATTEMPTS} times in a row, so nothing was written; try again")
    }
}

/// True if the refusal came from a replica that a rollout is replacing, and that still has a declaration.
async fn is_from_an_old_replica(survey: &Survey<'_>, profile: &Profile, refusal: &str) -> bool {
    refusal.contains(OWNER_IS_DECLARED)
        && enforcement::summary(survey, profile, DEFAULT_NAME)
            .await
            .is_ok_and(|found| found.is_some_and(|it| !it.declared.contains(&profile.crd)))
}

/// Reads the CRD and its record. The CRD is null if it is missing.
async fn read(api: &Api, profile: &Profile) -> Result<(Value, Record)> {
    let crd: Option<Value> = api.get(&profile.crd_ref()).await?;
    let metadata = crd.as_ref().map(|crd| Meta::deserialize(&crd["metadata"])).transpose()?;
    Ok((crd.unwrap_or_default(), Record::read(profile, metadata.as_ref())))
}

async fn installations(
    survey: &mut Survey<'_>,
    profile: &Profile,
    handover: &Handover,
) -> Result<Vec<Controller>> {
    let Some(terms) = handover.terms() else { return Ok(Vec::new()) };
    let workloads = survey.workloads().await?;
    if !terms.force && !survey.unseen().is_empty() {
        bail!(
            "forbidden to list {}, so an installation might turn foreign unnoticed; --force goes ahead",
            survey.unseen().join(", ")
        );
    }
    Ok(survey.controllers(profile, &workloads).await?)
}
