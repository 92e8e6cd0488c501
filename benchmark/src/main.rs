fn main() -> std::process::ExitCode {
    brixbench::cli_main()
}
