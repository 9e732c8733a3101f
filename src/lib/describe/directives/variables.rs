//! The variables that a script expects of the batch system that it was written for.

use crate::job::{Bytes, Description, Dialect, JobId};

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: &'static str,
    pub value: Bytes,
    /// To be set only if the real batch system has not set it: its own tools, such as `srun`,
    /// need its own value. The others must be ours, since that system sees each task as a job of
    /// its own, under another name and from another directory.
    pub is_fallback: bool,
}

#[derive(Clone, Copy)]
enum Fact {
    /// The job's number, which the tasks of an array share.
    Number,
    /// Differs from task to task.
    Id,
    PbsId,
    Name,
    Queue,
    SubmitDirectory,
    // For arrays only.
    ArrayNumber,
    Index,
    FirstIndex,
    LastIndex,
    Step,
    Count,
    // For any job.
    Cores,
    CoresPerNode,
    CoresPerProcess,
    Processes,
    ProcessesPerNode,
    Nodes,
    // For a job on one known node only.
    Node,
    ProcessesOnNode,
    NodePerCore,
    NodeAndCores,
    /// What the system gives when the fact does not apply.
    Or(&'static Fact, &'static str),
}

use Fact::*;

const OURS: bool = false;
const FALLBACK: bool = true;

type Table = &'static [(&'static str, Fact, bool)];

const SLURM: Table = &[
    ("SLURM_JOB_ID", Id, FALLBACK),
    ("SLURM_JOBID", Id, FALLBACK),
    ("SLURM_JOB_NAME", Name, OURS),
    ("SLURM_JOB_PARTITION", Queue, FALLBACK),
    ("SLURM_SUBMIT_DIR", SubmitDirectory, OURS),
    ("SLURM_ARRAY_JOB_ID", ArrayNumber, OURS),
    ("SLURM_ARRAY_TASK_ID", Index, OURS),
    ("SLURM_ARRAY_TASK_MIN", FirstIndex, OURS),
    ("SLURM_ARRAY_TASK_MAX", LastIndex, OURS),
    ("SLURM_ARRAY_TASK_STEP", Step, OURS),
    ("SLURM_ARRAY_TASK_COUNT", Count, OURS),
    ("SLURM_CPUS_PER_TASK", CoresPerProcess, FALLBACK),
    ("SLURM_CPUS_ON_NODE", CoresPerNode, FALLBACK),
    ("SLURM_JOB_CPUS_PER_NODE", CoresPerNode, FALLBACK),
    ("SLURM_NTASKS", Processes, FALLBACK),
    ("SLURM_NPROCS", Processes, FALLBACK),
    ("SLURM_NTASKS_PER_NODE", ProcessesPerNode, FALLBACK),
    ("SLURM_JOB_NUM_NODES", Nodes, FALLBACK),
    ("SLURM_NNODES", Nodes, FALLBACK),
    // Open MPI wants these two wherever it finds SLURM_JOBID.
    ("SLURM_NODELIST", Node, FALLBACK),
    ("SLURM_TASKS_PER_NODE", ProcessesOnNode, FALLBACK),
    ("SLURM_JOB_NODELIST", Node, FALLBACK),
    ("SLURMD_NODENAME", Node, FALLBACK),
];

const GRID_ENGINE: Table = &[
    ("JOB_ID", Number, FALLBACK),
    ("JOB_NAME", Name, OURS),
    ("QUEUE", Queue, FALLBACK),
    ("SGE_O_WORKDIR", SubmitDirectory, OURS),
    ("SGE_TASK_ID", Or(&Index, "undefined"), OURS),
    ("SGE_TASK_FIRST", Or(&FirstIndex, "undefined"), OURS),
    ("SGE_TASK_LAST", Or(&LastIndex, "undefined"), OURS),
    ("SGE_TASK_STEPSIZE", Or(&Step, "undefined"), OURS),
    ("NSLOTS", Cores, FALLBACK),
    ("NHOSTS", Nodes, FALLBACK),
];

const PBS: Table = &[
    ("PBS_JOBID", PbsId, FALLBACK),
    ("PBS_JOBNAME", Name, OURS),
    ("PBS_QUEUE", Queue, FALLBACK),
    ("PBS_O_QUEUE", Queue, FALLBACK),
    ("PBS_O_WORKDIR", SubmitDirectory, OURS),
    ("PBS_ARRAY_ID", ArrayNumber, OURS),
    ("PBS_ARRAY_INDEX", Index, OURS),
    ("PBS_ARRAYID", Index, OURS),
    ("NCPUS", CoresPerNode, FALLBACK),
    ("PBS_NP", Cores, FALLBACK),
    ("PBS_NUM_PPN", CoresPerNode, FALLBACK),
    ("PBS_NUM_NODES", Nodes, FALLBACK),
];

const LSF: Table = &[
    ("LSB_JOBID", Number, FALLBACK),
    ("LSB_JOBNAME", Name, OURS),
    ("LSB_QUEUE", Queue, FALLBACK),
    ("LS_SUBCWD", SubmitDirectory, OURS),
    ("LSB_JOBINDEX", Or(&Index, "0"), OURS),
    ("LSB_JOBINDEX_END", LastIndex, OURS),
    ("LSB_JOBINDEX_STEP", Step, OURS),
    ("LSB_DJOB_NUMPROC", Cores, FALLBACK),
    ("LSB_MAX_NUM_PROCESSORS", Cores, FALLBACK),
    ("LSB_HOSTS", NodePerCore, FALLBACK),
    ("LSB_MCPU_HOSTS", NodeAndCores, FALLBACK),
];

/// A list with a name for each of more cores could pass the kernel's limit on a variable.
const MAX_LISTED_CORES: u32 = 1024;

fn table(job: &Description) -> Table {
    job.directives.as_ref().map_or(&[], |directives| match directives.dialect {
        Dialect::Slurm => SLURM,
        Dialect::GridEngine => GRID_ENGINE,
        Dialect::Pbs => PBS,
        Dialect::Lsf => LSF,
    })
}

/// All that [`variables`] could give this job, which it must not inherit from its submitter.
pub fn variable_names(job: &Description) -> impl Iterator<Item = &'static str> + use<> {
    table(job).iter().map(|(name, ..)| *name)
}

/// None for a job without directives. `cores` are those of the whole job, and `node` is where it
/// runs, if that is known.
pub fn variables(job: &Description, id: JobId, cores: u32, node: Option<&str>) -> Vec<Variable> {
    let run = Run { job, id, cores, node };
    let known =
        |&(name, fact, is_fallback)| Some(Variable { name, value: run.value(fact)?, is_fallback });
    table(job).iter().filter_map(known).collect()
}

struct Run<'a> {
    job: &'a Description,
    id: JobId,
    cores: u32,
    node: Option<&'a str>,
}

impl Run<'_> {
    fn value(&self, fact: Fact) -> Option<Bytes> {
        let Run { job, id, cores, .. } = *self;
        let nodes = job.nodes.unwrap_or(1).max(1);
        let processes = job.processes.unwrap_or(nodes).max(1);
        let array = id.task.and(job.array.as_ref());
        let node = self.node.filter(|_| nodes == 1);
        let text = match fact {
            Or(fact, otherwise) => return self.value(*fact).or(Some(otherwise.into())),
            SubmitDirectory => {
                let apart = job.directives.as_ref()?.submit_directory.as_ref();
                return apart.or(job.directory.as_ref()).cloned();
            }
            Number => id.job.to_string(),
            Id => id.to_string(),
            PbsId => id.task.map_or(id.to_string(), |task| format!("{}[{task}]", id.job)),
            Name => job.name(),
            Queue => job.partition.as_ref().or(job.queue.as_ref())?.clone(),
            ArrayNumber => id.task.and(Some(id.job))?.to_string(),
            Index => id.task?.to_string(),
            FirstIndex => array?.index_at(0).to_string(),
            LastIndex => array?.last_index().to_string(),
            Step if array?.len() == 1 => "1".into(),
            Step => (array?.index_at(1) - array?.index_at(0)).to_string(),
            Count => array?.len().to_string(),
            Cores => cores.to_string(),
            CoresPerNode => cores.div_ceil(nodes).to_string(),
            // What was asked for: an exclusive job's processes do not grow with its node.
            CoresPerProcess => (job.cores.unwrap_or(1) / processes).max(1).to_string(),
            Processes => processes.to_string(),
            ProcessesPerNode if !processes.is_multiple_of(job.nodes?) => return None,
            ProcessesPerNode => (processes / nodes).to_string(),
            Nodes => nodes.to_string(),
            Node => node?.into(),
            ProcessesOnNode => node.and(Some(processes))?.to_string(),
            NodePerCore if cores > MAX_LISTED_CORES => return None,
            NodePerCore => vec![node?; cores as usize].join(" "),
            NodeAndCores => format!("{} {cores}", node?),
        };
        Some(Bytes(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::sample;

    /// Fallbacks are written with `?=`.
    fn check(dialect: &str, fields: &str, id: &str, expected: &str) -> Vec<String> {
        let fields = format!(r#""directives":{{"dialect":"{dialect}"}},"directory":"/d",{fields}"#);
        let job = sample::accepted(&fields).description;
        let found = variables(&job, id.parse().unwrap(), job.shape().cores, Some("n1"));
        let found = Vec::from_iter(found.iter().map(|it| {
            format!("{}{}={}", it.name, if it.is_fallback { "?" } else { "" }, it.value)
        }));
        for wanted in expected.split(", ") {
            assert!(found.iter().any(|it| it == wanted), "no {wanted} in {found:?}");
        }
        found
    }

    #[test]
    fn a_task_gets_our_index_and_directory_but_leaves_the_real_id_alone() {
        let fields = r#""array":"2-10:4","cores":12,"processes":4,"nodes":2"#;
        let slurm = "SLURM_JOB_ID?=7.6, SLURM_ARRAY_JOB_ID=7, SLURM_ARRAY_TASK_ID=6, \
            SLURM_ARRAY_TASK_COUNT=3, SLURM_CPUS_PER_TASK?=3, SLURM_NTASKS_PER_NODE?=2, \
            SLURM_SUBMIT_DIR=/d";
        check("slurm", fields, "7.6", slurm);
        check("pbs", fields, "7.6", "PBS_JOBID?=7[6], PBS_ARRAYID=6, NCPUS?=6, PBS_NP?=12");
        check("gridengine", fields, "7.6", "JOB_ID?=7, SGE_TASK_STEPSIZE=4, SGE_TASK_LAST=10");
        check("lsf", fields, "7.6", "LSB_JOBID?=7, LSB_JOBINDEX=6, LSB_DJOB_NUMPROC?=12");
    }

    #[test]
    fn a_plain_job_has_the_index_that_its_system_would_give_it() {
        let fields = r#""cores":2"#;
        check("gridengine", fields, "7", "SGE_TASK_ID=undefined, NSLOTS?=2, JOB_NAME=true");
        check("lsf", fields, "7", "LSB_JOBINDEX=0, LSB_HOSTS?=n1 n1, LSB_QUEUE?=local");
        let slurm = check("slurm", fields, "7", "SLURM_JOB_ID?=7, SLURM_CPUS_PER_TASK?=2");
        assert!(!slurm.concat().contains("ARRAY"));
        assert_eq!(variables(&sample::accepted("").description, JobId::whole(7), 1, None), []);
    }
}
