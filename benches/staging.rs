//! Staging from nginx on loopback, against curl. Needs root, nginx, curl and 7 GB of disk.
//!
//! `cargo bench --bench staging [ROUNDS]`

#[allow(dead_code, reason = "each benchmark uses its own part")]
mod common;
#[allow(dead_code, reason = "each benchmark uses its own part")]
#[path = "../tests/support/nginx.rs"]
mod nginx;
#[path = "../tests/support/slurm.rs"]
mod slurm;

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use common::{Site, median};
use nginx::Nginx;
use serde_json::{Value, json};

const LARGE_MEBIBYTES: usize = 2048;
const SMALL_FILES: usize = 2000;
const SMALL_BYTES: usize = 4096;

fn offer(nginx: &Nginx, name: &str, block: usize, blocks: usize) {
    let (mut file, mut bytes) = (File::create(nginx.path(name)).unwrap(), vec![0; block]);
    fastrand::fill(&mut bytes);
    (0..blocks).for_each(|_| file.write_all(&bytes).unwrap());
    // What changed within the second is not cached.
    file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
}

/// Runs `measure` on a new site that has `job.json` and `curl.conf` for these files.
fn on_site<T>(nginx: &Nginx, names: &[String], cache: bool, measure: impl Fn(&Site) -> T) -> T {
    let scratch = common::scratch();
    let site = Site::start(scratch.path(), &format!("[cache]\nenabled = {cache}\n"));
    let urls = || names.iter().map(|name| (name, nginx.url("http", name)));
    let inputs = Vec::from_iter(urls().map(|(name, url)| json!({"name": name, "source": url})));
    let job = json!({"executable": "true", "inputs": inputs});
    fs::write(site.directory.join("job.json"), job.to_string()).unwrap();
    let lines = urls().map(|(name, url)| format!("url = {url}\noutput = curl/{name}\n"));
    fs::write(site.directory.join("curl.conf"), String::from_iter(lines)).unwrap();
    fs::create_dir(site.directory.join("curl")).unwrap();
    site.time("submit --wait true");
    site.time("sync");
    measure(&site)
}

fn peak_megabytes(site: &Site) -> f64 {
    let status: Value = serde_json::from_str(&site.output("gridmill status --json")).unwrap();
    let text = fs::read_to_string(format!("/proc/{}/status", status["pid"])).unwrap();
    let peak = text.lines().find_map(|it| it.strip_prefix("VmHWM:")?.split_whitespace().next());
    peak.unwrap().parse::<f64>().unwrap() / 1024.0
}

/// Until the job has its inputs, and the manager's growth. Its end would add their removal.
fn stage(site: &Site) -> [f64; 2] {
    let (before, began) = (peak_megabytes(site), SystemTime::now());
    let job = fs::read_to_string(site.directory.join("job.json")).unwrap();
    let marked = job.replace(
        r#""true""#,
        &format!(r#""touch","arguments":[{:?}]"#, site.directory.join("ran")),
    );
    fs::write(site.directory.join("marked.json"), marked).unwrap();
    site.time("submit --wait -f marked.json");
    let ran = site.directory.join("ran").metadata().unwrap().modified().unwrap();
    [ran.duration_since(began).unwrap().as_secs_f64(), peak_megabytes(site) - before]
}

/// Alone, and with the sync that gridmill's time includes.
fn curl(site: &Site) -> [f64; 2] {
    let seconds = site.time("curl -q -sSf --no-progress-meter --parallel -K curl.conf");
    [seconds, seconds + site.time("sync -f curl")]
}

/// From before `submit` until a plain job's program runs, in milliseconds.
fn start_latency(site: &Site) -> f64 {
    let began = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
    site.time("submit --wait -o started --open-mode truncate date +%s.%N");
    let started = fs::read_to_string(site.directory.join("started")).unwrap();
    (started.trim().parse::<f64>().unwrap() - began) * 1000.0
}

fn latency_beside_transfer(site: &Site) -> [f64; 2] {
    let idle = median((0..20).map(|_| start_latency(site)).collect());
    let (id, began, mut samples) = (site.output("submit -f job.json"), Instant::now(), Vec::new());
    while site.output(&format!("show --json {}", id.trim())).contains(r#""state":"preparing""#)
        || samples.is_empty()
    {
        assert!(began.elapsed() < Duration::from_secs(300), "the transfer does not end");
        samples.push(start_latency(site));
    }
    [idle, median(samples)]
}

fn main() {
    let rounds = common::words().first().map_or(3, |it| it.parse().unwrap());
    let nginx = Nginx::start();
    let large = ["large".to_owned()];
    let small = Vec::from_iter((0..SMALL_FILES).map(|it| format!("small-{it}")));
    offer(&nginx, &large[0], 1 << 20, LARGE_MEBIBYTES);
    small.iter().for_each(|name| offer(&nginx, name, SMALL_BYTES, 1));
    let medians = |names: &[String], cache, measure: fn(&Site) -> [f64; 2]| {
        let all = Vec::from_iter((0..rounds).map(|_| on_site(&nginx, names, cache, measure)));
        [0, 1].map(|index| median(all.iter().map(|it| it[index]).collect()))
    };
    let mut is_met = true;
    for (title, names, target) in
        [("one input of 2 GiB", &large[..], 0.8), ("2,000 inputs of 4 KiB", &small, 1.0)]
    {
        let [bare, synced] = medians(names, false, curl);
        println!("{title}\n  curl --parallel      {bare:6.2} s, {synced:.2} s with a sync");
        for (label, cache) in [("without the cache", false), ("filling the cache", true)] {
            let [seconds, growth] = medians(names, cache, stage);
            let (rate, fair) = (bare / seconds, synced / seconds);
            is_met &= rate >= target && growth < 50.0;
            println!(
                "  {label}    {seconds:6.2} s, {rate:.2} x curl's rate ({fair:.2} x synced), {growth:.0} MB more"
            );
        }
    }
    let [idle, busy] = medians(&large, true, latency_beside_transfer);
    println!("another job starts in {busy:.1} ms beside a transfer, and in {idle:.1} ms without");
    assert!(is_met && busy <= 20.0, "a target is missed");
}
