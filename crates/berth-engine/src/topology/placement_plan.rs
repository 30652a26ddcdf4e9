//! The part of an evaluation that says where the pods go.

use std::sync::Arc;

use super::{Fault, Footprint, Gang, Nodes, PlacementFailure, Stay, TopologyAssignment, gangs};
use crate::assign::{Assignment, Mode};
use crate::demand::Demand;
use crate::evaluator::Evaluator;
use crate::names::{FlavorId, Names};
use crate::preempt::Victim;
use crate::{Cause, PodSet, PodSetRefusal, PodSetReservation};

#[derive(Clone, Debug, Default)]
pub(crate) struct PlacementPlan {
    pub gangs: Vec<Gang>,
    /// Where the pods go once any victims have left. If they cannot start, it is where they would go on empty nodes.
    pub footprint: Footprint,
    /// The pod sets that are placed only once their nodes have been provisioned.
    delayed: Vec<usize>,
}

impl PlacementPlan {
    /// Places the pods as if the victims had left, and returns true if they fit.
    pub(crate) fn place_without(&mut self, nodes: &mut Nodes, victims: &[Victim], names: &Names) -> bool {
        let gone = victims.iter().map(|victim| &victim.footprint);
        let found = nodes.without(gone, |nodes| nodes.place(&self.gangs, false, names));
        found.map(|topology_assignments| self.keep(topology_assignments)).is_ok()
    }

    fn keep(&mut self, topology_assignments: Vec<TopologyAssignment>) {
        self.footprint = (!topology_assignments.is_empty()).then(|| Arc::from(topology_assignments));
    }

    pub(crate) fn has_room(&self, nodes: &mut Nodes, names: &Names) -> bool {
        nodes.holds(&self.gangs, self.footprint.as_deref().unwrap_or_default(), names)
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

impl Evaluator<'_> {
    /// Places a Workload that has its flavors. If the nodes are full, it must preempt or is refused.
    pub(crate) fn plan_placement(&mut self, demand: &Demand, assignment: &mut Assignment) {
        let refuse = |assignment: &mut Assignment, (index, cause): Fault, mode| {
            let name = &demand.pod_sets[index].name;
            match assignment.refusals.iter_mut().find(|refusal| refusal.name == *name) {
                Some(refusal) => refusal.causes.push(*cause),
                None => assignment.refusals.push(PodSetRefusal { name: name.clone(), causes: vec![*cause] }),
            }
            assignment.mode = mode;
        };
        let stay = Stay::of_run(self.view.future.map_or(self.view.timing.now, |it| it.at), self.identity.run);
        let mut placement_plan = match self.read_requests(demand, assignment, stay) {
            Ok(placement_plan) => placement_plan,
            Err(fault) => return refuse(assignment, fault, Mode::NoFit),
        };
        let (names, has_quota) = (self.view.names, assignment.mode == Mode::Fit);
        if has_quota {
            match self.nodes.place(&placement_plan.gangs, false, names) {
                Ok(topology_assignments) => placement_plan.keep(topology_assignments),
                Err(fault) => refuse(assignment, fault, Mode::Preempt),
            }
        }
        if assignment.mode == Mode::Preempt {
            // A job that starts only after its victims' notice must still end before a window.
            if !self.nodes.windows().is_empty()
                && let Ok(later) =
                    self.read_requests(demand, assignment, stay.longer_by(self.view.timing.longest_notice()))
            {
                placement_plan = later;
            }
            match self.nodes.place(&placement_plan.gangs, true, names) {
                Ok(topology_assignments) => placement_plan.keep(topology_assignments),
                Err(_) if has_quota => assignment.mode = Mode::NoFit,
                Err(fault) => refuse(assignment, fault, Mode::NoFit),
            }
            placement_plan
                .gangs
                .iter()
                .flat_map(Gang::pod_sets)
                .for_each(|index| assignment.contest_all_of(index));
        }
        assignment.placement_plan = Some(Box::new(placement_plan));
    }

    fn read_requests(
        &self,
        demand: &Demand,
        assignment: &Assignment,
        stay: Stay,
    ) -> Result<PlacementPlan, Fault> {
        let (names, mut placement_plan, mut members) =
            (self.view.names, PlacementPlan::default(), Vec::new());
        let unplaced = |index: usize| {
            assignment.counts[index].saturating_sub(
                demand.pod_sets[index].inherited_topology_assignment().map_or(0, TopologyAssignment::pods),
            )
        };
        for pod_set_group in &demand.pod_set_groups {
            for &index in pod_set_group.pod_sets.iter().filter(|&&it| demand.places(it) && unplaced(it) > 0) {
                // A leader that asks for nothing goes with its workers.
                let own = topology_flavors(assignment, &[index], names);
                let flavors = if own.is_empty() {
                    topology_flavors(assignment, &pod_set_group.pod_sets, names)
                } else {
                    own
                };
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
                    true => placement_plan.delayed.push(index),
                    false => members.push((index, flavor, unplaced(index))),
                }
            }
        }
        let stay = self.nodes.windows().round(stay);
        placement_plan.gangs = gangs(&demand.pod_sets, &members, stay, names, self.view.settings)?;
        Ok(placement_plan)
    }
}

fn topology_flavors(assignment: &Assignment, pod_sets: &[usize], names: &Names) -> Vec<FlavorId> {
    let flavor_resources = pod_sets.iter().flat_map(|&index| assignment.flavor_resources_of(index));
    let mut flavors: Vec<_> = flavor_resources
        .map(|flavor_resource| flavor_resource.flavor)
        .filter(|&it| names.topology(it).is_some())
        .collect();
    flavors.sort();
    flavors.dedup();
    flavors
}
