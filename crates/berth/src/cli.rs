//! The command line.

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    completion, explain, import, kinds, kueuectl, lint, manager, manifests, plan, sandbox, shadow, simulate,
    snapshot, top, ui,
};
use crate::invocation::Invocation;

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
    /// Say why a job waits, and what would start it
    Explain(explain::Arguments),
    /// Say whether a cluster is ready for Berth, or for going back to Kueue; writes nothing
    Doctor(crate::commands::doctor::Arguments),
    /// Lengthen a running job's time limit; needs an administrator's rights
    Extend(crate::commands::extend::Arguments),
    /// Set and lift windows of maintenance on nodes, and list the jobs that they would hit
    Maintenance(crate::commands::maintenance::Arguments),
    /// List the kinds of job that are queued, or check the description of one
    Kinds(kinds::Arguments),
    /// Print a complete install, or write its Helm chart
    Manifests(manifests::Arguments),
    /// Show what a freshly started scheduler would do; writes nothing
    Plan(plan::Arguments),
    /// Try Berth on a pretend cluster inside this process; keeps nothing, and is not for production
    Sandbox(sandbox::Arguments),
    /// Follow a cluster that Kueue schedules, and report what Berth would do differently; writes nothing
    Shadow(shadow::Arguments),
    /// Replay a trace of jobs against queues in virtual time, and report the waits
    Simulate(simulate::Arguments),
    /// Show the cohort tree with usage, borrowing, shares and waiting counts
    Top(top::Arguments),
    /// Serve the live dashboard on this machine, with your own credentials; writes nothing to the cluster
    Ui(ui::Arguments),
    /// Find mistakes that the API server accepts; fails if there are any
    Lint(lint::Arguments),
    /// Save a cluster's scheduling state, without commands, env or secrets
    Snapshot(snapshot::Arguments),
    /// Take pods that already run into queues
    Import(import::Arguments),
    /// Report the resource-hours used, by queue, namespace and period
    Usage(crate::commands::usage::Arguments),
    /// List past and present jobs: who ran what, where, and how it ended
    History(crate::commands::history::Arguments),
    /// Show each team's and user's recent use, entitlement and rank
    Share(crate::commands::share::Arguments),
    #[command(flatten)]
    Research(crate::commands::research::Command),
    #[command(flatten)]
    Kueuectl(kueuectl::Command),
    /// Print the script that completes commands and names in a shell
    Completion(completion::Arguments),
}

pub(crate) fn parse(invocation: &Invocation) -> Result<Cli, clap::Error> {
    let mut command = grouped(Cli::command());
    let line = invocation.line(&command);
    if let Some(name) = invocation.plugin_name() {
        command = command
            .override_usage(format!("{name} <COMMAND>"))
            .bin_name(name)
            .about("Job queueing for Kubernetes")
            .mut_args(|flag| flag.hide(true));
        command = command.subcommand_required(true).arg_required_else_help(true);
    }
    Cli::from_arg_matches(&command.try_get_matches_from(line)?)
}

const GROUPS: [(&str, &str); 4] = [
    ("For researchers", "run queue capacity logs explain cancel hold release requeue history top usage ui"),
    ("For administrators", "share plan simulate lint snapshot extend maintenance import kinds"),
    ("For those who install it", "sandbox manifests doctor shadow completion"),
    ("As in kueuectl", "list create stop resume delete get describe edit patch version"),
];

/// clap has only one heading for commands.
fn grouped(command: clap::Command) -> clap::Command {
    let (style, mut listing) = (*command.get_styles().get_header(), String::new());
    for (heading, names) in GROUPS {
        listing += &format!("{style}{heading}:{style:#}\n");
        for own in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            listing += &format!("  {:11} {}\n", own.get_name(), own.get_about().unwrap_or_default());
        }
        listing.push('\n');
    }
    command.help_template(format!("{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{listing}{style}Options:{style:#}\n{{options}}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_lists_every_command_once() {
        let (command, mut listed) =
            (Cli::command(), Vec::from_iter(GROUPS.iter().flat_map(|it| it.1.split(' '))));
        let mut all = Vec::from_iter(command.get_subcommands().map(clap::Command::get_name));
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(all, listed);
    }
}
