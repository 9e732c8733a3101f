//! The `gm-jobs` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_jobs_main()
}
