//! Formats a log line as JSON.
//!
//! tracing-subscriber's own formatter gives the same line. But it passes each quote and comma through `fmt::Write`,
//! which costs more than judging the review.

use std::{fmt, str};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tracing::{Event, Subscriber};
use tracing_serde::fields::{AsMap, SerializeFieldMap};
use tracing_subscriber::{
    fmt::{
        FmtContext, FormatEvent, FormattedFields,
        format::{JsonFields, Writer},
    },
    registry::{LookupSpan, SpanRef},
};

/// Most lines fit in this without growing.
const USUAL_BYTES: usize = 1000;

pub struct JsonLine;

#[derive(Serialize)]
struct Line<'a> {
    timestamp: fmt::Arguments<'a>,
    level: &'static str,
    #[serde(flatten)]
    fields: SerializeFieldMap<'a, Event<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    span: Option<Value>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for JsonLine {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let now = Timestamp::now();
        let line = Line {
            timestamp: format_args!("{now:.6}"),
            level: event.metadata().level().as_str(),
            fields: event.field_map(),
            span: context.parent_span().as_ref().and_then(fields_and_name),
        };
        let mut json = Vec::with_capacity(USUAL_BYTES);
        serde_json::to_writer(&mut json, &line).map_err(|_| fmt::Error)?;
        json.push(b'\n');
        writer.write_str(str::from_utf8(&json).map_err(|_| fmt::Error)?)
    }
}

fn fields_and_name<S: for<'a> LookupSpan<'a>>(span: &SpanRef<'_, S>) -> Option<Value> {
    let mut fields: Value =
        serde_json::from_str(span.extensions().get::<FormattedFields<JsonFields>>()?).ok()?;
    fields.as_object_mut()?.insert("name".to_owned(), span.name().into());
    Some(fields)
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use tempfile::NamedTempFile;

    use super::*;

    /// Logs in and outside a span, and returns the lines with every digit as `0`, since their times differ.
    fn logged(
        format: impl FormatEvent<tracing_subscriber::Registry, JsonFields> + Send + Sync + 'static,
    ) -> String {
        let file = NamedTempFile::new().unwrap();
        let log = tracing_subscriber::fmt()
            .json()
            .event_format(format)
            .with_writer(Arc::new(file.reopen().unwrap()));
        tracing::subscriber::with_default(log.finish(), || {
            tracing::warn!(user = "line\nbreak \"é\"", dry_run = true, reason = None::<&str>, "reviewed");
            let _tenant = tracing::error_span!("fleet", tenant = "blue").entered();
            tracing::info!(delay = ?[5], status = 400, "shutting down");
        });
        fs::read_to_string(&file).unwrap().replace(|each: char| each.is_ascii_digit(), "0")
    }

    #[test]
    fn a_line_is_the_same_as_tracing_subscribers() {
        let theirs = tracing_subscriber::fmt::format().json().flatten_event(true).with_span_list(false);
        let ours = logged(JsonLine);
        assert_eq!(ours, logged(theirs.with_target(false)));
        assert!(ours.ends_with("\"span\":{\"tenant\":\"blue\",\"name\":\"fleet\"}}\n"), "{ours}");
    }
}
