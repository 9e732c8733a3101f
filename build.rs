//! Links the commands that scripts run thousands of times at a fixed address. Relocating them
//! is a good part of their start-up, and they face no network.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A static target is linked as static-pie, which this would break.
    let features = std::env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if !features.contains("crt-static") {
        for command in ["submit", "show"] {
            println!("cargo::rustc-link-arg-bin={command}=-no-pie");
        }
    }
}
