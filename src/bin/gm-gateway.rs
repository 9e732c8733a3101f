//! The `gm-gateway` command.

fn main() -> std::process::ExitCode {
    gridmill::gm_gateway_main()
}
