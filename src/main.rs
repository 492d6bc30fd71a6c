/// glibc's allocator keeps what a burst of connections took. This one gives it back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    fissile::cli::main()
}
