//! The commands: arguments in, text out. Each module declares one command's flags, which are also
//! the source of its man page and completions.

mod cancel;
mod columns;
mod filters;
mod follow;
mod gm_acct;
mod gm_ctl;
mod gm_gateway;
mod gm_get;
mod gm_jobs;
mod gm_nodes;
mod gm_wait;
mod gm_worker;
mod gres;
mod gridmill;
mod infoprovider;
#[cfg(test)]
mod manual;
mod output;
mod queue;
mod request;
mod show;
mod submit;
mod table;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};

use crate::control::Control;
use crate::site::{self, Site};
use output::Console;

macro_rules! commands {
    ($($entry:ident = $module:ident $name:literal,)*) => {
        $(
            #[doc = concat!("Runs `", $name, "` with the arguments of this process.")]
            pub fn $entry() -> ExitCode {
                main::<$module::Arguments>($name, $module::run)
            }
        )*

        #[cfg(test)]
        fn definitions() -> Vec<clap::Command> {
            vec![$(<$module::Arguments as clap::CommandFactory>::command()),*]
        }
    };
}

commands! {
    submit_main = submit "submit",
    queue_main = queue "queue",
    show_main = show "show",
    cancel_main = cancel "cancel",
    gres_main = gres "gres",
    infoprovider_main = infoprovider "infoprovider",
    gm_wait_main = gm_wait "gm-wait",
    gm_get_main = gm_get "gm-get",
    gm_ctl_main = gm_ctl "gm-ctl",
    gm_nodes_main = gm_nodes "gm-nodes",
    gm_acct_main = gm_acct "gm-acct",
    gm_jobs_main = gm_jobs "gm-jobs",
    gridmill_main = gridmill "gridmill",
    gm_worker_main = gm_worker "gm-worker",
    gm_gateway_main = gm_gateway "gm-gateway",
}

trait Parse: Parser {
    fn from_command_line() -> Self {
        Self::parse()
    }
}

/// A mistake in how a command was called that the parser of its flags cannot see.
#[derive(Debug)]
struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// The one place where errors become exit codes.
fn main<A: Parse>(name: &'static str, run: fn(A, &mut Console) -> Result<()>) -> ExitCode {
    crate::sys::process::survive_file_size_limit();
    crate::sys::host::umask();
    let arguments = A::from_command_line();
    let mut console = Console::new(name);
    let outcome = run(arguments, &mut console).and_then(|()| Ok(console.flush()?));
    let is_closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
    };
    if let Some(error) = outcome.err().filter(|error| !is_closed_pipe(error)) {
        console.say(format_args!("{error:#}"));
        console.status = if error.is::<Usage>() { 2 } else { 1 };
    }
    console.status.into()
}

const DIRECTORY_VARIABLE: &str = "GRIDMILL_DIR";

#[derive(Args, Default)]
struct Place {
    /// The control directory [default: $XDG_STATE_HOME/gridmill, or else the host's shared site]
    #[arg(long, env = DIRECTORY_VARIABLE, hide_env_values = true, global = true, value_name = "DIR")]
    #[arg(value_hint = clap::ValueHint::DirPath, display_order = 900)]
    dir: Option<OsString>,
}

impl Place {
    fn from_environment() -> Place {
        Place { dir: std::env::var_os(DIRECTORY_VARIABLE) }
    }

    /// Rather than by the variable. A flag that repeats the variable cannot be told from it.
    fn is_named_by_flag(&self) -> bool {
        self.dir != Place::from_environment().dir
    }

    fn named(&self) -> Option<PathBuf> {
        self.dir.as_ref().filter(|dir| !dir.is_empty()).map(Into::into)
    }

    fn path(&self) -> Result<PathBuf> {
        self.named().map_or_else(Control::default_path, Ok)
    }

    /// For cron, where a mistyped name or a disk that is not mounted must not pass for an idle site.
    fn existing_path(&self) -> Result<PathBuf> {
        let path = self.path()?;
        let is_missing = self.dir.as_ref().is_some_and(|it| !it.is_empty()) && !path.is_dir();
        anyhow::ensure!(!is_missing, "there is no control directory at {}", path.display());
        Ok(path)
    }

    fn open(&self) -> Result<Box<dyn Site>> {
        site::open(&self.path()?)
    }
}
