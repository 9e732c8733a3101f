//! GLUE2's entities apart from any rendering, and what the renderings must know of each class.

use crate::info::formats::names;
use crate::job::Time;

/// ARC's clients read every number into an `int`.
const MAX_NUMBER: u64 = i32::MAX as u64;

pub struct Class {
    pub name: &'static str,
    /// The abstract class that it extends.
    pub base: Option<&'static str>,
    /// Its values that `base` defines.
    pub inherited: &'static [&'static str],
    /// What holds all of its kind within their parent.
    pub group: Option<&'static str>,
}

const fn class(name: &'static str) -> Class {
    Class { name, base: None, inherited: &[], group: None }
}

impl Class {
    const fn extending(self, base: &'static str, inherited: &'static [&'static str]) -> Class {
        Class { base: Some(base), inherited, ..self }
    }

    const fn within(self, group: &'static str) -> Class {
        Class { group: Some(group), ..self }
    }
}

pub const DOMAIN: Class = class("AdminDomain").extending("Domain", &[]);
pub const SERVICE: Class = class("ComputingService")
    .extending("Service", &["Capability", "Type", "QualityLevel", "Complexity"])
    .within("Services");
pub const LOCATION: Class = class("Location");
pub const CONTACT: Class = class("Contact");
pub const ENDPOINT: Class = class("ComputingEndpoint").extending(
    "Endpoint",
    &[
        "URL",
        "Capability",
        "InterfaceName",
        "ImplementationName",
        "ImplementationVersion",
        "QualityLevel",
        "HealthState",
        "HealthStateInfo",
        "ServingState",
    ],
);
pub const ACCESS_POLICY: Class = class("AccessPolicy").extending("Policy", &["Scheme", "Rule"]);
pub const SHARE: Class = class("ComputingShare").extending("Share", &["Description"]);
/// pyarcrest takes a share that has one for no queue, so a rendering for it must leave them out.
pub const MAPPING_POLICY: Class = class("MappingPolicy").extending("Policy", &["Scheme", "Rule"]);
pub const MANAGER: Class = class("ComputingManager").extending("Manager", &["ProductName"]);
pub const BENCHMARK: Class = class("Benchmark");
pub const EXECUTION: Class =
    class("ExecutionEnvironment").extending("Resource", &[]).within("ExecutionEnvironments");
pub const APPLICATION: Class = class("ApplicationEnvironment").within("ApplicationEnvironments");

pub struct Entity {
    pub class: &'static Class,
    /// Unique in the tree, and safe in a DN as it is.
    pub id: String,
    pub created: Time,
    pub validity_s: u64,
    /// In the order of the XML schema, which puts some children among the values.
    pub items: Vec<Item>,
    /// The entities that it is associated with, other than its parent and children.
    pub links: Vec<(&'static Class, String)>,
}

pub enum Item {
    /// A name may be repeated. The text is one line, and not blank.
    Value(&'static str, String),
    Child(Entity),
}

impl Entity {
    pub fn text(self, name: &'static str, value: impl AsRef<str>) -> Entity {
        self.texts(name, [value])
    }

    pub fn texts(
        mut self,
        name: &'static str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Entity {
        let values = values.into_iter().filter_map(|it| names::text(it.as_ref()));
        self.items.extend(values.map(|it| Item::Value(name, it)));
        self
    }

    pub fn number(self, name: &'static str, value: impl Into<Option<u64>>) -> Entity {
        self.texts(name, value.into().map(|it| it.min(MAX_NUMBER).to_string()))
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Entity>) -> Entity {
        self.items.extend(children.into_iter().map(Item::Child));
        self
    }

    pub fn links(mut self, class: &'static Class, ids: impl IntoIterator<Item = String>) -> Entity {
        self.links.extend(ids.into_iter().map(|id| (class, id)));
        self
    }

    /// To the second, which is all that GLUE2's dates have.
    pub fn creation_time(&self) -> String {
        format!("{:.0}", self.created.timestamp())
    }
}
