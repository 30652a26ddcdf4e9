//! The views that pages poll, and the rights that each takes. None grows with the size of the cluster.

mod budgets;
mod lists;
mod overview;
pub(crate) mod past;
mod queue;
mod topology;
mod tree;
mod what_if;
mod workload;

use serde_json::Value;

pub(crate) use self::workload::{explanation, in_words};
use crate::cluster_cache::ClusterState;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::Right::{self, *};
use crate::rights::Rights;

/// The rows of one page of a list.
const ROWS: usize = 50;
/// The most names that a form offers.
const MAX_CHOICES: usize = 500;

type ViewResult = Result<Value, Refusal>;

pub(crate) struct View {
    pub(crate) name: &'static str,
    pub(crate) needed: &'static [Right],
    /// A caller who lacks one of these gets the view without that part.
    pub(crate) useful: &'static [Right],
    pub(crate) work: Work,
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    ClusterState(fn(&mut ClusterState, &Query, &Rights) -> ViewResult),
    Explanation,
    Yaml,
    Events,
    PastJobs,
    Report,
    Capacity,
}

const fn view(name: &'static str, needed: &'static [Right], useful: &'static [Right], work: Work) -> View {
    View { name, needed, useful, work }
}

const fn of(render: fn(&mut ClusterState, &Query, &Rights) -> ViewResult) -> Work {
    Work::ClusterState(render)
}

static VIEWS: &[View] = &[
    view(
        "overview",
        &[],
        &[Workloads, LocalQueues, AllWorkloads, ClusterQueues, Cohorts],
        of(overview::render),
    ),
    view("workloads", &[Workloads], &[], of(lists::workloads)),
    view("localqueues", &[LocalQueues], &[], of(lists::local_queues)),
    view("clusterqueues", &[ClusterQueues], &[], of(lists::cluster_queues)),
    view("cohorts", &[Cohorts, ClusterQueues], &[], of(lists::cohorts)),
    view("flavors", &[Flavors], &[], of(lists::flavors)),
    view(
        "clusterqueue",
        &[ClusterQueues],
        &[Workloads, AllWorkloads, Positions, Cohorts],
        of(queue::of_cluster),
    ),
    view(
        "localqueue",
        &[LocalQueues],
        &[Workloads, AllWorkloads, Positions, ClusterQueues, Cohorts],
        of(queue::of_namespace),
    ),
    view("schedule", &[ClusterQueues, Workloads], &[], of(queue::schedule)),
    view("topology", &[Flavors, Topologies, Nodes], &[Workloads, ClusterQueues], of(topology::render)),
    view("what-if", &[AllWorkloads, ClusterQueues, Cohorts], &[], of(what_if::render)),
    view("workload", &[Workloads], &[AllWorkloads], of(workload::render)),
    view("explanation", &[Workloads], &[Positions, AllWorkloads, ClusterQueues], Work::Explanation),
    view("history", &[Workloads], &[AllWorkloads], Work::PastJobs),
    view("report", &[Workloads], &[AllWorkloads], Work::Report),
    view("capacity", &[Workloads], &[Positions], Work::Capacity),
    view("yaml", &[Workloads], &[], Work::Yaml),
    view("events", &[Workloads, Events], &[], Work::Events),
];

pub(crate) fn all() -> &'static [View] {
    VIEWS
}

pub(crate) fn find(name: &str) -> Option<&'static View> {
    VIEWS.iter().find(|view| view.name == name)
}

/// Returns the first of `names`, with the `chosen` one among them.
fn choices<'a>(names: impl Iterator<Item = &'a str>, chosen: &'a str) -> Vec<&'a str> {
    let mut names: Vec<_> = names.take(MAX_CHOICES).collect();
    if !chosen.is_empty() && !names.contains(&chosen) {
        names.push(chosen);
    }
    names
}

/// A quota's resources other than these are the scarce ones, and are shown first.
fn is_common(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory" | "pods" | "ephemeral-storage")
}
