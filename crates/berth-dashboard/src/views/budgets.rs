//! The budgets that apply to a queue or a cohort, as far as the caller may see them.

use berth_api::SmolStr;
use berth_control::mirror::{Mirror, Scope};
use serde_json::{Value, json};

use crate::rights::{Right, Rights};

/// Returns the ClusterQueue and the cohorts above it.
pub(super) fn scopes_of_queue(mirror: &Mirror, queue: &SmolStr) -> impl Iterator<Item = Scope> {
    [Scope::Queue(queue.clone())]
        .into_iter()
        .chain(mirror.cohorts_above(queue).into_iter().map(Scope::Cohort))
}

/// Returns the cohort and those above it.
pub(super) fn scopes_of_cohort(mirror: &Mirror, cohort: &str) -> impl Iterator<Item = Scope> {
    let parent = |name: &SmolStr| Some(mirror.cohorts().get(name)?.spec.parent_name.clone());
    // Cohorts may form a cycle.
    std::iter::successors(Some(cohort.into()), parent).take(mirror.cohorts().len()).map(Scope::Cohort)
}

/// The budgets that the caller may not see are only counted.
pub(super) fn render(mirror: &Mirror, scopes: impl Iterator<Item = Scope>, rights: &Rights) -> Value {
    let (shown, hidden): (Vec<_>, Vec<_>) = scopes.partition(|scope| match scope {
        Scope::LocalQueue(_) => rights.contains(&Right::LocalQueues),
        Scope::Queue(_) => rights.contains(&Right::ClusterQueues),
        Scope::Cohort(_) => rights.contains(&Right::ClusterQueues) && rights.contains(&Right::Cohorts),
    });
    json!({"rows": mirror.budgets(&shown), "hidden": mirror.count_budgets(&hidden)})
}
