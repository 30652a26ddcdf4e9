//! The commands of someone who runs jobs, with rights in one namespace. `docs/researchers.md` is their guide.

mod actions;
mod ending;
mod follow;
mod logs;
mod manifest;
mod overview;
mod submit;
mod targets;

use berth_api::resource::Resource;
use clap::Subcommand;

use self::actions::Action;
pub(crate) use self::ending::Ended;
pub(super) use self::overview::capacity;
use super::connection::runtime;

const JOB: Resource = Resource::of("batch/v1", "Job", "jobs");

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Submit a job, a job on several nodes, or a sweep
    Run(Box<submit::Arguments>),
    /// List your namespace's jobs, with their places and likely starts
    Queue(overview::Jobs),
    /// Show what is free in your queues, and what is left of your caps and budgets
    Capacity(overview::Capacity),
    /// Print what a job's pods have written, by rank
    Logs(logs::Arguments),
    /// Delete jobs, with their pods
    Cancel(targets::Arguments),
    /// Keep jobs from starting until they are released
    Hold(targets::Arguments),
    /// Let held jobs start
    Release(targets::Arguments),
    /// Stop running jobs and queue them again, or queue again those that have timed out
    Requeue(targets::Arguments),
}

pub(crate) fn run(command: &Command) -> anyhow::Result<()> {
    runtime()?.block_on(async {
        match command {
            Command::Run(it) => submit::run(it).await,
            Command::Queue(it) => overview::list_jobs(it).await,
            Command::Capacity(it) => overview::show_capacity(it).await,
            Command::Logs(it) => logs::run(it).await,
            Command::Cancel(it) => actions::run(Action::Cancel, it).await,
            Command::Hold(it) => actions::run(Action::Hold, it).await,
            Command::Release(it) => actions::run(Action::Release, it).await,
            Command::Requeue(it) => actions::run(Action::Requeue, it).await,
        }
    })
}
