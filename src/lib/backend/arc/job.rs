//! An attempt as a job of the other site: its description in ADL, and the archive that it unpacks.

use std::fs::File;
use std::io::Seek;

use anyhow::{Result, bail, ensure};
use quick_xml::escape::escape;

use crate::backend::Home;
use crate::backend::shell::Code;
use crate::backend::systems::Request;
use crate::backend::travel::{self, Traveller};
use crate::backend::wrapper::{self, Setting};
use crate::sys::files::PathContext;

const NAMESPACES: &str = r#"xmlns="http://www.eu-emi.eu/es/2010/12/adl" xmlns:ng="http://www.nordugrid.org/es/2011/12/nordugrid-adl""#;
/// These name files of the node.
const SITES_VARIABLES: [&str; 4] =
    ["X509_USER_PROXY", "X509_USER_CERT", "X509_CERT_DIR", "BEARER_TOKEN_FILE"];
/// Some batch systems hold a job that lacks an output. The record must not be made here.
const LAUNCH: &str = r#"
rm -f "$gm_stem.tar"
umask 077
: >>"$gm_stem.out" 2>>"$gm_stem.err" 3>>"$gm_stem.back"
. "$gm_stem.body"
"#;

fn element(name: &str, value: Option<impl ToString>) -> String {
    value.map(|it| format!("<{name}>{}</{name}>", escape(it.to_string()))).unwrap_or_default()
}

/// It holds none of the job's own text.
pub fn describe(request: &Request, delegation: Option<&str>) -> Result<String> {
    ensure!(
        request.gpus == 0,
        "ARC cannot be asked for GPUs; leave them out, and name a queue of the site that has some \
         as the partition"
    );
    if let Some(option) = request.options.first() {
        bail!("ARC takes no batch options, such as {option:.80?}");
    }
    if let Some(among) = request.exclusive_among {
        bail!("ARC cannot be asked for --exclusive={among}; use another queue");
    }
    let partition = request.partition;
    ensure!(
        !partition.is_some_and(|it| it.contains(char::is_control)),
        "the partition holds a control character"
    );
    let (token, slots) = (request.token, request.slots());
    let files = |kind: &str, endings: &[&str]| {
        String::from_iter(
            endings.iter().map(|it| format!("<{kind}><Name>{token}.{it}</Name></{kind}>")),
        )
    };
    let per_host = request.hosts().map(|hosts| slots.div_ceil(hosts)).filter(|_| slots > 1);
    let parts = [
        format!(
            "<ActivityDescription {NAMESPACES}><ActivityIdentification><Name>{token}</Name>\
             </ActivityIdentification><Application><Executable><Path>/bin/sh</Path>\
             <Argument>-c</Argument><Argument>tar xpof {token}.tar &amp;&amp; . ./{token}.sh</Argument>\
             </Executable><Output>{token}.log</Output><Error>{token}.log</Error></Application>\
             <Resources>"
        ),
        element("QueueName", partition),
        element("WallTime", request.time_limit_s()),
        element(
            "IndividualPhysicalMemory",
            request.memory_over(slots).map(|it| it.saturating_mul(1 << 20)),
        ),
        format!("<SlotRequirement><NumberOfSlots>{slots}</NumberOfSlots>"),
        element("SlotsPerHost", per_host),
        element("ExclusiveExecution", request.takes_whole_nodes().then_some(true)),
        "</SlotRequirement></Resources><DataStaging>".into(),
        files("InputFile", &["tar", "go"]),
        files("OutputFile", &["run", "log", "out", "err", "back"]),
        element("ng:DelegationID", delegation),
        "</DataStaging></ActivityDescription>".into(),
    ];
    Ok(parts.concat())
}

/// Gives `TOKEN.tar`, in a file that has no name, and its size.
pub fn pack(home: &Home, job: &Traveller) -> Result<(File, u64)> {
    let setting = Setting {
        queue: &home.queue,
        login: None,
        ambient: &[],
        id_variable: "GRID_GLOBAL_JOBID",
        job_variables: &SITES_VARIABLES,
        signals_only_the_script: false,
    };
    let mut files = wrapper::files(&job.parcel, &job.token, setting);
    let launch = Code::new("gm_stem=\"$PWD\"/").value(&job.token).then(LAUNCH);
    let mut file = tempfile::tempfile_in(&home.own).cannot("write in", &home.own)?;
    files.push(("sh", launch.as_bytes().into()));
    let mut archive = tar::Builder::new(&mut file);
    travel::pack_inputs(&mut archive, job)?;
    for (ending, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(1);
        let name = format!("{}.{ending}", job.token);
        archive.append_data(&mut header, name, &content[..]).cannot("write in", &home.own)?;
    }
    archive.into_inner().cannot("write in", &home.own)?;
    let size = file.stream_position()?;
    file.rewind()?;
    Ok((file, size))
}
