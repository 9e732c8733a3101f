//! The one model of a job that flags, JSON and every description language are read into.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Error, Result, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use super::units::{MAX_MEGABYTES, MAX_SECONDS};
use super::{
    ArraySpec, Bytes, Dependency, Dialect, Directives, Exclusive, Gpus, Input, Needs, Notify,
    Output, Per, RteRequest, RteSetup, Shape, Tenancy, Tenant, Terms, Time,
};

const MAX_NAME_BYTES: usize = 1024;
/// Linux passes a program no string of 128 KiB or more; this leaves room for a variable's name.
const MAX_STRING_BYTES: usize = 127 << 10;
const MAX_RETRIES: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OpenMode {
    Append,
    Truncate,
}

/// A job as its submitter wrote it. What is left out is for the queue to decide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job: an object with at least \"executable\"")]
pub struct Description {
    pub name: Option<String>,
    /// The program or, when `script` is given, only where the script came from.
    pub executable: Bytes,
    #[serde(default)]
    pub arguments: Vec<Bytes>,
    pub stdin: Option<Bytes>,
    pub stdout: Option<Bytes>,
    pub stderr: Option<Bytes>,
    pub queue: Option<String>,
    /// Of the whole job, over all its processes and nodes.
    pub cores: Option<u32>,
    /// Of the whole job. Zero is all of the node's.
    pub memory_mb: Option<u64>,
    /// Zero is no limit.
    pub wall_time_s: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_mode: Option<OpenMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcs_label: Option<String>,
    /// `sbatch`'s number of tasks: how many processes share the cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Gpus>,
    /// Only a batch system tells one kind from another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_type: Option<String>,
    /// Shared ones, from the pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Needs>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclusive: Exclusive,
    /// It is willing to share its cores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub oversubscribe: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<ArraySpec>,
    /// Task N gets line N, counting from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Vec<Bytes>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency: Option<Dependency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begin: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_delay_s: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeue: Option<bool>,
    /// Leaves out the submitter's environment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clean_environment: bool,
    /// Variables to set; a null one is copied from the submitter's environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, Option<Bytes>>,
    /// The batch system's own queue, in place of the one that gridmill's is configured with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// For whichever batch system takes it, in that system's syntax.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batch_options: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directives: Option<Directives>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Output>,
    /// Asks for a directory of its own even if it declares no file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scratch: bool,
    /// As in a grid job, relative names of its program and streams are in its own directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandboxed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "super::wishes::requests")]
    pub runtime_environments: Vec<RteRequest>,
    /// Summed over all its cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time_s: Option<u64>,
    /// How long it is kept once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifetime_s: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Notify>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Description {
    /// The given name, or the last part of the program's.
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| {
            let file = self.executable.as_path().file_name().unwrap_or_default();
            file.to_string_lossy().chars().take(MAX_NAME_BYTES / 4).collect()
        })
    }

    pub fn shape(&self) -> Shape {
        Shape {
            cores: self.cores.unwrap_or(1),
            memory_mb: self.memory_mb,
            gpus: self.gpus.unwrap_or_default(),
            wall_time_s: self.wall_time_s.filter(|seconds| *seconds > 0),
            exclusive: self.exclusive == Exclusive::Node,
            tenant: Tenant::default(),
        }
    }

    /// That of its script, if the queue that it names is the script's choice.
    pub fn dialect_of_queue(&self) -> Option<Dialect> {
        let directives = self.directives.as_ref();
        directives.filter(|it| it.queue.is_some() && it.queue == self.queue).map(|it| it.dialect)
    }

    /// Whether it runs in a directory that is made for it, and not in `directory`.
    pub fn has_own_directory(&self) -> bool {
        self.scratch || self.sandboxed || !self.inputs.is_empty() || !self.outputs.is_empty()
    }

    /// Sets its request for resources, in which `mem` is the job's memory.
    pub fn ask_for(&mut self, request: &Needs) -> Result<()> {
        let (needs, memory) = request.split_off_memory()?;
        self.resources = Some(needs).filter(|needs| !needs.is_empty());
        if let Some(memory) = memory {
            let size = memory.total(Per::Job, self.cores.unwrap_or(1), self.nodes.unwrap_or(1));
            self.memory_mb = Some(size.units() as u64);
        }
        Ok(())
    }

    /// Checks what is wrong on any site.
    pub fn validate(&self) -> Result<()> {
        ensure!(!self.executable.0.is_empty(), "the executable's name is empty");
        for (key, text) in [
            ("name", &self.name),
            ("account", &self.account),
            ("MCS label", &self.mcs_label),
            ("queue", &self.queue),
            ("partition", &self.partition),
            ("type of GPU", &self.gpu_type),
        ] {
            let text = text.as_deref().unwrap_or("-");
            ensure!(!text.is_empty(), "the {key} is empty");
            ensure!(text.len() <= MAX_NAME_BYTES, "the {key} is over {MAX_NAME_BYTES} bytes long");
            ensure!(!text.contains('\0'), "the {key} holds a NUL byte");
        }
        for (key, count) in
            [("cores", self.cores), ("processes", self.processes), ("nodes", self.nodes)]
        {
            ensure!(count != Some(0), "{key} must be at least 1");
        }
        ensure!(self.memory_mb <= Some(MAX_MEGABYTES), "memory_mb is past the limit of 1 EiB");
        let longest = self.wall_time_s.unwrap_or(0).max(self.retry_delay_s);
        let longest = longest.max(self.lifetime_s.max(self.cpu_time_s).unwrap_or(0));
        ensure!(longest <= MAX_SECONDS, "{longest} seconds are past the limit of 100 years");
        ensure!(self.retries <= MAX_RETRIES, "retries are past the limit of {MAX_RETRIES}");
        for parent in self.dependency.iter().flat_map(Dependency::parents) {
            if let super::Parent::At(at) = parent {
                let (id, site) = &**at;
                bail!(
                    "cannot depend on {id}@{site:.80}: a job waits only for jobs of its own site"
                );
            }
        }
        self.validate_strings()?;
        Notify::validate_all(&self.notify)?;
        let passed = self.directives.iter().flat_map(|it| &it.passed);
        for option in self.batch_options.iter().chain(passed) {
            let is_one_line = !option.contains(|c: char| c.is_control() && c != '\t');
            ensure!(is_one_line, "the batch option {option:.200?} is not one line of text");
        }
        self.inputs.iter().try_for_each(|file| super::check_name(&file.name, false))?;
        super::check_distinct(&self.inputs)?;
        self.outputs.iter().try_for_each(|file| super::check_name(&file.name, !file.list))?;
        if let Some(lines) = &self.lines {
            ensure!(!lines.is_empty(), "there are no lines to make tasks of");
            if let Some(array) = &self.array {
                let within = array.index_at(0) >= 1 && array.last_index() as usize <= lines.len();
                ensure!(within, "the array is {array}, but the lines are 1-{}", lines.len());
            }
        }
        Ok(())
    }

    /// What is handed to the kernel as a C string cannot hold NUL.
    fn validate_strings(&self) -> Result<()> {
        let paths = [&self.stdin, &self.stdout, &self.stderr, &self.directory];
        let inputs = self.inputs.iter().flat_map(|file| {
            let source = Some(&file.source).filter(|it| !(file.upload && it.0.is_empty()));
            [&file.name].into_iter().chain(source).chain(&file.replicas)
        });
        let outputs =
            self.outputs.iter().flat_map(|file| [&file.name].into_iter().chain(&file.target));
        let paths = paths.into_iter().flatten().chain(inputs).chain(outputs);
        ensure!(paths.clone().all(|path| !path.0.is_empty()), "a file name is empty");
        let mut values = std::iter::once(&self.executable)
            .chain(&self.arguments)
            .chain(paths)
            .chain(self.lines.iter().flatten())
            .chain(self.environment.values().flatten());
        ensure!(
            values.clone().all(|value| value.0.len() <= MAX_STRING_BYTES),
            "an argument, path, line or variable is past the limit of 127 KiB"
        );
        ensure!(
            values.all(|value| !value.0.contains(&0)),
            "an argument, path, line or variable holds a NUL byte, which no program can be given"
        );
        for name in self.environment.keys() {
            let valid = !name.is_empty() && !name.contains(['=', '\0']);
            ensure!(valid, "{name:?} cannot be the name of an environment variable");
        }
        Ok(())
    }
}

/// What a remote submitter's credentials said of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// Of their token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vo: Option<String>,
    /// VOMS attributes or a token's groups, the primary one first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<String>,
}

/// A credential that a job's owner has left with the site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegated {
    pub id: String,
    pub kind: CredentialKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CredentialKind {
    Proxy,
    Token,
}

impl CredentialKind {
    /// The one that names its file.
    pub fn variable(self) -> &'static str {
        match self {
            CredentialKind::Proxy => "X509_USER_PROXY",
            CredentialKind::Token => "BEARER_TOKEN_FILE",
        }
    }
}

/// What makes repeating a submission harmless.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    /// Of the owner and the key that they chose.
    pub name: Digest,
    /// Of the jobs as they came.
    pub content: Digest,
    pub jobs: u64,
}

/// A description as a site took it: the queue's defaults filled in, the bulky parts stored apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    pub owner: String,
    /// The Unix account that the owner maps to.
    pub user: String,
    /// Where the executable was found; none for a script, or if it is to be found elsewhere.
    pub program: Option<Bytes>,
    /// If it may run where this host's files are not: its directory there, or empty for the usual.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_directory: Option<Bytes>,
    pub umask: u32,
    pub environment: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms: Option<Arc<Terms>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rte: Option<Box<RteSetup>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenancy: Tenancy,
    /// Of a job that came through the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<Origin>>,
    /// The site has made it sandboxed, so its files' names are patterns all the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patterned: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegation: Option<Box<Delegated>>,
    /// Only in the first job of a submission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Box<Key>>,
    pub description: Description,
}

impl Accepted {
    pub fn shape(&self) -> Shape {
        let tenant = Tenant::new(&self.owner, self.description.mcs_label.as_deref(), self.tenancy);
        Shape { tenant, ..self.description.shape() }
    }
}

/// The name of stored content: the first half of its SHA-256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 16]);

impl Digest {
    pub fn of(content: &[u8]) -> Digest {
        let mut half = [0; 16];
        half.copy_from_slice(&Sha256::digest(content)[..16]);
        Digest(half)
    }

    pub(super) fn first_half(self) -> [u8; 8] {
        std::array::from_fn(|index| self.0[index])
    }

    /// Up to 16 lower-case letters and digits of it.
    pub fn letters(self, count: usize) -> String {
        let digits = self.0.iter().filter_map(|byte| char::from_digit(u32::from(byte % 36), 36));
        digits.take(count).collect()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Digest> {
        Ok(Digest(hex::FromHex::from_hex(text)?))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { self.0.serialize(out) }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Digest, D::Error> {
        if input.is_human_readable() {
            hex::deserialize(input).map(Digest)
        } else {
            Deserialize::deserialize(input).map(Digest)
        }
    }
}
