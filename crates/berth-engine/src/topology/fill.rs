//! Choosing a gang's domains: the level at which it fits, then ever smaller domains within.

use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

use super::Shortfall;
use super::gang::{Gang, Scope};
use super::room::{Capacity, Count, Rank, Room};
use super::tree::Tree;

/// What one domain is given.
#[derive(Clone, Copy)]
pub(super) struct Lot {
    pub domain: usize,
    pub pods: u32,
    pub has_leader: bool,
}

pub(super) struct Search<'a> {
    pub tree: &'a Tree,
    pub room: &'a Room,
    pub gang: &'a Gang,
}

impl Search<'_> {
    pub(super) fn fits(&self) -> bool {
        let (gang, slices) = (self.gang, self.gang.pods.div_ceil(self.gang.shape.layers[0].size));
        match gang.scope {
            _ if self.room.slices < slices.into() => false,
            _ if gang.shape.leader.is_some() || slices == 0 => self.lots().is_some(),
            Scope::One | Scope::Given(_) => self.smallest_holder(gang.level, slices).is_some(),
            Scope::Nearest | Scope::Any => true,
        }
    }

    /// The leaves, in order. A last slice that is not full is placed as if it were.
    pub(super) fn lots(&self) -> Option<Vec<Lot>> {
        let (gang, widest) = (self.gang, self.gang.shape.layers[0]);
        let pods = gang.pods.div_ceil(widest.size) * widest.size;
        let has_leader = gang.shape.leader.is_some();
        let balances = gang.balances && matches!(gang.scope, Scope::Nearest);
        let shares = balances.then(|| self.balance(pods, has_leader)).flatten();
        let keeps_shares = shares.is_some();
        let (top, mut lots) = shares.or_else(|| self.choose(pods, has_leader))?;
        for level in top + 1..self.tree.levels.len() {
            let children = |lot: &Lot| self.tree.levels[level - 1][lot.domain].children.clone();
            lots = if level <= widest.level && !keeps_shares {
                self.pool(level, &lots.iter().map(children).collect::<Vec<_>>())
                    .fill(pods, has_leader, false)?
            } else {
                let split = |lot| self.pool(level, &[children(lot)]).fill(lot.pods, lot.has_leader, false);
                lots.iter().map(split).collect::<Option<Vec<_>>>()?.concat()
            };
        }
        lots.sort_unstable_by_key(|lot| lot.domain);
        let mut excess = pods - gang.pods;
        for lot in lots.iter_mut().rev() {
            let cut = excess.min(lot.pods);
            (lot.pods, excess) = (lot.pods - cut, excess - cut);
        }
        Some(lots)
    }

    fn choose(&self, pods: u32, has_leader: bool) -> Option<(usize, Vec<Lot>)> {
        let slices = pods / self.gang.shape.layers[0].size;
        let in_one = |level: usize| {
            let (domain, capacities) = (self.smallest_holder(level, slices)?, &self.room.levels[level]);
            // Pods that may spread would rather do so than leave the nodes that they prefer.
            let settles = matches!(self.gang.scope, Scope::One | Scope::Given(_))
                || self.gang.smallest_first
                || self.gang.shape.preferences.is_empty();
            if !settles && capacities.iter().any(|it| it.led.is_some() && it.score > capacities[domain].score)
            {
                return None;
            }
            Some((level, vec![Lot { domain, pods, has_leader }]))
        };
        let in_several = |level| {
            let domains = match self.ranking(level).filter(|_| self.gang.smallest_first) {
                Some(ranking) => {
                    ranking.iter().take(slices as usize).map(|&(.., leaf)| leaf..leaf + 1).collect()
                }
                None => vec![self.candidates(level)],
            };
            Some((level, self.pool(level, &domains).fill(pods, has_leader, true)?))
        };
        if self.room.slices < slices.into() {
            return None;
        }
        let level = self.gang.level;
        match self.gang.scope {
            Scope::One | Scope::Given(_) => in_one(level),
            Scope::Nearest => (0..=level).rev().find_map(in_one).or_else(|| in_several(0)),
            Scope::Any => in_one(level).or_else(|| in_several(level)),
        }
    }

    fn smallest_holder(&self, level: usize, slices: u32) -> Option<usize> {
        if let Some(ranking) = self.ranking(level).filter(|_| slices > 0) {
            return ranking.range((slices, 0, 0)..).next().map(|&(.., leaf)| leaf);
        }
        let capacities = self.candidates(level).zip(&self.room.levels[level][self.candidates(level)]);
        let holders = capacities.filter_map(|(domain, it)| {
            it.led.filter(|led| led.slices >= slices).map(|led| (!it.score, led.slices, led.pods, domain))
        });
        holders.min().map(|(.., domain)| domain)
    }

    /// It spares a search a look at every leaf.
    fn ranking(&self, level: usize) -> Option<&BTreeSet<Rank>> {
        let is_open = level == self.tree.lowest() && !matches!(self.gang.scope, Scope::Given(_));
        self.room.ranking.as_ref().filter(|_| is_open)
    }

    fn candidates(&self, level: usize) -> Range<usize> {
        match self.gang.scope {
            Scope::Given(domain) => domain..domain + 1,
            _ => 0..self.room.levels[level].len(),
        }
    }

    fn pool<'a>(&'a self, level: usize, ranges: &'a [Range<usize>]) -> Pool<'a> {
        let shape = &self.gang.shape;
        let by_slices = level <= shape.layers[0].level;
        Pool {
            capacities: &self.room.levels[level],
            ranges,
            step: if by_slices { shape.layers[0].size } else { shape.step_at(level) },
            by_slices,
            smallest_first: self.gang.smallest_first,
        }
    }

    pub(super) fn shortfall(&self) -> Shortfall {
        let (gang, tree, slice_size) = (self.gang, self.tree, self.gang.shape.layers[0].size);
        let (room, best) = if matches!(gang.scope, Scope::One | Scope::Given(_)) {
            let slices = |domain: usize| self.room.levels[gang.level][domain].led.map_or(0, |led| led.slices);
            let best = self.candidates(gang.level).rev().max_by_key(|&domain| slices(domain));
            let name = |domain| tree.values(0, gang.level, domain).join("/").into();
            (best.map_or(0, slices), best.map(|it| (tree.topology.levels[gang.level].clone(), name(it))))
        } else {
            let all = [self.candidates(0)];
            let pool = self.pool(0, &all);
            let loss = pool.domains().filter_map(|(_, capacity)| pool.loss(capacity)).min();
            (loss.map_or(0, |loss| u32::try_from(pool.total() - u64::from(loss)).unwrap_or(u32::MAX)), None)
        };
        Shortfall {
            topology: tree.topology.name.clone(),
            pods: gang.pods,
            slice_size,
            has_leader: gang.shape.leader.is_some(),
            best,
            room: room.saturating_mul(slice_size),
        }
    }
}

/// Domains of one level that share some pods. They take them in steps of so many.
struct Pool<'a> {
    capacities: &'a [Capacity],
    ranges: &'a [Range<usize>],
    step: u32,
    by_slices: bool,
    smallest_first: bool,
}

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    tier: u32,
    size: u32,
    pods: u32,
    domain: usize,
}

impl Pool<'_> {
    fn domains(&self) -> impl Iterator<Item = (usize, &Capacity)> {
        self.ranges.iter().flat_map(|range| range.clone().zip(&self.capacities[range.clone()]))
    }

    fn steps(&self, count: Count) -> u32 {
        if self.by_slices { count.slices } else { count.pods / self.step }
    }

    fn total(&self) -> u64 {
        self.domains().map(|(_, capacity)| u64::from(self.steps(capacity.alone))).sum()
    }

    /// The steps that the leader would cost there.
    fn loss(&self, capacity: &Capacity) -> Option<u32> {
        Some(self.steps(capacity.alone) - self.steps(capacity.led?))
    }

    fn order(&self, count: Count, domain: usize) -> Order {
        let size = if self.smallest_first { count.slices } else { !count.slices };
        Order { tier: !self.capacities[domain].score, size, pods: count.pods, domain }
    }

    /// Takes domains whole and in order, until the next could hold the rest. That goes to the smallest that can.
    fn fill(&self, pods: u32, has_leader: bool, at_top: bool) -> Option<Vec<Lot>> {
        let mut lots = Vec::new();
        if has_leader {
            lots.push(self.lead(pods / self.step, at_top)?);
        }
        let leaders = lots.first().map(|lot| lot.domain);
        let mut left = (pods - lots.first().map_or(0, |lot| lot.pods)) / self.step;
        let open = || {
            let others =
                self.domains().filter(|(domain, it)| Some(*domain) != leaders && self.steps(it.alone) > 0);
            others.map(|(domain, it)| (self.order(it.alone, domain), self.steps(it.alone)))
        };
        for (order, steps) in least(open(), left) {
            if steps >= left {
                let holders = open()
                    .filter(|&(other, steps)| other >= order && other.tier == order.tier && steps >= left);
                let (_, Order { domain, .. }) = match self.smallest_first {
                    true => (steps, order),
                    false => holders.map(|(order, steps)| (steps, order)).min()?,
                };
                lots.push(Lot { domain, pods: left * self.step, has_leader: false });
                return Some(lots);
            }
            lots.push(Lot { domain: order.domain, pods: steps * self.step, has_leader: false });
            left -= steps;
        }
        (left == 0).then_some(lots)
    }

    /// The leader takes the first domain that leaves room for all workers.
    fn lead(&self, wanted: u32, at_top: bool) -> Option<Lot> {
        let spare = self.total().checked_sub(wanted.into())?;
        let hosts = || {
            self.domains().filter_map(|(domain, it)| {
                let led = it.led.filter(|_| self.loss(it).is_some_and(|loss| u64::from(loss) <= spare))?;
                Some((self.order(if at_top { led } else { it.alone }, domain), self.steps(led)))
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
        Some(Lot { domain: order.domain, pods: steps.min(wanted) * self.step, has_leader: true })
    }
}

/// The least `count` items, sorted, without sorting the others.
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
