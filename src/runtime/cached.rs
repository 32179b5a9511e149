//! Watches one object, for a reconciler that keeps it.

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::{ValidatingWebhook, WebhookClientConfig};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::watch;

use super::{Action, Content, Halt, Tasks};
use crate::k8s::{
    client::{
        Api, ApiError, Collection,
        watch::{Event, Versioned},
    },
    object::{Labels, ObjectRef},
};

pub type Cached<T> = watch::Receiver<Watched<T>>;

pub struct Watched<T> {
    has_listed: bool,
    object: Option<T>,
    interruption: Option<ApiError>,
}

impl<T> Watched<T> {
    /// The object, or `None` if it does not exist. It is an error if the watch cannot tell.
    pub fn fresh(&self) -> Result<Option<&T>, Halt> {
        match &self.interruption {
            Some(error) => Err(error.clone().into()),
            None if self.has_listed => Ok(self.object.as_ref()),
            None => Err(Halt::Unknown(Action::AwaitChange)),
        }
    }
}

/// The parts of a stored object that a reconciler compares with what it wants.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Stored<Spec: Default> {
    pub metadata: StoredMeta,
    #[serde(alias = "webhooks")]
    pub spec: Spec,
}

/// A ValidatingWebhookConfiguration.
pub type StoredRegistration = Stored<Webhooks>;

/// A registration's webhooks, without their rules and conditions. Those take most of the memory, which a fleet would
/// spend for each tenant, and are only ever compared.
#[derive(Clone, Deserialize)]
#[serde(from = "Option<Vec<ValidatingWebhook>>")]
pub struct Webhooks {
    pub outlines: Arc<[Outline]>,
    /// The hash of the whole webhooks.
    pub content: Content,
}

pub struct Outline {
    pub name: String,
    /// Shared with the webhook before, if it is the same.
    pub client_config: Arc<WebhookClientConfig>,
    pub failure_policy: Option<String>,
}

impl Webhooks {
    pub fn content_of(webhooks: &[ValidatingWebhook]) -> Content {
        Content::of(serde_json::to_vec(webhooks).unwrap_or_default())
    }
}

impl From<Option<Vec<ValidatingWebhook>>> for Webhooks {
    fn from(webhooks: Option<Vec<ValidatingWebhook>>) -> Self {
        let webhooks = webhooks.unwrap_or_default();
        let content = Self::content_of(&webhooks);
        let mut shared = Arc::<WebhookClientConfig>::default();
        let outline = |ValidatingWebhook { name, client_config, failure_policy, .. }| {
            if *shared != client_config {
                shared = Arc::new(client_config);
            }
            Outline { name, client_config: Arc::clone(&shared), failure_policy }
        };
        Self { outlines: webhooks.into_iter().map(outline).collect(), content }
    }
}

impl Default for Webhooks {
    fn default() -> Self {
        None.into()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredMeta {
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Value,
}

impl<Spec: DeserializeOwned + Default> Versioned for Stored<Spec> {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

pub fn cache<T: Versioned + Send + Sync + 'static>(
    api: &Api,
    object: &ObjectRef,
    tasks: &mut Tasks,
) -> Cached<T> {
    let (sender, receiver) = watch::channel(Watched { has_listed: false, object: None, interruption: None });
    let report = move |event: Event<T>| {
        sender.send_if_modified(|known| {
            let was_interrupted = known.interruption.take().is_some();
            match event {
                Event::Listed(mut all) => (known.has_listed, known.object) = (true, all.pop()),
                Event::Written(object) => known.object = Some(object),
                Event::Deleted(_) => known.object = None,
                Event::Interrupted(error) => known.interruption = Some(error),
                Event::Alive => return was_interrupted,
            }
            true
        });
    };
    let watch = api.watch(Collection::of(object.kind, &object.namespace).named(&object.name));
    tasks.spawn("object watch", watch.run(|object| object, |_| true, report));
    receiver
}
