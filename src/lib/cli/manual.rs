//! Makes the commands' man pages and completions from their flags, and keeps the files current.
//! `GRIDMILL_REGENERATE=1 cargo test --lib manual` writes them.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use itertools::Itertools;

use crate::config::Config;

const DATE: &str = "2026-12-25";

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn section(render: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut text = Vec::new();
    render(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// One page for a command, with its subcommands in it and not in pages of their own.
fn man_page(mut command: Command) -> String {
    command = command.disable_help_subcommand(true);
    command.build();
    let name = command.get_name().to_owned();
    let man = Man::new(command.clone())
        .title(name.to_uppercase())
        .date(DATE)
        .source("gridmill")
        .manual("gridmill manual");
    let mut page = section(|out| {
        man.render_title(out)?;
        man.render_name_section(out)?;
        man.render_synopsis_section(out)?;
        man.render_description_section(out)?;
        man.render_options_section(out)
    });
    let mut rest = Roff::new();
    if command.has_subcommands() {
        rest.control("SH", ["COMMANDS"]);
    }
    // A flag that several subcommands share is described once.
    let mut described = std::collections::HashSet::new();
    for verb in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        rest.control("SS", [format!("{name} {}", verb.get_name()).as_str()]);
        rest.text([roman(verb.get_about().unwrap().to_string())]);
        let own = verb.get_arguments().filter(|flag| !flag.is_hide_set() && !flag.is_global_set());
        let own = own.filter(|flag| flag.get_id() != "help");
        let (new, shared): (Vec<_>, Vec<_>) = own.partition(|flag| {
            described.insert((flag.to_string(), flag.get_help().map(ToString::to_string)))
        });
        if !shared.is_empty() {
            rest.text([roman(format!("(Takes {}, as above.)", shared.iter().join(", ")))]);
        }
        for flag in new {
            let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
            rest.control("TP", []).text([bold(format!("{short}{flag}"))]);
            rest.text([roman(flag.get_help().unwrap().to_string())]);
        }
    }
    if let Some(examples) = command.get_after_long_help() {
        rest.control("SH", ["EXAMPLES"]).control("nf", []);
        for line in examples.to_string().lines().skip(1) {
            rest.text([roman(line.trim())]);
        }
        rest.control("fi", []);
    }
    rest.control("SH", ["EXIT STATUS"]).text([roman(
        "0 for success, 1 for failure and 2 for wrong usage, unless said otherwise above.",
    )]);
    rest.control("SH", ["SEE ALSO"])
        .text([roman("gridmill.toml(5), gridmill-control(5), gridmill(7)")]);
    page += &rest.render();
    // Each part repeats the two lines that define an apostrophe; ".TH" must still come first.
    let is_preamble =
        |line: &&str| line.starts_with(".ie \\n(.g") || line.starts_with(".el .ds Aq");
    let (preamble, mut lines): (Vec<_>, Vec<_>) =
        page.lines().map(str::trim_end).partition(is_preamble);
    lines.splice(1..1, preamble.into_iter().take(2));
    // A break beside an empty line or a new paragraph does nothing, and linters say so.
    let useless = |place: usize| {
        let is_gap = |line: Option<&&str>| {
            line.is_some_and(|it| it.is_empty() || it.starts_with(".TP") || it.starts_with(".SH"))
        };
        lines[place] == ".br" && (is_gap(lines.get(place - 1)) || is_gap(lines.get(place + 1)))
    };
    (0..lines.len()).filter(|place| !useless(*place)).map(|place| lines[place]).join("\n") + "\n"
}

fn generated() -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for mut command in super::definitions() {
        let name = command.get_name().to_owned();
        files.push((format!("man/{name}.1").into(), man_page(command.clone())));
        let shells = [
            (Shell::Bash, format!("bash/{name}")),
            (Shell::Zsh, format!("zsh/_{name}")),
            (Shell::Fish, format!("fish/{name}.fish")),
        ];
        for (shell, path) in shells {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            files.push((Path::new("completions").join(path), String::from_utf8(script).unwrap()));
        }
    }
    files
}

#[test]
fn man_pages_and_completions_are_current() {
    for (path, expected) in generated() {
        let path = project().join(path);
        if std::env::var_os("GRIDMILL_REGENERATE").is_some() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, &expected).unwrap();
        }
        let is_current = fs::read_to_string(&path).is_ok_and(|text| text == expected);
        assert!(is_current, "{} is out of date; see the top of {}", path.display(), file!());
    }
}

#[test]
fn every_configuration_key_is_in_its_man_page() {
    let page = fs::read_to_string(project().join("man/gridmill.toml.5")).unwrap();
    let config = serde_json::to_value(Config::default()).unwrap();
    let scheme = serde_json::to_value(crate::config::Scheme::default()).unwrap();
    let staging = [
        &config["staging"],
        &config["cache"],
        &config["info"],
        &config["socket"],
        &config["gateway"],
        &scheme,
    ];
    for table in
        [&config, &config["node"], &config["hook"], &config["mail"], &config["queue"]["local"]]
            .into_iter()
            .chain(staging)
    {
        for (key, _) in table.as_object().unwrap().iter().filter(|(_, value)| !value.is_object()) {
            let names_it =
                |line: &str| line.starts_with(".B") && line.split(' ').any(|it| it == key);
            assert!(page.lines().any(names_it), "gridmill.toml.5 does not describe {key}");
        }
    }
}
