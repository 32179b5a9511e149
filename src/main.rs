fn main() -> std::process::ExitCode {
    node_readiness_guard::run()
}
