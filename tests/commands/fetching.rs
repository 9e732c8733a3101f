//! `gm-get`.

use crate::support::Site;

/// Job 1 has ended, has written to both streams, and has left what `script` makes.
fn site_with_files(script: &str) -> Site {
    let site = Site::new();
    site.ok("submit --wait --wrap 'echo out; echo err >&2'");
    site.ok(&format!("mkdir control/work/0/1/files && cd control/work/0/1/files && {script}"));
    site
}

fn tree(site: &Site, directory: &str) -> String {
    site.ok(&format!("cd {directory} && find . -mindepth 1 | LC_ALL=C sort | cut -c3- | xargs"))
}

#[test]
fn the_tree_and_the_streams_arrive_as_they_were() {
    let site = site_with_files(
        "mkdir -p a/b empty many && head -c 2500000 /dev/urandom >a/b/big && : >\"$(printf 'x\\377\\ny')\" \
         && echo : >run && chmod 700 run && cd many && seq 2100 | xargs touch",
    );
    assert_eq!(site.ok("gm-get -o got 1"), "got/1");
    assert_eq!([site.read("got/1/stdout"), site.read("got/1/stderr")], ["out\n", "err\n"]);
    site.ok("rm got/1/std* && diff -r got/1 control/work/0/1/files");
    assert_eq!(site.ok("stat -c %a got/1/run"), "700");
}

#[test]
fn links_and_special_files_are_named_and_left_out() {
    let site =
        site_with_files("ln -s \"$GRIDMILL_TEST_SITE\" up && ln -s up/secret link && mkfifo pipe");
    site.write("secret", "secret");
    site.ok("ln -sf \"$PWD/secret\" control/work/0/1/stderr");
    site.fails("gm-get 1", 0, "job 1: link is a link or special file; left out");
    assert_eq!(tree(&site, "1"), "stdout");

    site.ok("rm -r 1 control/work/0/1/files && ln -s \"$PWD\" control/work/0/1/files");
    site.fails("gm-get --clean 1", 1, "cannot read");
    assert!(!site.path("1/secret").exists());
    assert_eq!(site.job("1")["state"], "finished");
}

#[test]
fn a_file_of_the_job_keeps_the_name_of_a_stream() {
    let site = site_with_files("echo own >stdout");
    site.ok("gm-get 1");
    assert_eq!([site.read("1/stdout"), site.read("1/stdout.gridmill")], ["own\n", "out\n"]);
}

#[test]
fn nothing_is_replaced_unasked_and_a_second_call_completes_a_first() {
    let site = site_with_files("echo a >a && echo b >b");
    site.ok("gm-get 1 && rm 1/b && gm-get 1");
    assert_eq!(site.read("1/b"), "b\n");

    site.ok("echo mine >1/a && rm 1/b");
    site.fails("gm-get --clean 1", 1, "1/a exists and differs; --force replaces it");
    assert_eq!([site.read("1/a"), site.read("1/b")], ["mine\n", "b\n"]);
    site.ok("gm-get --force --clean 1");
    assert_eq!(site.read("1/a"), "a\n");
    site.fails("gm-get 1", 1, "no job 1: it has been cleaned");
}

#[test]
fn a_file_that_cannot_be_written_whole_leaves_nothing() {
    let site = site_with_files("head -c 3000000 /dev/zero >big && echo small >small");
    site.fails("ulimit -f 100; gm-get 1", 1, "cannot write 1/big");
    assert_eq!(tree(&site, "1"), "small stderr stdout");
}

#[test]
fn a_listing_fetches_nothing() {
    let site = site_with_files("mkdir d && echo 12345 >d/f");
    let files = site.json("gm-get --list --json 1");
    let shown = files.iter().map(|it| format!("{} {} {}", it["name"], it["kind"], it["size"]));
    let expected = [
        r#""stdout" "file" 4"#,
        r#""stderr" "file" 4"#,
        r#""d" "directory" 0"#,
        r#""d/f" "file" 6"#,
    ];
    assert_eq!(Vec::from_iter(shown), expected);
    assert_eq!(site.ok("gm-get -l 1 | awk '{print $2, $NF}' | tail -2"), "- d/\n6 d/f");
    assert!(!site.path("1").exists());
    assert_eq!(site.json("gm-get --json 1")[3]["path"], "1/d/f");
}

#[test]
fn what_has_not_ended_is_named_and_the_rest_is_fetched() {
    let site = Site::new();
    site.ok("submit --hold -a 1-4 --wrap 'echo $GRIDMILL_TASK_ID' && submit --hold true");
    site.ok("gm-ctl release 1.1-2 && gm-wait 1.1 1.2 && submit --wait -o elsewhere true");
    site.fails(
        "gm-get 2",
        1,
        "job 2 is held, so there is nothing to fetch from it yet; `gm-wait 2`",
    );
    site.fails("gm-get 3", 0, "job 3 has left nothing to fetch");
    site.fails(
        "gm-get 99 1 2",
        1,
        "job 1.3 is held, so there is nothing to fetch from it yet, nor from 1 other task",
    );
    assert_eq!([site.read("1/1/stdout"), site.read("1/2/stdout")], ["1\n", "2\n"]);
    assert_eq!(site.ok("gm-get --all -o all"), "all/1");
    site.fails("gm-get", 2, "name the jobs");

    site.ok("gm-ctl release 1 && gm-wait 1");
    site.fails("gm-get --clean 1.4", 1, "job 1 is not cleaned, as not all of it was fetched");
    site.ok("gm-get --clean 1");
    assert_eq!(site.read("1/3/stdout"), "3\n");
    site.fails("show 1", 1, "it has been cleaned");
}

#[test]
fn a_terminal_is_shown_a_bar() {
    let site = site_with_files("head -c 3000000 /dev/zero >big");
    let shown = |flags: &[&str]| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = site.command("gm-get");
        command.args(flags).args(["--force", "1"]).env("TERM", "xterm").stderr(terminal.slave);
        assert!(command.output().unwrap().status.success());
        drop(command);
        let mut text = Vec::new();
        // It ends in an error, once nobody has the other side open.
        let _ = std::io::Read::read_to_end(&mut std::fs::File::from(terminal.master), &mut text);
        String::from_utf8_lossy(&text).into_owned()
    };
    assert!(shown(&[]).contains("/2.86 MiB"));
    assert_eq!(shown(&["--quiet"]), "");
}
