//! What keeps a Workload's pods off the nodes of a topology.

use berth_api::{SmolStr, Time};
use berth_engine::{
    Cause, Engine, Maintenance, NodeFindings, PlacementFailure, PodSetRefusal, Seconds, Waiting,
};
use jiff::Timestamp;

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
            if let Cause::Topology { flavor, failure: PlacementFailure::NoRoom(shortfall) } = cause {
                let mut findings = engine.node_findings(flavor, pod_set, waiting.identity.run);
                // The domains that spreading rules out may have plenty.
                findings.lacking.retain(|_| shortfall.excluded == 0);
                all.push((flavor.clone(), findings));
            }
        }
    }
    all.dedup();
    all
}

pub(super) fn reasons(flavor: &str, findings: &NodeFindings) -> Vec<Reason> {
    let NodeFindings { not_ready, cordoned, tainted, in_maintenance, lacking } = findings;
    let time = |Seconds(second)| Timestamp::from_second(second).ok().map(Time);
    let window = |(node, window): &(SmolStr, Maintenance)| match (time(window.from), time(window.until)) {
        (Some(from), Some(until)) => format!("{node} ({from} to {until})").into(),
        (from, _) => format!("{node} (from {})", from.unwrap_or_default()).into(),
    };
    let in_maintenance: Vec<SmolStr> = in_maintenance.iter().map(window).collect();
    let tainted: Vec<SmolStr> = tainted.iter().map(|(node, key)| format!("{node} ({key})").into()).collect();
    let lack = (!lacking.is_empty()).then(|| {
        format!("the nodes of flavor {flavor} have too little {} for more of its pods", lacking.join(" and "))
    });
    let groups = [
        ("are not ready", not_ready),
        ("are cordoned", cordoned),
        ("have a taint that it does not tolerate", &tainted),
        ("have maintenance before which it may not end", &in_maintenance),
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
