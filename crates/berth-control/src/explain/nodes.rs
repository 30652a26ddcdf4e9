//! What keeps a Workload's pods off the nodes of a topology.

use berth_api::SmolStr;
use berth_engine::{Cause, Engine, NodeFindings, PlacementFailure, PodSetRefusal, Waiting};

use super::answer::Reason;

const MAX_NAMED_NODES: usize = 5;

/// Returns the findings for each pod set and flavor where the nodes have no room.
pub(super) fn findings(
    engine: &mut Engine,
    waiting: &Waiting,
    refusals: &[PodSetRefusal],
) -> Vec<(SmolStr, NodeFindings)> {
    let mut all = Vec::new();
    for refusal in refusals {
        let Some(pod_set) = waiting.pod_sets.iter().find(|it| it.name == refusal.name) else { continue };
        for cause in &refusal.causes {
            if let Cause::Topology { flavor, failure: PlacementFailure::NoRoom(_) } = cause {
                all.push((flavor.clone(), engine.node_findings(flavor, pod_set)));
            }
        }
    }
    all.dedup();
    all
}

pub(super) fn reasons(flavor: &str, findings: &NodeFindings) -> Vec<Reason> {
    let NodeFindings { not_ready, cordoned, tainted, lacking } = findings;
    let tainted: Vec<SmolStr> = tainted.iter().map(|(node, key)| format!("{node} ({key})").into()).collect();
    let lack =
        (!lacking.is_empty()).then(|| format!("the nodes of flavor {flavor} lack {}", lacking.join(" and ")));
    let groups = [
        ("are not ready", not_ready),
        ("are cordoned", cordoned),
        ("have a taint that it does not tolerate", &tainted),
    ];
    let groups = groups.into_iter().filter(|(_, nodes)| !nodes.is_empty()).map(|(state, nodes)| {
        let named = nodes[..nodes.len().min(MAX_NAMED_NODES)].join(", ");
        match nodes.len().saturating_sub(MAX_NAMED_NODES) {
            0 => format!("these nodes of flavor {flavor} {state}: {named}"),
            rest => format!("these nodes of flavor {flavor} {state}: {named} and {rest} more"),
        }
    });
    lack.into_iter().chain(groups).map(|message| Reason::Told { message }).collect()
}
