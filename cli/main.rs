//! The `fanwave` program.

mod args;
mod commands;
mod dashboard;
mod exit;
mod home;
mod item_rows;
mod lab;
mod map_file;
mod mcp;
mod own_command;
mod recent;
mod recipe_store;
mod repository;
mod run_list;
mod show;
mod submit;
mod text_file;
mod views;

use clap::Parser;

/// Plans and messages are millions of small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // Supervisors are started by the hundred, and need none of what follows.
    if std::env::args_os().nth(1).is_some_and(|first| first == fanwave_worker::SUPERVISE) {
        std::process::exit(i32::from(fanwave_worker::supervise().is_err()));
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == fanwave_worker::LIST_EGL_DEVICES) {
        return fanwave_worker::list_egl_devices();
    }
    let cli = args::Cli::parse();
    // The work is done on blocking threads, one for each attempt or transfer.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8192).build();
    let runtime = runtime.expect("the system gives a process what a runtime needs");
    let exit = runtime.block_on(commands::dispatch(cli)).unwrap_or_else(|error| exit::report(&error));
    std::process::exit(exit as i32);
}
