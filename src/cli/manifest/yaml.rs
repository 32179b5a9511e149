//! From YAML or JSON text to trees, with aliases and merge keys expanded as kubectl expands them.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::node::{Mapping, Node, Scalar};

const DEEPEST: usize = 100;
/// For all copies of anchored nodes in all files of a run, counting each node as its text and `NODE_BYTES`.
const COPIED_MIB: usize = 32;
const NODE_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SyntaxError {
    pub line: usize,
    cause: String,
}

/// Each document with the line that it starts on. `copied` is how much of the budget is spent.
pub fn documents(text: &str, copied: &mut usize) -> Result<Vec<(usize, Node)>, SyntaxError> {
    // Not left to the YAML parser: JSON may come as a stream of objects, as jq writes it.
    if text.trim_start().starts_with('{')
        && let Some(documents) = json_documents(text)
    {
        return Ok(documents);
    }
    let mut reader = Reader { parser: Parser::new_from_str(text), line: 1, anchors: HashMap::new(), copied };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            event if event.is_node() => documents.push((reader.line, reader.node(event, 0)?)),
            _ => reader.anchors.clear(),
        }
    }
}

fn json_documents(text: &str) -> Option<Vec<(usize, Node)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Value>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(value) = stream.next() else { return Some(documents) };
        let node = Node::from(value.ok()?);
        documents.push((line, Some(node).filter(|node| measure(node).1 <= DEEPEST)?));
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Node>,
    copied: &'a mut usize,
}

impl<'a> Reader<'a> {
    fn error(&self, cause: impl Into<String>) -> SyntaxError {
        SyntaxError { line: self.line, cause: cause.into() }
    }

    fn next(&mut self) -> Result<Event<'a>, SyntaxError> {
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

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Node, SyntaxError> {
        self.check_depth(depth)?;
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar(text, style, _, tag) => Node::Scalar(match tag {
                Some(tag) => {
                    Scalar::Tagged { tag: format!("{}{}", tag.handle(), tag.suffix()), text: text.into() }
                }
                None if style == ScalarStyle::Plain => Scalar::Plain(text.into()),
                None => Scalar::Text(text.into()),
            }),
            Event::SequenceStart(..) => Node::Sequence(self.sequence(depth)?),
            Event::MappingStart(..) => Node::Mapping(self.mapping(depth)?),
            // A copy, so that stamping an object's labels leaves a selector that aliases them alone.
            Event::Alias(id) => {
                let node = self
                    .anchors
                    .get(&id)
                    .cloned()
                    .ok_or_else(|| self.error("this alias has no finished anchor"))?;
                self.charge(&node, depth)?;
                node
            }
            _ => return Err(self.error("the document ends too early")),
        };
        if let Some(id) = anchor {
            self.charge(&node, depth)?;
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Node>, SyntaxError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Mapping, SyntaxError> {
        let mut mapping = Mapping::default();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(mapping),
                event => self.node(event, depth + 1)?,
            };
            let Node::Scalar(key) = key else { return Err(self.error("a key must be text")) };
            // kubectl lets the last of two equal keys win. Here that would silently drop an object.
            if depth == 0 && key.text() == "kind" && mapping.text("kind").is_some() {
                return Err(self.error("`kind` is given twice; is a `---` missing between two objects?"));
            }
            let value = self.next().and_then(|event| self.node(event, depth + 1))?;
            let is_merge = key.text() == "<<" && !matches!(key, Scalar::Text(_));
            if is_merge {
                self.merge(&mut mapping, value)?;
            } else {
                mapping.insert(key, value);
            }
        }
    }

    /// As in kubectl, a merge also overrides keys written before it.
    fn merge(&self, mapping: &mut Mapping, source: Node) -> Result<(), SyntaxError> {
        match source {
            Node::Mapping(source) => mapping.0.extend(source.0),
            Node::Sequence(sources) => {
                sources.into_iter().rev().try_for_each(|each| self.merge(mapping, each))?;
            }
            Node::Scalar(_) => return Err(self.error("`<<` takes a mapping or a list of mappings")),
        }
        Ok(())
    }

    fn charge(&mut self, copy: &Node, depth: usize) -> Result<(), SyntaxError> {
        let (bytes, height) = measure(copy);
        *self.copied += bytes;
        if *self.copied > COPIED_MIB << 20 {
            return Err(
                self.error(format!("aliases expand beyond the limit of {COPIED_MIB} MiB for all files"))
            );
        }
        self.check_depth(depth + height)
    }

    fn check_depth(&self, depth: usize) -> Result<(), SyntaxError> {
        if depth > DEEPEST {
            Err(self.error(format!("nested deeper than the limit of {DEEPEST} levels")))
        } else {
            Ok(())
        }
    }
}

/// Bytes, and levels below this one.
fn measure(node: &Node) -> (usize, usize) {
    let add = |(bytes, height): (usize, usize), (key, child): (&str, &Node)| {
        let (child_bytes, child_height) = measure(child);
        (bytes + key.len() + child_bytes, height.max(child_height + 1))
    };
    match node {
        Node::Scalar(scalar) => (NODE_BYTES + scalar.text().len(), 0),
        Node::Sequence(items) => items.iter().map(|item| ("", item)).fold((NODE_BYTES, 0), add),
        Node::Mapping(mapping) => {
            mapping.0.iter().map(|(key, (_, value))| (key.as_str(), value)).fold((NODE_BYTES, 0), add)
        }
    }
}
