//! Balanced placement: as few domains as the usual search would need, with the emptiest share as large as can be.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::fill::{Lot, Search};
use super::room::{Capacity, Count, sum};

/// The search for the tightest set of domains gives up after so many steps, and the pods are placed as usual.
const MOST_STEPS: usize = 1_000_000;

/// A domain, and its room as far as that may be used.
#[derive(Clone, Copy)]
struct Offer {
    domain: usize,
    room: Capacity,
}

#[derive(Clone, Copy)]
struct Need {
    slices: u32,
    slice_size: u32,
    has_leader: bool,
}

impl Search<'_> {
    /// The level at which the slices are shared out, and the shares. All are in one domain of the level above the
    /// preferred one. `None` leaves the pods to the usual search.
    pub(super) fn balance(&self, pods: u32, has_leader: bool) -> Option<(usize, Vec<Lot>)> {
        let (preferred, widest) = (self.gang.level, self.gang.shape.layers[0]);
        let need = Need { slices: pods / widest.size, slice_size: widest.size, has_leader };
        let level = if preferred < widest.level { preferred + 1 } else { preferred };
        if level == preferred && level < self.tree.lowest() {
            return None;
        }
        let families: Vec<_> = match preferred.checked_sub(1) {
            Some(above) => self.tree.levels[above].iter().map(|it| it.children.clone()).collect(),
            None => std::iter::once(0..self.tree.levels[0].len()).collect(),
        };
        let ranked = families.into_iter().filter_map(|family| self.appraise(family, level, need));
        let (floor, _, mut offers) = ranked.min_by_key(|(floor, count, _)| (Reverse(*floor), *count))?;
        if level > preferred {
            let evenness =
                |offer: &Offer| entropy(self.offers(level, self.below(offer.domain, level), floor));
            let size = |offer: &Offer| offer.room.led.map(|led| led.slices);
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

    /// For siblings of the preferred level: the fewest slices that a domain of `level` would get, how many of the
    /// siblings that takes, and what they offer without their smaller domains.
    fn appraise(&self, family: Range<usize>, level: usize, need: Need) -> Option<(u32, usize, Vec<Offer>)> {
        let all = family.clone().flat_map(|sibling| self.offers(level, self.below(sibling, level), 0));
        let taken = need.largest(&all.collect::<Vec<_>>())?;
        let (first, last) = (taken.first()?, taken.last()?);
        let led = |offer: &Offer| offer.room.led.map_or(0, |led| led.slices);
        let mean = need.slices / u32::try_from(taken.len()).ok()?;
        let floor = mean.min(last.room.alone.slices).min(if need.has_leader { led(first) } else { mean });
        // Leaving out the smaller domains may leave the leader no place.
        [floor, floor.min(led(last))].into_iter().filter(|floor| *floor > 0).find_map(|floor| {
            let offer = |domain| {
                let parts: Vec<_> =
                    self.offers(level, self.below(domain, level), floor).map(|it| it.room).collect();
                Offer { domain, room: sum(&parts, 1) }
            };
            let offers: Vec<_> = family.clone().map(offer).collect();
            Some((floor, need.largest(&offers)?.len(), offers))
        })
    }

    /// What a domain of the preferred level consists of at `level`.
    fn below(&self, domain: usize, level: usize) -> Range<usize> {
        match level == self.gang.level {
            true => domain..domain + 1,
            false => self.tree.levels[self.gang.level][domain].children.clone(),
        }
    }

    /// Room for fewer than `floor` slices counts as none.
    fn offers(&self, level: usize, domains: Range<usize>, floor: u32) -> impl Iterator<Item = Offer> {
        domains.map(move |domain| {
            let mut room = self.room.levels[level][domain];
            room.led = room.led.filter(|led| led.slices >= floor);
            if room.alone.slices < floor {
                room.alone = Count::default();
            }
            Offer { domain, room }
        })
    }
}

/// It is highest where the room is spread most evenly. Not being negative, it sorts as its bits do.
fn entropy(offers: impl Iterator<Item = Offer>) -> f64 {
    let mut rooms: Vec<_> = offers.map(|offer| offer.room.alone.pods).filter(|pods| *pods > 0).collect();
    rooms.sort_unstable();
    let total: f64 = rooms.iter().copied().map(f64::from).sum();
    rooms.into_iter().map(f64::from).fold(0.0, |sum, pods| sum + pods / total * (total / pods).log2())
}

/// The least goes first: the preferred nodes, then the most slices with the fewest pods to spare.
fn order(offer: &Offer, count: Option<Count>) -> impl Ord + use<> {
    let Count { pods, slices } = count.unwrap_or_default();
    (count.is_none(), Reverse((offer.room.score, slices)), pods, offer.domain)
}

impl Need {
    /// The leader's domain, and then the largest others until all slices have room.
    fn largest(self, offers: &[Offer]) -> Option<Vec<Offer>> {
        let (mut others, mut taken, mut left) = (offers.to_vec(), Vec::new(), self.slices);
        if self.has_leader {
            let index =
                (0..others.len()).min_by_key(|&index| order(&others[index], others[index].room.led))?;
            left = left.saturating_sub(others[index].room.led?.slices);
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

    /// As many domains as [`Self::largest`] takes, with the least room for pods that is enough. Of equal sets, the
    /// one that ends earliest among the offers.
    fn tightest(self, offers: &[Offer]) -> Option<Vec<Offer>> {
        let (count, wanted) = (self.largest(offers)?.len(), u64::from(self.slices * self.slice_size));
        let (offers, mut steps) = (worth_trying(offers, count), 0);
        let mut sizes: Vec<_> = offers.iter().map(|offer| u64::from(offer.room.alone.pods)).collect();
        sizes.sort_unstable_by_key(|size| Reverse(*size));
        let most_in: Vec<u64> = sizes.iter().fold(vec![0], |mut sums, size| {
            sums.push(sums[sums.len() - 1] + size);
            sums
        });
        // For each number of domains: what a set of so many can hold, with its last offer and the set before that.
        let mut sets = vec![BTreeMap::<Holds, (usize, Holds)>::new(); count + 1];
        let nothing = Holds { lacks_leader: self.has_leader, pods: 0 };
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
                if steps > MOST_STEPS {
                    return None;
                }
            }
        }
        let mut holds = *sets[count].keys().find(|it| !it.lacks_leader && it.pods >= wanted)?;
        let back = |sets: &BTreeMap<Holds, (usize, Holds)>| {
            let index;
            (index, holds) = *sets.get(&holds)?;
            Some(offers[index])
        };
        sets[1..].iter().rev().map(back).collect()
    }

    /// Each domain gets `floor` slices, and the largest take the rest. The first also gets the leader.
    fn share(self, mut offers: Vec<Offer>, floor: u32) -> Option<Vec<Lot>> {
        offers.sort_unstable_by_key(|offer| order(offer, offer.room.led));
        let mut rest = self.slices.checked_sub(floor.checked_mul(offers.len().try_into().ok()?)?)?;
        let lot = |(index, offer): (usize, &Offer)| {
            let has_leader = self.has_leader && index == 0;
            let room = if has_leader { offer.room.led? } else { offer.room.alone };
            let more = rest.min(room.slices.checked_sub(floor)?);
            rest -= more;
            Some(Lot { domain: offer.domain, pods: (floor + more) * self.slice_size, has_leader })
        };
        offers.iter().enumerate().map(lot).collect::<Option<_>>().filter(|_| rest == 0)
    }
}

/// Of domains with the same room, no more than the first `count` can be chosen.
fn worth_trying(offers: &[Offer], count: usize) -> Vec<Offer> {
    let mut seen = BTreeMap::<_, usize>::new();
    let is_early = |offer: &&Offer| {
        let alike = seen.entry((offer.room.alone.pods, offer.room.led.map(|led| led.pods))).or_default();
        *alike += 1;
        *alike <= count
    };
    offers.iter().filter(|offer| offer.room.alone.slices > 0).filter(is_early).copied().collect()
}

/// What some domains can hold together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Holds {
    lacks_leader: bool,
    pods: u64,
}

impl Holds {
    /// With one more domain, which may or may not take the leader.
    fn with(self, offer: &Offer) -> impl Iterator<Item = Self> {
        let add = |count: Count| self.pods + u64::from(count.pods);
        let led = offer.room.led.filter(|_| self.lacks_leader);
        let led = led.map(|led| Self { lacks_leader: false, pods: add(led) });
        led.into_iter().chain([Self { pods: add(offer.room.alone), ..self }])
    }
}
