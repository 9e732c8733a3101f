//! Labels at submission: asking the site's script, and leaving out the queues that could not keep
//! a job apart.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::Direct;
use crate::access::{Person, labels};
use crate::backend;
use crate::config::{Backend, Config, McsPlugin, Program, Queue};
use crate::job::{Description, Exclusive, Tenancy, printable};
use crate::sys::errand::{self, Limit};

const MAX_OUTPUT_BYTES: usize = 1 << 16;
const MAX_LABEL_BYTES: usize = 256;
/// Rights are looked up for every request, which is too often to run a script.
const ANSWER_LIFETIME: Duration = Duration::from_secs(10);

/// By user.
static ANSWERS: Mutex<BTreeMap<String, Answer>> = Mutex::new(BTreeMap::new());

struct Answer {
    of: Program,
    given: Instant,
    labels: Vec<String>,
}

impl Direct {
    /// The caller, as far as the labels of their jobs depend on it.
    pub(super) fn label_holder(&self, config: &Config) -> Result<Person> {
        let mut person = Person { name: self.caller.identity.clone(), ..Person::default() };
        match config.mcs.plugin {
            McsPlugin::Group | McsPlugin::Account => person.groups = self.groups(config)?,
            _ => person.scripted_labels = scripted(config, &person.name)?,
        }
        Ok(person)
    }
}

/// The scripted labels by which a user sees what is private. A script that fails gives none.
pub(super) fn for_privacy(config: &Config, user: &str) -> Vec<String> {
    let Some(program) = config.mcs.command.as_ref().filter(|_| config.mcs.parameters.private_data)
    else {
        return Vec::new();
    };
    // The lock is not held while the script runs, so that nobody waits for another's answer.
    let known = || ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    let is_fresh = |it: &&Answer| it.of == *program && it.given.elapsed() < ANSWER_LIFETIME;
    if let Some(answer) = known().get(user).filter(is_fresh) {
        return answer.labels.clone();
    }
    let labels =
        scripted(config, user).inspect_err(|error| log::warn!("{error:#}")).unwrap_or_default();
    let answer = Answer { of: program.clone(), given: Instant::now(), labels: labels.clone() };
    known().insert(user.into(), answer);
    labels
}

fn scripted(config: &Config, user: &str) -> Result<Vec<String>> {
    let Some(program) = &config.mcs.command else { return Ok(Vec::new()) };
    let mut command = Command::new(&program.path);
    command.args(&program.arguments).arg(user).current_dir("/");
    run(command, config.mcs.timeout_s()).with_context(|| {
        format!("the site's script {} gave no MCS labels for {user}", program.path)
    })
}

fn run(command: Command, timeout_s: u64) -> Result<Vec<String>> {
    let limit = Limit::InAll(Duration::from_secs(timeout_s));
    let ran = errand::run(command, None, limit, &std::env::temp_dir())?;
    let mut output = Vec::new();
    let source = if ran.status == Some(0) { ran.stdout } else { ran.stderr };
    source.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output)?;
    match ran.status {
        Some(0) => {}
        Some(status) => {
            let said = String::from_utf8_lossy(&output);
            let said = said.lines().next().map(|line| format!(": {:.200}", printable(line)));
            bail!("it exited with {status}{}", said.unwrap_or_default())
        }
        None => bail!("it took more than {timeout_s}s ([mcs] timeout)"),
    }
    ensure!(output.len() <= MAX_OUTPUT_BYTES, "it printed more than 64 KiB");
    let text = String::from_utf8(output).ok().context("what it printed is not UTF-8")?;
    let labels = text.split_whitespace().unique().map(str::to_owned).collect_vec();
    ensure!(
        labels.iter().all(|it| it.len() <= MAX_LABEL_BYTES && !it.contains(char::is_control)),
        "a label is over {MAX_LABEL_BYTES} bytes long or holds a control character"
    );
    Ok(labels)
}

/// Decides the label of a job that has been routed to `queues`, and keeps those that can honour it.
pub(super) fn fit(
    job: &mut Description,
    person: &Person,
    config: &Config,
    queues: &mut Vec<&Queue>,
    warnings: &mut Vec<String>,
) -> Result<Tenancy> {
    let asked = job.exclusive;
    let tenancy = labels::decide(job, person, config, queues)?;
    if queues.iter().any(|queue| queue.is_batch() || queue.is_pilot()) {
        let (names, mut refusals) = (job.queue.clone().unwrap_or_default(), Vec::new());
        let (mut names, mut taken) = (names.split(','), Vec::new());
        queues.retain(|queue| {
            let name = names.next().unwrap_or_default();
            let verdict = admit(job, asked, tenancy, config, queue);
            match &verdict {
                Ok(()) => taken.push(name),
                Err(why) => refusals.push(format!("queue {name} refuses the job: {why:#}")),
            }
            verdict.is_ok()
        });
        ensure!(!taken.is_empty(), "{}", refusals.join("; "));
        warnings.extend(refusals.iter().map(|why| format!("a queue is left out: {why}")));
        job.queue = Some(taken.join(","));
    }
    let is_passed_on =
        job.exclusive == Exclusive::No && queues.iter().any(|it| it.backend == Backend::Slurm);
    if job.oversubscribe && tenancy.core_mates == 0 && !is_passed_on {
        let queue = job.queue.as_deref().unwrap_or_default();
        warnings.push(format!("ignored in queue {queue}: --oversubscribe"));
    }
    Ok(tenancy)
}

fn admit(
    job: &Description,
    asked: Exclusive,
    tenancy: Tenancy,
    config: &Config,
    queue: &Queue,
) -> Result<()> {
    let is_kept_apart = tenancy.filters || tenancy.bars_others;
    let takes_node = job.exclusive == Exclusive::Node;
    let vias = queue.vias().iter().map(|it| config.queue.get(it).is_some_and(Queue::is_arc));
    let is_at_arc = vias.reduce(|all, it| all && it).unwrap_or(queue.is_arc());
    // Whether a CE heeds a request for whole nodes is not known here.
    ensure!(
        !is_at_arc || !is_kept_apart,
        "ARC cannot be relied on to keep a node to one {}; use another queue",
        if tenancy.filters { "label" } else { "user" }
    );
    if !queue.is_batch() {
        return Ok(());
    }
    if job.exclusive != asked {
        backend::check(job, queue)?;
    }
    if queue.backend != Backend::Slurm {
        ensure!(
            takes_node || !is_kept_apart,
            "{} cannot keep a node to one {}; ask for whole nodes with --exclusive",
            queue.backend.title(),
            if tenancy.filters { "label" } else { "user" }
        );
        return Ok(());
    }
    ensure!(
        takes_node || !(tenancy.filters && tenancy.bars_others),
        "Slurm cannot be asked to keep a node both to a label and to a user; ask for whole nodes \
         with --exclusive"
    );
    if is_kept_apart || config.mcs.plugin != McsPlugin::None {
        let passed = job.directives.iter().filter(|it| Some(it.dialect) == queue.backend.dialect());
        let mut options = passed.flat_map(|it| &it.passed).chain(&job.batch_options);
        if let Some(option) = options.find(|it| bears_on_sharing(it)) {
            bail!(
                "the batch option {option:.80?} would override the site's rules on sharing nodes; \
                 use submit's own --mcs-label, --exclusive or --oversubscribe"
            );
        }
    }
    Ok(())
}

/// Whether `sbatch` could read a label or a way of sharing from this line. It takes quotes
/// anywhere, the start of a long option for the whole, and short ones in a bundle. After `hetjob`
/// comes a further part of the job, to which gridmill's flags do not apply.
fn bears_on_sharing(line: &str) -> bool {
    let line = line.replace(['"', '\'', '\\'], "");
    line.split_whitespace().any(|word| {
        let name = word.split('=').next().unwrap_or(word);
        let long =
            [("--mc", "--mcs-label"), ("--exclus", "--exclusive"), ("--overs", "--oversubscribe")];
        let bundle =
            word.strip_prefix('-').map(|it| it.trim_start_matches(|c| "hHOQvVW".contains(c)));
        long.iter().any(|(least, whole)| name.starts_with(least) && whole.starts_with(name))
            || bundle.is_some_and(|rest| rest.starts_with('s'))
            || ["hetjob", "packjob", ":"].iter().any(|it| it.eq_ignore_ascii_case(word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_fails_gives_no_label_to_see_by() {
        let labels = |script: &str| {
            let text = format!(
                "private_data = ['jobs']\n[mcs]\nplugin = 'script'\nparameters = 'privatedata'\n\
                 command = ['/bin/sh', '-c', {script:?}]"
            );
            for_privacy(&Config::parse(&text, "").unwrap(), "user1")
        };
        assert_eq!(labels("echo red $0"), ["red", "user1"]);
        assert_eq!(labels("echo red; exit 1"), [""; 0]);
        assert_eq!(labels("echo $$"), labels("echo $$"), "the answer is remembered");
    }

    #[test]
    fn every_spelling_of_sbatchs_options_on_sharing_is_known() {
        for line in
            ["--mcs-label=a", "--qos x --mcs a", "--m'cs'-label=a", "--exclus", "-Os", "HetJob"]
        {
            assert!(bears_on_sharing(line), "{line}");
        }
        for line in ["--exclude=n1", "--overcommit", "--switches=1", "-Cs", "--comment=--mcs"] {
            assert!(!bears_on_sharing(line), "{line}");
        }
    }
}
