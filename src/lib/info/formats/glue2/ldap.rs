//! GLUE2's LDAP rendering, in which an attribute is named after the class that defines it and every
//! relation is a foreign key.

use itertools::{Itertools, chain};

use super::tree::{self, Class, Entity, Item};
use crate::info::formats::ldif::Ldif;

pub fn entries(domains: &[Entity]) -> String {
    let mut out = Ldif::default();
    let root = out.entry("o", "glue", "", &["organization"]);
    let services = group(&mut out, "services", &root);
    for domain in domains {
        entry(&mut out, domain, None, &root);
        // Clients look for services here, and not below their domain.
        children(domain).for_each(|service| subtree(&mut out, service, domain, &services));
    }
    out.finish()
}

fn group(out: &mut Ldif, name: &str, parent_dn: &str) -> String {
    out.entry("GLUE2GroupID", name, parent_dn, &["GLUE2Group"])
}

fn children(entity: &Entity) -> impl Iterator<Item = &Entity> {
    entity.items.iter().filter_map(|item| match item {
        Item::Child(child) => Some(child),
        Item::Value(..) => None,
    })
}

fn subtree(out: &mut Ldif, entity: &Entity, parent: &Entity, parent_dn: &str) {
    let dn = entry(out, entity, Some(parent), parent_dn);
    for (name, members) in &children(entity).chunk_by(|it| it.class.group) {
        let dn = name.map_or_else(|| dn.clone(), |name| group(out, name, &dn));
        members.for_each(|child| subtree(out, child, entity, &dn));
    }
}

fn entry(out: &mut Ldif, entity: &Entity, parent: Option<&Entity>, parent_dn: &str) -> String {
    let class = entity.class;
    let (own, base) = (format!("GLUE2{}", class.name), format!("GLUE2{}", base_of(class)));
    let dn = out.entry(&format!("{base}ID"), &entity.id, parent_dn, &[&base, &own]);
    out.put("GLUE2EntityCreationTime", &entity.creation_time());
    out.put("GLUE2EntityValidity", &entity.validity_s.to_string());
    for item in &entity.items {
        let Item::Value(name, text) = item else { continue };
        let definer = match *name {
            "Name" | "OtherInfo" => "GLUE2Entity",
            _ if class.inherited.contains(name) => &base,
            _ => &own,
        };
        out.put(&format!("{definer}{name}"), text);
    }
    let links = entity.links.iter().map(|(class, id)| (*class, id));
    for (target, id) in chain!(parent.map(|it| (it.class, &it.id)), links) {
        foreign_keys(class, target).iter().for_each(|key| out.put(key, id));
    }
    dn
}

fn base_of(class: &Class) -> &'static str {
    class.base.unwrap_or(class.name)
}

/// Most relations are stated twice, between the abstract classes and between the concrete ones.
fn foreign_keys(from: &Class, to: &Class) -> Vec<String> {
    let is = |class: Class| class.name == from.name;
    let key = |from, to| format!("GLUE2{from}{to}ForeignKey");
    match () {
        _ if is(tree::SERVICE) => vec![key(base_of(from), to.name)],
        _ if is(tree::BENCHMARK) || is(tree::APPLICATION) => vec![key(from.name, to.name)],
        _ if is(tree::LOCATION) || is(tree::CONTACT) || from.base == Some("Policy") => {
            vec![key(from.name, base_of(to))]
        }
        _ => vec![key(base_of(from), base_of(to)), key(from.name, to.name)],
    }
}
