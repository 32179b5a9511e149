//! One object, as its watch shows it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{
    client::{
        Api, ApiError, Collection,
        watch::{Event, Typed},
    },
    object::ObjectRef,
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

/// The mirror, and the task that keeps it.
pub fn mirror<T>(
    api: &Api,
    object: &ObjectRef,
) -> (watch::Receiver<Mirrored<T>>, impl Future<Output = std::convert::Infallible> + use<T>)
where
    T: k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned,
{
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
    let slim = |Typed::<T>(mut object)| {
        object.metadata_mut().managed_fields = None;
        object
    };
    let watch = api.watch(Collection::of(object.kind, &object.namespace).named(&object.name));
    (receiver, watch.run(slim, |_| true, report))
}
