//! Inputs that do not fit on the disk of the control directory.

use std::fs;

use crate::mount::Mount;
use crate::support::web::{Web, content};
use crate::support::{Site, TWO_CORES};

const SIZE: usize = 8 << 20;

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn an_input_that_does_not_fit_waits_and_comes_once_there_is_room() {
    let (web, site) = (Web::start(), Site::unconfigured());
    let command = ["mount", "-t", "tmpfs", "-o", "size=100m,mode=700", "tmpfs"];
    let _disk = Mount::new(&site, &command, &site.control);
    site.configure(TWO_CORES);
    site.write("original", content(SIZE));
    // Either input would fit, but not with 64 MiB to spare.
    site.write("control/filler", vec![0; 32 << 20]);
    let ids = ["original".to_owned(), web.offer("/in", content(SIZE))]
        .map(|source| site.ok(&format!("submit --stage-in in={source} cmp in \"$PWD/original\"")));
    for id in &ids {
        site.await_reason(id, "the job's disk has no room for 8.00 MiB");
    }
    assert_eq!(site.ok("find control -type f -size +4M"), "control/filler");
    site.write("small", "1");
    site.ok("submit --wait --stage-in small grep -q 1 small");

    fs::remove_file(site.control.join("filler")).unwrap();
    for id in &ids {
        assert_eq!(site.await_end(id)["state"], "finished");
    }
}
