fn main() -> std::process::ExitCode {
    brixbench::test_main()
}
