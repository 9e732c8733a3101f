//! What holds for any input. `tests/commands/import.rs` has the meaning of each option.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::Config;

const HEADERS: &str = "[lrms] [arex] [queue:a] [queue:local] [queue:\"é.] [queue] [infosys/cluster] \
    [arex/jura/apel:x] [arex/jura/sgas:x] [arex/cache] [arex/data-staging] [lrms [nothing] \
    [authgroup:a] [authgroup:é.] [mapping] [arex/ws] [arex/ws/jobs] [userlist:a] [common]";
const KEYS: &str = "lrms defaultmemory benchmark maxwalltime maxjobs statecallout mail sessiondir \
    slurm_bin_path slurm_wakeupperiod totalcpus comment targeturl gocdb_name urbatchsize cachedir \
    maxdelivery speedcontrol runtimedir advertisedvo MCSPlugin MCSParameters PrivateData PartitionName \
    subject -!authgroup voms authtokens userlist plugin map_to_user map_to_pool allowaccess \
    denyaccess wsurl x509_host_key x509_voms_dir source";
const WORDS: &str = "slurm fork condor a 0 1 -1 300 4294967295 nan /x ~ FINISHED %I \" ' \\ # \
    https://h/ mcs/group mcs/user jobs enforced,privatedata select:a|b *";

fn one_of(words: &'static str) -> impl Strategy<Value = String> {
    select(words.split(' ').collect::<Vec<_>>()).prop_map(str::to_owned)
}

fn line() -> impl Strategy<Value = String> {
    let word = prop_oneof![9 => one_of(WORDS), 1 => "[\\PC\t\u{1b}\u{202e}]{0,6}"];
    let option = (one_of(KEYS), prop::collection::vec(word, 0..4))
        .prop_map(|(key, words)| format!("{key}={}", words.join(" ")));
    prop_oneof![1 => one_of(HEADERS), 4 => option]
}

/// Each directory is a pool of one account.
struct Pools;

impl Disk for Pools {
    fn read(&self, _: &Path) -> Result<String> {
        Ok("a".into())
    }

    fn list(&self, _: &Path) -> Result<Vec<Found>> {
        Ok(Vec::new())
    }
}

fn imported(text: &str) -> Imported {
    import(&[Source::new("f".into(), text.as_bytes()).unwrap()], &Pools).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn any_file_gives_a_valid_result_however_it_is_saved(
        start in select(vec!["[lrms]\nlrms=slurm\n[queue:a]", "[arex]", "[authgroup:a]", "[authgroup:a]\n[mapping]", "ClusterName=c"]),
        lines in prop::collection::vec(line(), 0..25),
    ) {
        let is_kept = |line: &&String| start.starts_with('[') || !line.starts_with('[');
        let text = lines.iter().filter(is_kept).fold(start.to_owned(), |text, it| text + "\n" + it);
        let toml = imported(&text).toml;
        prop_assert!(Config::parse(&toml, "").is_ok());
        prop_assert!(toml.lines().all(|line| printable(&line.replace('\t', "")) == line.replace('\t', "")));
        prop_assert_eq!(imported(&format!("\u{feff}{}", text.replace('\n', " \r\n"))).toml, toml);
    }
}
