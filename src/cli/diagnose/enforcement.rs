//! Finds out whether the guard enforces, with a dry run that it always refuses.

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Code, Finding, Survey, outage};
use crate::{
    config::{
        Mode, Profile,
        record::{REPORT, STATUS_INQUIRY, WRITERS},
    },
    k8s::{
        client::{ApiError, Cause, Collection},
        object::{Kind, ObjectRef},
    },
    webhook::{
        registration::{DEFAULT_NAME, Endpoint, Summary, WEBHOOK_SUFFIX},
        report::GuardReport,
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    Deny,
    Warn,
    /// Not registered, in audit mode, or the caller is exempt.
    Off,
    Unreachable,
    /// The caller may not make the dry run.
    Unknown,
}

/// Why the guard does not refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Silence {
    NotRegistered,
    AuditMode,
    Exempt,
    /// The guard is not answering, and the registration fails open.
    FailedOpen,
}

#[derive(Serialize)]
pub struct GuardCheck {
    pub enforcement: Enforcement,
    /// `None` if it refuses, or if the caller may not read the registration.
    #[serde(rename = "enforcementCause")]
    silence: Option<Silence>,
    /// The guard's own findings, and one more if it does not enforce.
    #[serde(skip)]
    pub findings: Vec<Finding>,
}

impl GuardCheck {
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

/// Tries, in a dry run, to write a malformed record on the CRD. The guard's refusal carries its mode and its
/// findings.
pub async fn ask_the_guard(
    survey: &mut Survey<'_>,
    profile: &Profile,
    registration: &str,
) -> Result<GuardCheck, ApiError> {
    let api = survey.api.with_dry_run(true);
    // Try a create first. Admission sees one whether or not the CRD exists.
    let all = Collection::of(Kind::CustomResourceDefinition, "");
    let mut answer = interpret(api.attempt_create(&all, &stand_in(profile)).await.1)?;
    if matches!(answer, InquiryAnswer::Refused) {
        let change = json!({"metadata": {"annotations": {WRITERS: STATUS_INQUIRY, REPORT: "true"}}});
        answer = interpret(api.attempt_patch(&profile.crd_ref(), change).await)?;
    }
    let (enforcement, silence, findings) = match answer {
        InquiryAnswer::GuardReport(GuardReport { mode, findings }) => match mode {
            Mode::Deny => (Enforcement::Deny, None, findings),
            Mode::Warn => (Enforcement::Warn, None, findings),
            Mode::Audit => (Enforcement::Off, Some(Silence::AuditMode), findings),
        },
        InquiryAnswer::Passed => match silence(survey, profile, registration).await? {
            Some(Silence::FailedOpen) => (Enforcement::Unreachable, Some(Silence::FailedOpen), Vec::new()),
            silence => (Enforcement::Off, silence, Vec::new()),
        },
        InquiryAnswer::CallFailed => (Enforcement::Unreachable, None, Vec::new()),
        InquiryAnswer::Refused => (Enforcement::Unknown, None, Vec::new()),
    };
    let mut guard_check = GuardCheck { enforcement, silence, findings };
    let code = match enforcement {
        Enforcement::Deny | Enforcement::Unknown => None,
        Enforcement::Unreachable => Some(Code::NotAnswering),
        Enforcement::Warn | Enforcement::Off => Some(Code::NotEnforcing),
    };
    let mut message = format!("the guard is {}", guard_check.describe());
    if enforcement == Enforcement::Unreachable
        && let Some(Summary { endpoint: Some(Endpoint::Service { namespace, name, .. }), .. }) =
            readable_summary(survey, profile).await?
        && let Some(cause) = outage::cause(survey.api, &namespace, &name).await?
    {
        message = format!("{message}. {cause}");
    }
    guard_check.findings.extend(code.map(|code| Finding::new(code, &message)));
    Ok(guard_check)
}

fn stand_in(profile: &Profile) -> Value {
    let (plural, group) = profile.resource();
    let annotations = json!({WRITERS: STATUS_INQUIRY, REPORT: "true", "api-approved.kubernetes.io": "unapproved, never stored"});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    json!({
        "apiVersion": Kind::CustomResourceDefinition.api_version(),
        "kind": Kind::CustomResourceDefinition,
        "metadata": {"name": profile.crd, "annotations": annotations},
        "spec": {"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": "Probe"}, "versions": [version]},
    })
}

/// What became of the dry run.
enum InquiryAnswer {
    /// The guard refused it, as it does in every mode, and sent its report along.
    GuardReport(GuardReport),
    /// The guard did not judge it.
    Passed,
    /// The API server could not call the guard.
    CallFailed,
    /// Something else refused it first, such as RBAC.
    Refused,
}

fn interpret(outcome: Result<(), ApiError>) -> Result<InquiryAnswer, ApiError> {
    let Err(error) = outcome else { return Ok(InquiryAnswer::Passed) };
    let Cause::Refused { code, message, causes, .. } = &error.cause else { return Err(error) };
    Ok(match (GuardReport::from_causes(causes), code) {
        (Some(report), _) => InquiryAnswer::GuardReport(report),
        (None, 500) if message.contains(WEBHOOK_SUFFIX) => InquiryAnswer::CallFailed,
        // AlreadyExists comes after admission.
        (None, 409) => InquiryAnswer::Passed,
        (None, _) => InquiryAnswer::Refused,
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
