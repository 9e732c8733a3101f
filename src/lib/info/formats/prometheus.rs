//! Prometheus's text format. Everything is a gauge in base units, with the label `site`.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{figures, names};
use crate::info::{Counts, Health, Manager, Node, Queue, Record, Resource};
use crate::job::Time;

const MANAGER_STATES: [Manager; 5] =
    [Manager::Running, Manager::Idle, Manager::Stopped, Manager::Down, Manager::Unknown];

pub fn metrics(sites: &[Record]) -> String {
    let mut families = Families::default();
    let mut all = Scope { families: &mut families, labels: Vec::new() };
    all.gauge("sites", "Sites that are published.", sites.len() as f64);
    for (name, site) in names::of_sites(sites, |it| names::name(&it.name)) {
        let out = &mut all.with("site", &name);
        state(out, site);
        offer(out, site);
        work(out, site);
        storage(out, site);
        site.queues.iter().for_each(|it| queue(&mut out.named("queue", &it.name), it));
        site.hardware.nodes.iter().for_each(|it| node(&mut out.named("node", &it.name), it));
        for it in &site.resources {
            resource(&mut out.named("resource", &it.name).with("pool", &it.pool), it);
        }
    }
    families.text()
}

fn state(out: &mut Scope, site: &Record) {
    let hardware = &site.hardware;
    out.with("id", &site.id)
        .with("host", &site.host)
        .with("version", &site.software)
        .with("admin_domain", &site.admin_domain)
        .with("architecture", &hardware.architecture)
        .with("os", &hardware.os)
        .with("cpu_model", hardware.cpu_model.as_deref().unwrap_or_default())
        .gauge("site_info", "What the site is.", 1.0);
    out.gauge("generated_timestamp_seconds", "When the data was gathered.", epoch(site.generated));
    out.gauge("valid_until_timestamp_seconds", "When the data expires.", epoch(site.valid_until));
    let is_up = match site.manager {
        Manager::Running | Manager::Idle => Some(true),
        Manager::Stopped | Manager::Down => Some(false),
        Manager::Unknown => None,
    };
    out.flag("manager_up", "1 if the manager runs or is not needed.", is_up);
    for state in MANAGER_STATES {
        let mut out = out.with("state", figures::manager_word(state));
        out.flag("manager_state", "1 for the state of the manager.", site.manager == state);
    }
    out.flag("serving", "1 if jobs are started.", site.serving.starts_jobs());
    out.flag("draining", "1 if no new jobs are accepted.", !site.serving.accepts_jobs());
    let status = match site.health {
        Health::Ok => 0,
        Health::Warning => 1,
        Health::Critical => 2,
    };
    out.count("health_status", "0 is ok, 1 a warning and 2 critical.", status);
    for severity in [Health::Warning, Health::Critical] {
        let count = site.problems.iter().filter(|it| it.severity == severity).count();
        let mut out = out.with("severity", figures::health_word(severity));
        out.gauge("problems", "Things that are wrong.", count as f64);
    }
    for system in &site.batch_systems {
        out.with("backend", &system.backend)
            .with("host", system.host.as_deref().unwrap_or_default())
            .flag("batch_system_up", "1 if the batch system answers.", system.error.is_none());
    }
}

fn offer(out: &mut Scope, site: &Record) {
    if let Some(cores) = figures::cores(site) {
        out.count("slots", "Cores of the whole site.", cores.total);
        out.count("free_slots", "Cores of the whole site that are free.", cores.free);
    }
    for (name, score) in &site.hardware.benchmarks {
        out.with("benchmark", name).gauge("benchmark_score", "The score of one core.", *score);
    }
    for endpoint in &site.endpoints {
        let mut out = out.with("url", &endpoint.url);
        out.with("interface", &endpoint.interface).gauge("endpoint_info", "A way in.", 1.0);
    }
    for group in &site.groups {
        out.with("group", group).gauge("group_info", "An authorised group.", 1.0);
    }
    for rte in &site.runtime_environments {
        out.with("name", &rte.name).gauge("runtime_environment_info", "One on offer.", 1.0);
    }
}

fn work(out: &mut Scope, site: &Record) {
    jobs(out, "jobs", &site.jobs);
    // The first sample of a series is the one that is kept.
    for waiting in site.waiting.iter().sorted_by_key(|it| it.since) {
        let help = "When the job that has waited longest was submitted.";
        for name in waiting.queue.split(',') {
            let mut out = out.named("queue", name);
            out.gauge("queue_oldest_waiting_timestamp_seconds", help, epoch(waiting.since));
        }
    }
}

fn jobs(out: &mut Scope, name: &'static str, jobs: &Counts) {
    let states = [
        ("preparing", jobs.preparing),
        ("queued", jobs.queued),
        ("batch_queued", jobs.batch_queued),
        ("held", jobs.held),
        ("running", jobs.running),
        ("suspended", jobs.suspended),
        ("finishing", jobs.finishing),
        ("finished", jobs.finished),
        ("failed", jobs.failed),
        ("cancelled", jobs.cancelled),
    ];
    for (state, count) in states {
        out.with("state", state).count(name, "Jobs and tasks that have not been cleaned.", count);
    }
}

fn storage(out: &mut Scope, site: &Record) {
    out.bytes("disk_size_bytes", "The size of the work area's disk.", site.work_area.total_mb);
    out.bytes("disk_free_bytes", "What is free on the work area's disk.", site.work_area.free_mb);
    if let Some(cache) = &site.cache {
        out.count("cache_files", "Files in the cache.", cache.files);
        out.bytes("cache_used_bytes", "What the cache holds.", cache.used_mb);
        out.bytes("cache_limit_bytes", "The high watermark of the cache.", cache.total_mb);
    }
}

fn queue(out: &mut Scope, queue: &Queue) {
    let limits = &queue.limits;
    out.with("backend", &queue.backend).with("default", &queue.default.to_string()).gauge(
        "queue_info",
        "What the queue is.",
        1.0,
    );
    for group in &queue.groups {
        out.with("group", group).gauge("queue_group_info", "A group that may use the queue.", 1.0);
    }
    out.flag("queue_up", "0 if the queue's batch system does not answer.", queue.error.is_none());
    out.flag("queue_serving", "1 if the queue starts jobs.", queue.serving.starts_jobs());
    jobs(out, "queue_jobs", &queue.jobs);
    out.count("queue_nodes", "Nodes that the queue can use.", queue.nodes);
    out.count("queue_slots", "Cores that the queue can use.", queue.slots);
    out.count("queue_free_slots", "Cores that a new job could have.", queue.free_slots);
    out.count("queue_used_slots", "Cores that this site's jobs run on.", queue.used_slots);
    out.count("queue_requested_slots", "Cores that its jobs wait for.", queue.requested_slots);
    out.gauge("queue_mean_wait_seconds", "Of what ended in the last day.", queue.mean_wait_s);
    out.count("queue_max_running_jobs", "How many jobs may run at once.", limits.max_running);
    out.count("queue_max_job_cores", "The most cores for one job.", limits.max_cores);
    out.gauge("queue_max_job_gpus", "The most GPUs for one job.", limits.max_gpus);
    out.bytes("queue_max_job_memory_bytes", "The most memory for one job.", limits.max_memory_mb);
    out.count("queue_max_job_time_seconds", "The longest that a job may run.", limits.max_time_s);
}

fn node(out: &mut Scope, node: &Node) {
    out.flag("node_up", "0 if the node is down.", node.state != "down");
    out.with("state", &node.state).gauge("node_info", "The state of the node.", 1.0);
    out.count("node_cores", "The node's cores.", node.cores);
    out.count("node_used_cores", "Cores that jobs have booked.", node.cores_used);
    out.bytes("node_memory_bytes", "The node's memory.", node.memory_mb);
    out.bytes("node_used_memory_bytes", "Memory that jobs have booked.", node.memory_used_mb);
    out.count("node_gpus", "The node's GPUs.", node.gpus);
    out.gauge("node_used_gpus", "GPUs that jobs have booked.", node.gpus_used);
}

fn resource(out: &mut Scope, resource: &Resource) {
    let outside = Some(resource.outside).filter(|_| resource.state != "unknown");
    out.flag("resource_up", "0 if its capacity is stale or unknown.", resource.state == "ok");
    out.gauge("resource_capacity", "How much the pool has.", resource.total);
    out.gauge("resource_available", "How much could be booked now.", resource.available);
    out.gauge("resource_reserved", "How much is booked.", resource.reserved);
    out.gauge("resource_outside", "How much is used outside the pool.", outside);
    out.gauge("resource_requested", "How much is waited for.", resource.waiting);
    out.count("resource_waiting_jobs", "Jobs that wait for it.", resource.waiting_jobs);
}

fn epoch(time: Time) -> f64 {
    time.since(Time::ZERO).as_secs() as f64
}

/// The samples of one name must stand together, whatever sites they are of.
#[derive(Default)]
struct Families(BTreeMap<&'static str, Family>);

struct Family {
    text: String,
    /// Prometheus refuses a repeated series.
    seen: HashSet<String>,
}

impl Families {
    fn add(&mut self, name: &'static str, help: &str, labels: String, value: f64) {
        let family = self.0.entry(name).or_insert_with(|| Family {
            text: format!("# HELP gridmill_{name} {help}\n# TYPE gridmill_{name} gauge\n"),
            seen: HashSet::new(),
        });
        if !family.seen.contains(&labels) {
            family.text += &format!("gridmill_{name}{labels} {value}\n");
            family.seen.insert(labels);
        }
    }

    fn text(self) -> String {
        self.0.into_values().map(|it| it.text).collect()
    }
}

/// Adds samples that have some labels in common. An unknown value makes none.
struct Scope<'a> {
    families: &'a mut Families,
    labels: Vec<String>,
}

impl Scope<'_> {
    fn with(&mut self, label: &str, value: &str) -> Scope<'_> {
        let value = names::text(value).map(|it| it.replace('\\', r"\\").replace('"', "\\\""));
        let mut labels = self.labels.clone();
        labels.extend(value.map(|it| format!("{label}=\"{it}\"")));
        Scope { families: self.families, labels }
    }

    /// For a name that many samples repeat, which must therefore be short.
    fn named(&mut self, label: &str, name: &str) -> Scope<'_> {
        self.with(label, &format!("{name:.128}"))
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else { return };
        let labels = match self.labels.join(",") {
            none if none.is_empty() => none,
            some => format!("{{{some}}}"),
        };
        self.families.add(name, help, labels, value);
    }

    fn count(&mut self, name: &'static str, help: &str, value: impl Into<Option<u64>>) {
        self.gauge(name, help, value.into().map(|it| it as f64));
    }

    fn bytes(&mut self, name: &'static str, help: &str, megabytes: impl Into<Option<u64>>) {
        self.gauge(name, help, megabytes.into().map(|it| it as f64 * f64::from(1 << 20)));
    }

    fn flag(&mut self, name: &'static str, help: &str, value: impl Into<Option<bool>>) {
        self.gauge(name, help, value.into().map(f64::from));
    }
}
