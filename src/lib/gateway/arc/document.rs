//! ARC's documents. Its JSON is its XML without the root: every value is a string, and a repeated
//! element an array.

use std::io;

use anyhow::Result;
use hyper::header::ACCEPT;
use quick_xml::Writer;
use quick_xml::events::BytesText;
use serde_json::{Map, Value};

use crate::gateway::exchange::{Answer, Call};
use crate::job::printable;

pub const XML: &str = "application/xml";

pub fn wants_json(call: &Call) -> bool {
    call.header(ACCEPT).is_some_and(|it| it.contains("application/json"))
}

/// What is null is left out.
pub fn answer(call: &Call, status: u16, root: &str, content: Value) -> Result<Answer> {
    let content = in_strings(content);
    if wants_json(call) {
        return Answer::json(status, &content);
    }
    Ok(Answer::new(status, XML, xml(root, content)?))
}

pub fn xml(root: &str, content: Value) -> Result<Vec<u8>> {
    let mut out = Writer::new(Vec::new());
    write(&mut out, root, &in_strings(content))?;
    Ok(out.into_inner())
}

fn in_strings(value: Value) -> Value {
    match value {
        Value::Object(all) => {
            let present = all.into_iter().filter(|it| !it.1.is_null());
            present.map(|(name, it)| (name, in_strings(it))).collect()
        }
        Value::Array(all) => all.into_iter().map(in_strings).collect(),
        Value::String(_) => value,
        other => other.to_string().into(),
    }
}

/// A key that begins with `@` is an attribute, and `#` is the text beside those.
fn write(out: &mut Writer<Vec<u8>>, name: &str, value: &Value) -> io::Result<()> {
    // XML has no way to write most control characters, nor these two.
    let text = |it: &Value| {
        printable(it.as_str().unwrap_or_default()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
    };
    let element = match value {
        Value::Array(all) => return all.iter().try_for_each(|it| write(out, name, it)),
        _ => out.create_element(name),
    };
    let Value::Object(parts) = value else {
        return element.write_text_content(BytesText::new(&text(value))).map(drop);
    };
    let attributes =
        parts.iter().filter_map(|(key, it)| Some((key.strip_prefix('@')?, it.as_str()?)));
    let element = element.with_attributes(attributes);
    let mut children = parts.iter().filter(|it| !it.0.starts_with('@'));
    match parts.get("#") {
        Some(own) => element.write_text_content(BytesText::new(&text(own))),
        None => element
            .write_inner_content(|out| children.try_for_each(|(key, it)| write(out, key, it))),
    }
    .map(drop)
}

/// An element as JSON, without its attributes and the elements that are named `omitted`.
pub fn mirror(element: roxmltree::Node, omitted: &str) -> Value {
    if element.first_element_child().is_none() {
        return element.text().unwrap_or_default().into();
    }
    let mut parts = Map::new();
    for child in element.children().filter(|it| it.is_element() && it.tag_name().name() != omitted)
    {
        let value = mirror(child, omitted);
        match parts.entry(child.tag_name().name()).or_insert(Value::Null) {
            first @ Value::Null => *first = value,
            Value::Array(all) => all.push(value),
            one => *one = Value::Array(vec![one.take(), value]),
        }
    }
    parts.into()
}
