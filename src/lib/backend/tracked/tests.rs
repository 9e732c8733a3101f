//! What follows from listings and records, where a real system would take minutes to show it.

use super::*;

const STARTED: &str = "gridmill start 1 - n1 7\n";

struct Story {
    job: Tracked,
    rules: Rules,
    now: Instant,
}

impl Story {
    fn new(id: Option<&str>) -> Story {
        let (now, seconds) = (Instant::now(), Duration::from_secs);
        let rules = Rules {
            title: "X",
            shares_records: true,
            lists_ended_jobs: false,
            has_history: false,
            file_delay: seconds(90),
            hold_limit: seconds(10),
            command_timeout: seconds(120),
        };
        Story { job: Tracked::new(id.map(str::to_owned), false, now), rules, now }
    }

    fn after(&mut self, seconds: u64) -> &mut Story {
        self.now += Duration::from_secs(seconds);
        self
    }

    fn listed(&mut self, standing: Option<Standing>) -> &mut Story {
        let sighting = |standing| Sighting { id: "7".into(), standing, ..Sighting::default() };
        self.after(1);
        self.job.see(standing.map(sighting), self.now, self.now);
        self
    }

    fn read(&mut self, record: &str) -> Need {
        let was_fence = self.need() == Need::Fence;
        self.job.read(Some(Record::parse(record.as_bytes())), String::new(), was_fence, self.now);
        self.need()
    }

    fn need(&mut self) -> Need {
        self.job.need(&self.rules, self.now)
    }
}

fn cause(need: Need) -> Option<Cause> {
    let Need::End(outcome) = need else { panic!("it has not ended: {need:?}") };
    outcome.cause
}

#[test]
fn one_listing_that_misses_a_job_decides_nothing() {
    let mut story = Story::new(Some("7"));
    assert_eq!(story.listed(None).read(""), Need::Scan);
    assert_eq!(story.listed(Some(Standing::Waiting)).need(), Need::Nothing);
    assert_eq!(story.listed(None).listed(None).read(""), Need::Fence);
    assert_eq!(cause(story.read("gridmill fenced\n")), Some(Cause::Batch));
}

#[test]
fn a_record_that_a_shared_file_system_shows_late_is_waited_for() {
    let mut story = Story::new(Some("7"));
    assert_eq!(story.listed(None).listed(None).after(80).read(STARTED), Need::Scan);
    assert_eq!(cause(story.read(&format!("{STARTED}gridmill end 2 0 .\n"))), None);

    let mut story = Story::new(Some("7"));
    story.listed(None).listed(None).read(STARTED);
    assert_eq!(story.after(90).need(), Need::Look);
    assert_eq!(cause(story.read(STARTED)), Some(Cause::NodeLost));
}

#[test]
fn failed_listings_end_nothing_and_what_they_hid_the_loss_of_is_submitted_again() {
    let mut story = Story::new(Some("7"));
    for _ in 0..100 {
        story.after(3600);
        story.job.miss_scan(story.now);
        assert_eq!(story.read(""), Need::Nothing);
    }
    assert!(matches!(story.listed(None).listed(None).read("gridmill fenced\n"), Need::Resubmit(_)));
}

#[test]
fn the_system_says_why_a_job_was_killed_even_if_it_then_exited_well() {
    let mut story = Story::new(Some("7"));
    assert_eq!(story.read(&format!("{STARTED}gridmill stopped\ngridmill end 2 0 .\n")), Need::Scan);
    assert_eq!(cause(story.listed(Some(Standing::Ended(Ending::Time))).need()), Some(Cause::Time));
}

#[test]
fn a_job_in_doubt_is_given_back_only_behind_a_fence() {
    let mut story = Story::new(None);
    assert_eq!(story.need(), Need::Scan);
    assert_eq!(story.listed(None).read(""), Need::Fence);
    assert_eq!(story.read(STARTED), Need::Scan);

    let mut story = Story::new(None);
    story.rules.shares_records = false;
    assert_eq!(story.listed(None).listed(None).read(""), Need::Scan);
    assert_eq!(story.after(120).need(), Need::Fence);
}

#[test]
fn a_record_that_a_full_disk_has_left_empty_does_not_keep_a_job_for_ever() {
    let mut story = Story::new(Some("7"));
    story.job.wish = Some(Control::Cancel);
    assert_eq!(story.read(""), Need::Cancel);
    story.job.cancelled = Some(story.now);
    assert_eq!(story.listed(None).listed(None).read(""), Need::Fence);
    assert_eq!(story.after(90).read(""), Need::Return(None));
}

#[test]
fn a_hold_that_is_released_in_time_costs_nothing() {
    let mut story = Story::new(Some("7"));
    assert_eq!(story.listed(Some(Standing::Held)).after(60).read(""), Need::Scan);
    assert_eq!(story.listed(Some(Standing::Waiting)).need(), Need::Nothing);
    story.listed(Some(Standing::Held)).after(10);
    assert_eq!(story.listed(Some(Standing::Held)).need(), Need::Fence);
}
