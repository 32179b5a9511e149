//! Writing the answer to an AdmissionReview.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    report::Report,
    review::{API_VERSION, Review},
};
use crate::{
    config::Mode,
    rules::{Answer, Request, Verdict, finding::Finding},
};

const USUAL_BYTES: usize = 1000;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Value>,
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
    review: &Review,
    profile: Option<&str>,
    verdict: &Verdict,
    findings: &[Finding],
    mode: Mode,
) -> serde_json::Result<Vec<u8>> {
    let Answer { mut refusal, warnings } = mode.apply(verdict);
    let mut details = None;
    if review.dry_run
        && review.request.as_ref().is_some_and(Request::asks_for_a_report)
        && verdict.denial().is_some()
    {
        refusal = Mode::Deny.apply(verdict).refusal;
        details = Some(json!({"causes": Report { mode, findings: findings.to_vec() }.causes()}));
    }
    let reason = verdict.denial().map(|denial| denial.reason.code());
    let response = Response {
        uid: &review.uid,
        allowed: refusal.is_none(),
        status: refusal.map(|message| Status { code: 403, reason: "Forbidden", message, details }),
        warnings,
        audit_annotations: AuditAnnotations { verdict: verdict.name(), mode: mode.name(), profile, reason },
    };
    let mut body = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(
        &mut body,
        &Envelope { api_version: API_VERSION, kind: "AdmissionReview", response },
    )?;
    Ok(body)
}
