//! Caches how many pods of one shape each domain can take. Only domains that have changed are computed again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::node_usage::{NodeUsage, amount_of, whole_pod};
use super::tree::Tree;
use super::{Node, PodRequests, Stay, area};
use crate::{Amount, Flavor, Name, Placement, Requirement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pod {
    pub requests: PodRequests,
    pub placement: Placement,
    pub needs_lasting_tolerations: bool,
    pub stay: Stay,
}

impl Pod {
    pub(super) fn may_run_on(&self, node: &Node, flavor: &Flavor) -> bool {
        self.placement.allows(node, flavor)
            && node.maintenance_during(self.stay).is_none()
            && (!self.needs_lasting_tolerations || self.placement.tolerates_for_good(&node.taints, flavor))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layer {
    pub level: usize,
    pub size: u32,
}

/// The parts of a gang that the capacity of a domain depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub worker: Pod,
    pub leader: Option<Pod>,
    pub preferences: Vec<(u32, Vec<Requirement>)>,
    /// The widest layer comes first. Without slices there is one layer, of single pods at the lowest level.
    pub layers: Vec<Layer>,
}

impl Shape {
    /// Returns the multiple in which the domains of a level below the widest slices take pods.
    pub(super) fn step_at(&self, level: usize) -> u32 {
        let layer = self.layers.iter().find(|layer| layer.level >= level);
        layer.filter(|_| level > self.layers[0].level).map_or(1, |layer| layer.size)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub pods: u32,
    /// This is 0 below the level of the widest slices.
    pub slices: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Capacity {
    pub alone: Count,
    /// The capacity with the leader where it costs least, or `None` if it does not fit. Without a leader it equals
    /// `alone`.
    pub with_leader: Option<Count>,
    /// The weights of the preferences that its hosts meet.
    pub score: u32,
}

/// A leaf's slices, its pods and its index.
pub(super) type LeafKey = (u32, u32, usize);

#[derive(Clone, Debug)]
pub(super) struct CapacityCache {
    pub shape: Arc<Shape>,
    /// The capacities are computed as if no Workload ran.
    pub ignore_holders: bool,
    pub levels: Vec<Vec<Capacity>>,
    /// The slices that fit in all domains together, without a leader.
    pub slices: u64,
    /// The leaves that have capacity, the smallest first. It is built when a search first starts among the leaves.
    pub ranking: Option<BTreeSet<LeafKey>>,
    outdated: Vec<usize>,
    /// Every domain above the leaves is outdated.
    is_rearranged: bool,
    is_outdated: Vec<bool>,
}

impl CapacityCache {
    pub(super) fn new(tree: &Tree, shape: Arc<Shape>, ignore_holders: bool) -> Self {
        let mut room = Self {
            shape,
            ignore_holders,
            levels: Vec::new(),
            slices: 0,
            ranking: None,
            outdated: Vec::new(),
            is_rearranged: true,
            is_outdated: Vec::new(),
        };
        room.rearrange(tree, &vec![None; tree.nodes.len()]);
        room
    }

    /// Follows a change in the tree's leaves. `origins` has each leaf's old index, if its capacity is still valid.
    pub(super) fn rearrange(&mut self, tree: &Tree, origins: &[Option<usize>]) {
        let before = self.levels.pop().unwrap_or_default();
        let leaves = origins.iter().map(|origin| origin.map_or_else(Capacity::default, |leaf| before[leaf]));
        let above = tree.levels[..tree.lowest()].iter().map(|it| vec![Capacity::default(); it.len()]);
        self.levels = above.chain([leaves.collect()]).collect();
        self.slices = self.levels[0].iter().map(|it| u64::from(it.alone.slices)).sum();
        self.is_outdated =
            origins.iter().map(|origin| origin.is_none_or(|leaf| self.is_outdated[leaf])).collect();
        self.outdated = (0..origins.len()).filter(|&leaf| self.is_outdated[leaf]).collect();
        (self.ranking, self.is_rearranged) = (None, true);
    }

    /// Sorts the leaves, unless a leader or a preference calls for another order.
    pub(super) fn rank_leaves(&mut self) {
        if self.ranking.is_none() && self.shape.leader.is_none() && self.shape.preferences.is_empty() {
            let leaves = self.levels.last().into_iter().flatten().enumerate();
            self.ranking = Some(leaves.filter_map(|(leaf, capacity)| rank(leaf, capacity)).collect());
        }
    }

    fn set(&mut self, level: usize, index: usize, capacity: Capacity) {
        let before = std::mem::replace(&mut self.levels[level][index], capacity);
        if level == 0 {
            self.slices = self.slices - u64::from(before.alone.slices) + u64::from(capacity.alone.slices);
        }
        if let Some(ranking) = self.ranking.as_mut().filter(|_| level + 1 == self.levels.len()) {
            rank(index, &before).map(|rank| ranking.remove(&rank));
            ranking.extend(rank(index, &capacity));
        }
    }

    pub(super) fn outdate(&mut self, leaf: usize) {
        if !std::mem::replace(&mut self.is_outdated[leaf], true) {
            self.outdated.push(leaf);
        }
    }

    pub(super) fn refresh(&mut self, tree: &Tree, node_usage: &NodeUsage) {
        let mut changed = std::mem::take(&mut self.outdated);
        changed.sort_unstable();
        let pods = [&self.shape.worker].into_iter().chain(&self.shape.leader);
        let mut free: Vec<_> =
            pods.flat_map(|pod| whole_pod(&pod.requests)).map(|(name, _)| (name.clone(), 0)).collect();
        free.sort();
        free.dedup();
        for &leaf in &changed {
            self.is_outdated[leaf] = false;
            self.set(tree.lowest(), leaf, self.of_leaf(tree, node_usage, leaf, &mut free));
        }
        for level in (0..tree.lowest()).rev() {
            changed.iter_mut().for_each(|index| *index = tree.levels[level + 1][*index].parent);
            changed.dedup();
            if self.is_rearranged {
                changed = (0..tree.levels[level].len()).collect();
            }
            for &index in &changed {
                let children = &self.levels[level + 1][tree.levels[level][index].children.clone()];
                self.set(level, index, self.sliced(level, sum(children, self.shape.step_at(level + 1))));
            }
        }
        self.is_rearranged = false;
    }

    fn of_leaf(
        &self,
        tree: &Tree,
        node_usage: &NodeUsage,
        leaf: usize,
        free: &mut [(Name, Amount)],
    ) -> Capacity {
        if !tree.has_hosts() {
            return self.sliced(
                tree.lowest(),
                area::capacity(&self.shape, tree, node_usage, leaf, self.ignore_holders),
            );
        }
        let Shape { worker, leader, preferences, .. } = &*self.shape;
        let usable = tree.nodes[leaf].first().filter(|node| node.is_usable(true));
        let Some(node) = usable else { return Capacity::default() };
        // A host that the workers cannot use may still take their leader.
        let takes_workers = worker.may_run_on(node, &tree.flavor);
        if !takes_workers && leader.is_none() {
            return Capacity::default();
        }
        let workers = |free: &[(Name, Amount)]| Count {
            pods: if takes_workers { fitting(worker, free) } else { 0 },
            slices: 0,
        };
        node_usage.read(node, &tree.name, self.ignore_holders, free);
        let alone = workers(free);
        let with_leader = match leader {
            None => Some(alone),
            Some(leader) if !leader.may_run_on(node, &tree.flavor) || fitting(leader, free) == 0 => None,
            Some(leader) => {
                take(leader, 1, free);
                Some(workers(free))
            }
        };
        let met = preferences.iter().filter(|(_, term)| takes_workers && node.meets(term));
        let score = met.fold(0, |sum, (weight, _)| weight.saturating_add(sum));
        self.sliced(tree.lowest(), Capacity { alone, with_leader, score })
    }

    fn sliced(&self, level: usize, capacity: Capacity) -> Capacity {
        let widest = self.shape.layers[0];
        if level != widest.level {
            return capacity;
        }
        let cut = |Count { pods, .. }| Count { pods, slices: pods / widest.size };
        Capacity { alone: cut(capacity.alone), with_leader: capacity.with_leader.map(cut), ..capacity }
    }
}

fn rank(leaf: usize, capacity: &Capacity) -> Option<LeafKey> {
    (capacity.alone.slices > 0).then_some((capacity.alone.slices, capacity.alone.pods, leaf))
}

pub(super) fn take(pod: &Pod, count: u32, free: &mut [(Name, Amount)]) {
    for (resource, each) in whole_pod(&pod.requests) {
        free.iter_mut()
            .filter(|(name, _)| name == resource)
            .for_each(|it| it.1 -= each * Amount::from(count));
    }
}

pub(super) fn fitting(pod: &Pod, free: &[(Name, Amount)]) -> u32 {
    let times = whole_pod(&pod.requests).map(|(resource, each)| amount_of(free, resource).max(0) / each);
    u32::try_from(times.min().unwrap_or(0)).unwrap_or(u32::MAX)
}

pub(super) fn sum(children: &[Capacity], step: u32) -> Capacity {
    let whole = |count: Count| Count { pods: count.pods / step * step, ..count };
    let (mut alone, mut least_loss) = (Count::default(), None::<Count>);
    for child in children {
        let own = whole(child.alone);
        alone.pods = alone.pods.saturating_add(own.pods);
        alone.slices = alone.slices.saturating_add(own.slices);
        if let Some(with_leader) = child.with_leader.map(whole) {
            let loss = least_loss.get_or_insert(Count { pods: u32::MAX, slices: u32::MAX });
            loss.pods = loss.pods.min(own.pods - with_leader.pods);
            loss.slices = loss.slices.min(own.slices - with_leader.slices);
        }
    }
    let less = |loss: Count| Count { pods: alone.pods - loss.pods, slices: alone.slices - loss.slices };
    let score = children.iter().fold(0, |sum, child| child.score.saturating_add(sum));
    Capacity { alone, with_leader: least_loss.map(less), score }
}
