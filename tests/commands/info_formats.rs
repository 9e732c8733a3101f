//! What `infoprovider` says in GLUE2, NorduGrid's schema and metrics.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::records::{awkward_records, ldif_values, record};
use crate::support::{Site, TWO_CORES};

struct Published {
    xml: String,
    ldif: String,
    nordugrid: String,
    metrics: String,
}

impl Published {
    fn by(site: &Site, flags: &str) -> Published {
        let formats = ["glue2", "ldif", "nordugrid", "prometheus"];
        let outputs = formats.map(|it| format!("-f {it} -o {it}")).join(" ");
        assert_eq!(site.ok(&format!("infoprovider {flags} {outputs} 2>&1")), "");
        let [xml, ldif, nordugrid, metrics] = formats.map(|it| site.read(it));
        Published { xml, ldif, nordugrid, metrics }
    }

    fn of(records: &[Value]) -> Published {
        let site = Site::unconfigured();
        site.fill_registry(records);
        Published::by(&site, "--registry registry")
    }

    /// The texts of the elements whose paths end so.
    fn elements(&self, path: &str) -> Vec<String> {
        let document = roxmltree::Document::parse(&self.xml).unwrap();
        let found = document.descendants().filter(|node| {
            let mut ancestors = node.ancestors();
            path.rsplit('/').all(|name| ancestors.next().is_some_and(|it| it.has_tag_name(name)))
        });
        found.map(|it| it.text().unwrap_or_default().to_owned()).collect()
    }

    /// Each is `Class/Attribute=value`, in both renderings. No value means that it is left out.
    #[track_caller]
    fn has_glue(&self, facts: &[&str]) {
        for (path, value) in facts.iter().map(|it| it.split_once('=').unwrap()) {
            let attribute = format!("GLUE2{}", path.replace('/', ""));
            assert_eq!(self.elements(path).join("|"), value, "{path}");
            assert_eq!(ldif_values(&self.ldif, &attribute).join("|"), value, "{attribute}");
        }
    }

    #[track_caller]
    fn has_nordugrid(&self, facts: &[&str]) {
        for (name, value) in facts.iter().map(|it| it.split_once('=').unwrap()) {
            let found = ldif_values(&self.nordugrid, &format!("nordugrid-{name}"));
            assert_eq!(found.join("|"), value, "{name}");
        }
    }

    #[track_caller]
    fn has_samples(&self, samples: &[&str]) {
        for sample in samples {
            let is_there = self.metrics.lines().any(|it| it == format!("gridmill_{sample}"));
            assert!(is_there, "no {sample} in\n{}", self.metrics);
        }
    }
}

#[test]
fn every_format_counts_a_known_workload() {
    let site = Site::with_config(&format!("name = 's'\n{TWO_CORES}"));
    site.load_with_six_jobs();
    let published = Published::by(&site, "");
    published.has_glue(&[
        "ComputingService/TotalJobs=6",
        "ComputingShare/RunningJobs=2",
        "ComputingShare/WaitingJobs=4",
        "ComputingShare/PreLRMSWaitingJobs=0",
        "ComputingShare/FreeSlots=0",
        "ComputingManager/TotalSlots=2",
        "ExecutionEnvironment/MainMemorySize=2048",
    ]);
    published.has_nordugrid(&[
        "queue-status=active",
        "queue-gridqueued=4",
        "cluster-usedcpus=2",
        "job-status=INLRMS:R|INLRMS:R|INLRMS:Q|INLRMS:O",
    ]);
    published.has_samples(&[
        r#"manager_up{site="s"} 1"#,
        r#"jobs{site="s",state="running"} 2"#,
        r#"queue_jobs{site="s",queue="local",state="queued"} 3"#,
    ]);
}

#[test]
fn a_batch_site_is_published_in_each_formats_units() {
    let published = Published::of(&[record("s")]);
    published.has_glue(&[
        "ComputingService/TotalJobs=127",
        "ComputingService/PreLRMSWaitingJobs=10",
        "ComputingShare/WaitingJobs=4",
        "ComputingShare/StagingJobs=65",
        "ComputingShare/MaxWallTime=7200",
        "ComputingShare/MaxMainMemory=4000",
        "ComputingShare/EstimatedAverageWaitingTime=42",
        "ComputingManager/TotalSlots=320",
        "ComputingManager/WorkingAreaFree=40",
        "ComputingManager/WorkingAreaLifeTime=86400",
        "ComputingManager/CacheFree=8",
        "ExecutionEnvironment/TotalInstances=",
        "Benchmark/Value=12.5",
    ]);
    let manager = "InfoRoot/Domains/AdminDomain/Services/ComputingService/ComputingManager";
    for path in [
        "ExecutionEnvironments/ExecutionEnvironment/Platform",
        "ApplicationEnvironments/ApplicationEnvironment/AppVersion",
    ] {
        assert_eq!(published.elements(&format!("{manager}/{path}")), ["s"]);
    }
    assert_eq!(published.elements("MappingPolicy/Rule"), ["vo:s"]);
    let resource = "resource=s state=ok total=5 available=3 reserved=2 waiting=0";
    assert!(published.elements("ComputingManager/OtherInfo").contains(&resource.into()));
    published.has_nordugrid(&[
        "queue-maxwalltime=120",
        "queue-prelrmsqueued=11",
        "queue-localqueued=",
        "queue-acl=VO:s",
        "cluster-usedcpus=300",
        "cluster-cache-free=8192",
        "cluster-sessiondir-lifetime=1440",
    ]);
    published.has_samples(&[
        r#"queue_max_job_memory_bytes{site="s",queue="s"} 4194304000"#,
        r#"resource_available{site="s",resource="s",pool="s"} 3"#,
        r#"cache_used_bytes{site="s"} 2147483648"#,
        r#"health_status{site="s"} 1"#,
    ]);
}

#[test]
fn what_a_silent_batch_system_would_say_is_left_out() {
    let mut site = record("s");
    for key in ["nodes", "slots", "free_slots"] {
        site["queues"][0][key] = Value::Null;
    }
    site["queues"][0]["error"] = json!("mute");
    site["batch_systems"][0]["error"] = json!("mute");
    (site["hardware"]["cores"], site["hardware"]["free_cores"]) = (json!(0), json!(0));
    let published = Published::of(&[site]);
    published.has_glue(&["ComputingShare/FreeSlots=", "ComputingManager/TotalSlots="]);
    assert!(published.elements("ComputingShare/OtherInfo").contains(&"error=mute".into()));
    published.has_nordugrid(&[
        "queue-status=inactive, the batch system does not answer: mute",
        "queue-totalcpus=",
        "cluster-totalcpus=",
    ]);
    published.has_samples(&[
        r#"queue_up{site="s",queue="s"} 0"#,
        r#"batch_system_up{site="s",backend="slurm",host="s"} 0"#,
    ]);
    for name in ["gridmill_slots", "free_slots", "queue_slots", "queue_nodes"] {
        assert!(!published.metrics.contains(name), "{name}");
    }
}

#[test]
fn a_manager_that_is_down_shows_and_an_unknown_one_is_not_called_down() {
    let with_manager = |state: &str| {
        let mut site = record("s");
        (site["health"], site["serving"]) = (json!("critical"), json!("queueing"));
        site["manager"] = json!(state);
        Published::of(&[site])
    };
    let down = with_manager("down");
    assert_eq!(down.elements("ComputingEndpoint/HealthState"), ["critical"]);
    assert_eq!(ldif_values(&down.ldif, "GLUE2EndpointServingState"), ["queueing"]);
    assert!(down.elements("ComputingService/OtherInfo").contains(&"manager=down".into()));
    down.has_nordugrid(&["queue-status=inactive, the manager is down"]);
    down.has_samples(&[r#"manager_up{site="s"} 0"#, r#"manager_state{site="s",state="down"} 1"#]);
    assert!(!with_manager("unknown").metrics.contains("manager_up"));
}

#[test]
fn awkward_text_stays_text_and_nothing_collides() {
    let records = awkward_records();
    let published = Published::of(&records);
    let names = published.elements("ComputingService/Name");
    let job_names = ldif_values(&published.nordugrid, "nordugrid-job-jobname");
    for text in ["<b>&amp;]]>\"'", r"two\nlines\r\n\ndn: o=other", ":colon", " padded ", "計算"] {
        assert!(names.contains(&text.into()) && job_names.contains(&text.into()), "{text}");
    }
    published.has_samples(&[
        r#"group_info{site="all",group="<b>&amp;]]>\"'"} 1"#,
        r#"group_info{site="all",group="two\\nlines\\r\\n\\ndn: o=other"} 1"#,
    ]);
    assert_eq!(published.elements("ComputingService/ID").len(), records.len());
    assert!(published.elements("ComputingService/TotalJobs").contains(&i32::MAX.to_string()));
    let samples = published.metrics.lines().filter(|it| !it.starts_with('#'));
    for keys in [
        published.elements("ID"),
        ldif_values(&published.ldif, "dn"),
        ldif_values(&published.nordugrid, "dn"),
        samples.map(|it| it.rsplit_once(' ').unwrap().0.to_owned()).collect(),
    ] {
        let mut seen = HashSet::new();
        keys.iter().for_each(|key| assert!(seen.insert(key), "{key} is there twice"));
    }
}

#[test]
fn an_empty_registry_gives_only_the_roots() {
    let published = Published::of(&[]);
    assert_eq!((published.elements("Domains").len(), published.elements("ID").len()), (1, 0));
    assert_eq!(ldif_values(&published.ldif, "dn"), ["o=glue", "GLUE2GroupID=services,o=glue"]);
    assert_eq!(ldif_values(&published.nordugrid, "dn"), ["o=grid", "Mds-Vo-name=local,o=grid"]);
    published.has_samples(&["sites 0"]);
}
