//! One object, as its watch shows it.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    client::{
        Api, ApiError, Collection,
        watch::{Event, Versioned},
    },
    object::{Labels, ObjectRef},
};

#[derive(Clone)]
pub struct Mirrored<T> {
    has_listed: bool,
    object: Option<T>,
    interruption: Option<ApiError>,
}

pub enum Sight<T> {
    NotYet,
    Lost(ApiError),
    Absent,
    Present(T),
}

impl<T: Clone> Mirrored<T> {
    pub fn sight(&self) -> Sight<T> {
        match (&self.interruption, &self.object) {
            (Some(error), _) => Sight::Lost(error.clone()),
            _ if !self.has_listed => Sight::NotYet,
            (_, Some(object)) => Sight::Present(object.clone()),
            (_, None) => Sight::Absent,
        }
    }
}

/// What the keepers look at in the objects that they keep.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Kept<Body> {
    pub metadata: KeptMeta,
    #[serde(alias = "webhooks")]
    pub spec: Body,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KeptMeta {
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Value,
}

impl<Body: DeserializeOwned + Default> Versioned for Kept<Body> {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

/// The mirror, and the task that keeps it.
pub fn mirror<T: Versioned>(
    api: &Api,
    object: &ObjectRef,
) -> (watch::Receiver<Mirrored<T>>, impl Future<Output = std::convert::Infallible> + use<T>) {
    let (sender, receiver) = watch::channel(Mirrored { has_listed: false, object: None, interruption: None });
    let report = move |event: Event<T>| {
        sender.send_if_modified(|mirrored| {
            let was_interrupted = mirrored.interruption.take().is_some();
            match event {
                Event::Listed(mut all) => (mirrored.has_listed, mirrored.object) = (true, all.pop()),
                Event::Written(object) => mirrored.object = Some(object),
                Event::Deleted(_) => mirrored.object = None,
                Event::Interrupted(error) => mirrored.interruption = Some(error),
                Event::Alive => return was_interrupted,
            }
            true
        });
    };
    let watch = api.watch(Collection::of(object.kind, &object.namespace).named(&object.name));
    (receiver, watch.run(|object| object, |_| true, report))
}
