//! What the guard tells its operators about each request. Never a whole object.

use axum::http::StatusCode;

use super::{
    Guard,
    judge::{Judgement, Undecided},
};
use crate::{admission::review::Review, policy::Verdict, text::clipped};

pub fn verdict(guard: &Guard, review: &Review, Judgement { profile, verdict }: &Judgement<'_>) {
    let request = review.request.as_ref();
    let detail = match verdict {
        Verdict::Allow { warnings } => warnings.first(),
        Verdict::Deny(denial) => Some(&denial.explanation),
    };
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                verdict = verdict.name(),
                reason = verdict.denial().map(|denial| denial.reason.code()),
                mode = guard.mode.name(),
                profile = profile.map(|profile| profile.name.as_str()),
                operation = &*clipped(&review.operation),
                kind = request.map(|request| request.object.kind.name()),
                namespace = request.map(|request| clipped(&request.object.namespace)).as_deref(),
                name = request.map(|request| clipped(&request.object.name)).as_deref(),
                user = request.map(|request| clipped(&request.user.name)).as_deref(),
                dry_run = review.dry_run,
                uid = &*clipped(&review.uid),
                detail = detail.map(String::as_str),
                "reviewed"
            )
        };
    }
    match verdict {
        Verdict::Deny(_) => log!(warn),
        Verdict::Allow { .. } => log!(info),
    }
}

pub fn undecided(_guard: &Guard, review: &Review, cause: &Undecided) {
    let object = review.request.as_ref().map(|request| request.object.to_string());
    tracing::error!(
        object = object.as_deref().map(clipped).as_deref(),
        uid = &*clipped(&review.uid),
        cause = cause.to_string(),
        "cannot decide"
    );
}

pub fn bad_request(_guard: &Guard, status: StatusCode, cause: &str) {
    tracing::warn!(status = status.as_u16(), cause, "rejected a request");
}
