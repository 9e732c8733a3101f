//! A job's output and files, which travel as they are.

use anyhow::{Result, ensure};
use hyper::header::{CONTENT_RANGE, HeaderName};

use super::parameters::Parameters;
use super::{lines, must, write_line};
use crate::gateway::download;
use crate::gateway::exchange::{Answer, Call};
use crate::job::JobId;
use crate::site::{Stream, v1};

const RAW: &str = "application/octet-stream";

fn header(name: &'static str) -> HeaderName {
    HeaderName::from_static(name)
}

pub fn stream(call: &mut Call, id: &str, stream: Stream) -> Result<Answer> {
    let (mut site, mut given) = (call.site()?, Parameters::of(call));
    let (offset, most) = (given.one("offset")?.unwrap_or(0), given.one("length")?);
    let (attempt, id) = (given.one("attempt")?, given.done(id.parse()?)?);
    let chunk = site.read(id, stream, attempt, offset)?;
    let (file, length) = (chunk.file, chunk.size.saturating_sub(offset));
    let (mut piece, length) = (chunk.bytes.0, length.min(most.unwrap_or(length)));
    let answer = if piece.len() as u64 >= length {
        Answer::new(200, RAW, &piece[..length as usize])
    } else {
        Answer::stream(200, RAW, move |out| {
            let mut sent = 0;
            loop {
                let count = (piece.len() as u64).min(length - sent);
                out.write_all(&piece[..count as usize])?;
                sent += count;
                if sent == length {
                    return Ok(());
                }
                let next = site.read(id, stream, attempt, offset + sent)?;
                piece = next.bytes.0;
                ensure!(next.file == file && !piece.is_empty(), "the file has been replaced");
            }
        })
    };
    let answer = answer
        .with(header(v1::SIZE_HEADER), chunk.size)
        .with(header(v1::ATTEMPT_HEADER), chunk.attempt)
        .with(header(v1::ENDED_HEADER), chunk.ended);
    Ok(file.into_iter().fold(answer, |answer, (device, inode)| {
        answer.with(header(v1::FILE_HEADER), format!("{device:x}-{inode:x}"))
    }))
}

pub fn list(call: &mut Call, id: &str) -> Result<Answer> {
    let mut site = Parameters::of(call).done(call.site()?)?;
    let mut page = site.list_files(id.parse()?)?;
    lines(move |out| {
        let mut errors = Vec::new();
        loop {
            page.files.iter().try_for_each(|file| write_line(out, file))?;
            errors.append(&mut page.errors);
            if !page.more {
                return Ok(errors);
            }
            page = site.next_files()?;
        }
    })
}

/// The name is the last `parts` of the path.
pub fn read(call: &mut Call, id: &str, parts: usize) -> Result<Answer> {
    let site = Parameters::of(call).done(call.site()?)?;
    download::answer(call, site, id.parse()?, call.file_name(parts))
}

pub fn upload(call: &mut Call, id: &str, parts: usize) -> Result<Answer> {
    let mut site = Parameters::of(call).done(call.site()?)?;
    let (id, name): (JobId, _) = (id.parse()?, call.file_name(parts));
    must(id.task.is_none(), 400, "an input is sent once, for the whole array")?;
    must(call.header(CONTENT_RANGE).is_none(), 400, "an input is sent whole")?;
    call.upload(&mut *site, id.job, name).map(|()| Answer::empty(204))
}
