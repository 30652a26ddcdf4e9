//! One queue: its figures and its waiting Workloads, or its schedule.

use berth_api::resource::Key;
use berth_api::v1beta2::FairSharing;
use berth_api::{Kind, SmolStr};
use berth_control::mirror::Scope;
use serde_json::{Value, json};

use super::lists::inactivity;
use super::tree::tree_rows;
use super::{ROWS, ViewResult, budgets, choices};
use crate::cluster_cache::ClusterState;
use crate::history::SPAN_SECONDS;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::{Right, Rights};

const LINE_ROWS: usize = 25;
const MAX_PEERS: usize = 12;

pub(super) fn of_cluster(cluster_state: &mut ClusterState, query: &Query, rights: &Rights) -> ViewResult {
    let (mirror, name) = (&cluster_state.mirror, SmolStr::from(query.text("name")));
    let queue = mirror.cluster_queue(&name).ok_or_else(|| Refusal::no_such("ClusterQueue", &name))?;
    let (spec, status, sees_cohorts) = (&queue.spec, &queue.status, rights.contains(&Right::Cohorts));
    let tree = tree_rows(mirror, sees_cohorts);
    let own = tree.iter().find(|it| it.kind == Kind::ClusterQueue && it.name == name);
    let mut peers: Vec<_> = tree
        .iter()
        .filter(|it| it.share.is_some() && it.parent.as_ref() == Some(&spec.cohort_name))
        .collect();
    peers.sort_by_key(|it| (it.name != name, std::cmp::Reverse(it.share)));
    let peers =
        peers.iter().take(MAX_PEERS).map(|it| json!({"kind": it.kind, "name": it.name, "share": it.share}));
    Ok(json!({
        "name": name,
        "cohort": spec.cohort_name,
        "strategy": spec.queueing_strategy,
        "inactive": inactivity(&status.conditions).map(|it| &it.message),
        "running": status.admitted_workloads,
        "reserved": status.reserving_workloads - status.admitted_workloads,
        "waiting": mirror.waiting_for(&name),
        "quotas": own.map_or(&[][..], |it| &it.quotas),
        "weight": weight(spec.fair_sharing.as_ref()),
        "peers": peers.collect::<Vec<_>>(),
        "budgets": budgets::render(mirror, budgets::scopes_of_queue(mirror, &name), rights),
        "history": history(cluster_state, &Key::cluster(&name)),
        "line": line(cluster_state, &name, "", query, rights)?,
    }))
}

pub(super) fn of_namespace(cluster_state: &mut ClusterState, query: &Query, rights: &Rights) -> ViewResult {
    let (mirror, key) = (&cluster_state.mirror, query.key()?);
    let queue = mirror.local_queues().get(&key).ok_or_else(|| Refusal::no_such("LocalQueue", &key))?;
    let (spec, status) = (&queue.spec, &queue.status);
    let quotas = status.flavors_reservation.iter().flat_map(|flavor| {
        let resources = flavor.resources.iter();
        resources.map(|it| json!({"flavor": flavor.name, "resource": it.name, "used": it.total.to_f64()}))
    });
    let past = status.fair_sharing.as_ref().and_then(|it| it.admission_fair_sharing_status.as_ref());
    let consumed = past.map(|past| {
        past.consumed_resources
            .iter()
            .map(|(name, amount)| (name.as_str(), amount.to_f64()))
            .collect::<Value>()
    });
    let scopes =
        budgets::scopes_of_queue(mirror, &spec.cluster_queue).chain([Scope::LocalQueue(key.text().clone())]);
    Ok(json!({
        "name": key.name(),
        "namespace": key.namespace(),
        "clusterQueue": spec.cluster_queue,
        "inactive": inactivity(&status.conditions).map(|it| &it.message),
        "running": status.admitted_workloads,
        "reserved": status.reserving_workloads - status.admitted_workloads,
        "waiting": mirror.waiting_in(&key),
        "quotas": quotas.collect::<Vec<_>>(),
        "weight": weight(spec.fair_sharing.as_ref()),
        "consumed": consumed,
        "peers": [],
        "budgets": budgets::render(mirror, scopes, rights),
        "history": history(cluster_state, &key),
        "line": line(cluster_state, &spec.cluster_queue, key.name(), query, rights)?,
    }))
}

pub(super) fn schedule(cluster_state: &mut ClusterState, query: &Query, _: &Rights) -> ViewResult {
    let mirror = &cluster_state.mirror;
    let queue = match query.text("queue") {
        "" => mirror
            .cluster_queues()
            .max_by_key(|it| (it.status.pending_workloads, it.status.reserving_workloads)),
        name => Some(mirror.cluster_queue(name).ok_or_else(|| Refusal::no_such("ClusterQueue", name))?),
    };
    let Some(name) = queue.map(|it| &it.metadata.name) else { return Ok(json!({"queues": []})) };
    Ok(json!({
        "queue": name,
        "queues": choices(mirror.cluster_queues().map(|it| it.metadata.name.as_str()), name),
        "schedule": mirror.schedule(name, query.namespace(), query.window(ROWS)?),
    }))
}

fn weight(sharing: Option<&FairSharing>) -> f64 {
    sharing.map_or(1.0, |it| it.weight.to_f64())
}

fn history(cluster_state: &ClusterState, queue: &Key) -> Value {
    json!({"span": SPAN_SECONDS, "series": cluster_state.history.of(queue)})
}

fn line(
    cluster_state: &ClusterState,
    queue: &SmolStr,
    local_queue: &str,
    query: &Query,
    rights: &Rights,
) -> ViewResult {
    let needed = [Right::Workloads, Right::Positions];
    match needed.iter().find(|right| !rights.contains(right) && !rights.contains(&Right::AllWorkloads)) {
        Some(right) => Ok(json!({"total": 0, "rows": [], "hidden": right.lack(query.namespace())})),
        None => Ok(json!(cluster_state.mirror.line(
            queue,
            query.namespace(),
            local_queue,
            query.window(LINE_ROWS)?
        ))),
    }
}
