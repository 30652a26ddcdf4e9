//! A flavor's nodes as nested domains, only as deep as fits on a page.

use std::collections::BTreeSet;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_control::mirror::{LeafDomain, Mirror};
use serde::Serialize;
use serde_json::json;

use super::{MAX_CHOICES, ViewResult, choices, is_common};
use crate::cluster_cache::ClusterState;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::{Right, Rights};

const MAX_MOVES: usize = 20;
const MAX_CELLS: usize = 1000;
const MAX_LEVELS: usize = 3;

#[derive(Debug, Serialize)]
struct Domain {
    name: SmolStr,
    nodes: usize,
    unusable: usize,
    capacity: f64,
    used: f64,
    free: f64,
    pods: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Domain>,
}

pub(super) fn render(cluster_state: &mut ClusterState, query: &Query, rights: &Rights) -> ViewResult {
    let (mirror, namespace) = (&mut cluster_state.mirror, query.namespace());
    let flavors: Vec<_> =
        mirror.flavors().keys().filter(|it| !mirror.levels(it).is_empty()).cloned().collect();
    let flavor = match query.text("flavor") {
        "" => flavors.first(),
        name => Some(
            flavors
                .iter()
                .find(|it| *it == name)
                .ok_or_else(|| Refusal::no_such("flavor with a topology", name))?,
        ),
    };
    let Some(flavor) = flavor else { return Ok(json!({"flavors": []})) };
    let resources = resources(mirror, flavor, rights);
    let resource = resources.iter().find(|it| *it == query.text("resource")).or(resources.first());
    let resource = resource.cloned().unwrap_or_default();

    let sees = |own: &str| rights.contains(&Right::Workloads) && (namespace.is_empty() || namespace == own);
    let chosen = query.text("workload").split_once('/').filter(|(own, _)| sees(own));
    let chosen = chosen.map(|(namespace, name)| Key::new(namespace, name));
    let (levels, mut leaf_domains) =
        (mirror.levels(flavor), mirror.leaf_domains(flavor, &resource, chosen.as_ref()));
    let placed = mirror.placed_in(flavor, namespace).take(if sees(namespace) { MAX_CHOICES } else { 0 });

    // A label's value has no slash.
    let within: Vec<SmolStr> =
        query.text("in").split_terminator('/').take(levels.len() - 1).map(Into::into).collect();
    leaf_domains.retain(|leaf| leaf.path.starts_with(&within));
    leaf_domains.sort_by_cached_key(|leaf| leaf.path.iter().map(natural_key).collect::<Vec<_>>());
    let (top, depth) = (within.len(), depth(&leaf_domains, within.len(), levels.len()));
    let all: Vec<_> = split(&leaf_domains, top).collect();
    let shown = query.window(MAX_CELLS)?.of(&all).map(|leaf_domains| domain(leaf_domains, top, depth - 1));
    Ok(json!({
        "flavor": flavor, "flavors": choices(flavors.iter().map(SmolStr::as_str), flavor),
        "resource": resource, "resources": resources,
        "workload": chosen.as_ref().map(Key::text), "workloads": placed.collect::<Vec<_>>(),
        "levels": levels, "within": within, "depth": depth,
        "ended": mirror.ended_pods(flavor, &resource, chosen.as_ref()),
        "moves": mirror.movers(flavor, namespace, if sees(namespace) { MAX_MOVES } else { 0 }),
        "sum": domain(&leaf_domains, top, 0),
        "domains": {"total": all.len(), "rows": shown.collect::<Vec<_>>(), "limit": MAX_CELLS},
    }))
}

/// Returns the resources that have quota in the flavor, the scarce ones first, and those that every node has.
fn resources(mirror: &Mirror, flavor: &str, rights: &Rights) -> Vec<SmolStr> {
    let queues = mirror.cluster_queues().filter(|_| rights.contains(&Right::ClusterQueues));
    let offered = queues.flat_map(|it| &it.spec.resource_groups).flat_map(|group| &group.flavors);
    let names =
        offered.filter(|it| it.name == flavor).flat_map(|it| &it.resources).map(|it| it.name.as_str());
    let sorted: BTreeSet<_> = names.chain(["cpu", "memory", "pods"]).map(|it| (is_common(it), it)).collect();
    sorted.into_iter().map(|(_, name)| name.into()).collect()
}

/// Sorts `rack-2` before `rack-10`: each number has its length put before it. The name itself breaks ties.
fn natural_key(name: &SmolStr) -> (Vec<u8>, SmolStr) {
    let mut key = Vec::new();
    for run in name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit()) {
        let zeros = run.iter().take_while(|it| **it == b'0').count();
        if run[0].is_ascii_digit() {
            key.extend([b'0', u8::try_from(run.len() - zeros).unwrap_or(u8::MAX)]);
        }
        key.extend(&run[zeros..]);
    }
    (key, name.clone())
}

/// The domains at that level.
fn split(leaf_domains: &[LeafDomain], level: usize) -> impl Iterator<Item = &[LeafDomain]> {
    leaf_domains.chunk_by(move |left, right| left.path.get(..=level) == right.path.get(..=level))
}

/// Returns how many levels are shown, from `top` down.
fn depth(leaf_domains: &[LeafDomain], top: usize, levels: usize) -> usize {
    let below = (top + 1..levels).take(MAX_LEVELS - 1);
    1 + below.take_while(|level| split(leaf_domains, *level).count() <= MAX_CELLS).count()
}

fn domain(leaf_domains: &[LeafDomain], level: usize, levels_below: usize) -> Domain {
    let children = split(leaf_domains, level + 1).take_while(|_| levels_below > 0);
    Domain {
        name: leaf_domains.first().and_then(|leaf| leaf.path.get(level)).cloned().unwrap_or_default(),
        nodes: leaf_domains.iter().map(|it| it.nodes).sum(),
        unusable: leaf_domains.iter().map(|it| it.unusable).sum(),
        capacity: leaf_domains.iter().map(|it| it.capacity).sum(),
        used: leaf_domains.iter().map(|it| it.used).sum(),
        free: leaf_domains.iter().map(|it| it.free).sum(),
        pods: leaf_domains.iter().map(|it| it.pods).sum(),
        children: children.map(|leaf_domains| domain(leaf_domains, level + 1, levels_below - 1)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each block has ten racks, of the same names, with twenty nodes in each.
    fn leaf_domains(nodes: usize) -> Vec<LeafDomain> {
        let path = |node: usize| [node / 200, node / 20 % 10, node].map(|it| it.to_string().into()).to_vec();
        (0..nodes)
            .map(|node| LeafDomain { path: path(node), nodes: 1, used: 1.0, ..LeafDomain::default() })
            .collect()
    }

    #[test]
    fn numbers_in_names_sort_by_value() {
        let names = ["a", "rack-02", "rack-2", "rack-2b", "rack-10", "rack-b"].map(SmolStr::new);
        assert!(names.iter().map(natural_key).is_sorted());
    }

    #[test]
    fn a_large_cluster_is_summed_by_rack_until_a_block_is_opened() {
        let all = leaf_domains(10_000);
        assert_eq!(
            (depth(&all, 0, 3), depth(&all[..200], 1, 3), depth(&leaf_domains(1000), 0, 3)),
            (2, 2, 3)
        );
        let block = domain(split(&all, 0).nth(1).unwrap(), 0, 1);
        assert_eq!((block.name.as_str(), block.nodes, block.children.len()), ("1", 200, 10));
        assert!(block.children.iter().all(|rack| rack.used == 20.0 && rack.children.is_empty()));
    }
}
