//! Finding out whether the guard enforces, by asking for something that it always refuses.

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Code, Finding, Survey};
use crate::{
    admission::report::Report,
    client::{ApiError, Cause, Collection},
    object::{Kind, ObjectRef},
    policy::{
        Mode, Profile, Reason,
        record::{PROBE, REPORT, WRITERS},
    },
    registration::{DEFAULT_NAME, Summary, WEBHOOK_SUFFIX},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    Deny,
    Warn,
    /// Not registered, in audit mode, or the caller is exempt.
    Off,
    Unreachable,
    /// The caller may not try.
    Unknown,
}

/// Why the probe passed in silence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Silence {
    NotRegistered,
    AuditMode,
    Exempt,
    /// It is not answering, and in its mode nothing depends on that.
    FailedOpen,
}

#[derive(Serialize)]
pub struct Probed {
    pub enforcement: Enforcement,
    /// `None` too if the caller may not look.
    #[serde(rename = "enforcementCause")]
    silence: Option<Silence>,
    /// The guard's own, and one for anything short of enforcing.
    #[serde(skip)]
    pub findings: Vec<Finding>,
}

impl Probed {
    pub fn describe(&self) -> &'static str {
        match (self.enforcement, self.silence) {
            (Enforcement::Deny, _) => "enforcing",
            (Enforcement::Warn, _) => "not enforcing: it is in warn mode",
            (_, Some(Silence::NotRegistered)) => "not enforcing: it is not registered",
            (_, Some(Silence::AuditMode)) => "not enforcing: it is in audit mode",
            (_, Some(Silence::Exempt)) => "not enforcing for you: you are exempt",
            (_, Some(Silence::FailedOpen)) => "registered but not answering: everything passes unjudged",
            (Enforcement::Off, None) => {
                "not enforcing for you: it is not registered, it is in audit mode, or you are exempt"
            }
            (Enforcement::Unreachable, None) => {
                "registered but not answering: new installations and changes of ownership are refused"
            }
            (Enforcement::Unknown, None) => "unknown: finding out takes the right to create or patch the CRD",
        }
    }

    pub fn mode(&self) -> Option<Mode> {
        match (self.enforcement, self.silence) {
            (Enforcement::Deny | Enforcement::Unreachable, None) => Some(Mode::Deny),
            (Enforcement::Warn, _) => Some(Mode::Warn),
            (_, silence) => (silence == Some(Silence::AuditMode)).then_some(Mode::Audit),
        }
    }
}

/// A dry run of writing the CRD with a malformed record. The guard answers it with its own findings too.
pub async fn probe(
    survey: &mut Survey<'_>,
    profile: &Profile,
    registration: &str,
) -> Result<Probed, ApiError> {
    let api = survey.api.with_dry_run(true);
    // Admission sees a create whether or not the CRD exists.
    let all = Collection::of(Kind::CustomResourceDefinition, "");
    let (mut enforcement, mut findings) = interpret(api.attempt_create(&all, &stand_in(profile)).await)?;
    if enforcement == Enforcement::Unknown {
        let change = json!({"metadata": {"annotations": {WRITERS: PROBE, REPORT: "true"}}});
        (enforcement, findings) = interpret(api.attempt_patch(&profile.crd_ref(), change).await)?;
    }
    let silence = match enforcement {
        Enforcement::Off if findings.iter().any(|each| each.code == Code::AuditMode) => {
            Some(Silence::AuditMode)
        }
        Enforcement::Off => silence(survey, profile, registration).await?,
        _ => None,
    };
    if silence == Some(Silence::FailedOpen) {
        enforcement = Enforcement::Unreachable;
    }
    findings.retain(|each| each.code != Code::AuditMode);
    let mut probed = Probed { enforcement, silence, findings };
    let code = match enforcement {
        Enforcement::Deny | Enforcement::Unknown => None,
        Enforcement::Unreachable => Some(Code::NotAnswering),
        Enforcement::Warn | Enforcement::Off => Some(Code::NotEnforcing),
    };
    probed
        .findings
        .extend(code.map(|code| Finding::new(code, &format!("the guard is {}", probed.describe()))));
    Ok(probed)
}

fn stand_in(profile: &Profile) -> Value {
    let (plural, group) = profile.resource();
    let annotations =
        json!({WRITERS: PROBE, REPORT: "true", "api-approved.kubernetes.io": "unapproved, never stored"});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    json!({
        "apiVersion": Kind::CustomResourceDefinition.api_version(),
        "kind": Kind::CustomResourceDefinition,
        "metadata": {"name": profile.crd, "annotations": annotations},
        "spec": {"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": "Probe"}, "versions": [version]},
    })
}

fn interpret(
    (warnings, outcome): (Vec<String>, Result<(), ApiError>),
) -> Result<(Enforcement, Vec<Finding>), ApiError> {
    if let Err(ApiError { cause: Cause::Refused { causes, .. }, .. }) = &outcome
        && let Some(Report { mode, findings }) = Report::from_causes(causes)
    {
        let enforcement = match mode {
            Mode::Deny => Enforcement::Deny,
            Mode::Warn => Enforcement::Warn,
            Mode::Audit => Enforcement::Off,
        };
        return Ok((enforcement, findings));
    }
    Ok((classify(outcome, &warnings)?, warnings.iter().filter_map(|each| Finding::parse(each)).collect()))
}

/// There was no report, so the guard is away, or is of 0.2.0 or earlier and answers only in words.
fn classify(outcome: Result<(), ApiError>, warnings: &[String]) -> Result<Enforcement, ApiError> {
    let is_ours = |text: &str| Reason::quoted_in(text).is_some();
    Ok(match outcome.as_ref().map_err(|error| &error.cause) {
        Err(Cause::Refused { message, .. }) if is_ours(message) => Enforcement::Deny,
        _ if warnings.iter().any(|each| is_ours(each)) => Enforcement::Warn,
        Err(Cause::Refused { code: 500, message, .. }) if message.contains(WEBHOOK_SUFFIX) => {
            Enforcement::Unreachable
        }
        Ok(()) | Err(Cause::Refused { code: 409, .. }) => Enforcement::Off,
        Err(Cause::Refused { .. }) => Enforcement::Unknown,
        Err(_) => outcome.map(|()| Enforcement::Unknown)?,
    })
}

async fn silence(
    survey: &mut Survey<'_>,
    profile: &Profile,
    registration: &str,
) -> Result<Option<Silence>, ApiError> {
    Ok(match summary(survey, profile, registration).await {
        Err(error) if error.is_forbidden() => None,
        found => Some(match found? {
            None => Silence::NotRegistered,
            Some(summary) if summary.exempt.cover(&survey.api.caller().await?) => Silence::Exempt,
            Some(_) => Silence::FailedOpen,
        }),
    })
}

/// Like [`summary`], but a registration that the caller may not read counts as none.
pub async fn readable_summary(survey: &Survey<'_>, profile: &Profile) -> Result<Option<Summary>, ApiError> {
    match summary(survey, profile, DEFAULT_NAME).await {
        Err(error) if error.is_forbidden() => Ok(None),
        found => found,
    }
}

/// Finds the registration that guards the profile. A caller who may not list them gets the one of that name.
pub async fn summary(
    survey: &Survey<'_>,
    profile: &Profile,
    name: &str,
) -> Result<Option<Summary>, ApiError> {
    let kind = Kind::ValidatingWebhookConfiguration;
    let ours = |stored: ValidatingWebhookConfiguration| {
        Summary::of(&stored).filter(|it| it.crds.contains(&profile.crd))
    };
    match survey.api.list(&Collection::of(kind, ""), ours).await {
        Err(error) if error.is_forbidden() => {
            Ok(survey.api.get(&ObjectRef::cluster_scoped(kind, name)).await?.and_then(ours))
        }
        listed => Ok(listed?.pop()),
    }
}
