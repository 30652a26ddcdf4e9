//! The part of a verdict that says where the pods go.

use std::sync::Arc;

use super::{Fault, Fleet, Footprint, Gang, PlacementFailure, TopologyAssignment, gangs};
use crate::assign::{Assignment, Mode};
use crate::demand::Demand;
use crate::judge::Judge;
use crate::names::{FlavorId, Names};
use crate::preempt::Victim;
use crate::{Cause, PodSet, PodSetRefusal, PodSetReservation};

#[derive(Clone, Debug, Default)]
pub(crate) struct Siting {
    pub gangs: Vec<Gang>,
    /// Where they go, once any victims have gone. With no way to start: where they would if nothing ran.
    pub footprint: Footprint,
    /// The pod sets that are placed only once their nodes have been provisioned.
    delayed: Vec<usize>,
}

impl Siting {
    /// Finds places with the victims supposed gone, and returns whether there are any.
    pub(crate) fn settle(&mut self, fleet: &mut Fleet, victims: &[Victim], names: &Names) -> bool {
        let gone = victims.iter().map(|victim| &victim.footprint);
        let found = fleet.without(gone, |fleet| fleet.place(&self.gangs, false, names));
        found.map(|topology_assignments| self.keep(topology_assignments)).is_ok()
    }

    fn keep(&mut self, topology_assignments: Vec<TopologyAssignment>) {
        self.footprint = (!topology_assignments.is_empty()).then(|| Arc::from(topology_assignments));
    }

    pub(crate) fn has_room(&self, fleet: &mut Fleet, names: &Names) -> bool {
        fleet.holds(&self.gangs, self.footprint.as_deref().unwrap_or_default(), names)
    }

    pub(crate) fn record(&self, asked: &[PodSet], pod_sets: &mut [PodSetReservation]) {
        for (asked, pod_set) in asked.iter().zip(&mut *pod_sets) {
            pod_set.topology_assignment = asked.inherited_topology_assignment().cloned().map(Box::new);
        }
        let topology_assignments = self.footprint.as_deref().unwrap_or_default();
        for (index, topology_assignment) in
            self.gangs.iter().flat_map(Gang::pod_sets).zip(topology_assignments.iter().cloned())
        {
            match &mut pod_sets[index].topology_assignment {
                Some(inherited) => inherited.absorb(topology_assignment, inherited.domains.len()),
                none => *none = Some(Box::new(topology_assignment)),
            }
        }
        self.delayed.iter().for_each(|&index| pod_sets[index].delayed = true);
    }
}

impl PodSet {
    fn inherited_topology_assignment(&self) -> Option<&TopologyAssignment> {
        self.inheritance.as_ref()?.topology_assignment.as_ref()
    }
}

impl Judge<'_> {
    /// Places a Workload that has its flavors. Lack of room makes it a preemptor, or rules it out.
    pub(crate) fn site(&mut self, demand: &Demand, assignment: &mut Assignment) {
        let blame = |assignment: &mut Assignment, (index, cause): Fault, mode| {
            let name = &demand.pod_sets[index].name;
            match assignment.refusals.iter_mut().find(|refusal| refusal.name == *name) {
                Some(refusal) => refusal.causes.push(*cause),
                None => assignment.refusals.push(PodSetRefusal { name: name.clone(), causes: vec![*cause] }),
            }
            assignment.mode = mode;
        };
        let mut siting = match self.read_requests(demand, assignment) {
            Ok(siting) => siting,
            Err(fault) => return blame(assignment, fault, Mode::NoFit),
        };
        let (names, has_quota) = (self.view.names, assignment.mode == Mode::Fit);
        if has_quota {
            match self.fleet.place(&siting.gangs, false, names) {
                Ok(topology_assignments) => siting.keep(topology_assignments),
                Err(fault) => blame(assignment, fault, Mode::Preempt),
            }
        }
        if assignment.mode == Mode::Preempt {
            match self.fleet.place(&siting.gangs, true, names) {
                Ok(topology_assignments) => siting.keep(topology_assignments),
                Err(_) if has_quota => assignment.mode = Mode::NoFit,
                Err(fault) => blame(assignment, fault, Mode::NoFit),
            }
            siting.gangs.iter().flat_map(Gang::pod_sets).for_each(|index| assignment.contest_all_of(index));
        }
        assignment.siting = Some(Box::new(siting));
    }

    fn read_requests(&self, demand: &Demand, assignment: &Assignment) -> Result<Siting, Fault> {
        let (names, mut siting, mut members) = (self.view.names, Siting::default(), Vec::new());
        let unplaced = |index: usize| {
            assignment.counts[index].saturating_sub(
                demand.pod_sets[index].inherited_topology_assignment().map_or(0, TopologyAssignment::pods),
            )
        };
        for unit in &demand.units {
            for &index in unit.pod_sets.iter().filter(|&&it| demand.places(it) && unplaced(it) > 0) {
                // A leader that asks for nothing goes with its workers.
                let own = topology_flavors(assignment, &[index], names);
                let flavors =
                    if own.is_empty() { topology_flavors(assignment, &unit.pod_sets, names) } else { own };
                let [flavor] = flavors[..] else {
                    let Some(&other) = flavors.get(1) else {
                        return Err((index, Cause::NoTopologyFlavor.into()));
                    };
                    let failure = PlacementFailure::Invalid("another of its flavors has a topology too");
                    return Err((
                        index,
                        Cause::Topology { flavor: names.flavor_name(other), failure }.into(),
                    ));
                };
                match self.view.policy.placed_later.contains(&names.flavor_name(flavor)) {
                    true => siting.delayed.push(index),
                    false => members.push((index, flavor, unplaced(index))),
                }
            }
        }
        siting.gangs = gangs(&demand.pod_sets, &members, names, self.view.settings)?;
        Ok(siting)
    }
}

fn topology_flavors(assignment: &Assignment, pod_sets: &[usize], names: &Names) -> Vec<FlavorId> {
    let pairs = pod_sets.iter().flat_map(|&index| assignment.pairs_of(index));
    let mut flavors: Vec<_> =
        pairs.map(|pair| pair.flavor).filter(|&it| names.topology(it).is_some()).collect();
    flavors.sort();
    flavors.dedup();
    flavors
}
