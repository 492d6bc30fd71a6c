fn main() -> std::process::ExitCode {
    fissile::cli::main()
}
