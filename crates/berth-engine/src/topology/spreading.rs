//! Keeps Workloads that share a label from gathering in one domain. `docs/topology.md` gives the rules.

use std::collections::{BTreeSet, HashMap};

use super::tree::Tree;
use super::{PlacementFailure, Topology, TopologyAssignment};
use crate::Name;

const BILLION: u64 = 1_000_000_000;

/// Says as what a placement is counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Peer {
    pub namespace: Name,
    /// The name of its pod set, or of the group that this is in. Only those of one name count against each other.
    pub pod_set: Name,
    pub labels: Vec<(Name, Name)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spreading {
    /// The peers are counted that have this label, with one of the values.
    pub label: Name,
    pub values: BTreeSet<Name>,
    pub rules: Vec<SpreadingRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadingRule {
    pub level: Name,
    /// A domain that has more than so many billionths of its parent's peers is crowded.
    pub max_share: u32,
    /// A crowded domain is then never used, and otherwise only last.
    pub is_required: bool,
}

/// Says how good a domain is under each rule, the widest first. The lowest is best.
pub(super) type Rank = [(Tier, u64); 2];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    #[default]
    InUse,
    Unused,
    Crowded,
}

impl Spreading {
    /// Returns the rules that apply to pods that need one domain of `level`, each with its own level, the widest first.
    pub(super) fn resolve(
        &self,
        topology: &Topology,
        level: usize,
    ) -> Result<Vec<(usize, &SpreadingRule)>, PlacementFailure> {
        let mut rules = Vec::new();
        for rule in &self.rules {
            match topology.levels.iter().position(|own| *own == rule.level) {
                Some(own) if own > level => {
                    return Err(PlacementFailure::Invalid(
                        "it is to be spread over a level below the one that it requires",
                    ));
                }
                Some(own) => rules.push((own, rule)),
                None if rule.is_required => return Err(PlacementFailure::MissingLevel(rule.level.clone())),
                None => {}
            }
        }
        rules.sort_by_key(|(own, _)| *own);
        Ok(rules)
    }
}

/// A namespace, a pod set, a label and its value.
type Key = [Name; 4];

/// The placements that are charged, by each label that they have.
#[derive(Clone, Debug, Default)]
pub(super) struct Peers {
    by_label: HashMap<Key, HashMap<TopologyAssignment, i32>>,
    /// A domain has been ruled out since [`Self::take_has_excluded`].
    has_excluded: bool,
}

impl Peers {
    pub(super) fn add(&mut self, assignment: &TopologyAssignment, sign: i32) {
        let Some(peer) = &assignment.peer else { return };
        for (label, value) in &peer.labels {
            let key = [&peer.namespace, &peer.pod_set, label, value].map(Name::clone);
            let places = self.by_label.entry(key.clone()).or_default();
            let count = places.entry(assignment.clone()).or_default();
            *count += sign;
            if *count == 0 {
                places.remove(assignment);
            }
            if places.is_empty() {
                self.by_label.remove(&key);
            }
        }
    }

    pub(super) fn take_has_excluded(&mut self) -> bool {
        std::mem::take(&mut self.has_excluded)
    }

    /// Returns the rank of each domain of `level`, or `None` for one that is ruled out.
    pub(super) fn ranks(
        &mut self,
        tree: &Tree,
        level: usize,
        peer: &Peer,
        spreading: &Spreading,
    ) -> Vec<Option<Rank>> {
        let mut ranks = vec![Some(Rank::default()); tree.levels[level].len()];
        let (counts, total) = self.count(tree, peer, spreading);
        for (index, (own, rule)) in
            spreading.resolve(&tree.topology, level).into_iter().flatten().take(2).enumerate()
        {
            for (domain, rank) in ranks.iter_mut().enumerate() {
                let domain = tree.ancestor_from(level, domain, own);
                let count = counts[own][domain];
                let among =
                    own.checked_sub(1).map_or(total, |above| counts[above][tree.levels[own][domain].parent]);
                let is_crowded = count.saturating_mul(BILLION) > among.saturating_mul(rule.max_share.into());
                rank.take_if(|_| is_crowded && rule.is_required);
                if let Some(rank) = rank {
                    rank[index] = match count {
                        _ if is_crowded => (Tier::Crowded, count),
                        0 => (Tier::Unused, 0),
                        _ => (Tier::InUse, 0),
                    };
                }
            }
        }
        self.has_excluded |= ranks.contains(&None);
        ranks
    }

    /// Returns how many peers have a pod in each domain of each level, and in the whole tree.
    fn count(&self, tree: &Tree, peer: &Peer, spreading: &Spreading) -> (Vec<Vec<u64>>, u64) {
        let (mut counts, mut total) = (Vec::from_iter(tree.levels.iter().map(|it| vec![0; it.len()])), 0);
        let key = |value| [&peer.namespace, &peer.pod_set, &spreading.label, value].map(Name::clone);
        for (assignment, times) in
            spreading.values.iter().filter_map(|value| self.by_label.get(&key(value))).flatten()
        {
            let times = u64::try_from(*times).unwrap_or(0);
            let leaves: Vec<_> = assignment
                .domains
                .iter()
                .filter_map(|(values, _)| tree.leaf_of(assignment, values))
                .collect();
            total += if leaves.is_empty() { 0 } else { times };
            for (level, counts) in counts.iter_mut().enumerate() {
                let domains: BTreeSet<_> = leaves.iter().map(|leaf| tree.ancestor(*leaf, level)).collect();
                domains.into_iter().for_each(|domain| counts[domain] += times);
            }
        }
        (counts, total)
    }
}
