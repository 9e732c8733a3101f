//! The commands, run as a user runs them. Everything here needs only Rust, `/bin/sh` and the
//! usual small tools; `tests/system` has the tests that need more.

#[path = "../support/mod.rs"]
mod support;

mod accounting;
mod arc_backend;
mod arc_rest;
mod arrays;
mod authorisation;
mod bad_input;
mod batch_conformance;
mod batch_faults;
mod batch_queues;
mod batch_setup;
mod crashes;
mod credentials;
mod damage;
mod dependencies;
mod divided_host;
mod example_backend;
mod fetching;
mod gateway_limits;
mod gateway_publishing;
mod import;
mod info_formats;
mod job_scripts;
mod labels;
mod languages;
mod licences;
mod lifetimes;
mod limits;
mod listing;
mod manager;
mod monitor;
mod notices;
mod own_files;
mod pilot_links;
mod pilot_workers;
mod pool_crashes;
mod pool_mishaps;
mod pool_policies;
mod pool_requests;
mod pool_run;
mod pool_sharing;
mod pool_sources;
mod publishing;
mod remote_jobs;
mod requests;
mod runtime_environments;
mod staging;
mod submitting;
mod tokens;
