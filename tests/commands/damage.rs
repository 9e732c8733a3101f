//! Damage costs one job at most, and `gridmill check` mends it.

use crate::support::Site;

#[test]
fn check_restores_damaged_files_from_the_index() {
    let site = Site::new();
    site.ok("for i in 1 2 3; do submit -W sh -c 'echo >>ran; exit 3'; done; submit -H true; submit -H true; gridmill stop");
    site.ok("cd control/jobs/0; echo garbage >1/status; rm -r 2; sed -i '$d' 3/status; echo garbage >4/description");
    site.fails("show 1", 1, "run `gridmill check`");
    assert_eq!(site.ok("queue -aq | wc -l; gridmill start; gm-ctl release 4 5; gm-wait 5"), "5");
    assert_eq!(site.ok("gm-wait 4; show --status 4"), "failed");

    site.fails("gridmill check --dry-run", 1, "4 problems, 0 repaired");
    site.fails("gridmill check", 0, "4 problems, 4 repaired");
    site.fails("rm -r control/index; gridmill check; gridmill check", 0, "0 problems");
    assert_eq!(["1", "2", "3"].map(|id| site.job(id)["exit_code"].clone()), [3, 3, 3]);
    assert_eq!(site.job("4")["cause"], "start");
    assert_eq!(site.read("ran"), "\n\n\n");
}

#[test]
fn the_index_and_the_marks_can_be_deleted_or_garbled_under_a_running_manager() {
    let site = Site::new();
    site.ok("submit -W -a 1-3 true; submit -H true; gridmill check");
    let before = site.ok("queue -a --json 1 2");
    let harm = [
        "rm -r index",
        "echo x >index/0",
        "rm journal/head",
        "echo x >journal/applied",
        "rm journal/checkpoint",
        "echo x >>journal/$(ls journal | head -1)",
    ];
    for line in harm {
        site.ok(&format!("cd control; {line}"));
        assert_eq!(site.ok("queue -a --json 1 2"), before, "{line}");
        site.ok("submit --wait true");
    }
    site.ok("gridmill check; gm-ctl release 2; gm-wait 2");
}

#[test]
fn a_garbled_format_file_is_named_and_mended() {
    let site = Site::new();
    site.ok("submit -W true; gridmill stop; echo x >control/format");
    site.fails("queue", 1, "run `gridmill check`");
    assert_eq!(site.ok("gridmill check >/dev/null; show --status 1"), "success");
}

#[test]
fn a_result_is_not_taken_back_by_a_lost_file_of_tasks_or_a_garbled_journal() {
    let site = Site::new();
    site.ok("submit -W -a 999-1000%1 true; gridmill stop; rm control/jobs/0/1/tasks/0");
    site.fails("gridmill check", 0, "1 problem, 1 repaired");
    site.ok("gridmill start; submit -W true; gridmill stop; sed -i '/job.:2,/s/ended/endeD/' control/journal/0*");
    assert_eq!(site.ok("show --status 2; show --status 1"), "success\nsuccess");
}

#[test]
fn a_garbled_environment_costs_none_of_the_jobs_that_share_it() {
    let site = Site::new();
    site.ok("gridmill stop; submit -H true; submit -H true; gridmill start; cd control/blobs; for f in $(ls | grep -v copy); do rm -f $f; echo x >$f; done");
    site.ok("gm-ctl release 1 2; gm-wait 1 2");
}
