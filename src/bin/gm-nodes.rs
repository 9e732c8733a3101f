//! The `gm-nodes` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_nodes_main()
}
