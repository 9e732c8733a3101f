//! VOMS attributes, such as `/atlas/de/Role=pilot/Capability=NULL`. A token's group reads as one too.

pub struct Fqan<'a> {
    pub vo: &'a str,
    /// With the VO: `/atlas/de`.
    pub group: &'a str,
    /// `NULL` for none, as VOMS writes it.
    pub role: &'a str,
    pub capability: &'a str,
}

impl Fqan<'_> {
    pub fn parse(text: &str) -> Option<Fqan<'_>> {
        let (rest, capability) = text.split_once("/Capability=").unwrap_or((text, "NULL"));
        let (group, role) = rest.split_once("/Role=").unwrap_or((rest, "NULL"));
        let vo = group.strip_prefix('/')?.split('/').next().filter(|it| !it.is_empty())?;
        Some(Fqan { vo, group, role, capability })
    }
}
