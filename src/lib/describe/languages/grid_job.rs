//! A job while its description is read, and what all the grid languages do alike with it.

use anyhow::{Context, Result, ensure};

use super::places::{self, Setting};
use super::reading::Reading;
use super::values;
use crate::describe::size::{Each, Size};
use crate::job::{Bytes, Description, Input, Notify, Output, RteRequest, State, When, check_name};

/// The program of a job that only moves data. A bare name would be a file of the job's.
const NO_PROGRAM: &str = "/bin/true";

pub const ENDS: &[State] = &[State::Finished, State::Failed, State::Cancelled];

#[derive(Default)]
pub struct GridJob {
    pub job: Description,
    pub delegation: Option<String>,
    pub slots: Option<u32>,
    pub slots_per_node: Option<u32>,
    pub cores_per_slot: Option<u32>,
    pub memory_mb: Option<(u64, Each)>,
    pub cpu_time_per_node_s: Option<u64>,
}

impl GridJob {
    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<()> {
        self.job.environment.insert(name.into(), Some(value.into()));
        Ok(())
    }

    pub fn need(&mut self, name: String, arguments: Vec<String>) -> Result<()> {
        ensure!(!name.trim_start_matches(['<', '>', '!', '=']).is_empty(), "it has no name");
        self.job.runtime_environments.push(RteRequest { name, arguments });
        Ok(())
    }

    pub fn notify(&mut self, address: &str, states: &[State]) -> Result<()> {
        ensure!(address.contains('@'), "{address:.100?} is not a mail address");
        let states = State::ALL.into_iter().filter(|state| states.contains(state)).collect();
        self.job.notify.push(Notify { address: address.into(), states });
        Ok(())
    }

    pub fn set_memory_in_bytes(&mut self, text: &str, each: Each, to: Blame) -> Result<()> {
        let megabytes = values::bytes(text)?;
        if megabytes == 1 {
            to.1.warn_with(to.0, "the memory", || "is in bytes, so this is only 1 MiB".into());
        }
        self.memory_mb = Some((megabytes, each));
        Ok(())
    }

    /// ARC's run from 1 to 100 around 50, and ours are around 0.
    pub fn set_priority(&mut self, text: &str, (at, reading): Blame) -> Result<()> {
        let asked = values::whole(text)?;
        let given = asked.clamp(1, 100);
        if given != asked {
            reading.warn_with(at, "the priority", || format!("goes from 1 to 100, and is {given}"));
        }
        self.job.priority = given.cast_signed() - 50;
        Ok(())
    }

    /// With no source, it is the local file of the same name.
    pub fn add_input(&mut self, mut file: Input) -> Result<()> {
        check_name(&file.name, false)?;
        if file.source.0.trim_ascii().is_empty() {
            file.source = file.name.clone();
        }
        self.job.inputs.push(file);
        Ok(())
    }

    pub fn add_output(&mut self, mut file: Output) -> Result<()> {
        if file.name.0 == b"/" {
            file.name = ".".into();
        }
        check_name(&file.name, !file.list)?;
        // What is only kept is not missed, as in ARC, and helps most after a failure.
        if file.target.is_none() && !file.list {
            (file.optional, file.when) = (true, When::Always);
        }
        self.job.outputs.push(file);
        Ok(())
    }

    pub fn finish(self) -> Result<Description> {
        let mut job = Description { sandboxed: true, ..self.job };
        if job.executable.0.is_empty() {
            ensure!(job.arguments.is_empty(), "it has arguments, but no executable");
            job.executable = NO_PROGRAM.into();
        }
        if !job.executable.0.starts_with(b"/") {
            check_name(&job.executable, false)?;
        }
        let each_node = self.slots_per_node.map(|count| (count, Each::Node));
        let is_parallel = self.slots > Some(1) || each_node.is_some();
        let size = Size {
            nodes: job.nodes,
            processes: self.slots.filter(|_| is_parallel),
            processes_each: each_node,
            cores: self.cores_per_slot.or(self.slots.and(Some(1))).map(|it| (it, Each::Process)),
            // Zero would be all of the node's.
            memory_mb: self.memory_mb.filter(|it| it.0 > 0),
            gpus: None,
        };
        size.apply(&mut job)?;
        let nodes = job.nodes.unwrap_or(1).into();
        let over_nodes = self.cpu_time_per_node_s.map(|each| each.saturating_mul(nodes));
        job.cpu_time_s = job.cpu_time_s.or(over_nodes);
        job.validate()?;
        Ok(job)
    }
}

/// Where a warning belongs, and who takes it.
pub type Blame<'a> = (usize, &'a mut Reading);

fn report(ignored: Vec<String>, (at, reading): Blame) -> Result<()> {
    let why = "gridmill's transfers have no use for it here";
    ignored.iter().try_for_each(|name| reading.ignore(at, &format!("the URL option {name}"), why))
}

pub fn add_source(file: &mut Input, text: &str, more: Vec<Setting>, to: Blame) -> Result<()> {
    report(places::add_source(file, text, more)?, to)
}

pub fn set_target(file: &mut Output, text: &str, more: Vec<Setting>, to: Blame) -> Result<()> {
    report(places::set_target(file, text, more)?, to)
}

/// Standard input may also be a file on the node.
pub fn input_stream(name: &str) -> Result<Option<Bytes>> {
    if name.starts_with('/') { Ok(Some(name.into())) } else { output_stream(name) }
}

pub fn output_stream(name: &str) -> Result<Option<Bytes>> {
    if !["", "/dev/null"].contains(&name) {
        check_name(&name.into(), false)?;
    }
    Ok((!name.is_empty()).then(|| name.into()))
}

/// Whether a target that exists is to be left alone, by the CreationFlag of ADL and JSDL.
pub fn keeps_existing(flag: &str) -> Result<bool> {
    let choices = [("overwrite", false), ("dontOverwrite", true)];
    let found = choices.into_iter().find(|it| it.0.eq_ignore_ascii_case(flag));
    Ok(found
        .with_context(|| format!("{flag:.100?} cannot be done; use overwrite or dontOverwrite"))?
        .1)
}
