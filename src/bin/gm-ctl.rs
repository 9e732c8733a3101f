//! The `gm-ctl` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_ctl_main()
}
