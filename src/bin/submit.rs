//! The `submit` command.

fn main() -> std::process::ExitCode {
    gridmill::submit_main()
}
