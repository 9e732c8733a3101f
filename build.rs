//! Links the commands that scripts run thousands of times so that they start sooner: at a fixed
//! address, which they can afford as they face no network, and with one shared library fewer.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("ENV") != "gnu" || target("FEATURE").contains("crt-static") {
        return;
    }
    for command in ["submit", "show"] {
        for argument in ["-no-pie", "-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state"] {
            println!("cargo::rustc-link-arg-bin={command}={argument}");
        }
    }
}
