//! The two XML formats: EMI's Compute Accounting Record 1.2 and OGF's Usage Record 1.0.

use std::fmt::Display;
use std::io::Result;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::completed::{Completed, MIDDLEWARE, Origin};
use crate::job::Fqan;

const CAR: &str = "http://eu-emi.eu/namespaces/2012/11/computerecord";
const OGF: &str = "http://schema.ogf.org/urf/2003/09/urf";
/// SGAS's extension for the VO.
const VO: &str = "http://www.sgas.se/namespaces/2009/05/ur/vo";

type Out = Writer<Vec<u8>>;
type Attributes<'a> = &'a [(&'a str, &'a str)];

pub fn car(origin: &Origin, jobs: &[Completed]) -> Result<Vec<u8>> {
    document(CAR, "urf:UsageRecord", jobs, |out, job| {
        identify(out, job)?;
        branch(out, "urf:UserIdentity", &[], |out| {
            leaf(out, "urf:GlobalUserName", &[("urf:type", "opensslCompat")], &job.owner)?;
            if let Some(vo) = &job.vo {
                leaf(out, "urf:Group", &[], &vo.name)?;
                optional(out, "urf:GroupAttribute", &[("urf:type", "FQAN")], job.fqans.first())?;
                leaf(out, "urf:GroupAttribute", &[("urf:type", "vo-group")], &vo.group)?;
                leaf(out, "urf:GroupAttribute", &[("urf:type", "vo-role")], &vo.role)?;
            }
            leaf(out, "urf:LocalUserId", &[], &job.user)
        })?;
        leaf(out, "urf:JobName", &[], &job.name)?;
        leaf(out, "urf:Status", &[], job.status)?;
        optional(out, "urf:ExitStatus", &[], job.exit_status)?;
        let description = ("urf:description", MIDDLEWARE);
        leaf(out, "urf:Infrastructure", &[("urf:type", "grid"), description], "")?;
        let version = ("urf:version", env!("CARGO_PKG_VERSION"));
        leaf(out, "urf:Middleware", &[("urf:name", MIDDLEWARE), version], "")?;
        durations(out, job, &[("urf:usageType", "all")])?;
        // It is required, and this is what APEL assumes of a site with no benchmark.
        let (benchmark, score) = job.level.unwrap_or(("custom", 1.0));
        leaf(out, "urf:ServiceLevel", &[("urf:type", benchmark)], score)?;
        sizes_and_times(out, job, "Physical")?;
        leaf(out, "urf:MachineName", &[], &origin.host)?;
        leaf(out, "urf:SubmitHost", &[("urf:type", "CE-ID")], &origin.host)?;
        leaf(out, "urf:Queue", &[], &job.queue)?;
        optional(out, "urf:Site", &[("urf:type", "gocdb")], origin.site.as_ref())?;
        project_and_node(out, job)
    })
}

pub fn ogf(origin: &Origin, jobs: &[Completed]) -> Result<Vec<u8>> {
    document(OGF, "urf:JobUsageRecord", jobs, |out, job| {
        identify(out, job)?;
        branch(out, "urf:UserIdentity", &[], |out| {
            leaf(out, "urf:LocalUserId", &[], &job.user)?;
            leaf(out, "urf:GlobalUserName", &[], &job.owner)?;
            let Some(vo) = &job.vo else { return Ok(()) };
            let attributes = [("xmlns:vo", VO), ("vo:type", "voms")];
            branch(out, "vo:VO", &attributes, |out| {
                leaf(out, "vo:Name", &[], &vo.name)?;
                job.fqans.iter().filter_map(|it| Fqan::parse(it)).try_for_each(|it| {
                    branch(out, "vo:Attribute", &[], |out| {
                        leaf(out, "vo:Group", &[], it.group)?;
                        optional(out, "vo:Role", &[], Some(it.role).filter(|it| *it != "NULL"))
                    })
                })
            })
        })?;
        leaf(out, "urf:JobName", &[], &job.name)?;
        leaf(out, "urf:Status", &[], job.status)?;
        durations(out, job, &[])?;
        sizes_and_times(out, job, "physical")?;
        let site = origin.site.as_deref().map(|site| ("urf:description", site));
        leaf(out, "urf:MachineName", site.as_slice(), &origin.host)?;
        leaf(out, "urf:Queue", &[], &job.queue)?;
        project_and_node(out, job)
    })
}

fn identify(out: &mut Out, job: &Completed) -> Result<()> {
    // Its end and not the present, so that a repeated record is the same record.
    let created = job.ended.to_string();
    let identity = [("urf:recordId", job.record_id.as_str()), ("urf:createTime", &created)];
    leaf(out, "urf:RecordIdentity", &identity, "")?;
    branch(out, "urf:JobIdentity", &[], |out| {
        leaf(out, "urf:GlobalJobId", &[], &job.record_id)?;
        leaf(out, "urf:LocalJobId", &[], &job.local_id)
    })
}

fn durations(out: &mut Out, job: &Completed, of_cpu: Attributes) -> Result<()> {
    leaf(out, "urf:WallDuration", &[], format_args!("PT{}S", job.wall_s))?;
    leaf(out, "urf:CpuDuration", of_cpu, format_args!("PT{}S", job.cpu_s))
}

fn sizes_and_times(out: &mut Out, job: &Completed, memory_type: &str) -> Result<()> {
    let memory = [("urf:type", memory_type), ("urf:storageUnit", "KB"), ("urf:metric", "max")];
    optional(out, "urf:Memory", &memory, job.memory_kb)?;
    leaf(out, "urf:NodeCount", &[], job.nodes)?;
    leaf(out, "urf:Processors", &[], job.cores)?;
    leaf(out, "urf:EndTime", &[], job.ended)?;
    leaf(out, "urf:StartTime", &[], job.started)
}

fn project_and_node(out: &mut Out, job: &Completed) -> Result<()> {
    optional(out, "urf:ProjectName", &[], job.account.as_ref())?;
    optional(out, "urf:Host", &[], Some(&job.node).filter(|node| !node.is_empty()))
}

fn document(
    namespace: &str,
    record: &str,
    jobs: &[Completed],
    fill: impl Fn(&mut Out, &Completed) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut out = Writer::new_with_indent(Vec::new(), ' ', 1);
    out.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    branch(&mut out, "urf:UsageRecords", &[("xmlns:urf", namespace)], |out| {
        jobs.iter().try_for_each(|job| branch(out, record, &[], |out| fill(out, job)))
    })?;
    let mut text = out.into_inner();
    text.push(b'\n');
    Ok(text)
}

fn branch(
    out: &mut Out,
    name: &str,
    attributes: Attributes,
    fill: impl FnOnce(&mut Out) -> Result<()>,
) -> Result<()> {
    let element = out.create_element(name).with_attributes(attributes.iter().copied());
    element.write_inner_content(fill).map(drop)
}

fn leaf(out: &mut Out, name: &str, attributes: Attributes, value: impl Display) -> Result<()> {
    let element = out.create_element(name).with_attributes(attributes.iter().copied());
    match value.to_string().as_str() {
        "" => element.write_empty().map(drop),
        text => element.write_text_content(BytesText::new(text)).map(drop),
    }
}

fn optional(
    out: &mut Out,
    name: &str,
    attributes: Attributes,
    value: Option<impl Display>,
) -> Result<()> {
    value.map_or(Ok(()), |value| leaf(out, name, attributes, value))
}
