//! The `cancel` command.

fn main() -> std::process::ExitCode {
    gridmill::cancel_main()
}
