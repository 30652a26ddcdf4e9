//! The `berth` binary: Kueue's flags and no subcommand make it the manager.

mod cli;
mod commands;
mod logging;

use std::process::ExitCode;

use cli::Command;

fn main() -> ExitCode {
    let cli = match cli::parse(std::env::args_os()) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    let result = match cli.command {
        None => return commands::manager::run(&cli.manager),
        Some(Command::Kinds(arguments)) => commands::kinds::run(&arguments),
        Some(Command::Manifests(arguments)) => commands::manifests::run(&arguments),
        Some(Command::Plan(arguments)) => commands::plan::run(&arguments),
        Some(Command::Sandbox(arguments)) => commands::sandbox::run(&arguments),
        Some(Command::Simulate(arguments)) => commands::simulate::run(&arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            commands::output::remark(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
