//! The `gres` command.

fn main() -> std::process::ExitCode {
    gridmill::gres_main()
}
