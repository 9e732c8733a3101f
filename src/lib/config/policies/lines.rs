//! The file's lines, joined and without comments, and the messages that point at them.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow};

use crate::job::{printable, suggestion};

pub struct Line<'a> {
    origin: &'a str,
    /// Of the first line, if it is continued.
    pub number: usize,
    as_written: &'a str,
    pub text: String,
    /// It lies between `#if` and `#endif`.
    pub is_conditional: bool,
}

impl Line<'_> {
    fn locate(&self, message: impl Display) -> String {
        format!("{}, line {}: {message}", self.origin, self.number)
    }

    pub fn error(&self, message: impl Display) -> Error {
        anyhow!("{}\n    {:.200}", self.locate(message), printable(self.as_written))
    }

    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.error(format!("{error:#}")))
    }
}

#[derive(Default)]
pub struct Warnings(Vec<(usize, String)>);

impl Warnings {
    pub fn add(&mut self, line: &Line, message: impl Display) {
        self.0.push((line.number, line.locate(message)));
    }

    pub fn take_in_file_order(&mut self) -> Vec<String> {
        self.0.sort_by_key(|(number, _)| *number);
        self.0.drain(..).map(|(_, warning)| warning).collect()
    }
}

/// The file's own words, made short and harmless enough for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// The end of a message about an unknown word.
pub fn hint(typed: &str, known: &[&str]) -> String {
    match suggestion(typed, known.iter().copied()) {
        Some(nearest) => format!("did you mean {nearest:?}?"),
        None => format!("the known ones are {}", known.join(", ")),
    }
}

/// Leaves out the lines that say nothing.
pub fn read<'a>(text: &'a str, origin: &'a str, warnings: &mut Warnings) -> Vec<Line<'a>> {
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let mut lines = Vec::new();
    let (mut unfinished, mut depth, mut is_conditional) = (None, 0, false);
    for (as_written, number) in text.split(line_end).zip(1..) {
        let as_written = as_written.trim_start_matches('\u{feff}').trim();
        let fresh = Line { origin, number, as_written, text: String::new(), is_conditional };
        if let Some(comment) = as_written.strip_prefix('#') {
            follow_directive(comment, &fresh, &mut is_conditional, warnings);
            continue;
        }
        let mut line = unfinished.take().unwrap_or(fresh);
        let content = without_comment(as_written, &mut depth).trim_end();
        if let Some(start) = content.strip_suffix('\\') {
            line.text.extend([start, " "]);
            unfinished = Some(line);
        } else {
            line.text.push_str(content);
            lines.push(line);
            depth = 0;
        }
    }
    lines.extend(unfinished);
    lines.retain(|line| !line.text.trim().is_empty());
    lines
}

/// LSF's directives look like comments. They are told from prose by what follows the word.
fn follow_directive(
    comment: &str,
    line: &Line,
    is_conditional: &mut bool,
    warnings: &mut Warnings,
) {
    let packed = comment.split_whitespace().collect::<String>().to_lowercase();
    if packed.starts_with("iftime(") || packed.starts_with("if(time(") {
        *is_conditional = true;
        warnings.add(
            line,
            "the time condition is ignored, so every branch up to #endif applies at all times; \
             keep only one",
        );
    } else if packed.starts_with("endif") {
        *is_conditional = false;
    } else if packed.starts_with("include\"") {
        warnings.add(line, "#include is ignored; copy that file's sections into this one");
    }
}

/// Inside parentheses `#` is text, as in `(order #12)`, unless a backslash has ended the line.
fn without_comment<'a>(text: &'a str, depth: &mut usize) -> &'a str {
    for (at, c) in text.char_indices() {
        match c {
            '(' => *depth += 1,
            ')' => *depth = depth.saturating_sub(1),
            '#' if *depth == 0 || text[..at].trim_end().ends_with('\\') => return &text[..at],
            _ => {}
        }
    }
    text
}
