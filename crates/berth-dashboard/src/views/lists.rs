//! Lists of each kind: searched, filtered, sorted and cut to one page here.

use std::cmp::Ordering;

use berth_api::meta::Condition;
use berth_api::{Kind, SmolStr};
use berth_control::mirror::Selection;
use serde_json::{Value, json};

use super::tree::{TreeRow, tree_rows};
use super::{ROWS, ViewResult};
use crate::cluster_cache::ClusterState;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::Rights;

pub(super) fn workloads(cluster_state: &mut ClusterState, query: &Query, _: &Rights) -> ViewResult {
    let order = query.choice("sort")?;
    let selection = Selection {
        namespace: query.namespace(),
        search: &query.search(),
        cluster_queue: query.text("clusterQueue"),
        local_queue: query.text("localQueue"),
        stage: query.choice("state")?,
        descending: order.is_none() || query.is_descending(),
        order: order.unwrap_or_default(),
    };
    Ok(json!(cluster_state.mirror.workloads(&selection, query.window(ROWS)?)))
}

pub(super) fn local_queues(cluster_state: &mut ClusterState, query: &Query, _: &Rights) -> ViewResult {
    let is_shown = |namespace| query.namespace().is_empty() || query.namespace() == namespace;
    let queues = cluster_state.mirror.local_queues().iter().filter(|(key, _)| is_shown(key.namespace()));
    let rows = queues.map(|(key, queue)| {
        let (status, inactive) = (&queue.status, inactivity(&queue.status.conditions).map(|it| &it.reason));
        json!({
            "name": key.name(), "namespace": key.namespace(), "clusterQueue": queue.spec.cluster_queue,
            "state": state(inactive), "reason": inactive,
            "running": status.admitted_workloads, "reserved": status.reserving_workloads - status.admitted_workloads,
            "waiting": cluster_state.mirror.waiting_in(key),
        })
    });
    page(rows, query)
}

pub(super) fn cluster_queues(cluster_state: &mut ClusterState, query: &Query, _: &Rights) -> ViewResult {
    page(
        tree_rows(&cluster_state.mirror, false).iter().filter(|it| it.kind != Kind::Cohort).map(member),
        query,
    )
}

pub(super) fn cohorts(cluster_state: &mut ClusterState, query: &Query, _: &Rights) -> ViewResult {
    page(
        tree_rows(&cluster_state.mirror, true).iter().filter(|it| it.kind == Kind::Cohort).map(member),
        query,
    )
}

pub(super) fn flavors(cluster_state: &mut ClusterState, query: &Query, _: &Rights) -> ViewResult {
    let rows = cluster_state.mirror.flavors().iter().map(|(name, flavor)| {
        let spec = &flavor.spec;
        let labels: Vec<_> = spec.node_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let taints: Vec<_> = spec.node_taints.iter().map(|it| format!("{}:{}", it.key, it.effect)).collect();
        json!({
            "name": name, "labels": labels.join(", "), "taints": taints.join(", "), "topology": spec.topology_name,
            "state": if spec.topology_name.is_some() { "placed" } else { "plain" },
        })
    });
    page(rows, query)
}

pub(super) fn inactivity(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|it| it.kind == "Active" && !it.is_true())
}

fn state(inactive: Option<&SmolStr>) -> &'static str {
    if inactive.is_some() { "inactive" } else { "active" }
}

fn member(tree_row: &TreeRow) -> Value {
    json!({
        "name": tree_row.name, "parent": tree_row.parent,
        "state": state(tree_row.inactive.as_ref()), "reason": tree_row.inactive,
        "running": tree_row.running, "reserved": tree_row.reserved, "waiting": tree_row.waiting,
        "share": tree_row.share, "fullness": tree_row.fullness(),
    })
}

/// Any text of a row but its state is searched, and any field sorts. An exact match comes first.
fn page(rows: impl Iterator<Item = Value>, query: &Query) -> ViewResult {
    let (search, state) = (query.search(), query.text("state"));
    let is_exact = |row: &Value| match search.split_once('/') {
        Some((namespace, name)) => row["namespace"] == namespace && row["name"] == name,
        None => row["name"] == search,
    };
    let is_found = |row: &Value| {
        let fields = row.as_object().into_iter().flatten().filter(|(field, _)| *field != "state");
        fields.filter_map(|(_, value)| value.as_str()).any(|text| text.to_lowercase().contains(&search))
    };
    let mut rows: Vec<_> = rows
        .filter(|row| (state.is_empty() || row["state"] == state) && (is_exact(row) || is_found(row)))
        .collect();
    let field = Some(query.text("sort")).filter(|field| !field.is_empty()).unwrap_or("name");
    if rows.first().is_some_and(|row| row.get(field).is_none()) {
        return Err(Refusal::bad("sort", format!("this list has no column {field:?}")));
    }
    rows.sort_by(|left, right| match compare(&left[field], &right[field]) {
        order if query.is_descending() => order.reverse(),
        order => order,
    });
    rows.sort_by_key(|row| !is_exact(row));
    Ok(json!({"total": rows.len(), "rows": query.window(ROWS)?.of(&rows).collect::<Vec<_>>()}))
}

fn compare(left: &Value, right: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NEG_INFINITY);
    number(left).total_cmp(&number(right)).then_with(|| left.as_str().cmp(&right.as_str()))
}
