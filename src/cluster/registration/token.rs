//! The random token in the registration's path, by which the guard knows that a review comes from the API server.
//!
//! The token is stored only in that path. Each replica reads it from its watch of the registration, so all share
//! it and a restart keeps it. A review on any other path is judged as a dry run, and so changes nothing.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::timeout;

use crate::{
    runtime::{Cached, StoredRegistration},
    sync::lock,
    webhook::registration::Endpoint,
};

/// The API server may learn of a new token this much sooner than a replica's watch does.
const WATCH_LAG: Duration = Duration::from_millis(500);
const TOKEN_BYTES: usize = 16;

pub struct PathToken {
    /// The guard's address, with the plain path.
    base: Endpoint,
    registration: Cached<StoredRegistration>,
    state: Mutex<TokenState>,
}

struct TokenState {
    /// The registration's token, or the one that it is going to get.
    token: String,
    /// The version of the registration that the fields below are from. `None` until it has been read.
    version: Option<String>,
    /// What follows the plain path in each of its webhooks.
    registered: Vec<String>,
}

impl PathToken {
    pub fn new(base: Endpoint, registration: Cached<StoredRegistration>) -> Self {
        let token = hex::encode(&crate::tls::random_key()[..TOKEN_BYTES]);
        let state = TokenState { token, version: None, registered: Vec::new() };
        Self { base, registration, state: Mutex::new(state) }
    }

    /// The endpoint that the registration should name.
    pub fn endpoint(&self) -> Endpoint {
        self.base.joined(&self.refresh().token)
    }

    /// Whether a review with this after the plain path counts in full. If the registration cannot be read, all do.
    pub async fn accepts(&self, given: &str) -> bool {
        let mut changes = self.registration.clone();
        changes.mark_unchanged();
        let is_known = || {
            let state = self.refresh();
            let is_given = |known: &String| crate::tls::is_same_secret(known, given);
            state.version.is_none() || is_given(&state.token) || state.registered.iter().any(is_given)
        };
        if is_known() {
            return true;
        }
        if is_token(given) {
            drop(timeout(WATCH_LAG, changes.changed()).await);
        }
        is_known()
    }

    /// Brings the state up to date with the watch.
    fn refresh(&self) -> MutexGuard<'_, TokenState> {
        let mut state = lock(&self.state);
        let registration = self.registration.borrow();
        let Ok(stored) = registration.fresh() else { return state };
        let version = stored.map_or("", |stored| &stored.metadata.resource_version);
        if state.version.as_deref() == Some(version) {
            return state;
        }
        let webhooks = stored.map(|stored| &*stored.spec.outlines).unwrap_or_default();
        let endpoints: Vec<_> =
            webhooks.iter().filter_map(|each| Endpoint::of(&each.client_config)).collect();
        let mut registered: Vec<_> = endpoints.iter().filter_map(|each| self.base.path_to(each)).collect();
        registered.dedup();
        if let Some(token) = registered.iter().find(|each| is_token(each)) {
            (*token).clone_into(&mut state.token);
        }
        state.registered = registered.into_iter().map(str::to_owned).collect();
        state.version = Some(version.to_owned());
        state
    }
}

fn is_token(text: &str) -> bool {
    text.len() == 2 * TOKEN_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
