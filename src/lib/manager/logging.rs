//! The manager's log: one file a day, kept for a month.

use flexi_logger::{Age, Cleanup, Criterion, Duplicate, FileSpec, LoggerHandle, Naming};

use crate::config::LogLevel;
use crate::control::Control;
use crate::sys::logging::{logger, specification};

const DAYS_KEPT: usize = 30;

pub struct Log(Option<LoggerHandle>);

impl Log {
    pub fn start(control: &Control, level: LogLevel, also_to_stderr: bool) -> Log {
        let logger = logger(level.0)
            .log_to_file(FileSpec::default().directory(control.log_directory()).basename("manager"))
            .rotate(Criterion::Age(Age::Day), Naming::Timestamps, Cleanup::KeepLogFiles(DAYS_KEPT))
            .cleanup_in_background_thread(false)
            .append()
            .duplicate_to_stderr(if also_to_stderr { Duplicate::All } else { Duplicate::None });
        Log(logger.start().ok())
    }

    pub fn set_level(&self, level: LogLevel) {
        if let Some(handle) = &self.0 {
            handle.set_new_spec(specification(level.0));
        }
    }
}
