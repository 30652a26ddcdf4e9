//! The first page.

use std::collections::BTreeMap;

use berth_api::Kind;
use berth_control::mirror::{Milestone, Selection, Window, WorkloadEvent};
use http::StatusCode;
use serde_json::json;

use super::tree::{Cell, TreeRow, tree_rows};
use super::{ROWS, ViewResult, budgets, is_common, lists};
use crate::cluster_cache::ClusterState;
use crate::query::Query;
use crate::recent_events::redacted;
use crate::refusal::Refusal;
use crate::rights::{Right, Rights};

const MAX_RECENT: usize = 12;
const MAX_TOTALS: usize = 4;

pub(super) fn render(cluster_state: &mut ClusterState, query: &Query, rights: &Rights) -> ViewResult {
    let (mirror, namespace) = (&cluster_state.mirror, query.namespace());
    let mut page = json!({});
    if rights.contains(&Right::Workloads) {
        let selection = Selection { namespace, ..Selection::default() };
        page["counts"] = json!(mirror.workloads(&selection, Window { offset: 0, limit: 0 }))["counts"].take();
        let is_shown = |it: &&WorkloadEvent| {
            matches!(it.what, Milestone::Admitted | Milestone::Preempted)
                && (namespace.is_empty() || it.workload.namespace == namespace)
        };
        let recent = cluster_state.recent_events.newest_first().filter(is_shown).take(MAX_RECENT);
        page["recent"] =
            recent.map(|it| json!(redacted(it, rights.contains(&Right::AllWorkloads)))).collect();
    }
    if rights.contains(&Right::ClusterQueues) {
        let tree = subtree(tree_rows(mirror, rights.contains(&Right::Cohorts)), query.text("cohort"))?;
        if !query.text("cohort").is_empty() {
            let scopes = budgets::scopes_of_cohort(mirror, query.text("cohort"));
            page["budgets"] = budgets::render(mirror, scopes, rights);
        }
        page["totals"] = json!(totals(&tree));
        page["tree"] =
            json!({"total": tree.len(), "rows": query.window(ROWS)?.of(&tree).collect::<Vec<_>>()});
    } else if rights.contains(&Right::LocalQueues) {
        page["localQueues"] = lists::local_queues(cluster_state, query, rights)?;
    } else if !rights.contains(&Right::Workloads) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, Right::Workloads.lack(namespace)));
    }
    Ok(page)
}

/// Returns the cohort's subtree, or the whole tree for the empty name.
fn subtree(mut tree: Vec<TreeRow>, cohort: &str) -> Result<Vec<TreeRow>, Refusal> {
    if cohort.is_empty() {
        return Ok(tree);
    }
    let start = tree.iter().position(|it| it.kind == Kind::Cohort && it.name == cohort);
    tree.drain(..start.ok_or_else(|| Refusal::no_such("cohort", cohort))?);
    let top = tree[0].depth;
    tree.truncate(1 + tree.iter().skip(1).take_while(|it| it.depth > top).count());
    tree.iter_mut().for_each(|tree_row| tree_row.depth -= top);
    Ok(tree)
}

/// Returns the totals over all trees, the fullest first. Of those in use, scarce resources come before the others.
fn totals(tree: &[TreeRow]) -> Vec<Cell> {
    let mut totals = BTreeMap::<_, Cell>::new();
    for cell in tree.iter().filter(|it| it.depth == 0).flat_map(|root| &root.quotas) {
        let total = totals.entry((&cell.resource, &cell.flavor)).or_default();
        (total.flavor, total.resource) = (cell.flavor.clone(), cell.resource.clone());
        total.nominal += cell.nominal;
        total.used += cell.used;
    }
    let mut totals: Vec<_> = totals.into_values().collect();
    let class = |it: &Cell| (it.used <= 0.0, is_common(&it.resource));
    let fullness = |it: &Cell| if it.nominal > 0.0 { it.used / it.nominal } else { 0.0 };
    totals.sort_by(|left, right| {
        class(left).cmp(&class(right)).then(fullness(right).total_cmp(&fullness(left)))
    });
    totals.truncate(MAX_TOTALS);
    totals
}
