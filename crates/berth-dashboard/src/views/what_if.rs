//! A change of quota, and what would follow from it.

use berth_api::v1beta2::ResourceQuota;
use berth_api::{Kind, Quantity};
use berth_control::mirror::QuotaChange;
use serde_json::json;

use super::{ViewResult, choices};
use crate::cluster_cache::ClusterState;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::Rights;

pub(super) fn render(cluster_state: &mut ClusterState, query: &Query, _: &Rights) -> ViewResult {
    let mirror = &cluster_state.mirror;
    let busiest = || mirror.cluster_queues().max_by_key(|it| it.status.pending_workloads);
    let (kind, name) = match query.text("of").split_once('/') {
        Some(("Cohort", name)) => (Kind::Cohort, name),
        Some(("ClusterQueue", name)) => (Kind::ClusterQueue, name),
        None if query.text("of").is_empty() => match busiest() {
            Some(queue) => (Kind::ClusterQueue, queue.metadata.name.as_str()),
            None => return Ok(json!({"queues": []})),
        },
        _ => return Err(Refusal::bad("of", "expected ClusterQueue/NAME or Cohort/NAME")),
    };
    let groups = match kind {
        Kind::Cohort => mirror.cohorts().get(name).map(|it| &it.spec.resource_groups),
        _ => mirror.cluster_queue(name).map(|it| &it.spec.resource_groups),
    };
    let flavors =
        groups.ok_or_else(|| Refusal::no_such(kind.as_str(), name))?.iter().flat_map(|it| &it.flavors);
    let chosen = |own| if kind == own { name } else { "" };
    let cohorts = mirror.cohorts().iter().filter(|(_, it)| !it.spec.resource_groups.is_empty());
    let mut page = json!({
        "of": format!("{kind}/{name}"),
        "queues": choices(mirror.cluster_queues().map(|it| it.metadata.name.as_str()), chosen(Kind::ClusterQueue)),
        "cohorts": choices(cohorts.map(|(name, _)| name.as_str()), chosen(Kind::Cohort)),
        "tried": query.all("set").collect::<Vec<_>>(),
        "flavors": flavors.collect::<Vec<_>>(),
    });
    if query.all("set").next().is_some() {
        let changes: Result<Vec<_>, _> = query.all("set").map(change).collect();
        match changes.and_then(|changes| mirror.what_if(kind, name, &changes).map(|it| json!(it))) {
            Ok(outcome) => page["outcome"] = outcome,
            Err(cause) => page["problem"] = cause.into(),
        }
    }
    Ok(page)
}

/// Parses `flavor|resource|nominalQuota|borrowingLimit|lendingLimit`. An empty limit means none.
fn change(text: &str) -> Result<QuotaChange, String> {
    let [flavor, resource, nominal, borrowing, lending] =
        text.split('|').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return Err(format!("set: expected a flavor, a resource and three amounts in {text:?}"));
    };
    let amount = |field: &str, text: &str| {
        text.parse::<Quantity>().map_err(|cause| format!("{field} of {resource} in flavor {flavor}: {cause}"))
    };
    let limit = |field, text: &str| (!text.is_empty()).then(|| amount(field, text)).transpose();
    let quota = ResourceQuota {
        name: resource.into(),
        nominal_quota: amount("nominalQuota", nominal)?,
        borrowing_limit: limit("borrowingLimit", borrowing)?,
        lending_limit: limit("lendingLimit", lending)?,
    };
    Ok(QuotaChange { flavor: flavor.into(), quota })
}
