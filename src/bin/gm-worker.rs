//! The `gm-worker` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_worker_main()
}
