//! Reading ELIM reports, `N name value ...`, which are made of words and not of lines.
//!
//! A script with an empty variable prints `1 lic_a`, and the count of its next report then stands
//! where the value should. So a report whose last pair does not end a line is held back until what
//! follows shows which it was: a count comes after a value, but a name comes after a count.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use crate::job::{Amount, Name, printable};

/// For a report to be finished, once it has begun.
const BLOCK_TIME: Duration = Duration::from_secs(4);
/// Words that come closer together than this were printed in one go.
const MOMENT: Duration = Duration::from_millis(300);
const MAX_PAIRS: usize = 10_000;
const MAX_UNDECLARED: usize = 1000;
const MAX_NAME_BYTES: usize = 64;
const MAX_WORD_BYTES: usize = 4096;

pub struct Reader {
    declared: BTreeSet<Name>,
    word: Vec<u8>,
    /// When the first byte of the current report came.
    began: Option<Instant>,
    report: Option<Report>,
    /// The latest value of every name, from whole reports only.
    pub values: BTreeMap<Name, Amount>,
    pub reports: u64,
}

struct Report {
    count: usize,
    pairs: usize,
    values: Vec<(Name, Amount)>,
    /// Of the latest pair.
    name: String,
    named: Instant,
    has_value: bool,
    /// Whether a line has ended since the name.
    is_split: bool,
    /// When silence settles it, once it has all its words.
    verdict: Option<(Instant, Verdict)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Sound,
    Unfinished,
}

impl Reader {
    pub fn new(declared: BTreeSet<Name>) -> Reader {
        let values = BTreeMap::new();
        Reader { declared, word: Vec::new(), began: None, report: None, values, reports: 0 }
    }

    /// Takes what has come by `now`, which may be nothing. An error means that it is garbled.
    pub fn read(&mut self, bytes: &[u8], now: Instant) -> Result<()> {
        for byte in bytes {
            if !byte.is_ascii_whitespace() {
                ensure!(self.word.len() < MAX_WORD_BYTES, "a word is over {MAX_WORD_BYTES} bytes");
                self.began.get_or_insert(now);
                self.word.push(*byte);
                continue;
            }
            self.end_word(now)?;
            if let (b'\n', Some(report)) = (byte, &mut self.report) {
                if report.verdict.is_some() && !report.is_split {
                    self.accept();
                } else {
                    report.is_split = true;
                }
            }
        }
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            let is_sound = self.verdict().is_some_and(|(_, verdict)| verdict == Verdict::Sound);
            ensure!(is_sound, "after {} s {}", BLOCK_TIME.as_secs(), self.lack());
            self.accept();
        }
        Ok(())
    }

    /// The script has ended in good order.
    pub fn finish(&mut self, now: Instant) -> Result<()> {
        self.end_word(now)?;
        match self.verdict() {
            Some((_, Verdict::Sound)) => self.accept(),
            _ => ensure!(self.report.is_none(), "at its exit {}", self.lack()),
        }
        Ok(())
    }

    /// When to call `read` even if nothing has come.
    pub fn deadline(&self) -> Option<Instant> {
        self.verdict().map(|(when, _)| when).or(self.began.map(|began| began + BLOCK_TIME))
    }

    fn verdict(&self) -> Option<(Instant, Verdict)> {
        self.report.as_ref()?.verdict.filter(|_| self.word.is_empty())
    }

    fn lack(&self) -> String {
        match &self.report {
            _ if !self.word.is_empty() => "a report has no newline at its end".into(),
            Some(report) if !report.has_value || report.verdict.is_some() => no_value(&report.name),
            Some(it) => format!("a report has only {} of its {} pairs", it.pairs, it.count),
            None => "a report is unfinished".into(),
        }
    }

    fn end_word(&mut self, now: Instant) -> Result<()> {
        if self.word.is_empty() {
            return Ok(());
        }
        let bytes = mem::take(&mut self.word);
        let word = &*String::from_utf8_lossy(&bytes);
        let count = word.parse().ok().filter(|count| *count <= MAX_PAIRS);
        match &mut self.report {
            Some(report) if report.verdict.is_none() && report.has_value => report.name(word, now),
            Some(report) if report.verdict.is_none() => report.value(word, &self.declared, now),
            Some(report) if count.is_none() && report.is_split => bail!(no_value(&report.name)),
            Some(report) if count.is_none() => {
                bail!("{} comes after all {} pairs of a report", quoted(word), report.count)
            }
            held => {
                let count = count.ok_or_else(|| {
                    anyhow!("a report begins with {}, not with its number of pairs", quoted(word))
                })?;
                if held.is_some() {
                    self.accept();
                }
                self.began = Some(now);
                self.report = Some(Report::new(count, now));
                if count == 0 {
                    self.accept();
                }
                Ok(())
            }
        }
    }

    fn accept(&mut self) {
        for (name, value) in self.report.take().into_iter().flat_map(|report| report.values) {
            let has_room = self.values.len() < MAX_UNDECLARED;
            if has_room || self.declared.contains(&name) || self.values.contains_key(&name) {
                self.values.insert(name, value);
            }
        }
        self.began = None;
        self.reports += 1;
    }
}

impl Report {
    fn new(count: usize, now: Instant) -> Report {
        Report {
            count,
            pairs: 0,
            values: Vec::new(),
            name: String::new(),
            named: now,
            has_value: true,
            is_split: false,
            verdict: None,
        }
    }

    fn name(&mut self, word: &str, now: Instant) -> Result<()> {
        ensure!(
            number(word).is_none(),
            "{} stands where a name should: a value is missing, or the count of {} is wrong",
            quoted(word),
            self.count
        );
        (self.name, self.named, self.has_value, self.is_split) = (word.into(), now, false, false);
        Ok(())
    }

    fn value(&mut self, word: &str, declared: &BTreeSet<Name>, now: Instant) -> Result<()> {
        let name = &*self.name;
        match number(word) {
            Some(_) if name.len() > MAX_NAME_BYTES => {}
            Some(amount) => self.values.push((printable(name).into(), amount)),
            None if !declared.contains(name) => {}
            None if word == "-" => bail!("the value of {name} is \"-\", which means unknown"),
            None => bail!("the value of {name} is {}, which is not a number", quoted(word)),
        }
        self.has_value = true;
        self.pairs += 1;
        if self.pairs == self.count {
            // A script's next count is most likely the same as its last.
            self.verdict =
                Some(match (word.parse() == Ok(self.count), now - self.named < MOMENT) {
                    (false, _) => (now + MOMENT, Verdict::Sound),
                    (true, true) => (now + BLOCK_TIME, Verdict::Sound),
                    (true, false) => (now + BLOCK_TIME, Verdict::Unfinished),
                });
        }
        Ok(())
    }
}

/// What a word is worth as a value.
pub fn number(word: &str) -> Option<Amount> {
    let units = word.parse::<f64>().ok().filter(|units| units.is_finite())?;
    units.clamp(0.0, Amount::MAX.units()).try_into().ok()
}

fn no_value(name: &str) -> String {
    format!("{} has no value (is a variable empty?)", quoted(name))
}

fn quoted(word: &str) -> String {
    format!("{:?}", &word[..word.floor_char_boundary(MAX_NAME_BYTES)])
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    fn reader() -> Reader {
        Reader::new(["a", "b"].map(Name::from).into())
    }

    /// The values and the complaint after a long silence. Each `|` is a pause of a second.
    fn outcome(text: &str) -> (String, String) {
        let (mut reader, mut now) = (reader(), Instant::now());
        let read = text.split('|').chain([""; 5]).try_for_each(|burst| {
            now += Duration::from_secs(1);
            reader.read(b"", now)?;
            burst.bytes().try_for_each(|byte| reader.read(&[byte], now))
        });
        let values = reader.values.iter().map(|(name, value)| format!("{name}={value}")).join(" ");
        (values, read.err().map(|error| error.to_string()).unwrap_or_default())
    }

    #[test]
    fn a_report_may_be_laid_out_in_any_way() {
        for text in [
            "2 a 5 b 2\n",
            " 2\ta  5.0 b +2 \r\n\n",
            "2\na 5\n|b 2\n",
            "2\na\n5\nb\n2\n",
            "2 b 2 a\n|5\n",
            "2 a 5 b 2 ",
            "1 a 5 1 b 2\n",
            "2 a 9 b 2\n|0\n1 a 5\n",
            "3 a 5 os linux b 2\n",
        ] {
            assert_eq!(outcome(text), ("a=5 b=2".into(), String::new()), "{text:?}");
        }
        assert_eq!(outcome("3 a -4 b 1e30 other 0.25\n").0, "a=0 b=1000000000000 other=0.25");
    }

    #[test]
    fn a_whole_line_counts_at_once() {
        let mut reader = reader();
        reader.read(b"1 a 1\n", Instant::now()).unwrap();
        assert_eq!((reader.reports, reader.deadline()), (1, None));
    }

    #[test]
    fn the_next_count_is_never_taken_for_a_missing_value() {
        for text in [
            "1 a \n1 a \n",
            "1 a\n|1 a 5\n",
            "1 a \n|2 a 5 b 6\n",
            "1 a  |1 a  ",
            "2 a 5 b \n|2 a 5 b \n",
            "2 a  b 6\n",
            "2\na 5\nb\n|2\n||a 5\n",
            "1\na\n1\n||a\n1\n",
            "1\na\n|1\n",
            "1 a \n",
        ] {
            let (values, complaint) = outcome(text);
            assert!(values.is_empty() && !complaint.is_empty(), "{text:?} gave {values}");
        }
    }

    #[test]
    fn complaints_name_the_cause() {
        for (text, complaint) in [
            ("starting up\n", "begins with \"starting\""),
            ("-1 a 5\n", "begins with \"-1\""),
            ("1 a 5 b 6\n", "\"b\" comes after all 1 pairs"),
            ("2 a 5\n2 a 5\n", "the count of 2 is wrong"),
            ("2 a 5\n", "only 1 of its 2 pairs"),
            ("1 a 4,5\n", "\"4,5\", which is not a number"),
            ("1 a nan\n", "not a number"),
            ("1 a -\n", "means unknown"),
            ("1 a \n1 a \n", "\"a\" has no value"),
            ("1 a 5", "no newline"),
            (&"7".repeat(5000), "over 4096 bytes"),
        ] {
            let (values, said) = outcome(text);
            assert!(values.is_empty() && said.contains(complaint), "{text:?}: {said}");
        }
    }

    #[test]
    fn an_exit_ends_the_last_word() {
        for (text, is_whole) in [("1 a 1", true), ("1 a ", false), ("2 a 1\n", false)] {
            let mut reader = reader();
            reader.read(text.as_bytes(), Instant::now()).unwrap();
            assert_eq!(reader.finish(Instant::now()).is_ok(), is_whole, "{text:?}");
            assert_eq!(reader.reports, u64::from(is_whole));
        }
    }

    #[test]
    fn undeclared_names_cannot_crowd_out_the_declared() {
        let mut reader = reader();
        let text = (0..3000).map(|place| format!("1 n{place} 7\n")).join("") + "1 a 7\n";
        reader.read(text.as_bytes(), Instant::now()).unwrap();
        assert_eq!((reader.values.len(), reader.values["a"]), (1001, Amount::whole(7)));
    }

    proptest! {
        #[test]
        fn no_output_causes_a_panic(text in "([0-3ab| \n.-]|\\PC){0,60}") {
            outcome(&text);
        }
    }
}
