//! Turns a verdict into the AdmissionReview that the API server gets back.

use kube::core::{Status, admission::AdmissionResponse};

use super::{report::GuardReport, review::Review};
use crate::{
    config::Mode,
    rules::{Answer, Request, Verdict, finding::Finding},
};

/// Most answers fit in this without growing.
const USUAL_BYTES: usize = 1000;

/// `findings` are sent only if the review asks for the guard's report.
pub fn encode(
    review: &Review,
    profile: Option<&str>,
    verdict: &Verdict,
    findings: &[Finding],
    mode: Mode,
) -> serde_json::Result<Vec<u8>> {
    // The API server passes on the details of a refusal only. So a request for the report is refused in every mode.
    let wants_report = review.dry_run && review.request.as_ref().is_some_and(Request::asks_for_a_report);
    let Answer { refusal, warnings } = if wants_report { Mode::Deny } else { mode }.apply(verdict);
    let details = wants_report.then(|| GuardReport { mode, findings: findings.to_vec() }.details());

    // kube's other constructor takes its own request type, which would parse both objects whole.
    let mut response = AdmissionResponse::invalid("");
    response.uid.clone_from(&review.uid);
    response.allowed = refusal.is_none();
    response.result = refusal
        .map(|message| Status { message, details, ..Status::failure("", "Forbidden").with_code(403) })
        .unwrap_or_default();
    response.warnings = Some(warnings).filter(|all| !all.is_empty());

    let reason = verdict.denial().map(|denial| denial.reason.code());
    let audited = [
        ("verdict", Some(verdict.name())),
        ("mode", Some(mode.name())),
        ("profile", profile),
        ("reason", reason),
    ];
    let audited = audited.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())));
    response.audit_annotations = audited.collect();

    let mut body = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut body, &response.into_review())?;
    Ok(body)
}
