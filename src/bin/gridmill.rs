//! The `gridmill` command.

fn main() -> std::process::ExitCode {
    gridmill::gridmill_main()
}
