//! The `berth` binary: Kueue's flags and no subcommand make it the manager.

mod cli;
mod commands;
mod invocation;
mod logging;

use std::process::ExitCode;

use clap::CommandFactory;
use cli::{Cli, Command};
use invocation::Invocation;

/// The store consists of many small values, which jemalloc holds in less memory and time than the C library does.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !berth_api::is_catching_panic() {
            report(panic);
        }
    }));
    commands::completion::answer_shell(Cli::command);
    let invocation = Invocation::new(std::env::args_os());
    if let Some(words) = invocation.to_complete() {
        return exit_code(commands::completion::answer_kubectl(Cli::command(), words));
    }
    let cli = match cli::parse(&invocation) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    let result = match cli.command {
        None => return commands::manager::run(&cli.manager),
        Some(Command::Completion(arguments)) => commands::completion::run(&arguments, &invocation.program),
        Some(Command::Kueuectl(command)) => commands::kueuectl::run(&command),
        Some(Command::Research(command)) => commands::research::run(&command),
        Some(Command::Doctor(arguments)) => commands::doctor::run(&arguments),
        Some(Command::Import(arguments)) => commands::import::run(&arguments),
        Some(Command::Lint(arguments)) => commands::lint::run(&arguments),
        Some(Command::Snapshot(arguments)) => commands::snapshot::run(&arguments),
        Some(Command::Top(arguments)) => commands::top::run(&arguments),
        Some(Command::Ui(arguments)) => commands::ui::run(&arguments),
        Some(Command::Kinds(arguments)) => commands::kinds::run(&arguments),
        Some(Command::Manifests(arguments)) => commands::manifests::run(&arguments),
        Some(Command::Plan(arguments)) => commands::plan::run(&arguments),
        Some(Command::Sandbox(arguments)) => commands::sandbox::run(&arguments),
        Some(Command::Explain(arguments)) => commands::explain::run(&arguments),
        Some(Command::Shadow(arguments)) => commands::shadow::run(&arguments),
        Some(Command::Simulate(arguments)) => commands::simulate::run(&arguments),
        Some(Command::Extend(arguments)) => commands::extend::run(&arguments),
        Some(Command::Maintenance(arguments)) => commands::maintenance::run(&arguments),
        Some(Command::History(arguments)) => commands::history::run(&arguments),
        Some(Command::Share(arguments)) => commands::share::run(&arguments),
        Some(Command::Usage(arguments)) => commands::usage::run(&arguments),
    };
    exit_code(result)
}

fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            commands::output::print_to_stderr(&format!("error: {error:#}"));
            error.downcast_ref().map_or(ExitCode::FAILURE, commands::research::Ended::code)
        }
    }
}
