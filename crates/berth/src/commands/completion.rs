//! Shell completion. The shell asks this program at each Tab, so names come from the cluster.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Context;
use berth_api::annotations::job_reference;
use berth_api::resource::Resource;
use berth_api::{Kind, SmolStr};
use berth_control::explain::QueueCapacity;
use clap::Args;
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};

use super::api::{Call, items, text};
use super::connection::{Cluster, Connection, runtime};
use super::{print, printable};

const VARIABLE: &str = "BERTH_COMPLETE";
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[arg(value_parser = ["bash", "elvish", "fish", "powershell", "zsh"])]
    shell: String,
    // Scripts written for kueuectl pass this.
    #[arg(long, hide = true)]
    no_descriptions: bool,
}

/// `program` is the name under which this one was started.
pub(crate) fn run(arguments: &Arguments, program: &str) -> anyhow::Result<()> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let shell = shells.completer(&arguments.shell).context("no such shell")?;
    shell.write_registration(VARIABLE, program, program, program, &mut script)?;
    Ok(print(&String::from_utf8(script)?)?)
}

/// Answers and exits, if it is a completion script that has started this program.
pub(crate) fn answer_shell(command: fn() -> clap::Command) {
    CompleteEnv::with_factory(command).var(VARIABLE).complete();
}

/// kubectl asks a plugin with the words so far, and takes a line for each choice and then a directive.
pub(crate) fn answer_kubectl(mut command: clap::Command, words: &[OsString]) -> anyhow::Result<()> {
    const NO_FILES: &str = ":4\n";
    let mut line: Vec<_> = [command.get_name().into()].into_iter().chain(words.iter().cloned()).collect();
    line.extend(words.is_empty().then(OsString::new));
    let (last, folder) = (line.len() - 1, std::env::current_dir().ok());
    let wants_flags = line[last].as_encoded_bytes().starts_with(b"-");
    let choices =
        clap_complete::engine::complete(&mut command, line, last, folder.as_deref()).unwrap_or_default();
    let lines = choices
        .iter()
        .filter(|it| !it.is_hide_set())
        .map(|it| printable(&it.get_value().to_string_lossy()) + "\n")
        .filter(|it| wants_flags || !it.starts_with('-'));
    Ok(print(&(lines.collect::<String>() + NO_FILES))?)
}

pub(super) fn names_of(kind: Kind) -> ArgValueCandidates {
    ArgValueCandidates::new(move || names(|cluster| cluster.all(kind, &cluster.namespace)))
}

pub(super) fn namespaces() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        names(|cluster| cluster.collection(&Resource::of("v1", "Namespace", "namespaces"), ""))
    })
}

/// `list` is the kubeconfig's `contexts`, `clusters` or `users`.
pub(super) fn kubeconfig_entries(list: &'static str) -> ArgValueCandidates {
    ArgValueCandidates::new(move || {
        choices(Connection::among(std::env::args_os()).map(|it| it.access().names(list)))
    })
}

/// Offers the namespace's queued jobs as `kind/name`.
pub(super) fn jobs() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        offer(async |cluster| {
            let workloads = cluster.all(Kind::Workload, &cluster.namespace).items().await?;
            let owners = workloads.iter().flat_map(|it| items(&it["metadata"]["ownerReferences"]));
            let named = owners.map(|it| job_reference(text(&it["kind"]), text(&it["name"])).to_string());
            Ok(named.collect())
        })
    })
}

/// Offers something that the namespace's queues have.
pub(super) fn of_queues(pick: fn(&QueueCapacity) -> Vec<SmolStr>) -> ArgValueCandidates {
    ArgValueCandidates::new(move || {
        offer(async |cluster| {
            Ok(super::research::capacity(cluster).await?.iter().flat_map(pick).map(Into::into).collect())
        })
    })
}

pub(super) fn names_in_namespace(resource: Resource) -> ArgValueCandidates {
    ArgValueCandidates::new(move || names(|cluster| cluster.collection(&resource, &cluster.namespace)))
}

fn names(collection: impl Fn(&Cluster) -> Call<'_>) -> Vec<CompletionCandidate> {
    offer(async |cluster| collection(cluster).names().await)
}

/// A failure offers nothing: an error would land in the middle of the user's line.
fn offer(find: impl AsyncFn(&Cluster) -> anyhow::Result<Vec<String>>) -> Vec<CompletionCandidate> {
    let ask = async {
        let cluster = Connection::among(std::env::args_os())?.open().await.ok()?;
        let found = tokio::time::timeout(TIMEOUT, find(&cluster)).await.ok()?.ok()?;
        Some(Vec::from_iter(std::collections::BTreeSet::from_iter(found)))
    };
    choices(runtime().ok().and_then(|runtime| runtime.block_on(ask)))
}

fn choices(names: Option<Vec<String>>) -> Vec<CompletionCandidate> {
    names.into_iter().flatten().map(|name| CompletionCandidate::new(printable(&name))).collect()
}
