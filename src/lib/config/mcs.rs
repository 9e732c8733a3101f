//! `[mcs]` and `private_data`: Slurm's labels, which keep groups of users apart, and who sees what.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Period, Program};
use crate::job::{serde_as_text, suggestion};

const SCRIPT_TIMEOUT_S: u64 = 10;

/// What users see only their own share of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PrivateData {
    Jobs,
    Nodes,
    Usage,
}

/// What a label stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum McsPlugin {
    #[default]
    None,
    User,
    Group,
    Account,
    /// Whatever the site's own program says.
    Script,
}

/// Which labelled jobs keep their nodes to their label.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum McsSelect {
    Never,
    Always,
    /// Those with `--exclusive=mcs`.
    #[default]
    OnDemand,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct McsParameters {
    /// A job that names no label gets its default one.
    pub enforced: bool,
    pub select: McsSelect,
    /// What `private_data` hides is shown to those who hold its label.
    pub private_data: bool,
    /// In the order in which a default label is looked for.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mcs {
    pub plugin: McsPlugin,
    pub parameters: McsParameters,
    /// The script plugin's. It is given a user's name, and prints their labels.
    pub command: Option<Program>,
    pub timeout: Option<Period>,
}

#[derive(Clone, Copy, PartialEq)]
enum Parameter {
    Enforced(bool),
    Select(McsSelect),
    PrivateData,
}

const PRIVATE_DATA: [(&str, PrivateData); 3] =
    [("jobs", PrivateData::Jobs), ("nodes", PrivateData::Nodes), ("usage", PrivateData::Usage)];

const PLUGINS: [(&str, McsPlugin); 5] = [
    ("none", McsPlugin::None),
    ("user", McsPlugin::User),
    ("group", McsPlugin::Group),
    ("account", McsPlugin::Account),
    ("script", McsPlugin::Script),
];

const PARAMETERS: [(&str, Parameter); 6] = [
    ("ondemand", Parameter::Enforced(false)),
    ("enforced", Parameter::Enforced(true)),
    ("noselect", Parameter::Select(McsSelect::Never)),
    ("select", Parameter::Select(McsSelect::Always)),
    ("ondemandselect", Parameter::Select(McsSelect::OnDemand)),
    ("privatedata", Parameter::PrivateData),
];

fn look_up<T: Copy>(what: &str, word: &str, known: &[(&str, T)]) -> Result<T> {
    if let Some((_, meaning)) = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        return Ok(*meaning);
    }
    let mut names = known.iter().map(|(name, _)| *name);
    let word: String = word.chars().take(80).collect();
    match suggestion(&word, names.clone()) {
        Some(nearest) => bail!("unknown {what} {word:?}; did you mean {nearest:?}?"),
        None => bail!("unknown {what} {word:?}; gridmill has {}", names.join(", ")),
    }
}

fn name_of<T: PartialEq>(meaning: T, known: &[(&'static str, T)]) -> &'static str {
    known.iter().find(|(_, it)| *it == meaning).map_or("", |(name, _)| name)
}

impl FromStr for PrivateData {
    type Err = Error;

    fn from_str(text: &str) -> Result<PrivateData> {
        look_up("kind of private data", text, &PRIVATE_DATA)
    }
}

impl fmt::Display for PrivateData {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(name_of(*self, &PRIVATE_DATA))
    }
}
serde_as_text!(PrivateData);

impl FromStr for McsPlugin {
    type Err = Error;

    fn from_str(text: &str) -> Result<McsPlugin> {
        let text = text.to_lowercase();
        look_up("plugin", text.strip_prefix("mcs/").unwrap_or(&text), &PLUGINS)
    }
}

impl fmt::Display for McsPlugin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(name_of(*self, &PLUGINS))
    }
}
serde_as_text!(McsPlugin);

impl FromStr for McsParameters {
    type Err = Error;

    fn from_str(text: &str) -> Result<McsParameters> {
        let (words, groups) = text.split_once(':').unwrap_or((text, ""));
        let (mut enforced, mut select, mut private_data) = (None, None, false);
        for word in words.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match look_up("parameter", word, &PARAMETERS)? {
                Parameter::Enforced(it) => ensure!(
                    *enforced.get_or_insert(it) == it,
                    "give only one of ondemand and enforced"
                ),
                Parameter::Select(it) => ensure!(
                    *select.get_or_insert(it) == it,
                    "give only one of noselect, select and ondemandselect"
                ),
                Parameter::PrivateData => private_data = true,
            }
        }
        let groups = groups.split('|').map(str::trim).filter(|group| !group.is_empty());
        let groups = groups.unique().map(str::to_owned).collect_vec();
        let is_odd = |c: char| c.is_control() || ",:".contains(c);
        if let Some(group) = groups.iter().find(|group| group.contains(is_odd)) {
            bail!("{group:.80?} cannot be a group; the list comes last, as in \"select:blue|red\"");
        }
        let (enforced, select) = (enforced.unwrap_or_default(), select.unwrap_or_default());
        Ok(McsParameters { enforced, select, private_data, groups })
    }
}

impl fmt::Display for McsParameters {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [Parameter::Enforced(self.enforced), Parameter::Select(self.select)];
        let words = words.into_iter().chain(self.private_data.then_some(Parameter::PrivateData));
        write!(out, "{}", words.map(|word| name_of(word, &PARAMETERS)).format(","))?;
        if !self.groups.is_empty() {
            write!(out, ":{}", self.groups.join("|"))?;
        }
        Ok(())
    }
}
serde_as_text!(McsParameters);

impl Mcs {
    pub fn timeout_s(&self) -> u64 {
        self.timeout.map_or(SCRIPT_TIMEOUT_S, |it| it.0)
    }

    pub(super) fn validate(&self, private_data: &[PrivateData]) -> Result<()> {
        let Mcs { plugin, parameters, command, timeout } = self;
        if *plugin == McsPlugin::Script {
            ensure!(
                command.as_ref().is_some_and(|it| it.path.starts_with('/')),
                "the script plugin needs a command, by its absolute path"
            );
            ensure!(self.timeout_s() > 0, "timeout must be at least 1s");
        } else {
            ensure!(
                command.is_none() && timeout.is_none(),
                "only the script plugin takes a command and a timeout; remove them"
            );
        }
        ensure!(
            *plugin != McsPlugin::None || *parameters == McsParameters::default(),
            "parameters have no meaning without a plugin; choose user, group, account or script"
        );
        match (*plugin == McsPlugin::Group, parameters.groups.is_empty()) {
            (true, true) => {
                bail!("the group plugin needs its groups in parameters, as in \"select:blue|red\"")
            }
            (false, false) => bail!("only the group plugin takes a list of groups; remove it"),
            _ => {}
        }
        ensure!(
            !parameters.private_data || !private_data.is_empty(),
            "privatedata hides nothing by itself; add private_data = [\"jobs\"] at the top"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn read(plugin: &str, parameters: &str) -> Result<Config> {
        Config::parse(&format!("[mcs]\nplugin={plugin:?}\nparameters={parameters:?}"), "")
    }

    #[test]
    fn parameters_are_read_in_any_case_and_order_and_groups_keep_theirs() {
        let mcs = read("mcs/Group", "Select, ENFORCED:red|Blue").unwrap().mcs;
        let groups = vec!["red".into(), "Blue".into()];
        let parameters = McsParameters {
            enforced: true,
            select: McsSelect::Always,
            private_data: false,
            groups,
        };
        assert_eq!(mcs, Mcs { plugin: McsPlugin::Group, parameters, ..Mcs::default() });
        assert_eq!(mcs.parameters.to_string(), "enforced,select:red|Blue");
    }

    #[test]
    fn settings_that_would_do_nothing_are_errors() {
        for (plugin, parameters, cause) in [
            ("usr", "", "did you mean \"user\""),
            ("user", "enforcd", "did you mean \"enforced\""),
            ("user", "enforced,ondemand", "only one of ondemand"),
            ("user", "select,noselect", "only one of noselect"),
            ("user", "privatedata", "add private_data"),
            ("user", "select:blue", "only the group plugin"),
            ("group", "select:", "needs its groups"),
            ("group", ":blue,select", "cannot be a group"),
            ("script", "", "needs a command"),
            ("none", "enforced", "without a plugin"),
        ] {
            let error = format!("{:#}", read(plugin, parameters).unwrap_err());
            assert!(error.contains(cause), "{plugin} {parameters}: {error}");
        }
    }
}
