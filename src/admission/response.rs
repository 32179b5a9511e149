//! Writing the answer to an AdmissionReview.

use serde::Serialize;

use super::review::API_VERSION;
use crate::{
    finding::Finding,
    policy::{Answer, Mode, Verdict},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    audit_annotations: AuditAnnotations<'a>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

#[derive(Serialize)]
struct AuditAnnotations<'a> {
    verdict: &'static str,
    mode: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
}

pub fn encode(
    uid: &str,
    profile: Option<&str>,
    verdict: &Verdict,
    findings: &[Finding],
    mode: Mode,
) -> serde_json::Result<Vec<u8>> {
    let Answer { refusal, mut warnings } = mode.apply(verdict);
    warnings.extend(findings.iter().map(Finding::to_string));
    let reason = verdict.denial().map(|denial| denial.reason.code());
    let response = Response {
        uid,
        allowed: refusal.is_none(),
        status: refusal.map(|message| Status { code: 403, reason: "Forbidden", message }),
        warnings,
        audit_annotations: AuditAnnotations { verdict: verdict.name(), mode: mode.name(), profile, reason },
    };
    serde_json::to_vec(&Envelope { api_version: API_VERSION, kind: "AdmissionReview", response })
}
