//! Finds new hosts for the pods of a failed host, without moving the other pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::capacity::Layer;
use super::gang::DomainScope;
use super::tree::Tree;
use super::{Gang, Nodes, PlacementFailure, TopologyAssignment};
use crate::names::Names;

const DOMAIN_UNKNOWN: PlacementFailure =
    PlacementFailure::Invalid("the domain of its other pods is no longer known");

impl Nodes {
    /// Narrows the gang to the pods of `host`, and to the domains where they may go. `mate` is the assignment of the
    /// other pod set of its group.
    pub(crate) fn displaced(
        &mut self,
        mut gang: Gang,
        assignment: &TopologyAssignment,
        mate: Option<&TopologyAssignment>,
        host: &str,
        names: &Names,
    ) -> Result<Gang, PlacementFailure> {
        let lost = assignment.hosts().zip(&assignment.domains).find(|(own, _)| *own == host);
        gang.pods = lost.map_or(0, |(_, (_, count))| count.max(&0).unsigned_abs());
        let tree = self.tree(gang.flavor, names).ok_or(PlacementFailure::NoTopology)?;
        let layers = &mut Arc::make_mut(&mut gang.shape).layers;
        // A last slice may be short, and is not broken if all of it was on that host.
        let stay = assignment.pods().unsigned_abs().saturating_sub(gang.pods);
        let is_broken = |layer: &Layer| {
            let is_short = |pods: &u64| !pods.is_multiple_of(layer.size.into());
            let leaves_a_part = pods_by_domain(tree, assignment, layer.level, host).values().any(is_short);
            is_short(&gang.pods.into()) && (is_short(&stay.into()) || leaves_a_part)
        };
        if let Some(broken) = layers.iter().rposition(is_broken) {
            let layer = layers[broken];
            layers.drain(..=broken);
            if layers.is_empty() {
                layers.push(Layer { level: tree.lowest(), size: 1 });
            }
            let (size, mut homes) =
                (u64::from(layer.size), pods_by_domain(tree, assignment, layer.level, host));
            homes.retain(|_, pods| *pods % size != 0);
            let completed = homes.iter().find(|(_, pods)| (*pods + u64::from(gang.pods)) % size == 0);
            let (home, _) = completed.or(homes.first_key_value()).ok_or(DOMAIN_UNKNOWN)?;
            (gang.level, gang.scope) = (layer.level, DomainScope::Given(*home));
        } else if let DomainScope::One = gang.scope {
            let others = || [assignment].into_iter().chain(mate);
            if others().flat_map(TopologyAssignment::hosts).any(|other| other != host) {
                let home =
                    others().find_map(|it| pods_by_domain(tree, it, gang.level, host).into_keys().next());
                gang.scope = DomainScope::Given(home.ok_or(DOMAIN_UNKNOWN)?);
            }
        }
        Ok(gang)
    }

    /// Returns `assignment`, which must already be charged, with new hosts for `host`. With slices they take its
    /// position, since a pod's rank decides its slice. Otherwise the hosts are in the topology's order.
    pub(crate) fn replace_host(
        &mut self,
        displaced: &Gang,
        assignment: &TopologyAssignment,
        (host, has_slices): (&str, bool),
        names: &Names,
    ) -> Result<TopologyAssignment, PlacementFailure> {
        let mut rest = assignment.clone();
        let Some(position) = assignment.hosts().position(|own| own == host) else { return Ok(rest) };
        rest.domains.remove(position);
        let found = self
            .uncounted(std::slice::from_ref(assignment), |nodes| nodes.place_one(displaced, false, names))?;
        found.into_iter().for_each(|found| rest.absorb(found, position));
        if !has_slices && let Some(tree) = self.tree(displaced.flavor, names) {
            let mut domains = std::mem::take(&mut rest.domains);
            domains.sort_by_cached_key(|(values, _)| tree.leaf_of(&rest, values));
            rest.domains = domains;
        }
        Ok(rest)
    }
}

fn pods_by_domain(
    tree: &Tree,
    assignment: &TopologyAssignment,
    level: usize,
    except: &str,
) -> BTreeMap<usize, u64> {
    let mut pods = BTreeMap::new();
    for (values, count) in
        assignment.domains.iter().filter(|(values, _)| values.last().is_some_and(|it| it != except))
    {
        if let Some(leaf) = tree.leaf_of(assignment, values) {
            *pods.entry(tree.ancestor(leaf, level)).or_default() += u64::from(count.unsigned_abs());
        }
    }
    pods
}
