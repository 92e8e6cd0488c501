fn main() -> std::process::ExitCode {
    brixbench_client::main()
}
