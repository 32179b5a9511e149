//! Stores on the CRD what the guard remembers about a declared owner.
//!
//! The watch of the CRD brings the stored memory into the cache, which merges it with its own. This writes the
//! result back if it differs. The leader does that, except for a new rule: only the replica that admitted it knows
//! who created it.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;

use super::{Cluster, ProfileCache};
use crate::{
    config::record::{FIELD_MANAGER, MEMORY},
    rules::inventory::memory::Memory,
    runtime::{Action, Content, Context, Duty, Outcome, Overwrite, Reconciler, Runner, Tasks},
};

struct MemoryReconciler {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    /// The UID of the CRD at the last run.
    crd_uid: String,
    /// The UIDs of the rules that the annotation had at the last run.
    stored_rules: BTreeSet<String>,
    /// What was wrong with the annotation at the last run.
    problem: Option<String>,
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    if !cache.profile.is_declared() {
        return;
    }
    let runner = Runner::reporting(cluster.conditions.of(Duty::Memory, &cache.profile.name))
        .on(cluster.changes())
        .on(cluster.registration.subscribe())
        .led_by(&cluster.host.election);
    let reconciler = MemoryReconciler {
        cluster: Arc::clone(cluster),
        cache: Arc::clone(cache),
        crd_uid: String::new(),
        stored_rules: BTreeSet::new(),
        problem: None,
    };
    tasks.spawn("memory", runner.run(reconciler));
}

impl Reconciler for MemoryReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let Self { cluster, cache, .. } = self;
        cluster.require_synced()?;
        cluster.require_registration()?;
        let record = cache.record();
        let (memory, crd) = {
            let index = cache.index();
            (index.memory().clone(), index.crd().cloned())
        };
        let Some(crd) = crd.filter(|crd| !crd.is_terminating()) else { return Ok(Action::AwaitChange) };

        let stored = Memory::of(&cache.profile, Some(&crd));
        let problem = stored.as_ref().err().cloned();
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.problem) {
            tracing::warn!(profile = cache.profile.name, detail = problem, "ignored the stored memory");
            cluster.events.warn(cache, "InvalidMemory", &format!("{problem}, so the guard replaces it"));
        }
        self.problem = problem;

        let stored_rules: BTreeSet<_> = stored.unwrap_or_default().rules.into_keys().collect();
        let has_gained_a_rule = !stored_rules.is_subset(&self.stored_rules);
        let has_a_new_rule =
            memory.rules.keys().any(|uid| !stored_rules.contains(uid) && cache.index().has_rule(uid));
        self.stored_rules = stored_rules;

        let found = Content::of(crd.annotation(MEMORY));
        let is_stored = memory.is_stored_on(&record, &crd);
        // Nobody has undone a write if another replica has added a rule, or if the CRD has just been installed.
        if is_stored || has_gained_a_rule || crd.uid != self.crd_uid {
            context.contest.mark_in_sync(found);
            self.crd_uid.clone_from(&crd.uid);
        }
        if is_stored {
            return Ok(Action::AwaitChange);
        }

        let wanted = memory.annotation(&record, &crd);
        let object = cache.profile.crd_ref();
        let api = cluster.api.with_field_manager(FIELD_MANAGER);
        let change = json!({"metadata": {"annotations": {MEMORY: wanted}}});
        let write = api.swap(&object, &crd.resource_version, change);
        let overwrite = Overwrite {
            wanted: Some(Content::of(wanted.as_deref())),
            takes_the_leader: !has_a_new_rule,
            ..Overwrite::of(&api, &object, found)
        };
        context.overwrite(overwrite, write).await?;
        Ok(Action::AwaitChange)
    }
}
