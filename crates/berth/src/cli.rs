//! The command line.

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{kinds, manager, manifests, plan, sandbox, simulate};

/// Job queueing for Kubernetes. With no command, runs the manager.
#[derive(Debug, Parser)]
#[command(name = "berth", version, args_conflicts_with_subcommands = true, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) manager: manager::Arguments,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// List the kinds of job that are queued, or check the description of one
    Kinds(kinds::Arguments),
    /// Print the CRDs, RBAC, Services and webhook configurations
    Manifests(manifests::Arguments),
    /// Show what a freshly started scheduler would do; writes nothing
    Plan(plan::Arguments),
    /// Try Berth on a pretend cluster inside this process; keeps nothing, and is not for production
    Sandbox(sandbox::Arguments),
    /// Replay a trace of jobs against queues in virtual time, and report the waits
    Simulate(simulate::Arguments),
}

/// Go takes a long flag after one dash too, and Deployments are written for that.
pub(crate) fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Cli, clap::Error> {
    let mut arguments: Vec<_> = arguments.into_iter().collect();
    let has_command = arguments.get(1).is_some_and(|first| Cli::command().find_subcommand(first).is_some());
    for argument in arguments.iter_mut().skip(1).filter(|_| !has_command) {
        if let Some(flag) = argument
            .to_str()
            .filter(|text| text.len() > 2 && text.starts_with('-') && !text.starts_with("--"))
        {
            *argument = format!("-{flag}").into();
        }
    }
    Cli::try_parse_from(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Cli, String> {
        parse(line.split(' ').map(OsString::from)).map_err(|error| error.to_string())
    }

    #[test]
    fn flags_take_one_dash_or_two_and_a_space_or_an_equals_sign() {
        let spellings = [
            "berth --config=c.yaml --zap-devel --zap-log-level=2",
            "berth -config c.yaml -zap-devel=true -zap-log-level 2",
        ];
        let [first, second] = spellings.map(|line| format!("{:?}", parsed(line).unwrap()));
        assert!(first == second && first.contains("c.yaml"));
    }

    #[test]
    fn a_wrong_flag_or_value_is_named() {
        assert!(parsed("berth -no-such-flag").unwrap_err().contains("no-such-flag"));
        assert!(parsed("berth --zap-log-level=chatty").unwrap_err().contains("chatty"));
        assert!(parsed("berth --zap-log-level=0").unwrap_err().contains("zap-log-level"));
    }
}
