//! `slurm.conf`: its labels and private data. The rest goes on configuring Slurm.

use anyhow::{Result, ensure};
use itertools::Itertools;
use toml::Table;

use super::{Draft, Source, Spot, check_value, is_key, unquoted};
use crate::config::{McsParameters, McsPlugin, Oversubscribe, PrivateData};

const CARRIED: [&str; 3] = ["PrivateData", "MCSPlugin", "MCSParameters"];

/// These begin a line whose other keys describe one thing.
const RECORDS: [&str; 5] = ["PartitionName", "NodeName", "NodeSet", "DownNodes", "FrontendName"];

/// Every whole `slurm.conf` has one of them.
const TELLTALES: [&str; 3] = ["ClusterName", "SlurmctldHost", "ControlMachine"];

/// A partition's keys, and those that do the same for a local queue.
const OF_PARTITIONS: [(&str, &str); 2] =
    [("ExclusiveUser", "exclusive_user"), ("OverSubscribe", "oversubscribe")];

/// On one line.
const MAX_PAIRS: usize = 64;

struct Setting<'a> {
    spot: Spot<'a>,
    value: String,
}

pub fn recognises(source: &Source) -> bool {
    // Slurm has no tables, and a gridmill.toml has keys that are spelt much like its own.
    let is_table = |line: &str| line.starts_with('[') && line.ends_with(']');
    !source.statements().any(|(_, line)| is_table(line))
        && source.statements().any(|(_, line)| {
            let key = line.split(['=', ' ', '\t']).next().unwrap_or_default();
            let mut others = RECORDS.iter().chain(&TELLTALES).chain(&["Include"]);
            others.any(|it| it.eq_ignore_ascii_case(key)) || nearest(key, CARRIED).is_some()
        })
}

/// Stricter than a usual suggestion, since Slurm has hundreds of keys that are not known here.
fn nearest(key: &str, known: impl IntoIterator<Item = &'static str>) -> Option<&'static str> {
    let key = is_key(key).then(|| key.to_lowercase())?;
    known.into_iter().find(|it| strsim::osa_distance(&key, &it.to_lowercase()) <= 2)
}

/// Without comments, and with continued lines joined.
fn statements(source: &Source) -> Vec<(Spot<'_>, String)> {
    let mut statements: Vec<(Spot, String)> = Vec::new();
    let mut continues = false;
    for (spot, line) in source.lines() {
        let comment = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |it| it.0)].trim_end().replace("\\#", "#");
        let text = line.strip_suffix('\\').unwrap_or(&line);
        match statements.last_mut() {
            Some((_, earlier)) if continues => {
                // Indentation is gone, and may have been all that parted two keys.
                let is_pair = text.split_once('=').is_some_and(|it| is_key(it.0));
                earlier.extend([if is_pair { " " } else { "" }, text]);
            }
            _ if line.is_empty() => {}
            _ => statements.push((spot, text.into())),
        }
        continues = line.ends_with('\\');
    }
    statements
}

/// The `Key=value` pairs at the start of a line, and what follows them.
fn pairs(mut line: &str) -> (Vec<(&str, &str)>, &str) {
    let mut pairs = Vec::new();
    while let Some((key, rest)) = line.split_once('=').filter(|it| is_key(it.0.trim())) {
        let rest = rest.trim_start();
        let closed = rest.strip_prefix('"').and_then(|inner| inner.find('"')).map(|at| at + 2);
        let end = closed.or_else(|| rest.find(char::is_whitespace)).unwrap_or(rest.len());
        pairs.push((key.trim(), unquoted(&rest[..end])));
        line = &rest[end..];
        if pairs.len() == MAX_PAIRS {
            break;
        }
    }
    (pairs, line.trim())
}

pub fn carry<'a>(sources: &[&'a Source], draft: &mut Draft<'a>) {
    let mut found: [Option<Setting>; 3] = Default::default();
    for (spot, line) in sources.iter().flat_map(|source| statements(source)) {
        if line.split_whitespace().next().is_some_and(|it| it.eq_ignore_ascii_case("include")) {
            draft.left_out(spot, "Include", "it is not followed; name that file too");
            continue;
        }
        let (pairs, rest) = pairs(&line);
        let first = pairs.first().map_or("", |it| it.0);
        if let Some(record) = RECORDS.iter().find(|it| it.eq_ignore_ascii_case(first)) {
            draft.left_out(spot, record, "it stays with Slurm; a queue names its partition");
            for (key, own) in OF_PARTITIONS {
                if let Some((_, value)) = pairs.iter().find(|it| it.0.eq_ignore_ascii_case(key)) {
                    draft.left_out(spot, key, explain_partition_key(own, value));
                }
            }
            continue;
        }
        if !rest.is_empty() {
            draft.left_out(
                spot,
                "text",
                "write Key=value, a few to a line, with no blank in a value",
            );
            continue;
        }
        for (key, value) in pairs {
            if let Some(index) = CARRIED.iter().position(|it| it.eq_ignore_ascii_case(key)) {
                if let Err(error) = check_value(value) {
                    draft.left_out(spot, CARRIED[index], error);
                } else if let Some(old) =
                    found[index].replace(Setting { spot, value: value.into() })
                {
                    draft.left_out(old.spot, CARRIED[index], "a later line replaces it");
                }
            } else if let Some(name) = nearest(key, CARRIED) {
                draft.left_out(spot, key, format_args!("unknown key; did you mean {name}?"));
            } else {
                draft.left_out(spot, key, "it stays with Slurm; only MCS settings are read");
            }
        }
    }
    let [private_data, plugin, parameters] = found;
    if let Some(setting) = private_data {
        carry_private_data(&setting, draft);
    }
    let mut differences = Vec::new();
    let outcome = carry_mcs(plugin.as_ref(), parameters.as_ref(), &mut differences, draft);
    match (outcome, parameters) {
        (Ok(()), Some(it)) if !differences.is_empty() => {
            draft.in_part(it.spot, "MCSParameters", differences.join("; "));
        }
        (Ok(()), _) => {}
        (Err(error), parameters) => {
            for (key, setting) in [("MCSPlugin", plugin), ("MCSParameters", parameters)] {
                setting.into_iter().for_each(|it| draft.left_out(it.spot, key, &error));
            }
        }
    }
}

/// No queue is made of a partition, and one that leads to it needs no such key.
fn explain_partition_key(own: &str, value: &str) -> String {
    let value = match (own, value.to_lowercase().as_str()) {
        ("oversubscribe", value) => {
            value.parse::<Oversubscribe>().ok().map(|it| format!("\"{it}\""))
        }
        (_, "yes") => Some("true".into()),
        (_, "no") => Some("false".into()),
        _ => None,
    };
    let setting = value.map_or_else(|| own.to_owned(), |value| format!("{own} = {value}"));
    format!("Slurm applies it to the jobs that it is handed; for a local queue, write {setting}")
}

fn carry_private_data<'a>(setting: &Setting<'a>, draft: &mut Draft<'a>) {
    let words = setting.value.split(',').map(str::trim).filter(|word| !word.is_empty());
    let (kinds, others): (Vec<PrivateData>, Vec<&str>) =
        words.map(|word| word.parse::<PrivateData>().map_err(|_| word)).partition_result();
    let kinds = kinds.iter().map(PrivateData::to_string).unique().collect_vec();
    let reason = format!("gridmill can hide jobs, nodes and usage, not {:?}", others.join(","));
    if kinds.is_empty() {
        draft.left_out(setting.spot, "PrivateData", reason);
    } else if let Err(error) = draft.set(&["private_data"], kinds) {
        draft.left_out(setting.spot, "PrivateData", error);
    } else if !others.is_empty() {
        draft.in_part(setting.spot, "PrivateData", reason);
    }
}

/// What Slurm ignores is dropped, with a word in `differences`, since gridmill would refuse it.
fn carry_mcs(
    plugin: Option<&Setting>,
    parameters: Option<&Setting>,
    differences: &mut Vec<String>,
    draft: &mut Draft,
) -> Result<()> {
    let Some(plugin) = plugin else {
        ensure!(parameters.is_none(), "there is no MCSPlugin for it to apply to");
        return Ok(());
    };
    let plugin: McsPlugin = plugin.value.parse()?;
    let mut stanza = Table::from_iter([("plugin".into(), plugin.to_string().into())]);
    if let Some(Setting { value, .. }) = parameters {
        let (words, groups) = value.split_once(':').unwrap_or((value, ""));
        let is_known = |word: &&str| {
            word.parse::<McsParameters>().map_err(|it| differences.push(it.to_string())).is_ok()
        };
        let words = words.split(',').filter(is_known).join(",");
        let mut parameters: McsParameters = format!("{words}:{groups}").parse()?;
        if parameters.private_data && draft.get(&["private_data"]).is_none() {
            parameters.private_data = false;
            differences.push("privatedata hides nothing without PrivateData".into());
        }
        if plugin != McsPlugin::Group && !std::mem::take(&mut parameters.groups).is_empty() {
            differences.push("only mcs/group takes a list of groups".into());
        }
        stanza.insert("parameters".into(), parameters.to_string().into());
    }
    draft.set(&["mcs"], stanza)
}
