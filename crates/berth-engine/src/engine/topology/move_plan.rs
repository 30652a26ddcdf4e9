//! Works out which jobs must move, and where to, so that a gang finds its nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::holders::Holder;
use crate::names::Names;
use crate::topology::{Clearings, Footprint, Gang, Nodes, Occupant};
use crate::{Amount, Disruption, Name, PodSet, Seconds, Settings, TopologyAssignment, WorkloadId};

/// One gang moves at most so many jobs.
const MAX_MOVES: usize = 64;
/// Each attempt leaves out the jobs that are no smaller than one for which the last had no place.
const MAX_ATTEMPTS: usize = 8;

pub(super) struct Mover<'a> {
    pub id: WorkloadId,
    pub holder: &'a Holder,
    pub pod_sets: &'a [PodSet],
    /// Its size, as a part of the gang's.
    pub size: f64,
    /// The seconds that it would lose.
    pub loss: f64,
}

pub(super) struct MovePlan {
    /// The place of the gang.
    pub room: Footprint,
    pub moves: Vec<(WorkloadId, Vec<TopologyAssignment>)>,
    /// The work that the moves lose, in seconds of the gang.
    cost: f64,
}

impl MovePlan {
    #[expect(clippy::cast_possible_truncation, reason = "it saturates, which is late enough")]
    pub(super) fn pays_at(&self, queued_at: Seconds) -> Seconds {
        queued_at.plus(self.cost.ceil() as i64)
    }
}

pub(super) struct Planner<'a> {
    pub nodes: &'a mut Nodes,
    pub names: &'a Names,
    pub settings: &'a Settings,
    pub gangs: &'a [Gang],
    pub now: Seconds,
}

/// Returns the largest part that those pods request of anything that the gangs request.
pub(super) fn size_beside(gangs: &[Gang], footprint: &Footprint) -> f64 {
    let assignments = footprint.as_deref().unwrap_or_default();
    let requests = || {
        assignments
            .iter()
            .flat_map(|it| it.per_pod.iter().map(|(name, each)| (name, *each as f64 * f64::from(it.pods()))))
    };
    let part = |name| {
        let whole = gangs.iter().map(|gang| gang.total(name)).fold(0, Amount::saturating_add);
        let own: f64 = requests().filter(|it| it.0 == name).map(|it| it.1).sum();
        if whole > 0 { own / whole as f64 } else { 0.0 }
    };
    requests().map(|(name, _)| part(name)).fold(0.0, f64::max)
}

impl Mover<'_> {
    fn assignments(&self) -> &[TopologyAssignment] {
        self.holder.footprint.as_deref().unwrap_or_default()
    }

    fn disruptions(&self) -> &[Disruption] {
        self.holder.run_times.as_ref().map_or(&[], |it| &it.disruptions)
    }

    fn is_no_smaller_than(&self, other: &Self) -> bool {
        let covers = |own: &TopologyAssignment, theirs: &TopologyAssignment| {
            let has =
                |(name, amount): &(_, Amount)| own.per_pod.iter().any(|it| it.0 == *name && it.1 >= *amount);
            own.flavor == theirs.flavor && own.pods() >= theirs.pods() && theirs.per_pod.iter().all(has)
        };
        other.assignments().iter().all(|theirs| self.assignments().iter().any(|own| covers(own, theirs)))
    }
}

/// Returns a disruption budget that does not allow all these moves at once.
fn overdrawn<'a>(movers: impl Iterator<Item = &'a Mover<'a>>) -> Option<Name> {
    let mut drawn = BTreeMap::<&Name, i32>::new();
    let over = movers.flat_map(Mover::disruptions).find(|it| {
        let pods = drawn.entry(&it.budget).or_default();
        *pods = pods.saturating_add(it.pods);
        *pods > it.allowed
    });
    over.map(|it| it.budget.clone())
}

/// Of the movers that draw on the budget, leaves only as many of the chosen ones as it allows.
fn keep_within(budget: &Name, chosen: &[usize], movers: &mut Vec<Mover>) {
    let (mut indexes, mut drawn) = (0.., 0);
    movers.retain(|mover| {
        let is_chosen = indexes.next().is_some_and(|index| chosen.contains(&index));
        mover.disruptions().iter().find(|it| it.budget == *budget).is_none_or(|it| {
            let stays = is_chosen && it.pods <= it.allowed - drawn;
            drawn += if stays { it.pods } else { 0 };
            stays
        })
    });
}

impl Planner<'_> {
    /// It leaves the nodes as they were.
    pub(super) fn plan(&mut self, mut movers: Vec<Mover>) -> Option<MovePlan> {
        for _ in 0..MAX_ATTEMPTS {
            let (mut chosen, room) = self.clear(&movers)?;
            if let Some(budget) = overdrawn(chosen.iter().map(|index| &movers[*index])) {
                keep_within(&budget, &chosen, &mut movers);
                continue;
            }
            chosen.sort_by(|left, right| movers[*right].size.total_cmp(&movers[*left].size));
            let mut charged = vec![room.clone()];
            self.nodes.charge(&room, 1);
            let mut moves = Vec::new();
            // The old places stay charged, so that no move has to wait for another.
            let stuck = chosen.iter().copied().find(|index| {
                let Some(place) = self.place(&movers[*index]) else { return true };
                let footprint = Some(Arc::from(place.clone()));
                self.nodes.charge(&footprint, 1);
                charged.push(footprint);
                moves.push((movers[*index].id, place));
                false
            });
            charged.iter().for_each(|footprint| self.nodes.charge(footprint, -1));
            let Some(stuck) = stuck else {
                let cost = chosen.iter().map(|index| movers[*index].size * movers[*index].loss).sum();
                return Some(MovePlan { room, moves, cost });
            };
            let stuck = movers.remove(stuck);
            // One that is tied to certain nodes says nothing about the others.
            if stuck.pod_sets.iter().all(|it| it.placement == crate::Placement::default()) {
                movers.retain(|it| !it.is_no_smaller_than(&stuck));
            } else {
                movers.retain(|it| it.pod_sets != stuck.pod_sets);
            }
        }
        None
    }

    /// Returns the cheapest movers without which the gang fits, and its place then.
    fn clear(&mut self, movers: &[Mover]) -> Option<(Vec<usize>, Footprint)> {
        let occupants: Vec<_> = movers
            .iter()
            .map(|it| Occupant {
                footprint: &it.holder.footprint,
                precedence: (0, 0),
                cost: it.size * it.loss,
            })
            .collect();
        let (gangs, names, mut chosen) = (self.gangs, self.names, Vec::new());
        for (count, gang) in (1..).zip(gangs) {
            let Some(mut clearings) = Clearings::new(self.nodes, gang, &occupants, names) else { continue };
            while chosen.len() <= MAX_MOVES
                && !self.nodes.fits(&gangs[..count], names)
                && let Some(indexes) = clearings.next(self.nodes, |index| !chosen.contains(&index))
            {
                indexes.iter().for_each(|index| self.nodes.charge(occupants[*index].footprint, -1));
                chosen.extend(indexes);
            }
        }
        let fits = self.nodes.fits(gangs, names);
        chosen.sort_by(|left, right| occupants[*right].cost.total_cmp(&occupants[*left].cost));
        chosen.retain(|index| {
            self.nodes.charge(occupants[*index].footprint, 1);
            let is_needed = fits && !self.nodes.fits(gangs, names);
            if is_needed {
                self.nodes.charge(occupants[*index].footprint, -1);
            }
            is_needed
        });
        let room = self.nodes.place(gangs, false, names).ok();
        chosen.iter().for_each(|index| self.nodes.charge(occupants[*index].footprint, 1));
        let room = room.filter(|_| (1..=MAX_MOVES).contains(&chosen.len()))?;
        Some((chosen, Some(room.into())))
    }

    /// Returns an assignment for each of its pod sets, on the same flavors.
    fn place(&mut self, mover: &Mover) -> Option<Vec<TopologyAssignment>> {
        let stay = mover.holder.stay(self.now);
        self.nodes.place_elsewhere(mover.pod_sets, mover.assignments(), stay, self.names, self.settings)
    }
}
