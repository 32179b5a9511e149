//! Reads lists one object at a time, so that memory grows only with the objects that the caller keeps.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::{api::ListParams, client::Body, core::ListMeta};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{
    Api, ApiError, Cause, Collection,
    api::{LARGEST_OBJECT, too_large, within},
};

const PAGE_SIZE: u32 = 500;
/// The longest wait for a page to begin, and for each further piece of it.
const SILENCE: Duration = Duration::from_secs(15);
/// The API server's continue tokens expire after about this long, so a slower list would never end.
const LIST_DEADLINE: Duration = Duration::from_mins(5);

pub(super) struct Gathered<T> {
    pub kept: Vec<T>,
    pub version: String,
}

impl Api {
    /// Lists the collection, and returns what `select` makes of the objects that it keeps.
    pub async fn list<T: DeserializeOwned, U>(
        &self,
        collection: &Collection,
        select: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>, ApiError> {
        Ok(self.gather(collection, select).await?.kept)
    }

    pub(super) async fn gather<T: DeserializeOwned, U>(
        &self,
        collection: &Collection,
        select: impl Fn(T) -> Option<U>,
    ) -> Result<Gathered<U>, ApiError> {
        let mut kept = Vec::new();
        let mut bytes = 0;
        let mut each = |object, length| {
            if let Some(selected) = select(object) {
                kept.push(selected);
                bytes += self.limits.bytes_of_one.min(length);
            }
            self.limits.check(bytes)
        };
        let mut params = ListParams {
            field_selector: collection.field_selector.clone(),
            label_selector: collection.label_selector.clone(),
            limit: Some(PAGE_SIZE),
            ..ListParams::default()
        };
        let pages = async {
            loop {
                let requests = collection.requests();
                let call = if collection.is_metadata_only {
                    requests.list_metadata(&params)
                } else {
                    requests.list(&params)
                };
                let body = within(SILENCE, self.open(call)).await?;
                let metadata = Page { body, buffer: Vec::new(), consumed: 0 }.read(&mut each).await?;
                params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
                if params.continue_token.is_none() {
                    return Ok(metadata.resource_version.unwrap_or_default());
                }
            }
        };
        let version = within(LIST_DEADLINE, pages).await.map_err(|cause| cause.during("list", collection))?;
        Ok(Gathered { kept, version })
    }
}

/// One page of a list. It steps over the punctuation of `{"metadata": ..., "items": [...]}`, and gives each value
/// to serde.
struct Page {
    body: Body,
    buffer: Vec<u8>,
    consumed: usize,
}

impl Page {
    async fn read<T: DeserializeOwned>(
        mut self,
        each: &mut impl FnMut(T, usize) -> Result<(), Cause>,
    ) -> Result<ListMeta, Cause> {
        let not_a_list = || Cause::Malformed("not a list".to_owned());
        if !self.skip(b'{').await? {
            return Err(not_a_list());
        }
        let mut metadata = None;
        let mut is_list = false;
        while !self.skip(b'}').await? {
            let key: String = self.value().await?;
            self.skip(b':').await?;
            is_list |= key == "items";
            if key == "items" && self.skip(b'[').await? {
                while !self.skip(b']').await? {
                    let (object, length) = self.measured_value().await?;
                    each(object, length)?;
                    self.skip(b',').await?;
                }
            } else if key == "metadata" {
                metadata = Some(self.value().await?);
            } else if key == "kind" {
                // Kubernetes 1.30 leaves `items` out of an empty list of admission policies.
                is_list |= self.value::<String>().await?.ends_with("List");
            } else {
                self.value::<IgnoredAny>().await?;
            }
            self.skip(b',').await?;
        }
        // The connection can be used again only once the body has been read to its end.
        self.fill().await?;
        metadata.filter(|_| is_list).ok_or_else(not_a_list)
    }

    /// Steps over white space, and over `punctuation` if that comes next.
    async fn skip(&mut self, punctuation: u8) -> Result<bool, Cause> {
        loop {
            match self.buffer.get(self.consumed) {
                Some(byte) if byte.is_ascii_whitespace() => self.consumed += 1,
                Some(byte) => {
                    self.consumed += usize::from(*byte == punctuation);
                    return Ok(*byte == punctuation);
                }
                None => self.refill().await?,
            }
        }
    }

    async fn value<T: DeserializeOwned>(&mut self) -> Result<T, Cause> {
        Ok(self.measured_value().await?.0)
    }

    async fn measured_value<T: DeserializeOwned>(&mut self) -> Result<(T, usize), Cause> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.consumed..]).into_iter();
            let value = values.next();
            let length = values.byte_offset();
            match value {
                Some(Ok(value)) => {
                    self.consumed += length;
                    return Ok((value, length));
                }
                // A number that is cut off by the end of the buffer gives a syntax error, and not an end-of-file
                // error.
                Some(Err(error)) if !error.is_eof() && !self.ends_within_a_number() => {
                    return Err(error.into());
                }
                _ => self.refill().await?,
            }
        }
    }

    fn ends_within_a_number(&self) -> bool {
        self.buffer.last().is_some_and(|byte| b"-+.eE".contains(byte))
    }

    async fn refill(&mut self) -> Result<(), Cause> {
        let grew = self.fill().await?;
        if grew { Ok(()) } else { Err(Cause::Transport("the list broke off".to_owned())) }
    }

    /// Reads until the unparsed part has doubled. A large object is then scanned a few times, and not once for each
    /// piece.
    async fn fill(&mut self) -> Result<bool, Cause> {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        let unread = self.buffer.len();
        if unread >= LARGEST_OBJECT {
            return Err(too_large());
        }
        while self.buffer.len() <= LARGEST_OBJECT.min(2 * unread) {
            let Some(frame) = within(SILENCE, async { Ok(self.body.frame().await) }).await? else { break };
            self.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        Ok(self.buffer.len() > unread)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::stream;
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::object::Kind;

    async fn list(text: &str, piece: usize) -> Result<Vec<Value>, ApiError> {
        let pieces: Vec<_> = text.as_bytes().chunks(piece).map(<[u8]>::to_vec).collect();
        let server = tower::service_fn(move |_| {
            let body = axum::body::Body::from_stream(stream::iter(
                pieces.clone().into_iter().map(Ok::<_, Infallible>),
            ));
            async { Ok::<_, Infallible>(hyper::Response::new(body)) }
        });
        let api = Api::new(kube::Client::new(server, "default"), String::new());
        api.list(&Collection::of(Kind::Deployment, ""), Some).await
    }

    #[tokio::test]
    async fn a_list_reads_the_same_wherever_it_is_cut_and_never_as_shorter_than_it_is() {
        let items = json!([{"a": "]},\"\u{e9}\u{1}", "b": [-1.5e-1, null, true]}, {}, {"items": []}]);
        let text =
            format!("{:#}", json!({"kind": "List", "items": items, "metadata": {"resourceVersion": "1"}}));
        for piece in 1..text.len() {
            assert_eq!(json!(list(&text, piece).await.unwrap()), items);
            assert!(list(&text[..text.floor_char_boundary(piece)], 7).await.is_err());
        }
        for empty in [r#"{"metadata":{},"items":null}"#, r#"{"kind":"PolicyList","metadata":{}}"#] {
            assert_eq!(list(empty, 3).await.unwrap().len(), 0);
        }
        for other in ["<html>", r#"{"kind":"Status","metadata":{}}"#] {
            let error = list(other, 99).await.unwrap_err();
            assert_eq!(error.to_string(), "cannot list deployments: unexpected data: not a list");
        }
    }

    #[tokio::test]
    async fn an_endless_object_is_refused() {
        let text = format!(r#"{{"items":["{}"#, "x".repeat(2 * LARGEST_OBJECT));
        assert!(list(&text, 1 << 20).await.unwrap_err().to_string().contains("more than 10 MiB"));
    }
}
