//! The `gm-get` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_get_main()
}
