//! Jobs for the unit tests of every module.

use super::{Accepted, Change, Description, Digest, Event, Job, Terms, Time};

/// An accepted job from the fields of its JSON description, less the braces.
pub fn accepted(fields: &str) -> Accepted {
    let separator = if fields.is_empty() { "" } else { "," };
    let json = format!(r#"{{"executable":"/bin/true"{separator}{fields}}}"#);
    let mut description: Description = serde_json::from_str(&json).unwrap();
    description.queue.get_or_insert_with(|| "local".into());
    Accepted {
        origin: None,
        patterned: false,
        delegation: None,
        key: None,
        owner: "owner".into(),
        user: "owner".into(),
        program: None,
        remote_directory: None,
        umask: 0o22,
        environment: Digest::of(b""),
        lines: None,
        rte: None,
        tenancy: Default::default(),
        terms: (description.resources.clone())
            .map(|needs| Terms { needs, denials: Vec::new() }.into()),
        description,
    }
}

pub fn job(number: u64, fields: &str) -> Job {
    Job::new(number, Time::from_millis(1), &accepted(fields))
}

pub fn submission(number: u64, fields: &str) -> Change {
    change(number, Event::Submitted(Box::new(accepted(fields))))
}

pub fn change(job: u64, event: Event) -> Change {
    Change { job, tasks: None, time: Time::from_millis(1), event }
}
