//! Balanced placement uses as few domains as the usual search would, and makes the smallest share as large as possible.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::capacity::{Capacity, Count, sum};
use super::fill::{Allocation, DomainSearch};

/// The search for the tightest set of domains gives up after so many steps, and the pods are placed as usual.
const MAX_STEPS: usize = 1_000_000;

/// A domain and its usable capacity.
#[derive(Clone, Copy)]
struct DomainCandidate {
    domain: usize,
    room: Capacity,
}

#[derive(Clone, Copy)]
struct Need {
    slices: u32,
    slice_size: u32,
    has_leader: bool,
}

impl DomainSearch<'_> {
    /// Returns the level at which the slices are shared out, and the shares. All are in one domain of the level above
    /// the preferred one. `None` leaves the pods to the usual search.
    pub(super) fn balance(&self, pods: u32, has_leader: bool) -> Option<(usize, Vec<Allocation>)> {
        let (preferred, widest) = (self.gang.level, self.gang.shape.layers[0]);
        let need = Need { slices: pods / widest.size, slice_size: widest.size, has_leader };
        let level = if preferred < widest.level { preferred + 1 } else { preferred };
        if level == preferred && level < self.tree.lowest() {
            return None;
        }
        let sibling_sets: Vec<_> = match preferred.checked_sub(1) {
            Some(above) => self.tree.levels[above].iter().map(|it| it.children.clone()).collect(),
            None => std::iter::once(0..self.tree.levels[0].len()).collect(),
        };
        let ranked =
            sibling_sets.into_iter().filter_map(|siblings| self.evaluate_siblings(siblings, level, need));
        let (floor, _, mut offers) = ranked.min_by_key(|(floor, count, _)| (Reverse(*floor), *count))?;
        if level > preferred {
            let evenness =
                |offer: &DomainCandidate| entropy(self.offers(level, self.below(offer.domain, level), floor));
            let size = |offer: &DomainCandidate| offer.room.with_leader.map(|with_leader| with_leader.slices);
            offers.sort_by_cached_key(|offer| Reverse((size(offer), evenness(offer).to_bits())));
            let mut parents = need.tightest(&offers)?;
            parents.sort_unstable_by_key(|parent| parent.domain);
            offers = parents
                .iter()
                .flat_map(|it| self.offers(level, self.below(it.domain, level), floor))
                .collect();
        }
        Some((level, need.share(need.tightest(&offers)?, floor)?))
    }

    /// Evaluates siblings of the preferred level. Returns the fewest slices that a domain of `level` would get, how
    /// many siblings are needed, and their capacity without the smaller domains.
    fn evaluate_siblings(
        &self,
        siblings: Range<usize>,
        level: usize,
        need: Need,
    ) -> Option<(u32, usize, Vec<DomainCandidate>)> {
        let all = siblings.clone().flat_map(|sibling| self.offers(level, self.below(sibling, level), 0));
        let taken = need.largest(&all.collect::<Vec<_>>())?;
        let (first, last) = (taken.first()?, taken.last()?);
        let with_leader =
            |offer: &DomainCandidate| offer.room.with_leader.map_or(0, |with_leader| with_leader.slices);
        let mean = need.slices / u32::try_from(taken.len()).ok()?;
        let floor =
            mean.min(last.room.alone.slices).min(if need.has_leader { with_leader(first) } else { mean });
        // Leaving out the smaller domains may leave the leader no place.
        [floor, floor.min(with_leader(last))].into_iter().filter(|floor| *floor > 0).find_map(|floor| {
            let offer = |domain| {
                let parts: Vec<_> =
                    self.offers(level, self.below(domain, level), floor).map(|it| it.room).collect();
                DomainCandidate { domain, room: sum(&parts, 1) }
            };
            let offers: Vec<_> = siblings.clone().map(offer).collect();
            Some((floor, need.largest(&offers)?.len(), offers))
        })
    }

    /// Returns the domains at `level` that make up a domain of the preferred level.
    fn below(&self, domain: usize, level: usize) -> Range<usize> {
        match level == self.gang.level {
            true => domain..domain + 1,
            false => self.tree.levels[self.gang.level][domain].children.clone(),
        }
    }

    /// A capacity below `floor` slices counts as none.
    fn offers(
        &self,
        level: usize,
        domains: Range<usize>,
        floor: u32,
    ) -> impl Iterator<Item = DomainCandidate> {
        domains.map(move |domain| {
            let mut room = self.room.levels[level][domain];
            room.with_leader = room.with_leader.filter(|with_leader| with_leader.slices >= floor);
            if room.alone.slices < floor {
                room.alone = Count::default();
            }
            DomainCandidate { domain, room }
        })
    }
}

/// The entropy is highest where capacity is spread most evenly. It is never negative, so its bits sort as it does.
fn entropy(offers: impl Iterator<Item = DomainCandidate>) -> f64 {
    let mut rooms: Vec<_> = offers.map(|offer| offer.room.alone.pods).filter(|pods| *pods > 0).collect();
    rooms.sort_unstable();
    let total: f64 = rooms.iter().copied().map(f64::from).sum();
    rooms.into_iter().map(f64::from).fold(0.0, |sum, pods| sum + pods / total * (total / pods).log2())
}

/// Returns a sort key: preferred nodes first, then the most slices with the fewest pods to spare.
fn order(offer: &DomainCandidate, count: Option<Count>) -> impl Ord + use<> {
    let Count { pods, slices } = count.unwrap_or_default();
    (count.is_none(), Reverse((offer.room.score, slices)), pods, offer.domain)
}

impl Need {
    /// Returns the leader's domain, and then the largest others until all slices fit.
    fn largest(self, offers: &[DomainCandidate]) -> Option<Vec<DomainCandidate>> {
        let (mut others, mut taken, mut left) = (offers.to_vec(), Vec::new(), self.slices);
        if self.has_leader {
            let index = (0..others.len())
                .min_by_key(|&index| order(&others[index], others[index].room.with_leader))?;
            left = left.saturating_sub(others[index].room.with_leader?.slices);
            taken.push(others.swap_remove(index));
        }
        others.retain(|offer| offer.room.alone.slices > 0);
        others.sort_unstable_by_key(|offer| order(offer, Some(offer.room.alone)));
        let mut others = others.into_iter();
        while left > 0 {
            let next = others.next()?;
            left = left.saturating_sub(next.room.alone.slices);
            taken.push(next);
        }
        Some(taken)
    }

    /// Returns as many domains as [`Self::largest`] takes, with the least total capacity that is enough. Among equal
    /// sets, the one that ends earliest in `offers` wins.
    fn tightest(self, offers: &[DomainCandidate]) -> Option<Vec<DomainCandidate>> {
        let (count, wanted) = (self.largest(offers)?.len(), u64::from(self.slices * self.slice_size));
        let (offers, mut steps) = (worth_trying(offers, count), 0);
        let mut sizes: Vec<_> = offers.iter().map(|offer| u64::from(offer.room.alone.pods)).collect();
        sizes.sort_unstable_by_key(|size| Reverse(*size));
        let most_in: Vec<u64> = sizes.iter().fold(vec![0], |mut sums, size| {
            sums.push(sums[sums.len() - 1] + size);
            sums
        });
        // For each set size, this maps a capacity to the set's last offer and the capacity of the set before it.
        let mut sets = vec![BTreeMap::<SetCapacity, (usize, SetCapacity)>::new(); count + 1];
        let nothing = SetCapacity { lacks_leader: self.has_leader, pods: 0 };
        sets[0].insert(nothing, (0, nothing));
        for (index, offer) in offers.iter().enumerate() {
            for size in (1..=count.min(index + 1)).rev() {
                let (smaller, larger) = sets.split_at_mut(size);
                let open = smaller[size - 1].keys().filter(|it| it.lacks_leader || it.pods < wanted);
                for (before, after) in open.flat_map(|it| it.with(offer).map(move |after| (*it, after))) {
                    if after.pods + most_in.get(count - size)? >= wanted {
                        larger[0].entry(after).or_insert((index, before));
                    }
                }
                steps += 1 + smaller[size - 1].len();
                if steps > MAX_STEPS {
                    return None;
                }
            }
        }
        let mut holds = *sets[count].keys().find(|it| !it.lacks_leader && it.pods >= wanted)?;
        let back = |sets: &BTreeMap<SetCapacity, (usize, SetCapacity)>| {
            let index;
            (index, holds) = *sets.get(&holds)?;
            Some(offers[index])
        };
        sets[1..].iter().rev().map(back).collect()
    }

    /// Each domain gets `floor` slices, and the largest take the rest. The first also gets the leader.
    fn share(self, mut offers: Vec<DomainCandidate>, floor: u32) -> Option<Vec<Allocation>> {
        offers.sort_unstable_by_key(|offer| order(offer, offer.room.with_leader));
        let mut rest = self.slices.checked_sub(floor.checked_mul(offers.len().try_into().ok()?)?)?;
        let allocation = |(index, offer): (usize, &DomainCandidate)| {
            let has_leader = self.has_leader && index == 0;
            let room = if has_leader { offer.room.with_leader? } else { offer.room.alone };
            let more = rest.min(room.slices.checked_sub(floor)?);
            rest -= more;
            Some(Allocation { domain: offer.domain, pods: (floor + more) * self.slice_size, has_leader })
        };
        offers.iter().enumerate().map(allocation).collect::<Option<_>>().filter(|_| rest == 0)
    }
}

/// Drops the domains that cannot be chosen: among those of equal capacity, all but the first `count`.
fn worth_trying(offers: &[DomainCandidate], count: usize) -> Vec<DomainCandidate> {
    let mut seen = BTreeMap::<_, usize>::new();
    let is_early = |offer: &&DomainCandidate| {
        let alike = seen
            .entry((offer.room.alone.pods, offer.room.with_leader.map(|with_leader| with_leader.pods)))
            .or_default();
        *alike += 1;
        *alike <= count
    };
    offers.iter().filter(|offer| offer.room.alone.slices > 0).filter(is_early).copied().collect()
}

/// What some domains can hold together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SetCapacity {
    lacks_leader: bool,
    pods: u64,
}

impl SetCapacity {
    /// Returns the capacities after adding one domain, with and without the leader in it.
    fn with(self, offer: &DomainCandidate) -> impl Iterator<Item = Self> {
        let add = |count: Count| self.pods + u64::from(count.pods);
        let with_leader = offer.room.with_leader.filter(|_| self.lacks_leader);
        let with_leader = with_leader.map(|with_leader| Self { lacks_leader: false, pods: add(with_leader) });
        with_leader.into_iter().chain([Self { pods: add(offer.room.alone), ..self }])
    }
}
