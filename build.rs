//! Links the commands that scripts run thousands of times so that they start sooner: at a fixed
//! address, with one shared library fewer, and with the functions that they always run side by side.
//!
//! The fixed address gives up the randomisation of their own code. They listen on nothing, and talk
//! only to the sites that their user names, through TLS, HTTP and JSON in safe Rust. Whatever takes
//! connections is linked as usual.

use std::path::Path;

const HOT_FUNCTIONS: &str = "link/hot-functions";

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

/// The kernel maps a program 64 KiB at a time. Left scattered, a tenth of the code touches all of it.
fn write_layout() -> std::io::Result<String> {
    let names = std::fs::read_to_string(HOT_FUNCTIONS)?;
    let rules: String =
        names.lines().map(|name| format!("*(.text.{name}* .text.unlikely.{name}*)\n")).collect();
    let path = Path::new(&variable("OUT_DIR")).join("layout.ld");
    std::fs::write(
        &path,
        format!("SECTIONS {{ .text.hot : {{\n{rules}}} }} INSERT BEFORE .text;\n"),
    )?;
    Ok(format!("-T{}", path.display()))
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={HOT_FUNCTIONS}");
    if variable("CARGO_CFG_TARGET_ENV") != "gnu"
        || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
    {
        return Ok(());
    }
    // GNU ld and LLD read the layout, but a linker that the user has chosen may not.
    let is_usual = !variable("CARGO_ENCODED_RUSTFLAGS").contains("link")
        && variable("RUSTC_LINKER").is_empty();
    let layout = (is_usual && variable("PROFILE") == "release").then(write_layout).transpose()?;
    let fixed = ["-no-pie", "-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state"];
    for command in ["submit", "show"] {
        for argument in fixed.into_iter().chain(layout.as_deref()) {
            println!("cargo::rustc-link-arg-bin={command}={argument}");
        }
    }
    Ok(())
}
