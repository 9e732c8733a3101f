//! Reports over a month of a million usage records, whose file is in the page cache.

#[allow(dead_code, reason = "each benchmark uses its own part")]
mod common;

use std::fs::File;
use std::io::{BufWriter, Write};

use common::{Site, median, scratch};
use jiff::Timestamp;

const RECORDS: i64 = 1_000_000;
/// The start of November 2020.
const START_MS: i64 = 1_604_188_800_000;

fn main() {
    let scratch = scratch();
    let site = Site::start(scratch.path(), "");
    site.time("submit --wait true");
    let mut file = BufWriter::new(File::create(site.directory.join("accounting/2020-11")).unwrap());
    for job in 0..RECORDS {
        let ago = |ms| Timestamp::from_millisecond(START_MS + job * 2500 - ms).unwrap();
        let (user, account) = (job % 200, job % 20);
        let resources = if job % 4 == 0 { r#""resources":{"solver":1},"# } else { "" };
        let body = format!(
            r#"{{"seq":1,"job":{job},"task":null,"attempt":1,"name":"fit","owner":"u{user}","user":"u{user}","account":"a{account}","queue":"local","node":"n1","cores":4,"memory_mb":8192,"gpus":0,{resources}"submitted":"{:.3}","started":"{:.3}","ended":"{:.3}","cause":null,"exit_code":0,"signal":null,"wall_ms":600000,"user_ms":2000000,"system_ms":9000,"peak_memory_kb":4000000"#,
            ago(700_000),
            ago(600_000),
            ago(0)
        );
        writeln!(file, r#"{body},"crc":"{:08x}"}}"#, crc32fast::hash(body.as_bytes())).unwrap();
    }
    file.flush().unwrap();
    let total = site.output("gm-acct 2020-11 --utc --by total --csv --no-header");
    assert!(total.starts_with(&format!("{RECORDS},")), "{total}");
    for report in ["2020-11", "2020-11 --by day,account", "2020-11 --by resource", "2020-11-27"] {
        let line = format!("gm-acct {report} --utc");
        println!("{line:44} {:.3} s", median((0..5).map(|_| site.time(&line)).collect()));
    }
}
