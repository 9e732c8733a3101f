//! What the logs of all daemons have in common.

use flexi_logger::{ErrorChannel, LogSpecification, Logger, LoggerHandle};
use log::LevelFilter;

use crate::job::printable;

pub fn specification(level: LevelFilter) -> LogSpecification {
    LogSpecification::builder().module("gridmill", level).build()
}

/// A log that cannot be written, as on a full disk, must not keep a daemon from running.
pub fn logger(level: LevelFilter) -> Logger {
    Logger::with(specification(level))
        .error_channel(ErrorChannel::DevNull)
        .panic_if_error_channel_is_broken(false)
        .format(|out, _, record| {
            let text = record.args().to_string();
            write!(out, "{} {:5} {}", super::now(), record.level(), printable(&text))
        })
}

pub fn to_stderr(level: LevelFilter) -> Option<LoggerHandle> {
    logger(level).log_to_stderr().start().ok()
}
