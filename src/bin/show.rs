//! The `show` command.

fn main() -> std::process::ExitCode {
    gridmill::show_main()
}
