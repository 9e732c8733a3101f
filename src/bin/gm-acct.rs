//! The `gm-acct` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_acct_main()
}
