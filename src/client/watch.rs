//! List, then watch, for as long as the process lives.
//!
//! kube's watcher hides bookmarks and reconnections, which are the only signs that a quiet watch is
//! alive, and it needs a full `ObjectMeta` for every object.

use std::time::Duration;

use futures_util::{AsyncBufReadExt, TryStreamExt};
use kube::{
    api::WatchParams,
    core::{Request, Status},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Api, ApiError};
use crate::object::Object;

/// The API server ends each watch after this long, which is its sign of life.
const WATCH_SECONDS: u32 = 25;
/// So a watch that lasts longer is dead.
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Installations wait for the watches, so the guard must notice soon that the API server is back.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub enum Event<T> {
    /// Everything there is. Whatever was known before no longer counts.
    Listed(Vec<T>),
    Written(T),
    Deleted(T),
    Alive,
    /// Changes are being missed until the next `Listed`.
    Lost,
}

pub struct Watch {
    pub api: Api,
    pub collection: Request,
    /// Only the objects of this name.
    pub name: Option<String>,
}

impl Watch {
    /// `keep` thins out lists page by page, so that memory does not grow with unrelated objects.
    pub async fn run<Spec: DeserializeOwned, T>(
        self,
        convert: impl Fn(Object<Spec>) -> T,
        keep: impl Fn(&T) -> bool,
        mut report: impl FnMut(Event<T>),
    ) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.list_and_watch(&convert, &keep, &mut report).await;
            report(Event::Lost);
            tracing::warn!(
                resource = self.collection.url_path,
                cause = error.to_string(),
                "watch failed; listing again"
            );
            pause =
                if began.elapsed() > WATCH_DEADLINE { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            sleep(pause).await;
        }
    }

    async fn list_and_watch<Spec: DeserializeOwned, T>(
        &self,
        convert: &impl Fn(Object<Spec>) -> T,
        keep: &impl Fn(&T) -> bool,
        report: &mut impl FnMut(Event<T>),
    ) -> Result<std::convert::Infallible, ApiError> {
        let select = |object| Some(convert(object)).filter(keep);
        let (listed, mut version) = self.api.list(&self.collection, self.selector(), select).await?;
        report(Event::Listed(listed));
        loop {
            let began = Instant::now();
            let watch = self.watch_once(&mut version, convert, report);
            timeout(WATCH_DEADLINE, watch).await.map_err(|_| ApiError::Timeout(WATCH_DEADLINE))??;
            // A proxy that ends every watch at once must not set off a storm of them.
            sleep_until(began + 4 * SHORTEST_PAUSE).await;
        }
    }

    fn selector(&self) -> Option<String> {
        self.name.as_ref().map(|name| format!("metadata.name={name}"))
    }

    async fn watch_once<Spec: DeserializeOwned, T>(
        &self,
        version: &mut String,
        convert: &impl Fn(Object<Spec>) -> T,
        report: &mut impl FnMut(Event<T>),
    ) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        let params =
            WatchParams { field_selector: self.selector(), ..WatchParams::default().timeout(WATCH_SECONDS) };
        let mut lines =
            std::pin::pin!(self.api.stream(self.collection.watch(&params, version)?).await?.lines());
        report(Event::Alive);
        while let Some(line) =
            lines.try_next().await.map_err(|error| ApiError::Transport(error.to_string()))?
        {
            let Line { r#type, object } = serde_json::from_str(&line)?;
            if r#type == "ERROR" {
                return Err(serde_json::from_str::<Status>(object.get())?.into());
            }
            let object: Object<Spec> = serde_json::from_str(object.get())?;
            version.clone_from(&object.metadata.resource_version);
            report(match r#type {
                "ADDED" | "MODIFIED" => Event::Written(convert(object)),
                "DELETED" => Event::Deleted(convert(object)),
                _ => Event::Alive,
            });
        }
        Ok(())
    }
}
