//! Reading a target back, to tell an upload whose receipt was lost from someone else's file.

use std::fs;
use std::io::Read;

use super::dav::Upload;
use super::digest::read_range;
use super::local;
use super::place::Place;
use super::trouble::{Kind, Tried, Trouble};
use super::web::{Answer, Request};
use crate::sys::files;

/// False also if the target may not be read. An error is one that may pass.
pub fn has_arrived(upload: &Upload, target: &Place) -> Tried<bool> {
    match read_back(upload, target) {
        Err(trouble) if trouble.kind == Kind::Permanent => {
            upload.context.log(format!("cannot read {target} back: {}", trouble.message));
            Ok(false)
        }
        other => other,
    }
}

fn read_back(upload: &Upload, target: &Place) -> Tried<bool> {
    let context = upload.context;
    let answered = |answer: Answer| is_same(upload, answer.success()?.into_reader());
    match target {
        Place::Local(path) => is_same(upload, local::open(path)?.0),
        Place::Web { url, .. } => answered(Request::new("GET", url).send(context)?),
        Place::S3(object) => answered(object.locate(context)?.request("GET", "").send(context)?),
        Place::Command(foreign) => {
            files::make_private_dirs(&context.partials())?;
            let copy = context.partials().join(upload.tag);
            files::remove_tree(&copy)?;
            let got = foreign.get(context, &copy, upload.meter);
            let compared = got.and_then(|()| is_same(upload, local::open(&copy)?.0));
            let _ = fs::remove_file(copy);
            compared
        }
    }
}

fn is_same(upload: &Upload, mut other: impl Read) -> Tried<bool> {
    let (mut theirs, mut same) = (Vec::new(), Ok(true));
    let mut is_next = |piece: &[u8], length: usize| {
        theirs.clear();
        other.by_ref().take(length as u64).read_to_end(&mut theirs).map(|_| theirs == piece)
    };
    read_range(upload.context, upload.file, 0..upload.size, |piece| {
        if matches!(same, Ok(true)) {
            same = is_next(piece, piece.len());
        }
    })?;
    same.and_then(|so_far| Ok(so_far && is_next(&[], 1)?))
        .map_err(|error| Trouble::temporary(format!("cannot read it back: {error}")))
}
