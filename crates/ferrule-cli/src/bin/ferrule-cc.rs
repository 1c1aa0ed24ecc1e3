//! The compiler launcher as a program of its own, which starts without Python.

fn main() {
    std::process::exit(ferrule_cli::launcher_main(&Vec::from_iter(std::env::args_os().skip(1))));
}
