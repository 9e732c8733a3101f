//! The `infoprovider` command.

fn main() -> std::process::ExitCode {
    gridmill::infoprovider_main()
}
