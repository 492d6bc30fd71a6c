use std::process::ExitCode;

fn main() -> ExitCode {
    match fissile::cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fissile: {error:#}");
            ExitCode::FAILURE
        }
    }
}
