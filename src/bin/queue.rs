//! The `queue` command.

fn main() -> std::process::ExitCode {
    gridmill::queue_main()
}
