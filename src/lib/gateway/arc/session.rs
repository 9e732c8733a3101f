//! A job's own directory, which ARC calls its session: uploads, downloads and listings.

use anyhow::Result;
use hyper::header::CONTENT_RANGE;
use serde_json::{Value, json};

use super::{document, unimplemented};
use crate::gateway::download;
use crate::gateway::exchange::{Answer, Call, refusal};
use crate::job::JobId;
use crate::site::{FileKind, FileRow};

/// The file's name is the last `depth` parts of the path.
pub fn serve(call: &mut Call, id: JobId, depth: usize) -> Result<Answer> {
    let (mut site, name) = (call.site()?, call.file_name(depth));
    match call.method.as_str() {
        "PUT" if !is_whole(call) => Err(refusal(501, "a file is uploaded in one piece")),
        "PUT" => call.upload(&mut *site, id.job, name).map(|()| Answer::empty(200)),
        "DELETE" => site.remove_file(id, name).map(|()| Answer::empty(202)),
        "PROPFIND" => properties(call, &site.browse(id, name)?, depth),
        "GET" | "HEAD" => match &site.browse(id, name.clone())?[..] {
            [FileRow { kind: FileKind::Directory, .. }, within @ ..] => listing(call, within),
            _ => download::answer(call, site, id, name),
        },
        _ => Err(unimplemented()),
    }
}

fn is_whole(call: &Call) -> bool {
    let covers = |range: &str| {
        let (last, size) = range.strip_prefix("bytes 0-")?.split_once('/')?;
        Some(last.parse::<u64>().ok()?.checked_add(1) == size.parse().ok())
    };
    call.header(CONTENT_RANGE).is_none_or(|it| covers(it) == Some(true))
}

fn base_name(file: &FileRow) -> String {
    file.name.as_path().file_name().unwrap_or_default().to_string_lossy().into()
}

fn listing(call: &Call, within: &[FileRow]) -> Result<Answer> {
    let of = |kind| within.iter().filter(move |it| it.kind == kind);
    let directories = Value::from_iter(of(FileKind::Directory).map(base_name));
    let content = if document::wants_json(call) {
        // ARC writes the one key, and pyarcrest reads the other.
        json!({ "dir": directories, "dirs": directories, "file": Value::from_iter(of(FileKind::File).map(base_name)) })
    } else {
        let files = of(FileKind::File).map(|it| json!({ "@size": it.size, "#": base_name(it) }));
        json!({ "dir": directories, "file": Value::from_iter(files) })
    };
    document::answer(call, 200, "list", content)
}

/// The clients do not decode what is in `href`, so it is not encoded.
fn properties(call: &Call, files: &[FileRow], depth: usize) -> Result<Answer> {
    let count = if call.header("depth").map(str::trim) == Some("0") { 1 } else { files.len() };
    let session = call.path[..call.path.len() - depth].join("/");
    let responses = files.iter().take(count).filter(|it| it.kind != FileKind::Other).map(|file| {
        let (name, is_directory) = (file.name.as_path().to_string_lossy(), file.kind == FileKind::Directory);
        let slash = if is_directory && !name.is_empty() { "/" } else { "" };
        json!({
            "d:href": format!("/{session}/{name}{slash}"),
            "d:propstat": {
                "d:prop": {
                    "d:displayname": base_name(file),
                    "d:resourcetype": { "d:collection": is_directory.then_some("") },
                    "d:getcontentlength": (!is_directory).then_some(file.size),
                    "d:getlastmodified": file.modified.timestamp().strftime("%a, %d %b %Y %T GMT").to_string(),
                },
                "d:status": "HTTP/1.1 200 OK",
            },
        })
    });
    let content = json!({ "@xmlns:d": "DAV:", "d:response": Value::from_iter(responses) });
    Ok(Answer::new(207, document::XML, document::xml("d:multistatus", content)?))
}
