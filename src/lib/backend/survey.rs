//! Finding out which batch system a host has, and how large it is.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::frontend::Frontend;
use super::session::{Session, login_environment};
use super::shell::Code;
use super::systems::Capacity;
use super::{Actor, Home};
use crate::config::Backend;
use crate::sys::process::is_executable;

/// The commands that give each system away. Slurm comes first, since it has stand-ins for the
/// others' commands, and Torque has all that PBS has but one.
const SIGNS: [(Backend, &[&str]); 7] = [
    (Backend::Slurm, &["sbatch", "squeue"]),
    (Backend::Lsf, &["bsub", "bjobs"]),
    (Backend::GridEngine, &["qsub", "qhost"]),
    (Backend::Pbs, &["qsub", "pbs_rstat"]),
    (Backend::Torque, &["qsub", "pbsnodes"]),
    (Backend::LoadLeveler, &["llsubmit", "llq"]),
    (Backend::HtCondor, &["condor_submit", "condor_q"]),
];

/// The variables by which the systems' commands find their cluster.
const SETTINGS: [&str; 14] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SGE_ROOT",
    "SGE_CELL",
    "SGE_QMASTER_PORT",
    "PBS_CONF_FILE",
    "PBS_SERVER",
    "PBS_DEFAULT",
    "LSF_ENVDIR",
    "LSF_SERVERDIR",
    "LSF_LIBDIR",
    "LSF_BINDIR",
    "LOADL_CONFIG",
    "CONDOR_CONFIG",
];

fn recognise(has: impl Fn(&str) -> bool) -> Vec<Backend> {
    let found = SIGNS.iter().filter(|(_, commands)| commands.iter().all(|command| has(command)));
    let mut found = Vec::from_iter(found.map(|(backend, _)| *backend));
    found.dedup_by(|later, earlier| (*earlier, *later) == (Backend::Pbs, Backend::Torque));
    found
}

/// The systems whose commands are on this process's `PATH`, the likeliest first.
pub fn detect_here() -> Vec<Backend> {
    recognise(|command| directory_of(command).is_some())
}

fn directory_of(command: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .find(|entry| entry.is_absolute() && is_executable(&entry.join(command)))
}

/// Shell code that makes a system's commands work as they do in this process, for a manager that
/// is started from somewhere else. None if they need nothing.
pub fn setup_here(backend: Backend) -> Option<String> {
    let (_, commands) = SIGNS.iter().find(|(it, _)| *it == backend)?;
    let directory = directory_of(commands[0])
        .filter(|it| !["/usr/bin", "/bin"].iter().any(|usual| it.as_os_str() == *usual));
    let mut settings =
        directory.map(|it| Code::new(" PATH=").value(it).then(":\"$PATH\"")).unwrap_or_default();
    for (name, value) in SETTINGS.iter().filter_map(|name| Some((name, std::env::var_os(name)?))) {
        settings = settings.word(name).then("=").value(value);
    }
    let code = Code::new("export").code(&settings);
    (settings != Code::default()).then(|| String::from_utf8_lossy(code.as_bytes()).into())
}

/// The same on a queue's front end.
pub fn detect(home: Home) -> Result<Vec<Backend>> {
    let frontend = Frontend::new(Arc::new(home));
    if frontend.ssh.is_none() {
        return Ok(detect_here());
    }
    let path = login_environment(&frontend)?.into_iter().find(|(name, _)| name == "PATH");
    let opening = Code::new("PATH=").value(path.unwrap_or_default().1);
    let commands = Vec::from_iter(SIGNS.iter().flat_map(|(_, commands)| *commands));
    let steps = Vec::from_iter(commands.iter().map(|it| Code::new("command -v").word(it)));
    let steps = frontend.run(&opening, &steps, false)?.all(steps.len())?;
    Ok(recognise(|command| {
        commands.iter().zip(&steps).any(|(it, step)| **it == command && step.status == 0)
    }))
}

/// None if the system cannot say.
pub fn capacity(mut home: Home) -> Result<Option<Capacity>> {
    if home.queue.is_arc() {
        return super::arc::capacity(home);
    }
    if home.actor == Actor::Service {
        // Only its users can log in there, and a refused login could lock an account.
        if home.queue.ssh.is_some() {
            return Ok(None);
        }
        // They can write that directory.
        home.queue.directory = None;
    }
    super::Ssh::of(&home).map(|ssh| ssh.connect_to_look()).transpose()?;
    let session = Session::open(Arc::new(home))?;
    let Some(command) = session.system.capacity() else { return Ok(None) };
    let reply = session.ask(&command)??;
    let may_not_say = session.home().queue.backend == Backend::Script;
    if may_not_say && reply.is_ok() && reply.stdout.trim().is_empty() {
        return Ok(None);
    }
    let capacity = session.system.read_capacity(&reply).map_err(|_| anyhow!(reply.words()));
    capacity.map(Some).with_context(|| format!("cannot ask {}", session.home().title()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systems_that_share_a_command_are_told_apart() {
        let found =
            |commands: &str| recognise(|command| commands.split(' ').any(|it| it == command));
        assert_eq!(found("qsub qstat pbsnodes pbs_rstat"), [Backend::Pbs]);
        assert_eq!(found("qsub qstat pbsnodes"), [Backend::Torque]);
        assert_eq!(found("qsub qstat qhost"), [Backend::GridEngine]);
        assert_eq!(found("sbatch squeue qsub pbsnodes")[0], Backend::Slurm);
        assert_eq!(found("qsub"), []);
    }
}
