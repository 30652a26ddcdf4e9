//! All nodes, their usage, and each flavor's view of them.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::capacity::{CapacityCache, Pod};
use super::fill::{Allocation, DomainSearch};
use super::gang::DomainScope;
use super::maintenance::Windows;
use super::node_usage::{NodeUsage, amount_of, whole_pod};
use super::spreading::{Peers, Rank};
use super::tree::Tree;
use super::{
    Fault, Footprint, Gang, Health, Maintenance, Node, Occupancy, PlacementFailure, PodRequests, Stay,
    TopologyAssignment, area, gangs,
};
use crate::names::{FlavorId, Names};
use crate::{Amount, Cause, Flavor, MAX_QUOTA, Name, Placement, PodSet, Seconds, Settings};

/// The limit for each flavor. A cache costs 25 bytes a domain, and a dropped one is rebuilt from every node.
const MAX_CACHES: usize = 32;

#[derive(Clone, Debug)]
struct FlavorView {
    tree: Tree,
    /// The most recently used cache is last.
    rooms: Vec<CapacityCache>,
}

impl FlavorView {
    fn outdate(&mut self, leaf: Option<usize>) {
        if let Some(leaf) = leaf {
            self.rooms.iter_mut().for_each(|room| room.outdate(leaf));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Nodes {
    nodes: HashMap<Name, Arc<Node>>,
    by_host: HashMap<Name, Vec<Arc<Node>>>,
    /// Each pod has the name of its node.
    foreign_pods: HashMap<Name, (Name, PodRequests)>,
    node_usage: NodeUsage,
    windows: Windows,
    peers: Peers,
    /// A view is built when it is first needed.
    views: FxHashMap<FlavorId, FlavorView>,
}

impl Nodes {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { node_usage: NodeUsage::new(!settings.flavors_share_nodes), ..Self::default() }
    }

    /// Returns true if the node changed.
    pub(crate) fn set_node(&mut self, name: &str, mut node: Option<Node>) -> bool {
        let amounts = node.iter_mut().flat_map(|node| &mut node.allocatable);
        amounts.for_each(|(_, amount)| *amount = (*amount).clamp(0, MAX_QUOTA));
        if self.nodes.get(name).map(|known| &**known) == node.as_ref() {
            return false;
        }
        let (before, after) = (self.nodes.remove(name), node.map(Arc::new));
        let [old_window, new_window] = [&before, &after].map(|node| node.as_ref()?.maintenance);
        self.windows.replace(name, old_window, new_window);
        let is_duplicate = |node: &Arc<Node>| {
            let hosted = node.hostname().and_then(|host| self.by_host.get(host));
            hosted.into_iter().flatten().any(|other| other.name != name)
        };
        // If several nodes share a hostname, a change to one may change which of them counts.
        if before.iter().chain(&after).any(is_duplicate) {
            self.views.retain(|_, view| !before.iter().chain(&after).any(|node| view.tree.includes(node)));
        }
        for view in self.views.values_mut() {
            let leaf = view.tree.replace(before.as_deref(), after.as_ref());
            view.outdate(leaf);
        }
        if let Some(host) = before.as_ref().and_then(|node| node.hostname())
            && let Some(same_host) = self.by_host.get_mut(host)
        {
            same_host.retain(|node| node.name != name);
            if same_host.is_empty() {
                self.by_host.remove(host);
            }
        }
        if let Some(node) = after {
            if let Some(host) = node.hostname() {
                self.by_host.entry(host.clone()).or_insert_with(|| Vec::with_capacity(1)).push(node.clone());
            }
            self.nodes.insert(Name::new(name), node);
        }
        true
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    pub(crate) fn windows(&self) -> &Windows {
        &self.windows
    }

    /// Returns the first window that those pods would meet on their hosts, with its node.
    pub(crate) fn first_maintenance(
        &self,
        footprint: &Footprint,
        stay: Stay,
    ) -> Option<(Maintenance, &Name)> {
        let assignments = footprint.as_deref().filter(|_| !self.windows.is_empty())?;
        let hosts = assignments.iter().flat_map(TopologyAssignment::hosts);
        let nodes = hosts.filter_map(|host| self.by_host.get(host)).flatten();
        nodes.filter_map(|node| Some((node.maintenance_during(stay)?, &node.name))).min()
    }

    /// Returns a host of the assignment that would not be given such pods any more, whatever room it has.
    pub(crate) fn unsuited_host<'a>(
        &self,
        pod_set: &PodSet,
        assignment: &'a TopologyAssignment,
        stay: Stay,
        names: &Names,
    ) -> Option<&'a Name> {
        let flavor = names.flavor(names.find_flavor(&assignment.flavor)?)?;
        let suits = |node: &Arc<Node>| {
            node.is_usable(true)
                && node.has_labels_of(flavor)
                && pod_set.placement.allows(node, flavor)
                && node.maintenance_during(stay).is_none()
        };
        assignment.hosts().find(|host| !self.by_host.get(*host).into_iter().flatten().any(suits))
    }

    /// Sets each amount of `free` to what is left on the node.
    pub(super) fn read_free(&self, node: &Node, flavor: &Name, free: &mut [(Name, Amount)]) {
        self.node_usage.read(node, flavor, false, free);
    }

    pub(crate) fn hostname(&self, node: &str) -> Option<&Name> {
        self.nodes.get(node)?.hostname()
    }

    pub(crate) fn is_oversold(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| self.node_usage.is_oversold(node))
    }

    /// Returns true if capacity may have been freed.
    pub(crate) fn set_foreign_pod(&mut self, name: &str, pod: Option<(Name, PodRequests)>) -> bool {
        if self.foreign_pods.get(name) == pod.as_ref() {
            return false;
        }
        let before = self.foreign_pods.remove(name);
        for ((node, requests), sign) in before.iter().zip([-1]).chain(pod.iter().zip([1])) {
            self.node_usage.foreign.add(node, requests, sign);
            self.views.values_mut().for_each(|view| view.outdate(view.tree.leaf_of_node(node)));
        }
        self.foreign_pods.extend(pod.map(|pod| (Name::new(name), pod)));
        before.is_some()
    }

    pub(crate) fn forget_flavor(&mut self, flavor: FlavorId) {
        self.views.remove(&flavor);
    }

    pub(crate) fn health(&self, host: &str, placement: &Placement, flavor: &Flavor) -> Health {
        let health = |node: &Arc<Node>| match node.ready {
            None => Health::Gone,
            Some(false) => Health::NotReady(node.unready_since),
            Some(true) if placement.untolerated(&node.taints, flavor).is_some() => Health::Tainted,
            Some(true) if !placement.tolerates_for_good(&node.taints, flavor) => Health::Expiring,
            Some(true) => Health::Healthy,
        };
        self.by_host.get(host).into_iter().flatten().map(health).min().unwrap_or(Health::Gone)
    }

    /// Charges a holder's pods, or with a negative sign releases them.
    pub(crate) fn charge(&mut self, footprint: &Footprint, sign: i32) {
        for assignment in footprint.iter().flat_map(|assignments| assignments.iter()) {
            self.node_usage.held.add(assignment, sign);
            self.peers.add(assignment, sign);
            self.outdate(assignment);
        }
    }

    /// Returns true if those pods, once charged, may open a domain that spreading has kept another Workload from.
    pub(crate) fn may_open_domain(&mut self, footprint: &Footprint) -> bool {
        footprint.iter().flat_map(|it| it.iter()).any(|it| it.peer.is_some())
            && self.peers.take_has_excluded()
    }

    /// Runs `query` with those placements not counted for spreading. Their pods stay charged.
    pub(super) fn uncounted<T>(
        &mut self,
        own: &[TopologyAssignment],
        query: impl FnOnce(&mut Self) -> T,
    ) -> T {
        own.iter().for_each(|it| self.peers.add(it, -1));
        let answer = query(self);
        own.iter().for_each(|it| self.peers.add(it, 1));
        answer
    }

    /// The tree of the gang's flavor must be up to date.
    fn ranks(&mut self, gang: &Gang) -> Option<Vec<Option<Rank>>> {
        let (spreading, peer) = (gang.spreading.as_ref()?, gang.peer.as_ref()?);
        let view = self.views.get(&gang.flavor).filter(|_| matches!(gang.scope, DomainScope::One))?;
        Some(self.peers.ranks(&view.tree, gang.level, peer, spreading))
    }

    fn keeps_spreading(&mut self, gang: &Gang, assignment: &TopologyAssignment) -> bool {
        let Some((ranks, tree)) = self.ranks(gang).zip(self.known_tree(gang.flavor)) else { return true };
        let mut leaves = assignment.domains.iter().filter_map(|(values, _)| tree.leaf_of(assignment, values));
        leaves.all(|leaf| ranks[tree.ancestor(leaf, gang.level)].is_some())
    }

    /// Adds pods of the Workload that is being placed, or with a negative sign removes them.
    pub(super) fn assume(&mut self, assignment: &TopologyAssignment, sign: i32) {
        self.node_usage.earlier.add(assignment, sign);
        self.outdate(assignment);
    }

    fn outdate(&mut self, assignment: &TopologyAssignment) {
        for view in self.views.values_mut() {
            assignment
                .domains
                .iter()
                .for_each(|(values, _)| view.outdate(view.tree.leaf_of(assignment, values)));
        }
    }

    /// Runs `query` with the removal of those pods simulated.
    pub(crate) fn without<'a, T>(
        &mut self,
        gone: impl Iterator<Item = &'a Footprint> + Clone,
        query: impl FnOnce(&mut Self) -> T,
    ) -> T {
        gone.clone().for_each(|footprint| self.charge(footprint, -1));
        let answer = query(self);
        gone.for_each(|footprint| self.charge(footprint, 1));
        answer
    }

    pub(super) fn tree(&mut self, flavor: FlavorId, names: &Names) -> Option<&Tree> {
        let (spec, topology) = (names.flavor(flavor)?, names.topology(flavor)?);
        let make = || Tree::new(names.flavor_name(flavor), spec, topology, self.nodes.values());
        let FlavorView { tree, rooms } =
            self.views.entry(flavor).or_insert_with(|| FlavorView { tree: make(), rooms: Vec::new() });
        if let Some(origins) = tree.take_in_arrivals() {
            rooms.iter_mut().for_each(|room| room.rearrange(tree, &origins));
        }
        Some(tree)
    }

    pub(crate) fn occupancy(
        &mut self,
        flavor: FlavorId,
        resource: &Name,
        now: Seconds,
        names: &Names,
    ) -> Vec<Occupancy> {
        self.tree(flavor, names);
        let Some(FlavorView { tree, .. }) = self.views.get(&flavor) else { return Vec::new() };
        let Some(spec) = names.flavor(flavor) else { return Vec::new() };
        let leaves = tree.nodes.iter().enumerate().filter(|(_, nodes)| !nodes.is_empty());
        let leaves = leaves.map(|(leaf, nodes)| {
            let (path, mut left) = (tree.values(0, tree.lowest(), leaf), [(resource.clone(), 0)]);
            let (mut capacity, mut used, mut free, mut unusable) = (0, 0, 0, 0);
            for node in nodes {
                self.node_usage.read(node, &tree.name, false, &mut left);
                let allocatable = amount_of(&node.allocatable, resource);
                capacity += allocatable;
                used += allocatable - left[0].1;
                match node.serves(spec, now) {
                    true => free += left[0].1.max(0),
                    false => unusable += 1,
                }
            }
            for (pod, count) in self.node_usage.in_area(&tree.name, path.clone(), false) {
                let each =
                    whole_pod(&pod.requests).filter(|(name, _)| *name == resource).map(|(_, each)| each);
                let unbound = each.sum::<Amount>() * Amount::from(count);
                used += unbound;
                free -= unbound;
            }
            Occupancy { path, nodes: nodes.len(), unusable, capacity, used, free: free.max(0) }
        });
        leaves.collect()
    }

    /// Returns true if each domain can hold the pods that it is given.
    pub(crate) fn holds(
        &mut self,
        gangs: &[Gang],
        assignments: &[TopologyAssignment],
        names: &Names,
    ) -> bool {
        let (mut assumed, mut holds) = (0, true);
        for gang in gangs {
            let Some(own) = assignments.get(assumed..assumed + gang.pod_sets().count()) else { break };
            self.tree(gang.flavor, names);
            holds = holds && self.areas_hold(gang, own) && self.keeps_spreading(gang, &own[0]);
            own.iter().for_each(|assignment| self.node_usage.earlier.add(assignment, 1));
            assumed += own.len();
        }
        let flavors = gangs.iter().flat_map(|gang| gang.pod_sets().map(|_| gang.flavor));
        holds =
            holds && flavors.zip(assignments).all(|(flavor, assignment)| self.hosts_hold(flavor, assignment));
        assignments[..assumed].iter().for_each(|assignment| self.node_usage.earlier.add(assignment, -1));
        holds
    }

    /// Checks domains that are not hosts, by the count that placed the pods. Call it before they are assumed.
    fn areas_hold(&self, gang: &Gang, assignments: &[TopologyAssignment]) -> bool {
        let Some(FlavorView { tree, .. }) = self.views.get(&gang.flavor) else { return false };
        let pods_in = |assignment: &TopologyAssignment, values: &[Name]| {
            assignment
                .domains
                .iter()
                .find(|(own, _)| own == values)
                .map_or(0, |(_, count)| count.unsigned_abs())
        };
        let mut domains = assignments
            .iter()
            .flat_map(|assignment| assignment.domains.iter().map(move |(it, _)| (assignment, it)));
        tree.has_hosts()
            || domains.all(|(assignment, values)| {
                let Some(leaf) = tree.leaf_of(assignment, values) else { return false };
                let capacity = area::capacity(&gang.shape, tree, &self.node_usage, leaf, false);
                let has_leader = assignments.get(1).is_some_and(|leader| pods_in(leader, values) > 0);
                let room = if has_leader { capacity.with_leader } else { Some(capacity.alone) };
                room.is_some_and(|room| room.pods >= pods_in(&assignments[0], values))
            })
    }

    /// Checks domains that are hosts. The assignment must already be assumed.
    fn hosts_hold(&self, flavor: FlavorId, assignment: &TopologyAssignment) -> bool {
        let Some(FlavorView { tree, .. }) = self.views.get(&flavor) else { return false };
        let mut free: Vec<_> = whole_pod(&assignment.per_pod).map(|(name, _)| (name.clone(), 0)).collect();
        !tree.has_hosts()
            || assignment.domains.iter().all(|(values, _)| {
                let node = tree.leaf_of(assignment, values).and_then(|leaf| tree.nodes[leaf].first());
                node.filter(|node| node.is_usable(true)).is_some_and(|node| {
                    self.node_usage.read(node, &assignment.flavor, false, &mut free);
                    free.iter().all(|(_, left)| *left >= 0)
                })
            })
    }

    /// Returns an assignment for each of the gangs' pod sets in turn, or the pod set that does not fit. It charges
    /// nothing. With `ignore_holders`, it places as if no Workload ran.
    pub(crate) fn place(
        &mut self,
        gangs: &[Gang],
        ignore_holders: bool,
        names: &Names,
    ) -> Result<Vec<TopologyAssignment>, Fault> {
        let (mut assignments, mut assumed) = (Vec::new(), 0);
        let outcome = gangs.iter().try_for_each(|gang| {
            assignments[assumed..].iter().for_each(|assignment| self.assume(assignment, 1));
            assumed = assignments.len();
            let refuse = |failure| Cause::Topology { flavor: names.flavor_name(gang.flavor), failure };
            assignments.extend(
                self.place_one(gang, ignore_holders, names)
                    .map_err(|it| (gang.workers, Box::new(refuse(it))))?,
            );
            Ok(())
        });
        assignments[..assumed].iter().for_each(|assignment| self.assume(assignment, -1));
        outcome.map(|()| assignments)
    }

    /// Finds free room for as many pods as `present` has, on the same flavors. Both have one entry for each pod set.
    pub(crate) fn place_elsewhere(
        &mut self,
        pod_sets: &[PodSet],
        present: &[TopologyAssignment],
        stay: Stay,
        names: &Names,
        settings: &Settings,
    ) -> Option<Vec<TopologyAssignment>> {
        let member = |(index, it): (usize, &TopologyAssignment)| {
            Some((index, names.find_flavor(&it.flavor)?, it.pods()))
        };
        let members: Vec<_> = present.iter().enumerate().map(member).collect::<Option<_>>()?;
        let own = gangs(pod_sets, &members, self.windows.round(stay), names, settings).ok()?;
        let found = self.uncounted(present, |nodes| nodes.place(&own, false, names)).ok()?;
        let mut by_pod_set: Vec<_> = own.iter().flat_map(Gang::pod_sets).zip(found).collect();
        by_pod_set.sort_by_key(|(index, _)| *index);
        Some(by_pod_set.into_iter().map(|(_, assignment)| assignment).collect())
    }

    /// Returns true if [`Self::place`] would succeed. A search for victims calls it after each victim.
    pub(crate) fn fits(&mut self, gangs: &[Gang], names: &Names) -> bool {
        match gangs {
            [gang] => self.search(gang, false, names).is_some_and(|search| search.fits()),
            _ => self.place(gangs, false, names).is_ok(),
        }
    }

    /// Returns how many of the gang's pods fit in each domain of that level.
    pub(super) fn room_by_domain(&mut self, gang: &Gang, level: usize, names: &Names) -> Vec<u32> {
        let search = self.search(gang, false, names);
        search.iter().flat_map(|it| &it.room.levels[level]).map(|it| it.alone.pods).collect()
    }

    /// Returns the tree as the last search has left it.
    pub(super) fn known_tree(&self, flavor: FlavorId) -> Option<&Tree> {
        Some(&self.views.get(&flavor)?.tree)
    }

    fn search<'a>(
        &'a mut self,
        gang: &'a Gang,
        ignore_holders: bool,
        names: &Names,
    ) -> Option<DomainSearch<'a>> {
        self.tree(gang.flavor, names);
        let ranks = if ignore_holders { None } else { self.ranks(gang) };
        let FlavorView { tree, rooms } = self.views.get_mut(&gang.flavor)?;
        let mut room = match rooms
            .iter()
            .rposition(|room| room.ignore_holders == ignore_holders && room.shape == gang.shape)
        {
            Some(index) => rooms.remove(index),
            None => CapacityCache::new(tree, gang.shape.clone(), ignore_holders),
        };
        room.refresh(tree, &self.node_usage);
        if gang.level == tree.lowest() {
            room.rank_leaves();
        }
        if rooms.len() == MAX_CACHES {
            rooms.remove(0);
        }
        rooms.push(room);
        Some(DomainSearch { tree, room: rooms.last()?, gang, ranks })
    }

    pub(super) fn place_one(
        &mut self,
        gang: &Gang,
        ignore_holders: bool,
        names: &Names,
    ) -> Result<Vec<TopologyAssignment>, PlacementFailure> {
        let search = self.search(gang, ignore_holders, names).ok_or(PlacementFailure::NoTopology)?;
        let allocations =
            search.allocations().ok_or_else(|| PlacementFailure::NoRoom(Box::new(search.shortfall())))?;
        let mut workers =
            assignment(search.tree, &gang.shape.worker, &allocations, |allocation| allocation.pods);
        // A place on nodes that are only taken to be empty must not make another domain look less crowded.
        workers.peer = gang.peer.clone().filter(|_| !ignore_holders);
        let leader =
            gang.shape.leader.iter().map(|pod| {
                assignment(search.tree, pod, &allocations, |allocation| allocation.has_leader.into())
            });
        Ok([workers].into_iter().chain(leader).collect())
    }
}

fn assignment(
    tree: &Tree,
    pod: &Pod,
    allocations: &[Allocation],
    pods: impl Fn(&Allocation) -> u32,
) -> TopologyAssignment {
    let top = if tree.has_hosts() { tree.lowest() } else { 0 };
    let domain = |allocation: &Allocation| {
        (
            tree.values(top, tree.lowest(), allocation.domain),
            i32::try_from(pods(allocation)).unwrap_or(i32::MAX),
        )
    };
    TopologyAssignment {
        flavor: tree.name.clone(),
        per_pod: pod.requests.clone(),
        levels: tree.topology.levels[top..].to_vec(),
        domains: allocations.iter().filter(|allocation| pods(allocation) > 0).map(domain).collect(),
        placement: (!tree.has_hosts()).then(|| Arc::new(pod.placement.clone())),
        peer: None,
    }
}
