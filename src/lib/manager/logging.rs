//! The manager's log: one file a day, kept for a month.

use flexi_logger::{
    Age, Cleanup, Criterion, Duplicate, ErrorChannel, FileSpec, LogSpecification, Logger,
    LoggerHandle, Naming,
};

use crate::config::LogLevel;
use crate::control::Control;
use crate::job::printable;

const DAYS_KEPT: usize = 30;

fn specification(level: LogLevel) -> LogSpecification {
    LogSpecification::builder().module("gridmill", level.0).build()
}

pub struct Log(Option<LoggerHandle>);

impl Log {
    /// A log that cannot be written, as on a full disk, must not keep the manager from running.
    pub fn start(control: &Control, level: LogLevel, also_to_stderr: bool) -> Log {
        let logger = Logger::with(specification(level))
            .log_to_file(FileSpec::default().directory(control.log_directory()).basename("manager"))
            .rotate(Criterion::Age(Age::Day), Naming::Timestamps, Cleanup::KeepLogFiles(DAYS_KEPT))
            .cleanup_in_background_thread(false)
            .append()
            .duplicate_to_stderr(if also_to_stderr { Duplicate::All } else { Duplicate::None })
            .error_channel(ErrorChannel::DevNull)
            .panic_if_error_channel_is_broken(false)
            .format(|out, _, record| {
                let text = record.args().to_string();
                write!(out, "{} {:5} {}", crate::sys::now(), record.level(), printable(&text))
            });
        Log(logger.start().ok())
    }

    pub fn set_level(&self, level: LogLevel) {
        if let Some(handle) = &self.0 {
            handle.set_new_spec(specification(level));
        }
    }
}
