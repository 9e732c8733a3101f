//! XML as a tree of elements, matched by local name: real files get namespaces and order wrong.

use anyhow::{Context, Error, Result};
use itertools::Itertools;
use roxmltree::{Document, Node, ParsingOptions};

use super::MAX_ITEMS;
use super::cursor::{check_depth, check_encoding};
use super::mistake::{self, Mistake, Spot};
use super::reading::Reading;
use super::vocabulary::{self, Vocabulary, same};

/// The parser's time for one element grows with the square of their number.
const MAX_PREFIXES: usize = 32;

pub struct Element {
    pub at: usize,
    pub name: String,
    /// With the blanks around it.
    pub written: String,
    attributes: Vec<(String, String)>,
    children: Vec<Element>,
}

pub fn parse(text: &str) -> Result<Element> {
    let declarations = text.match_indices("xmlns:").map(|(at, mark)| at + mark.len());
    let mut prefixes = declarations.unique_by(|at| text[*at..].split(['=', ':']).next());
    if let Some(at) = prefixes.nth(MAX_PREFIXES) {
        return Err(mistake::at(at, format!("it is past the limit of {MAX_PREFIXES} namespaces")));
    }
    // Without a DTD there are no entities, from outside or inside.
    let options = ParsingOptions { allow_dtd: false, nodes_limit: MAX_ITEMS, ..Default::default() };
    // The declaration must come first, but is often pasted after a blank line.
    let body = text.trim_start();
    let skipped = text.len() - body.len();
    let document = Document::parse_with_options(body, options);
    element(document.map_err(|error| explain(&error, text, skipped))?.root_element(), skipped, 1)
}

/// Of each `item` below the root, the text of its `field`. The same limits hold as for a job.
pub fn texts_of(text: &str, item: &str, field: &str) -> Result<Vec<String>> {
    let root = parse(text)?;
    root.children.iter().filter(|it| it.is(item)).map(|it| Ok(it.required(field)?.into())).collect()
}

fn explain(error: &roxmltree::Error, text: &str, skipped: usize) -> Error {
    use roxmltree::Error::{DtdDetected, NoRootNode, UnclosedRootNode, UnexpectedEndOfStream};
    let position = error.pos();
    let message = error.to_string().replace(&format!(" at {position}"), "");
    match error {
        DtdDetected => mistake::at(
            text.find("<!DOCTYPE").unwrap_or(0),
            "a DOCTYPE is not read, and its entities are not expanded; remove it",
        ),
        NoRootNode | UnclosedRootNode | UnexpectedEndOfStream => {
            mistake::at(text.trim_end().len(), message)
        }
        _ => {
            let (line, column) = mistake::line_and_column(text, skipped);
            let indent = if position.row == 1 { column - 1 } else { 0 };
            let (row, column) = (position.row as usize, position.col as usize);
            Mistake { spot: Spot::LineAndColumn(row + line - 1, column + indent), message }.into()
        }
    }
}

fn element(node: Node, skipped: usize, depth: usize) -> Result<Element> {
    let at = node.range().start + skipped;
    check_depth(depth, at)?;
    let written: String = node.children().filter(Node::is_text).flat_map(|it| it.text()).collect();
    check_encoding(&written, at)?;
    let children = node.children().filter(Node::is_element);
    Ok(Element {
        at,
        name: node.tag_name().name().into(),
        written,
        attributes: node.attributes().map(|it| (it.name().into(), it.value().into())).collect(),
        children: children.map(|it| element(it, skipped, depth + 1)).collect::<Result<_>>()?,
    })
}

impl Element {
    pub fn is(&self, name: &str) -> bool {
        same(&self.name, name)
    }

    pub fn text(&self) -> &str {
        self.written.trim()
    }

    pub fn string(&self) -> String {
        self.text().into()
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|it| same(&it.0, name)).map(|it| it.1.as_str())
    }

    pub fn child(&self, name: &str) -> Option<&Element> {
        self.children.iter().find(|child| child.is(name))
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        let text = self.child(name).map(Element::text).filter(|text| !text.is_empty());
        text.with_context(|| format!("it has no {name}"))
    }

    /// Tools write empty elements for what their user left out, so those are passed over.
    pub fn read<S>(
        &self,
        known: &Vocabulary<S, Element>,
        state: &mut S,
        reading: &mut Reading,
    ) -> Result<()> {
        if self.children.is_empty() && !self.text().is_empty() {
            let message = format!("{:.100} takes elements, not text", self.name);
            return Err(mistake::at(self.at, message));
        }
        for child in &self.children {
            let is_empty = child.text().is_empty() && child.children.is_empty();
            let counts = !child.attributes.is_empty() || child.is("Argument") || child.is("Value");
            if !is_empty || counts {
                vocabulary::apply(known, (&child.name, child.at), child, state, reading)?;
            }
        }
        Ok(())
    }

    /// Reads it into a value of its own.
    pub fn gather<S: Default>(
        &self,
        known: &Vocabulary<S, Element>,
        reading: &mut Reading,
    ) -> Result<S> {
        let mut state = S::default();
        self.read(known, &mut state, reading).map(|()| state)
    }
}
