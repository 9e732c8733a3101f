//! With whom a job shares its node and its cores: what it asks for, and what the site decides.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, bail};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Digest;

/// `--exclusive`. In JSON it is false, true, "user" or "mcs".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exclusive {
    #[default]
    No,
    /// Takes every core of its node.
    Node,
    /// Shares its node only with its owner's jobs.
    User,
    /// Shares its node only with jobs of its label.
    Mcs,
}

impl Exclusive {
    /// The value of `--exclusive=`, for the kinds that leave a part of the node to others.
    pub fn among(self) -> Option<&'static str> {
        match self {
            Exclusive::User => Some("user"),
            Exclusive::Mcs => Some("mcs"),
            Exclusive::No | Exclusive::Node => None,
        }
    }
}

impl From<bool> for Exclusive {
    fn from(whole_node: bool) -> Exclusive {
        if whole_node { Exclusive::Node } else { Exclusive::No }
    }
}

impl FromStr for Exclusive {
    type Err = Error;

    fn from_str(text: &str) -> Result<Exclusive> {
        Ok(match text.to_lowercase().as_str() {
            "node" | "exclusive" => Exclusive::Node,
            "user" => Exclusive::User,
            "mcs" => Exclusive::Mcs,
            _ => bail!("{text:.80?} is no kind of exclusivity; write node, user or mcs"),
        })
    }
}

impl Serialize for Exclusive {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.among() {
            Some(word) => out.serialize_str(word),
            None => out.serialize_bool(*self == Exclusive::Node),
        }
    }
}

impl<'de> Deserialize<'de> for Exclusive {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Exclusive, D::Error> {
        struct Forms;

        impl de::Visitor<'_> for Forms {
            type Value = Exclusive;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(r#"true, false, "user" or "mcs""#)
            }

            fn visit_bool<E: de::Error>(self, whole_node: bool) -> Result<Exclusive, E> {
                Ok(whole_node.into())
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Exclusive, E> {
                text.parse().map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }

        input.deserialize_any(Forms)
    }
}

/// What the site decided at submission. It is no part of a description, so that no client can set
/// it, and it is stored, so that no later configuration changes what a running job was promised.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Tenancy {
    /// It gives its node its label, and keeps out every job that does not give the same.
    pub filters: bool,
    /// It keeps out other users' jobs.
    pub bars_others: bool,
    /// Its user is shown as the node's owner.
    pub owns_node: bool,
    /// How many other jobs may be given each of its cores.
    pub core_mates: u8,
}

/// Stands for a user's name or a label where only equality matters.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
struct Tag([u8; 8]);

impl Tag {
    fn of(name: &str) -> Tag {
        Tag(Digest::of(name.as_bytes()).first_half())
    }
}

/// All that decides whether two jobs may be on one node.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Tenant {
    user: Tag,
    /// Only of a job that filters.
    label: Option<Tag>,
    pub tenancy: Tenancy,
}

/// Why two jobs may not be on one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clash {
    Labels,
    Users,
}

impl Tenant {
    pub fn new(owner: &str, label: Option<&str>, tenancy: Tenancy) -> Tenant {
        Tenant {
            user: Tag::of(owner),
            label: label.filter(|_| tenancy.filters).map(Tag::of),
            tenancy,
        }
    }

    pub fn clash(&self, other: &Tenant) -> Option<Clash> {
        if self.label != other.label {
            return Some(Clash::Labels);
        }
        let is_barred = self.tenancy.bars_others || other.tenancy.bars_others;
        (is_barred && self.user != other.user).then_some(Clash::Users)
    }

    pub fn tolerates(&self, other: &Tenant) -> bool {
        self.clash(other).is_none()
    }

    /// Of the same user, and under the same label.
    pub fn is_akin_to(&self, other: &Tenant) -> bool {
        (self.user, self.label) == (other.user, other.label)
    }

    pub fn shares_cores(&self) -> bool {
        self.tenancy.core_mates > 0
    }
}
