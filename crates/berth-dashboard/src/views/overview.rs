//! The first page.

use std::collections::BTreeMap;

use berth_api::Kind;
use berth_control::mirror::{Happening, Milestone, Selection, Window};
use http::StatusCode;
use serde_json::json;

use super::tree::{Branch, Cell, branches};
use super::{Drawn, ROWS, is_common, lists};
use crate::journal::censored;
use crate::observatory::Picture;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::{Right, Rights};

const MOST_RECENT: usize = 12;
const MOST_TOTALS: usize = 8;

pub(super) fn draw(picture: &mut Picture, query: &Query, rights: &Rights) -> Drawn {
    let (mirror, namespace) = (&picture.mirror, query.namespace());
    let mut page = json!({});
    if rights.contains(&Right::Workloads) {
        let selection = Selection { namespace, ..Selection::default() };
        page["counts"] = json!(mirror.workloads(&selection, Window { offset: 0, limit: 0 }))["counts"].take();
        let is_shown = |it: &&Happening| {
            matches!(it.what, Milestone::Admitted | Milestone::Preempted)
                && (namespace.is_empty() || it.workload.namespace == namespace)
        };
        let recent = picture.journal.newest_first().filter(is_shown).take(MOST_RECENT);
        page["recent"] =
            recent.map(|it| json!(censored(it, rights.contains(&Right::AllWorkloads)))).collect();
    }
    if rights.contains(&Right::ClusterQueues) {
        let tree = subtree(branches(mirror, rights.contains(&Right::Cohorts)), query.text("cohort"))?;
        page["totals"] = json!(totals(&tree));
        page["tree"] =
            json!({"total": tree.len(), "rows": query.window(ROWS)?.of(&tree).collect::<Vec<_>>()});
    } else if rights.contains(&Right::LocalQueues) {
        page["localQueues"] = lists::local_queues(picture, query, rights)?;
    } else if !rights.contains(&Right::Workloads) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, Right::Workloads.lack(namespace)));
    }
    Ok(page)
}

/// All of it for the empty name.
fn subtree(mut tree: Vec<Branch>, cohort: &str) -> Result<Vec<Branch>, Refusal> {
    if cohort.is_empty() {
        return Ok(tree);
    }
    let start = tree.iter().position(|it| it.kind == Kind::Cohort && it.name == cohort);
    tree.drain(..start.ok_or_else(|| Refusal::no_such("cohort", cohort))?);
    let top = tree[0].depth;
    tree.truncate(1 + tree.iter().skip(1).take_while(|it| it.depth > top).count());
    tree.iter_mut().for_each(|branch| branch.depth -= top);
    Ok(tree)
}

/// Over all trees, the scarce resources first.
fn totals(tree: &[Branch]) -> Vec<Cell> {
    let mut totals = BTreeMap::<_, Cell>::new();
    for cell in tree.iter().filter(|it| it.depth == 0).flat_map(|root| &root.quotas) {
        let total = totals.entry((is_common(&cell.resource), &cell.resource, &cell.flavor)).or_default();
        (total.flavor, total.resource) = (cell.flavor.clone(), cell.resource.clone());
        total.nominal += cell.nominal;
        total.used += cell.used;
    }
    totals.into_values().take(MOST_TOTALS).collect()
}
