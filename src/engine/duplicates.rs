//! The running audit: duplicates are reported even if no request ever mentions them.

use std::{sync::Arc, time::Duration};

use crate::{
    engine::{Events, ProfileCache},
    policy::finding,
};

/// It reads only the index, so it can afford to look often.
const INTERVAL: Duration = Duration::from_secs(1);
/// Events expire after an hour, so a lasting finding is repeated sooner than that.
const REPEAT_EVERY: u32 = 30 * 60;

pub async fn run(cache: Arc<ProfileCache>, events: Arc<Events>) {
    let profile = &cache.profile;
    let mut reported = Vec::new();
    for turn in (0..REPEAT_EVERY).cycle() {
        tokio::time::sleep(INTERVAL).await;
        if !cache.has_listed() {
            continue;
        }
        let findings = finding::duplicates(cache.snapshot().facts(profile));
        for new in findings.iter().filter(|each| turn == 0 || !reported.contains(*each)) {
            tracing::warn!(
                profile = profile.name,
                finding = new.code,
                detail = new.message,
                "duplicate running"
            );
            events.warn(&cache, new.code, &new.message);
        }
        if findings.is_empty() && !reported.is_empty() {
            tracing::info!(profile = profile.name, "no duplicate is left");
        }
        reported = findings;
    }
}
