//! The changes of state that an event brings about, for those outside who want to hear of them.
//!
//! They are found by comparing states before and after, so a new kind of event needs nothing here.

use serde::{Deserialize, Serialize};

use super::{Cause, Change, Event, Job, Span, State, Task, Time};

/// A job, or a run of an array's tasks, has entered a state. It is complete in itself, because
/// the job may have been cleaned by the time it is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub job: u64,
    pub tasks: Option<Span>,
    pub name: String,
    pub owner: String,
    pub queue: String,
    pub time: Time,
    pub state: State,
    /// None at submission.
    pub previous: Option<State>,
    pub attempt: u32,
    pub node: Option<String>,
    pub cause: Option<Cause>,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub reason: Option<String>,
}

/// What one event has changed.
#[derive(Default)]
pub struct News {
    /// One for each run of tasks that went the same way.
    pub parts: Vec<Bulletin>,
    /// The same for a plain job. Of an array, only what is worth a person's attention.
    pub whole: Vec<Bulletin>,
}

impl Bulletin {
    fn new(job: &Job, tasks: Option<Span>, task: &Task, previous: State, time: Time) -> Bulletin {
        let on = task.placement();
        Bulletin {
            job: job.number,
            tasks,
            name: job.name.to_string(),
            owner: job.class.owner.to_string(),
            queue: on.and_then(|on| on.queue.as_deref()).unwrap_or(&job.class.queue).into(),
            time,
            state: task.state,
            previous: Some(previous),
            attempt: task.attempt,
            node: on.map(|on| on.node.clone()).filter(|node| !node.is_empty()),
            cause: task.cause,
            exit_code: task.exit_code,
            signal: task.signal,
            reason: task.failure(),
        }
    }

    /// `7`, `7.10` or `7.1-50`, as commands take it.
    pub fn id(&self) -> String {
        self.tasks.map_or_else(|| self.job.to_string(), |span| format!("{}.{span}", self.job))
    }
}

impl News {
    /// A new job is accepted, and at once enters the state that it begins in.
    pub fn of_submission(job: &Job) -> News {
        let mut whole = Vec::new();
        if let Some((_, task)) = job.leading_task(None) {
            let first = Bulletin::new(job, None, task, State::Accepted, job.submitted);
            whole.push(Bulletin { state: State::Accepted, previous: None, ..first.clone() });
            whole.extend((first.state != State::Accepted).then_some(first));
        }
        News { parts: whole.clone(), whole }
    }

    /// Replays a change, and tells what came of it.
    pub fn of_replay(job: &mut Job, seq: u64, change: &Change) -> News {
        let before = Vec::from_iter(job.runs(change.tasks).map(|run| (run.0, run.2.state)));
        let (overall, had_begun) = (job.state(), job.first_started.is_some());
        job.replay(seq, change);

        let mut parts = Vec::new();
        for (span, previous) in before {
            for (tasks, _, task) in job.runs(span).filter(|run| run.2.state != previous) {
                let mut part = Bulletin::new(job, tasks, task, previous, change.time);
                // An array forgets these as a task ends.
                if let Event::Ended { node, outcome, queue, .. } = &change.event {
                    part.node = Some(node.clone()).filter(|node| !node.is_empty());
                    part.reason = outcome.message.clone().or(part.reason);
                    part.queue = queue.clone().unwrap_or(part.queue);
                }
                parts.push(part);
            }
        }
        if job.array().is_none() {
            return News { whole: parts.clone(), parts };
        }
        // Between its first start and its end, an array's state flickers with its tasks'.
        let state = job.state();
        let begins = !had_begun && state == State::Running;
        let is_news = state != overall && (begins || state.has_ended() || change.tasks.is_none());
        let leader = is_news.then(|| job.leading_task(None)).flatten();
        let whole = leader.map(|(_, task)| {
            let counts = job.counts(None);
            let tally = counts.present().map(|(state, count)| format!("{count} {state}"));
            let reason = Some(format!("of its tasks, {}", Vec::from_iter(tally).join(", ")));
            Bulletin { reason, ..Bulletin::new(job, None, task, overall, change.time) }
        });
        News { parts, whole: Vec::from_iter(whole) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Placement, sample};
    use super::*;

    #[test]
    fn a_request_about_millions_of_tasks_makes_one_bulletin_for_each_run() {
        let mut job = sample::job(7, r#""array":"1-5000000""#);
        let start = Event::Started { attempt: 1, on: Placement::default() };
        let start = Change { tasks: Some(Span::one(3)), ..sample::change(7, start) };
        assert_eq!(News::of_replay(&mut job, 1, &start).whole[0].state, State::Running);
        let news = News::of_replay(&mut job, 2, &sample::change(7, Event::Hold));
        assert_eq!(Vec::from_iter(news.parts.iter().map(Bulletin::id)), ["7.1-2", "7.4-5000000"]);
        assert!(news.whole.is_empty());
    }
}
