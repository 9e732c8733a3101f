//! GLUE2's hierarchical XML, inside the root that ARC puts around it.

use std::io;

use anyhow::Result;
use itertools::Itertools;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::tree::{Entity, Item};

const NAMESPACE: &str = "http://schemas.ogf.org/glue/2009/03/spec_2.0_r1";

type Writer = quick_xml::Writer<Vec<u8>>;

pub fn document(domains: &[Entity]) -> Result<String> {
    let mut out = Writer::new_with_indent(Vec::new(), ' ', 2);
    out.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    out.create_element("InfoRoot").write_inner_content(|out| {
        let element = out.create_element("Domains").with_attribute(("xmlns", NAMESPACE));
        element.write_inner_content(|out| domains.iter().try_for_each(|it| entity(out, it)))?;
        Ok(())
    })?;
    Ok(String::from_utf8(out.into_inner())? + "\n")
}

fn entity(out: &mut Writer, entity: &Entity) -> io::Result<()> {
    let element = out
        .create_element(entity.class.name)
        .with_attributes(entity.class.base.map(|it| ("BaseType", it)))
        .with_attribute(("CreationTime", entity.creation_time().as_str()))
        .with_attribute(("Validity", entity.validity_s.to_string().as_str()));
    element.write_inner_content(|out| {
        value(out, "ID", &entity.id)?;
        for (group, items) in &entity.items.iter().chunk_by(|it| group_of(it)) {
            within(out, group, |out| items.into_iter().try_for_each(|it| item(out, it)))?;
        }
        within(out, entity.links.first().map(|_| "Associations"), |out| {
            let mut links = entity.links.iter();
            links.try_for_each(|(class, id)| value(out, &format!("{}ID", class.name), id))
        })
    })?;
    Ok(())
}

fn group_of(item: &Item) -> Option<&'static str> {
    match item {
        Item::Value(..) => None,
        Item::Child(child) => child.class.group,
    }
}

fn within(
    out: &mut Writer,
    wrapper: Option<&str>,
    content: impl FnOnce(&mut Writer) -> io::Result<()>,
) -> io::Result<()> {
    match wrapper {
        Some(name) => out.create_element(name).write_inner_content(content).map(drop),
        None => content(out),
    }
}

fn item(out: &mut Writer, item: &Item) -> io::Result<()> {
    match item {
        Item::Value(name, text) => value(out, name, text),
        Item::Child(child) => entity(out, child),
    }
}

fn value(out: &mut Writer, name: &str, text: &str) -> io::Result<()> {
    out.create_element(name).write_text_content(BytesText::new(text)).map(drop)
}
