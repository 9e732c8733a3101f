//! `gridmill status` and `gridmill config`. Neither starts a manager.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{Console, tally};
use crate::cli::table::Table;
use crate::config::{GpuList, Megabytes};
use crate::control::Control;
use crate::job::{Bytes, State};
use crate::pool::Membership;
use crate::site::{self, Query, presence};
use crate::sys::hardware;
use crate::wire::manager::Ask;

#[derive(Serialize)]
struct Status {
    running: bool,
    pid: Option<u32>,
    version: Option<String>,
    /// On purpose, so that no command starts it.
    stopped: bool,
    paused: bool,
    directory: Bytes,
    home: Option<String>,
    log: Bytes,
    /// The tasks of unfinished jobs, by state.
    jobs: BTreeMap<State, u64>,
    warnings: Vec<String>,
}

pub fn status(control: &Control, json: bool, console: &mut Console) -> Result<()> {
    let answer = presence::ask(control, &Ask::Situation, Duration::from_secs(5));
    let running = !matches!(answer, Ok(None));
    let notice = control.notice().filter(|_| running);
    let mut warnings = Vec::from_iter(answer.err().map(|error| format!("{error:#}")));
    warnings.extend(notice.as_ref().and_then(|notice| notice.logout_warning.clone()));
    let on_disk = control.config_text().and_then(|text| control.parse_config(&text));
    match (on_disk, notice.as_ref().and_then(|notice| control.parse_config(&notice.config).ok())) {
        (Err(error), _) => warnings.push(format!("{error:#}")),
        (Ok(file), Some(in_force)) if file != in_force => {
            warnings.push("gridmill.toml has changed; run `gridmill reload`".into())
        }
        _ => {}
    }
    let mut jobs = BTreeMap::new();
    site::open(control.root())?.for_each_row(Query::default(), |row| {
        let counts = row.tasks.unwrap_or_else(|| [(row.state, 1)].into());
        for (state, count) in counts.into_iter().filter(|(state, _)| !state.has_ended()) {
            *jobs.entry(state).or_default() += u64::from(count);
        }
        Ok(())
    })?;
    let status = Status {
        running,
        pid: notice.as_ref().map(|notice| notice.pid),
        version: notice.map(|notice| notice.version),
        stopped: control.is_stopped(),
        paused: control.switches()?.paused,
        directory: control.root().to_owned().into(),
        home: control.home().map(str::to_owned),
        log: control.log_directory().into(),
        jobs,
        warnings,
    };
    if json {
        return Ok(console.json(&status)?);
    }
    let mut table = Table::new(&["", ""], false);
    table.cell("manager").cell(match (status.pid, &status.home) {
        (Some(pid), _) => format!("running (pid {pid})"),
        _ if running => "running".into(),
        (_, Some(home)) if control.is_guest() => format!("on {home}, if anywhere; ask there"),
        _ if status.stopped => "stopped; `gridmill start` starts it".into(),
        _ => "not running; it starts when there is work".into(),
    });
    if status.paused {
        table.cell("paused").cell("no job starts until `gridmill resume`");
    }
    table.cell("jobs").cell(if status.jobs.is_empty() {
        "none unfinished".into()
    } else {
        tally(status.jobs)
    });
    table.cell("directory").cell(status.directory).cell("log").cell(status.log);
    table.write(console)?;
    status.warnings.iter().for_each(|warning| console.say(format_args!("warning: {warning}")));
    Ok(())
}

pub fn config(control: &Control, json: bool, console: &mut Console) -> Result<()> {
    let mut config = control.parse_config(&control.config_text()?)?;
    let notice = control.notice().filter(|_| presence::is_running(control));
    if notice.and_then(|it| control.parse_config(&it.config).ok()).is_some_and(|it| it != config) {
        console.say("warning: the manager has other settings until `gridmill reload`");
    }
    let node = hardware::node(&config.node, true);
    config.name = Some(Membership::of(control.pool_home(config.clone())).cluster.to_string());
    (config.node.name, config.node.cores) = (Some(node.name), node.cores.try_into().ok());
    (config.node.memory, config.node.gpus) =
        (Some(Megabytes(node.memory_mb)), Some(GpuList(node.gpus)));
    if json {
        Ok(console.json(&config)?)
    } else {
        Ok(console.write_all(toml::to_string(&config)?.as_bytes())?)
    }
}
