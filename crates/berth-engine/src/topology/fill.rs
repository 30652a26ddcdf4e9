//! Chooses a gang's domains: first the level at which it fits, then ever smaller domains within.

use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

use super::Shortfall;
use super::capacity::{Capacity, CapacityCache, Count, LeafKey};
use super::gang::{DomainScope, Gang};
use super::spreading::Rank;
use super::tree::Tree;

/// The pods that one domain is given.
#[derive(Clone, Copy)]
pub(super) struct Allocation {
    pub domain: usize,
    pub pods: u32,
    pub has_leader: bool,
}

pub(super) struct DomainSearch<'a> {
    pub tree: &'a Tree,
    pub room: &'a CapacityCache,
    pub gang: &'a Gang,
    /// For a gang that is spread, this has the rank of each domain of its level.
    pub ranks: Option<Vec<Option<Rank>>>,
}

impl DomainSearch<'_> {
    pub(super) fn fits(&self) -> bool {
        self.fits_in_full_slices() || self.with_short_slice().is_some()
    }

    /// Returns the allocations of the leaves, in the order of the pods' ranks.
    pub(super) fn allocations(&self) -> Option<Vec<Allocation>> {
        self.in_full_slices().or_else(|| self.with_short_slice())
    }

    fn fits_in_full_slices(&self) -> bool {
        let (gang, slices) = (self.gang, self.gang.pods.div_ceil(self.gang.shape.layers[0].size));
        match gang.scope {
            _ if self.room.slices < slices.into() => false,
            _ if gang.shape.leader.is_some() || slices == 0 => self.in_full_slices().is_some(),
            DomainScope::One | DomainScope::Given(_) => self.smallest_fit(gang.level, slices).is_some(),
            DomainScope::Nearest | DomainScope::Any => true,
        }
    }

    /// A last slice that is not full is placed as if it were.
    fn in_full_slices(&self) -> Option<Vec<Allocation>> {
        let (gang, widest) = (self.gang, self.gang.shape.layers[0]);
        let pods = gang.pods.div_ceil(widest.size) * widest.size;
        let has_leader = gang.shape.leader.is_some();
        let balances = gang.balances && matches!(gang.scope, DomainScope::Nearest);
        let shares = balances.then(|| self.balance(pods, has_leader)).flatten();
        let keeps_shares = shares.is_some();
        let (top, mut allocations) = shares.or_else(|| self.choose(pods, has_leader))?;
        for level in top + 1..self.tree.levels.len() {
            let children =
                |allocation: &Allocation| self.tree.levels[level - 1][allocation.domain].children.clone();
            allocations = if level <= widest.level && !keeps_shares {
                self.domain_set(level, &allocations.iter().map(children).collect::<Vec<_>>())
                    .fill(pods, has_leader, false)?
            } else {
                let split = |allocation| {
                    self.domain_set(level, &[children(allocation)]).fill(
                        allocation.pods,
                        allocation.has_leader,
                        false,
                    )
                };
                allocations.iter().map(split).collect::<Option<Vec<_>>>()?.concat()
            };
        }
        allocations.sort_unstable_by_key(|allocation| allocation.domain);
        let mut excess = pods - gang.pods;
        for allocation in allocations.iter_mut().rev() {
            let cut = excess.min(allocation.pods);
            (allocation.pods, excess) = (allocation.pods - cut, excess - cut);
        }
        Some(allocations)
    }

    /// Where the last slice does not fit as a full one, every place for a slice is needed, and it takes what is left
    /// over in one domain. That domain comes last, so that ranks fall into whole slices.
    fn with_short_slice(&self) -> Option<Vec<Allocation>> {
        let (gang, tree) = (self.gang, self.tree);
        let ([layer], None) = (&gang.shape.layers[..], &gang.shape.leader) else { return None };
        let (whole, rest) = (gang.pods / layer.size, gang.pods % layer.size);
        let capacities = &self.room.levels[layer.level];
        let scopes: Vec<_> = match gang.scope {
            _ if rest == 0 => return None,
            DomainScope::One | DomainScope::Given(_) => {
                let below = |domains: Range<usize>, level: usize| {
                    let (first, last) =
                        (&tree.levels[level][domains.start], &tree.levels[level][domains.end - 1]);
                    first.children.start..last.children.end
                };
                let mut open: Vec<_> =
                    self.candidates(gang.level).filter_map(|it| Some((self.rank(it)?, it))).collect();
                open.sort_unstable();
                open.into_iter().map(|(_, it)| (gang.level..layer.level).fold(it..it + 1, below)).collect()
            }
            DomainScope::Nearest | DomainScope::Any => std::iter::once(0..capacities.len()).collect(),
        };
        let left_over = |domain: &usize| capacities[*domain].alone.pods % layer.size;
        let (scope, last) = scopes.into_iter().find_map(|scope| {
            let slices: u64 = capacities[scope.clone()].iter().map(|it| u64::from(it.alone.slices)).sum();
            let last = scope.clone().filter(|it| left_over(it) >= rest).min_by_key(left_over)?;
            (slices == u64::from(whole)).then_some((scope, last))
        })?;
        let share = |domain: usize| Allocation {
            domain,
            pods: capacities[domain].alone.slices * layer.size + if domain == last { rest } else { 0 },
            has_leader: false,
        };
        let mut allocations: Vec<_> =
            scope.filter(|it| *it != last).chain([last]).map(share).filter(|it| it.pods > 0).collect();
        for level in layer.level + 1..tree.levels.len() {
            let split = |it: &Allocation| {
                let children = [tree.levels[level - 1][it.domain].children.clone()];
                self.domain_set(level, &children).fill(it.pods, false, false)
            };
            allocations = allocations.iter().map(split).collect::<Option<Vec<_>>>()?.concat();
        }
        Some(allocations)
    }

    fn choose(&self, pods: u32, has_leader: bool) -> Option<(usize, Vec<Allocation>)> {
        let slices = pods / self.gang.shape.layers[0].size;
        let in_one = |level: usize| {
            let (domain, capacities) = (self.smallest_fit(level, slices)?, &self.room.levels[level]);
            // Pods that may spread do so rather than leave the nodes that they prefer.
            let settles = matches!(self.gang.scope, DomainScope::One | DomainScope::Given(_))
                || self.gang.smallest_first
                || self.gang.shape.preferences.is_empty();
            if !settles
                && capacities.iter().any(|it| it.with_leader.is_some() && it.score > capacities[domain].score)
            {
                return None;
            }
            Some((level, vec![Allocation { domain, pods, has_leader }]))
        };
        let in_several = |level| {
            let domains = match self.ranking(level).filter(|_| self.gang.smallest_first) {
                Some(ranking) => {
                    ranking.iter().take(slices as usize).map(|&(.., leaf)| leaf..leaf + 1).collect()
                }
                None => vec![self.candidates(level)],
            };
            Some((level, self.domain_set(level, &domains).fill(pods, has_leader, true)?))
        };
        if self.room.slices < slices.into() {
            return None;
        }
        let level = self.gang.level;
        match self.gang.scope {
            DomainScope::One | DomainScope::Given(_) => in_one(level),
            DomainScope::Nearest => (0..=level).rev().find_map(in_one).or_else(|| in_several(0)),
            DomainScope::Any => in_one(level).or_else(|| in_several(level)),
        }
    }

    fn smallest_fit(&self, level: usize, slices: u32) -> Option<usize> {
        if let Some(ranking) = self.ranking(level).filter(|_| slices > 0) {
            return ranking.range((slices, 0, 0)..).next().map(|&(.., leaf)| leaf);
        }
        let capacities = self.candidates(level).zip(&self.room.levels[level][self.candidates(level)]);
        let fitting = capacities.filter_map(|(domain, it)| {
            let with_leader = it.with_leader.filter(|with_leader| with_leader.slices >= slices)?;
            Some((!it.score, with_leader.slices, with_leader.pods, domain))
        });
        let best = match &self.ranks {
            None => fitting.min(),
            Some(ranks) => fitting.filter_map(|it| Some((ranks[it.3]?, it))).min().map(|(_, it)| it),
        };
        best.map(|(.., domain)| domain)
    }

    fn rank(&self, domain: usize) -> Option<Rank> {
        self.ranks.as_ref().map_or(Some(Rank::default()), |ranks| ranks[domain])
    }

    /// Returns the sorted leaves, if the search can use them instead of visiting every leaf.
    fn ranking(&self, level: usize) -> Option<&BTreeSet<LeafKey>> {
        let is_open = level == self.tree.lowest() && !matches!(self.gang.scope, DomainScope::Given(_));
        self.room.ranking.as_ref().filter(|_| is_open && self.ranks.is_none())
    }

    fn candidates(&self, level: usize) -> Range<usize> {
        match self.gang.scope {
            DomainScope::Given(domain) => domain..domain + 1,
            _ => 0..self.room.levels[level].len(),
        }
    }

    fn domain_set<'a>(&'a self, level: usize, ranges: &'a [Range<usize>]) -> DomainSet<'a> {
        let shape = &self.gang.shape;
        let by_slices = level <= shape.layers[0].level;
        DomainSet {
            capacities: &self.room.levels[level],
            ranges,
            step: if by_slices { shape.layers[0].size } else { shape.step_at(level) },
            by_slices,
            smallest_first: self.gang.smallest_first,
        }
    }

    pub(super) fn shortfall(&self) -> Shortfall {
        let (gang, tree, slice_size) = (self.gang, self.tree, self.gang.shape.layers[0].size);
        let (room, best) = if matches!(gang.scope, DomainScope::One | DomainScope::Given(_)) {
            let slices = |domain: usize| {
                self.room.levels[gang.level][domain].with_leader.map_or(0, |with_leader| with_leader.slices)
            };
            let open = self.candidates(gang.level).filter(|domain| self.rank(*domain).is_some());
            let best = open.rev().max_by_key(|&domain| slices(domain));
            let name = |domain| tree.values(0, gang.level, domain).join("/").into();
            (best.map_or(0, slices), best.map(|it| (tree.topology.levels[gang.level].clone(), name(it))))
        } else {
            let all = [self.candidates(0)];
            let domain_set = self.domain_set(0, &all);
            let loss = domain_set.domains().filter_map(|(_, capacity)| domain_set.loss(capacity)).min();
            (
                loss.map_or(0, |loss| {
                    u32::try_from(domain_set.total() - u64::from(loss)).unwrap_or(u32::MAX)
                }),
                None,
            )
        };
        Shortfall {
            topology: tree.topology.name.clone(),
            pods: gang.pods,
            slice_size,
            has_leader: gang.shape.leader.is_some(),
            best,
            room: room.saturating_mul(slice_size),
            excluded: self.ranks.iter().flatten().filter(|it| it.is_none()).count(),
        }
    }
}

/// The domains of one level that share some pods. Each takes a multiple of `step`.
struct DomainSet<'a> {
    capacities: &'a [Capacity],
    ranges: &'a [Range<usize>],
    step: u32,
    by_slices: bool,
    smallest_first: bool,
}

/// The lowest value goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    tier: u32,
    size: u32,
    pods: u32,
    domain: usize,
}

impl DomainSet<'_> {
    fn domains(&self) -> impl Iterator<Item = (usize, &Capacity)> {
        self.ranges.iter().flat_map(|range| range.clone().zip(&self.capacities[range.clone()]))
    }

    fn steps(&self, count: Count) -> u32 {
        if self.by_slices { count.slices } else { count.pods / self.step }
    }

    fn total(&self) -> u64 {
        self.domains().map(|(_, capacity)| u64::from(self.steps(capacity.alone))).sum()
    }

    /// Returns how many steps of workers the leader would displace in that domain.
    fn loss(&self, capacity: &Capacity) -> Option<u32> {
        Some(self.steps(capacity.alone) - self.steps(capacity.with_leader?))
    }

    fn order(&self, count: Count, domain: usize) -> Order {
        let size = if self.smallest_first { count.slices } else { !count.slices };
        Order { tier: !self.capacities[domain].score, size, pods: count.pods, domain }
    }

    /// Fills whole domains in order until the next could hold the rest. The rest goes to the smallest domain that fits.
    fn fill(&self, pods: u32, has_leader: bool, at_top: bool) -> Option<Vec<Allocation>> {
        let mut allocations = Vec::new();
        if has_leader {
            allocations.push(self.lead(pods / self.step, at_top)?);
        }
        let leaders = allocations.first().map(|allocation| allocation.domain);
        let mut left = (pods - allocations.first().map_or(0, |allocation| allocation.pods)) / self.step;
        let open = || {
            let others =
                self.domains().filter(|(domain, it)| Some(*domain) != leaders && self.steps(it.alone) > 0);
            others.map(|(domain, it)| (self.order(it.alone, domain), self.steps(it.alone)))
        };
        for (order, steps) in least(open(), left) {
            if steps >= left {
                let fitting = open()
                    .filter(|&(other, steps)| other >= order && other.tier == order.tier && steps >= left);
                let (_, Order { domain, .. }) = match self.smallest_first {
                    true => (steps, order),
                    false => fitting.map(|(order, steps)| (steps, order)).min()?,
                };
                allocations.push(Allocation { domain, pods: left * self.step, has_leader: false });
                return Some(allocations);
            }
            allocations.push(Allocation { domain: order.domain, pods: steps * self.step, has_leader: false });
            left -= steps;
        }
        (left == 0).then_some(allocations)
    }

    /// The leader takes the first domain that leaves room for all workers.
    fn lead(&self, wanted: u32, at_top: bool) -> Option<Allocation> {
        let spare = self.total().checked_sub(wanted.into())?;
        let hosts = || {
            self.domains().filter_map(|(domain, it)| {
                let with_leader =
                    it.with_leader.filter(|_| self.loss(it).is_some_and(|loss| u64::from(loss) <= spare))?;
                Some((
                    self.order(if at_top { with_leader } else { it.alone }, domain),
                    self.steps(with_leader),
                ))
            })
        };
        let (mut order, steps) = hosts().min()?;
        if steps >= wanted && !self.smallest_first {
            order = hosts()
                .filter(|it| it.1 >= wanted && it.0.tier == order.tier)
                .map(|(order, steps)| (steps, order))
                .min()?
                .1;
        }
        Some(Allocation { domain: order.domain, pods: steps.min(wanted) * self.step, has_leader: true })
    }
}

/// Returns the lowest `count` items, sorted, without sorting the others.
fn least<T: Ord>(items: impl Iterator<Item = T>, count: u32) -> Vec<T> {
    let mut kept = BinaryHeap::new();
    items.for_each(|item| {
        if kept.len() < count as usize {
            kept.push(item);
        } else if let Some(mut last) = kept.peek_mut().filter(|last| item < **last) {
            *last = item;
        }
    });
    kept.into_sorted_vec()
}
