//! The files that one task declares: its job's, with the patterns in their names expanded.

use super::pattern::{self, Fields};
use crate::job::{Accepted, Bytes, Input, JobId, Output, is_url};

pub fn of(job: &Accepted, id: JobId) -> (Vec<Input>, Vec<Output>) {
    let description = &job.description;
    let (mut inputs, mut outputs) = (description.inputs.clone(), description.outputs.clone());
    // Grid languages have no patterns.
    if description.sandboxed && !job.patterned {
        return (inputs, outputs);
    }
    let fields = Fields { id, name: &description.name(), user: &job.user, node: "%N" };
    let base = description.directory.as_ref().map_or(&[][..], |it| &it.0);
    let places = inputs
        .iter_mut()
        .filter(|it| !it.upload)
        .flat_map(|it| [&mut it.name, &mut it.source].into_iter().chain(&mut it.replicas));
    for place in places
        .chain(outputs.iter_mut().flat_map(|it| [&mut it.name].into_iter().chain(&mut it.target)))
    {
        // The name of the directory that it was submitted from is no pattern.
        let (fixed, rest) =
            place.0.strip_prefix(base).map_or((&[][..], &place.0[..]), |rest| (base, rest));
        let expanded = if is_url(place) {
            expand_url(&place.0, &fields)
        } else {
            [fixed, &pattern::expand(rest, &fields)].concat()
        };
        *place = Bytes(expanded);
    }
    (inputs, outputs)
}

/// A per cent sign before two hexadecimal digits is the URL's own.
fn expand_url(url: &[u8], fields: &Fields) -> Vec<u8> {
    let mut pieces = url.split(|byte| *byte == b'%');
    let first = pieces.next().unwrap_or_default().to_vec();
    pieces.fold(first, |mut whole, piece| {
        let piece = [b"%", piece].concat();
        let is_escape =
            piece.get(1..3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
        whole.extend(if is_escape { piece } else { pattern::expand(&piece, fields) });
        whole
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::sample;

    #[test]
    fn a_url_keeps_its_own_escapes() {
        let job = sample::accepted(
            r#""inputs":[{"name":"in%a","source":"http://h/a%20a%a3/%A-%a.dat"}]"#,
        );
        let (inputs, _) = of(&job, JobId { job: 7, task: Some(2) });
        assert_eq!(
            [&inputs[0].name, &inputs[0].source],
            [&"in2".into(), &"http://h/a%20a%a3/7-2.dat".into()]
        );
    }
}
