//! The `gm-wait` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_wait_main()
}
