//! Reads YAML or JSON into values as kubectl does, and writes them back as YAML.
//!
//! serde-saphyr parses, and writes with safe quoting. But its own values differ from kubectl's: it lets a key win over
//! a later merge, and reads some scalars in another way. `stamp` would then change what a file means, so the values
//! are built here, from the parser's events.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::scalar;

const DEEPEST: usize = 100;
/// A node is a key or a value. A list or mapping counts twice, as it takes more memory.
const MOST_NODES: usize = 2_000_000;
const MOST_TEXT_MIB: usize = 64;

/// What all files of a run may still hold, with their aliases written out.
pub struct Allowance {
    nodes: usize,
    text_bytes: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { nodes: MOST_NODES, text_bytes: MOST_TEXT_MIB << 20 }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SyntaxError {
    pub line: usize,
    cause: String,
}

/// Each document, with the line that it starts on.
pub fn read(text: &str, allowance: &mut Allowance) -> Result<Vec<(usize, Value)>, SyntaxError> {
    if let Some(documents) = read_json(text, allowance) {
        return Ok(documents);
    }
    let mut builder =
        ValueBuilder { parser: Parser::new_from_str(text), line: 1, anchors: HashMap::new(), allowance };
    let mut documents = Vec::new();
    loop {
        match builder.next_event()? {
            Event::StreamEnd => return Ok(documents),
            event if event.is_node() => documents.push((builder.line, builder.value(event, 0)?)),
            _ => builder.anchors.clear(),
        }
    }
}

pub fn write(value: &Value) -> Result<String, serde_saphyr::ser::Error> {
    let options = serde_saphyr::ser_options! { compact_list_indent: true, folded_wrap_chars: usize::MAX, min_fold_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options)
}

/// JSON may be a stream of objects, as jq writes it, and that is not YAML. `None` leaves the text, and the wording of
/// any error, to the YAML parser.
fn read_json(text: &str, allowance: &mut Allowance) -> Option<Vec<(usize, Value)>> {
    let nodes = text.trim_start().starts_with('{').then(|| count_json_nodes(text)).flatten()?;
    let nodes_left = allowance.nodes.checked_sub(nodes)?;
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let mut documents = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(node) = stream.next() else { break };
        documents.push((line, node.ok()?));
    }
    allowance.nodes = nodes_left;
    Some(documents)
}

/// Counts the punctuation outside strings, which is about one mark for each node. `None` if it nests too deep.
fn count_json_nodes(text: &str) -> Option<usize> {
    let mut nodes = 0;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            _ if is_in_string => {}
            b'[' | b'{' if depth == DEEPEST => return None,
            b'[' | b'{' => {
                nodes += 2;
                depth += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' | b':' => nodes += 1,
            _ => {}
        }
    }
    Some(nodes)
}

struct ValueBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Of the last event.
    line: usize,
    anchors: HashMap<usize, Value>,
    allowance: &'a mut Allowance,
}

impl<'a> ValueBuilder<'a> {
    fn error(&self, cause: impl Into<String>) -> SyntaxError {
        SyntaxError { line: self.line, cause: cause.into() }
    }

    fn next_event(&mut self) -> Result<Event<'a>, SyntaxError> {
        for parsed in self.parser.by_ref() {
            let (event, span) =
                parsed.map_err(|error| SyntaxError { line: error.marker().line(), cause: error.info() })?;
            if !matches!(event, Event::Comment(..)) {
                self.line = span.start.line();
                return Ok(event);
            }
        }
        Ok(Event::StreamEnd)
    }

    /// Builds the value that starts with this event.
    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value, SyntaxError> {
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                self.charge(1, text.len(), depth)?;
                match tag {
                    Some(tag) => scalar::tagged(tag.suffix(), &text),
                    None if style == ScalarStyle::Plain => scalar::unquoted(&text),
                    None => text.into(),
                }
            }
            Event::SequenceStart(..) => self.sequence(depth)?.into(),
            Event::MappingStart(..) => self.mapping(depth)?.into(),
            // A copy, so that stamping an object's labels leaves a selector that aliases them alone.
            Event::Alias(id) => {
                let copy = self
                    .anchors
                    .get(&id)
                    .cloned()
                    .ok_or_else(|| self.error("this alias has no finished anchor"))?;
                self.charge_copy(&copy, depth)?;
                copy
            }
            _ => return Err(self.error("the document ends too early")),
        };
        if let Some(id) = anchor {
            self.charge_copy(&value, depth)?;
            self.anchors.insert(id, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Value>, SyntaxError> {
        self.charge(2, 0, depth)?;
        let mut items = Vec::new();
        loop {
            match self.next_event()? {
                Event::SequenceEnd => return Ok(items),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>, SyntaxError> {
        self.charge(2, 0, depth)?;
        let mut entries = Map::new();
        loop {
            let event = self.next_event()?;
            let is_merge = match &event {
                Event::MappingEnd => return Ok(entries),
                Event::Scalar(text, style, _, tag) => {
                    text == "<<" && (*style == ScalarStyle::Plain || tag.is_some())
                }
                _ => false,
            };
            let key =
                scalar::key(self.value(event, depth + 1)?).ok_or_else(|| self.error("a key must be text"))?;
            // kubectl lets the last of two equal keys win, which here would silently drop a whole object.
            if depth == 0 && key == "kind" && entries.contains_key("kind") {
                return Err(self.error("`kind` is given twice; is a `---` missing between two objects?"));
            }
            let value = self.next_event().and_then(|event| self.value(event, depth + 1))?;
            if is_merge {
                merge(&mut entries, value).map_err(|cause| self.error(cause))?;
            } else {
                entries.insert(key, value);
            }
        }
    }

    fn charge_copy(&mut self, copy: &Value, depth: usize) -> Result<(), SyntaxError> {
        match copy {
            Value::Array(items) => {
                self.charge(2, 0, depth)?;
                items.iter().try_for_each(|item| self.charge_copy(item, depth + 1))
            }
            Value::Object(entries) => {
                self.charge(2 + entries.len(), entries.keys().map(String::len).sum(), depth)?;
                entries.values().try_for_each(|value| self.charge_copy(value, depth + 1))
            }
            scalar => self.charge(1, scalar.as_str().map_or(0, str::len), depth),
        }
    }

    fn charge(&mut self, nodes: usize, text_bytes: usize, depth: usize) -> Result<(), SyntaxError> {
        if depth > DEEPEST {
            return Err(self.error(format!("nested deeper than the limit of {DEEPEST} levels")));
        }
        let left =
            self.allowance.nodes.checked_sub(nodes).zip(self.allowance.text_bytes.checked_sub(text_bytes));
        let (nodes, text_bytes) = left.ok_or_else(|| {
            self.error(format!(
                "the content and its aliases expand beyond the limit of {MOST_NODES} nodes or {MOST_TEXT_MIB} MiB for all files"
            ))
        })?;
        *self.allowance = Allowance { nodes, text_bytes };
        Ok(())
    }
}

/// In kubectl, unlike in YAML's specification, a merge also overrides the keys that were written before it.
fn merge(entries: &mut Map<String, Value>, source: Value) -> Result<(), &'static str> {
    match source {
        Value::Object(source) => entries.extend(source),
        Value::Array(sources) => sources.into_iter().rev().try_for_each(|each| merge(entries, each))?,
        _ => return Err("`<<` takes a mapping or a list of mappings"),
    }
    Ok(())
}
