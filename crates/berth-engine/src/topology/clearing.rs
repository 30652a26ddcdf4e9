//! Finds, host by host, the cheapest holders whose removal makes room for a gang's pods.
//!
//! Reading a host is slow, so hosts and domains are first ranked by a price that they cannot be below.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use smallvec::SmallVec;

use super::capacity::fitting;
use super::gang::DomainScope;
use super::node_usage::{PODS, amount_of, whole_pod};
use super::{Footprint, Gang, Nodes};
use crate::names::Names;
use crate::{Amount, Name};

/// It outranks any cost, and the lowest goes first.
pub(crate) type Precedence = (u8, i32);

pub(crate) struct Occupant<'a> {
    pub footprint: &'a Footprint,
    pub precedence: Precedence,
    /// It is never negative.
    pub cost: f64,
}

/// There is one amount for each resource of the gang's pod.
type PerResource = SmallVec<[Amount; 4]>;

/// Pods of one pod set on one host.
struct Stake<'a> {
    occupant: usize,
    per_pod: &'a [(Name, Amount)],
    pods: i32,
    precedence: Precedence,
    cost: f64,
}

/// All the pods that one occupant has on one host.
struct Share {
    occupant: usize,
    amounts: PerResource,
    precedence: Precedence,
    /// An occupant of several hosts frees them all, so each bears a part of its cost.
    cost: f64,
}

/// The cost is never negative, so its bits sort as its value does.
type Price = (Precedence, u64);

fn price<'a>(shares: impl Iterator<Item = &'a Share>) -> Price {
    let add = |(highest, sum): (Precedence, f64), it: &Share| (highest.max(it.precedence), sum + it.cost);
    let (precedence, cost) = shares.fold(((0, i32::MIN), 0.0), add);
    (precedence, cost.to_bits())
}

/// A host's price, and its leaf.
type Offer = (Price, usize);
type Estimate = (bool, Option<Precedence>, u64);

/// The derived order has the cheapest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Domain {
    estimate: Estimate,
    index: usize,
    lacking: usize,
    /// Its hosts have been read.
    is_exact: bool,
    hosts: Vec<Offer>,
}

impl Domain {
    fn new(index: usize, lacking: usize, is_exact: bool, mut hosts: Vec<Offer>) -> Self {
        hosts.sort_unstable();
        Self { estimate: estimate(&hosts, lacking), index, lacking, is_exact, hosts }
    }
}

pub(crate) struct Clearings<'a> {
    gang: &'a Gang,
    pod: Vec<(Name, Amount)>,
    by_leaf: Vec<SmallVec<[Stake<'a>; 1]>>,
    /// The domains that are still to be tried, and the hosts of the present one.
    domains: BinaryHeap<Reverse<Domain>>,
    offers: BinaryHeap<Reverse<Offer>>,
    last: Option<Reverse<Offer>>,
}

impl<'a> Clearings<'a> {
    /// There are none unless the lowest domains of the gang's flavor are hosts.
    pub(crate) fn new(
        nodes: &mut Nodes,
        gang: &'a Gang,
        occupants: &[Occupant<'a>],
        names: &Names,
    ) -> Option<Self> {
        let lowest = nodes.tree(gang.flavor, names).filter(|tree| tree.has_hosts())?.lowest();
        let level = matches!(gang.scope, DomainScope::One).then_some(gang.level);
        let mut room = nodes.room_by_domain(gang, level.unwrap_or(lowest), names);
        if level.is_none() {
            room = vec![room.into_iter().fold(0, u32::saturating_add)];
        }
        let tree = nodes.known_tree(gang.flavor)?;
        let domain_of = |leaf| level.map_or(0, |level| tree.ancestor(leaf, level));
        let lacking = |domain: usize| gang.pods.saturating_sub(room[domain]).max(1) as usize;
        let pod: Vec<_> =
            whole_pod(&gang.shape.worker.requests).map(|(name, each)| (name.clone(), each)).collect();
        let mut by_leaf: Vec<SmallVec<_>> = tree.nodes.iter().map(|_| SmallVec::new()).collect();
        for (occupant, &Occupant { footprint, precedence, cost }) in occupants.iter().enumerate() {
            let assignments = footprint.as_deref().unwrap_or_default();
            let hosts: usize = assignments.iter().map(|it| it.domains.len()).sum();
            for (assignment, (values, pods)) in
                assignments.iter().flat_map(|it| it.domains.iter().map(move |domain| (it, domain)))
            {
                let Some(leaf) = tree.leaf_of(assignment, values) else { continue };
                let cost = cost / hosts.min(lacking(domain_of(leaf))) as f64;
                by_leaf[leaf].push(Stake {
                    occupant,
                    per_pod: &assignment.per_pod,
                    pods: *pods,
                    precedence,
                    cost,
                });
            }
        }
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        for (leaf, stakes) in by_leaf.iter().enumerate() {
            if let Some(least) = stakes.iter().map(|it: &Stake| (it.precedence, it.cost.to_bits())).min() {
                hosts.entry(domain_of(leaf)).or_default().push((least, leaf));
            }
        }
        let domains =
            hosts.into_iter().map(|(index, hosts)| Reverse(Domain::new(index, lacking(index), false, hosts)));
        Some(Self { gang, pod, by_leaf, domains: domains.collect(), offers: BinaryHeap::new(), last: None })
    }

    /// Returns the hosts of the cheapest domain that is left.
    fn next_domain(&mut self, nodes: &Nodes) -> Option<Vec<Offer>> {
        loop {
            let Reverse(Domain { index, lacking, is_exact, hosts, .. }) = self.domains.pop()?;
            if is_exact || self.domains.is_empty() {
                return Some(hosts);
            }
            let read = |(_, leaf)| Some((self.cheapest(nodes, leaf, &|_| true)?.0, leaf));
            let hosts: Vec<_> = hosts.into_iter().filter_map(read).collect();
            self.domains
                .extend((!hosts.is_empty()).then(|| Reverse(Domain::new(index, lacking, true, hosts))));
        }
    }

    fn shares(&self, leaf: usize, is_open: &impl Fn(usize) -> bool) -> Vec<Share> {
        let of_occupant = |stakes: &[Stake]| {
            let Stake { occupant, precedence, cost, .. } = stakes[0];
            let amount = |name: &Name, it: &Stake| {
                let each = if *name == PODS { 1 } else { amount_of(it.per_pod, name) };
                each.saturating_mul(it.pods.into())
            };
            let amounts = self.pod.iter().map(|(name, _)| stakes.iter().map(|it| amount(name, it)).sum());
            is_open(occupant).then(|| Share { occupant, amounts: amounts.collect(), precedence, cost })
        };
        self.by_leaf[leaf]
            .chunk_by(|left, right| left.occupant == right.occupant)
            .filter_map(of_occupant)
            .collect()
    }

    /// Returns the occupants whose removal makes room for one more pod. The caller then removes them from the nodes,
    /// or calls [`Self::give_up_host`]. Only those that are still `is_open` are offered.
    pub(crate) fn next(&mut self, nodes: &Nodes, is_open: impl Fn(usize) -> bool) -> Option<Vec<usize>> {
        self.offers.extend(self.last.take());
        loop {
            let Some(Reverse((earlier, leaf))) = self.offers.pop() else {
                self.offers = self.next_domain(nodes)?.into_iter().map(Reverse).collect();
                continue;
            };
            let Some((price, occupants)) = self.cheapest(nodes, leaf, &is_open) else { continue };
            if price <= earlier {
                self.last = Some(Reverse((price, leaf)));
                return Some(occupants);
            }
            self.offers.push(Reverse((price, leaf)));
        }
    }

    pub(crate) fn give_up_host(&mut self) {
        self.last = None;
    }

    fn cheapest(
        &self,
        nodes: &Nodes,
        leaf: usize,
        is_open: &impl Fn(usize) -> bool,
    ) -> Option<(Price, Vec<usize>)> {
        let (tree, worker) = (nodes.known_tree(self.gang.flavor)?, &self.gang.shape.worker);
        let node = tree.nodes[leaf]
            .first()
            .filter(|it| it.is_usable(true) && worker.may_run_on(it, &tree.flavor))?;
        let mut free = self.pod.clone();
        nodes.read_free(node, &tree.name, &mut free);
        let pods = Amount::from(fitting(worker, &free)) + 1;
        let short: PerResource =
            self.pod.iter().zip(&free).map(|((_, each), (_, left))| each * pods - left).collect();
        let covers = |shares: &[&Share]| {
            let freed = |index: usize| shares.iter().map(|it| it.amounts[index]).sum::<Amount>();
            short.iter().enumerate().all(|(index, amount)| freed(index) >= *amount)
        };
        let use_of = |share: &Share| {
            let parts = share.amounts.iter().zip(&short).filter(|(_, short)| **short > 0);
            parts.map(|(amount, short)| *amount.min(short) as f64 / *short as f64).sum::<f64>()
        };
        let shares = self.shares(leaf, is_open);
        let mut open: Vec<_> = shares.iter().filter(|it| use_of(it) > 0.0).collect();
        let alone = open.iter().copied().filter(|it| covers(&[it])).min_by_key(|it| price([*it].into_iter()));
        open.sort_by_cached_key(|it| (it.precedence, (it.cost / use_of(it)).to_bits()));
        open.truncate((1..=open.len()).find(|count| covers(&open[..*count]))?);
        open.sort_by_key(|it| price([*it].into_iter()));
        for index in (0..open.len()).rev() {
            let spared = open.remove(index);
            if !covers(&open) {
                open.insert(index, spared);
            }
        }
        let choices = [open].into_iter().chain(alone.map(|it| vec![it]));
        let priced = choices.map(|it| (price(it.iter().copied()), it.iter().map(|it| it.occupant).collect()));
        priced.min_by_key(|(price, _)| *price)
    }
}

/// Returns what it would take to gain `lacking` pods on these hosts, which are in order. A domain that would need more
/// than one on each host comes last.
fn estimate(hosts: &[Offer], lacking: usize) -> Estimate {
    let used = &hosts[..lacking.min(hosts.len())];
    let cost: f64 = used.iter().map(|((_, cost), _)| f64::from_bits(*cost)).sum();
    (
        used.len() < lacking,
        used.last().map(|it| it.0.0),
        (cost * lacking as f64 / used.len() as f64).to_bits(),
    )
}
