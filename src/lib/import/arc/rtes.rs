//! The runtime environments that `arcctl` has enabled, made default or given parameters, all of
//! which it keeps in ARC's control directory.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use toml::Table;

use super::Step;
use crate::import::{Found, check_value};

const USUAL_CONTROL: &str = "/var/spool/arc/jobstatus";
/// ARC's own scripts are written for its job script. These have counterparts of the same name.
const BUILT_IN: [&str; 2] = ["ENV/PROXY", "ENV/APPTAINER"];

pub fn open(step: &mut Step, _: &str) -> Result<()> {
    let control = step.block.value("controldir").unwrap_or(USUAL_CONTROL);
    if control.starts_with('/') && check_value(control).is_ok() {
        let carried = carry(step, &Path::new(control).join("rte"));
        carried.unwrap_or_else(|error| {
            step.differs(format!("for its runtime environments, {error:#}"))
        });
    }
    Ok(())
}

fn carry(step: &mut Step, directory: &Path) -> Result<()> {
    let list = |name| step.disk.list(&directory.join(name));
    let (enabled, defaults, parameters) = (list("enabled")?, list("default")?, list("params")?);
    let linked =
        enabled.iter().map(|it| ("enabled", it)).chain(defaults.iter().map(|it| ("default", it)));
    for (kind, Found { name, link, .. }) in linked.unique_by(|it| &it.1.name) {
        let is_arcs =
            link.as_ref().is_some_and(|it| it.to_string_lossy().contains("/share/arc/rte/"));
        let mut carry_one = || {
            check_value(name)?;
            ensure!(
                !is_arcs || BUILT_IN.contains(&&**name),
                "it is ARC's own, and has no counterpart"
            );
            if !is_arcs {
                let script = link.clone().unwrap_or_else(|| directory.join(kind).join(name));
                step.draft.rtes.push((name.clone(), Some(script).filter(|it| it != "/dev/null")));
            }
            if defaults.iter().any(|it| it.name == *name) {
                step.push(&["default_rtes"], name)?;
            }
            if parameters.iter().any(|it| it.name == *name) {
                ensure!(!is_arcs, "gridmill's has other parameters; see `gridmill rte {name}`");
                let text = step.disk.read(&directory.join("params").join(name))?;
                step.draft.set(&["rte", name, "parameters"], settings(&text)?)?;
            }
            Ok(())
        };
        carry_one().unwrap_or_else(|error| step.differs(format!("{name:.80}: {error:#}")));
    }
    Ok(())
}

/// Lines such as `NAME="value"`.
fn settings(text: &str) -> Result<Table> {
    let mut table = Table::new();
    for line in text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#')) {
        check_value(line)?;
        let word = shlex::split(line).and_then(|it| it.into_iter().exactly_one().ok());
        let pair =
            word.as_ref().and_then(|it| it.split_once('=')).filter(|_| !line.contains(['$', '`']));
        ensure!(pair.is_some(), "a parameter is not plain text; set them under [rte] by hand");
        table.extend(pair.map(|(name, value)| (name.to_owned(), value.into())));
    }
    Ok(table)
}
