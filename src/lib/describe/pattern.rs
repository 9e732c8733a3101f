//! `sbatch`'s file name patterns: `%j`, `%A`, `%a`, `%x`, `%u`, `%N`, with `%4a` for zero padding.

use crate::job::JobId;

/// Slurm's limit on padding.
const MAX_WIDTH: usize = 10;

pub struct Fields<'a> {
    pub id: JobId,
    pub name: &'a str,
    pub user: &'a str,
    pub node: &'a str,
}

pub fn expand(pattern: &[u8], fields: &Fields) -> Vec<u8> {
    let mut expanded = Vec::with_capacity(pattern.len() + 8);
    let mut rest = pattern;
    while let Some((&byte, after)) = rest.split_first() {
        let digits = after.iter().take_while(|digit| digit.is_ascii_digit()).count();
        let field = after.get(digits).filter(|_| byte == b'%').and_then(|letter| {
            let width = str::from_utf8(&after[..digits]).ok().and_then(|text| text.parse().ok());
            field(*letter, width.unwrap_or(0).min(MAX_WIDTH), fields)
        });
        match field {
            Some(text) => {
                expanded.extend(text.bytes());
                rest = &after[digits + 1..];
            }
            None => {
                expanded.push(byte);
                rest = after;
            }
        }
    }
    expanded
}

fn field(letter: u8, width: usize, fields: &Fields) -> Option<String> {
    let JobId { job, task } = fields.id;
    Some(match (letter, task) {
        (b'%', _) => "%".into(),
        (b'j' | b'J', Some(task)) => format!("{job:0width$}.{task}"),
        (b'j' | b'J' | b'A', _) => format!("{job:0width$}"),
        (b'a', _) => format!("{:0width$}", task.unwrap_or(0)),
        // A name is text, and must not lead the file into another directory.
        (b'x', _) if fields.name == ".." => "__".into(),
        (b'x', _) => fields.name.replace('/', "_"),
        (b'u', _) => fields.user.replace('/', "_"),
        (b'N', _) => fields.node.into(),
        _ => return None,
    })
}

/// Whether each task of an array gets a file of its own.
pub fn varies_by_task(pattern: &[u8]) -> bool {
    let [first, second] = [0, 1].map(|task| {
        expand(
            pattern,
            &Fields { id: JobId { job: 0, task: Some(task) }, name: "", user: "", node: "" },
        )
    });
    first != second
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_replaced_once_and_the_rest_is_kept() {
        let id = JobId { job: 7, task: Some(10) };
        let fields = Fields { id, name: "../%j", user: "u", node: "n" };
        let expanded = expand(b"%x %j %A %4a %u %N %%a %q 100%", &fields);
        assert_eq!(String::from_utf8(expanded).unwrap(), ".._%j 7.10 7 0010 u n %a %q 100%");
        assert!(varies_by_task(b"%3a") && !varies_by_task(b"%A.%%a"));
    }
}
