//! Finds a Helm release of the owner's that is stuck, so that Helm will not upgrade it.

use jiff::{SignedDuration, Timestamp};

use super::{Code, Finding, Survey};
use crate::k8s::{
    client::{ApiError, Collection},
    object::{Meta, Object, Release},
};

/// Twice Helm's usual timeout. A revision that has been pending for less may still be under way.
const LONGEST_PENDING: SignedDuration = SignedDuration::from_mins(10);

pub async fn find(survey: &mut Survey<'_>, release: &Release) -> Result<Option<Finding>, ApiError> {
    let secrets = Collection::revisions_of(release).metadata_only();
    let listed = survey.api.list(&secrets, |secret: Object| Some(secret.metadata)).await;
    let revisions = survey.permitted(format!("the Helm release {}", release.name), listed)?;
    Ok(wedged(release, &revisions.unwrap_or_default(), Timestamp::now()))
}

fn wedged(Release { name, namespace }: &Release, revisions: &[Meta], now: Timestamp) -> Option<Finding> {
    let number = |revision: &Meta, key| revision.label(key)?.parse::<i64>().ok();
    let latest = revisions.iter().max_by_key(|each| number(each, "version"))?;
    let began = number(latest, "modifiedAt").or_else(|| number(latest, "createdAt"));
    let is_overdue =
        began.is_some_and(|second| now.as_second().saturating_sub(second) > LONGEST_PENDING.as_secs());
    let status = latest
        .label("status")
        .filter(|it| *it == "uninstalling" || (it.starts_with("pending-") && is_overdue))?;
    let deployed = revisions.iter().filter(|each| each.label("status") == Some("deployed"));
    let revision =
        deployed.filter_map(|each| number(each, "version")).max().or_else(|| number(latest, "version"))?;
    let message = format!(
        "the owner's Helm release {namespace}/{name} is {status}, so its next upgrade will fail. Unless you are \
         removing it, run `helm rollback {name} {revision} -n {namespace}`."
    );
    Some(Finding::new(Code::WedgedRelease, &message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::meta;

    #[test]
    fn a_pending_revision_counts_only_once_it_is_overdue() {
        let revision = |version, status| {
            meta(
                &json!({"metadata": {"labels": {"version": version, "status": status, "createdAt": "1000"}}}),
            )
        };
        let release = Release { name: "nrc".to_owned(), namespace: "a".to_owned() };
        let revisions = [revision("10", "pending-upgrade"), revision("9", "deployed")];
        let at = |second| wedged(&release, &revisions, Timestamp::from_second(second).unwrap());
        assert_eq!(at(1300), None);
        assert!(at(1700).unwrap().message.contains("`helm rollback nrc 9 -n a`"));
    }
}
