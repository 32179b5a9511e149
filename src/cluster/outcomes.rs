//! Logs and counts each review, and writes an Event for a denial. It never logs a whole object.

use super::{Cluster, Judgement, Undecided};
use crate::{
    config::Mode,
    k8s::object::Kind,
    rules::Verdict,
    telemetry::counters::VerdictLabels,
    text::{clipped, printable},
    webhook::review::Review,
};

pub(in crate::cluster) fn verdict(cluster: &Cluster, review: &Review, judgement: &Judgement<'_>) {
    let mode = cluster.settings.mode;
    let denial = judgement.verdict.denial();
    log(mode, review, judgement);
    let labels = VerdictLabels {
        profile: judgement.profile_name().unwrap_or_default().to_owned(),
        kind: review.request.as_ref().map_or("", |request| request.object.kind.name()),
        verdict: judgement.verdict.name(),
        reason: denial.map_or("", |denial| denial.reason.code()),
        mode: mode.name(),
    };
    cluster.host.counters.verdicts.get_or_create(&labels).inc();
    if let (Some(denial), Some(cache), Some(request)) = (denial, judgement.cache, &review.request)
        && !review.dry_run
    {
        let outcome = if mode == Mode::Deny { "Refused" } else { "Would have refused" };
        let action = format!("{} of {} by {}", review.operation, request.object_name(), request.user.name);
        cluster.events.warn(
            cache,
            denial.reason.code(),
            &format!("{outcome} {}", printable(&clipped(&action))),
        );
    }
}

fn log(mode: Mode, review: &Review, judgement: &Judgement<'_>) {
    let verdict = &judgement.verdict;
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
                mode = mode.name(),
                profile = judgement.profile_name(),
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
        // These are logged at `debug`, or a healthy leader would cause a line every two seconds.
        Verdict::Allow { .. }
            if request.is_some_and(|request| {
                [Kind::Lease, Kind::CustomResource, Kind::Node].contains(&request.object.kind)
            }) =>
        {
            log!(debug);
        }
        Verdict::Allow { .. } => log!(info),
    }
}

pub(in crate::cluster) fn undecided(cluster: &Cluster, review: &Review, cause: &Undecided) {
    cluster.host.counters.undecided.inc();
    let object = review.request.as_ref().map(|request| request.object.to_string());
    tracing::error!(
        object = object.as_deref().map(clipped).as_deref(),
        uid = &*clipped(&review.uid),
        cause = cause.to_string(),
        "cannot decide"
    );
}
