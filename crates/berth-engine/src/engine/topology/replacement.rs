//! Places pods that already have their quota, and preempts for them.

use crate::engine::Engine;
use crate::evaluator::Evaluator;
use crate::obtainable::Obtainable;
use crate::topology::{Fault, Footprint, Gang, gangs};
use crate::{Cause, Name, PodSet, PodSetRefusal, Refusal, TopologyAssignment, WorkloadId};

/// One entry for each pod set.
type TopologyAssignments = Vec<Option<TopologyAssignment>>;

impl Engine {
    /// Places each of the holder's pod sets that is given a flavor on free capacity, and charges nothing.
    ///
    /// If they do not fit, it preempts as the queue allows. Call it again when
    /// [`capacity_generation`](Self::capacity_generation) has changed.
    pub fn place(
        &mut self,
        id: WorkloadId,
        pod_sets: &[PodSet],
        flavors: &[Option<Name>],
    ) -> Result<TopologyAssignments, Refusal> {
        self.try_placement(id, true, |engine, wanted| {
            let (names, mut members) = (&engine.inputs.names, Vec::new());
            let refuse = |(index, cause): Fault| refusal(&pod_sets[index], *cause);
            for (index, (pod_set, flavor)) in pod_sets.iter().zip(flavors).enumerate() {
                if let Some(flavor) = flavor {
                    let missing = || refusal(pod_set, Cause::MissingFlavor { flavor: flavor.clone() });
                    members.push((index, names.find_flavor(flavor).ok_or_else(missing)?, pod_set.count));
                }
            }
            *wanted = gangs(pod_sets, &members, engine.stay_of(id), names, &engine.inputs.settings)
                .map_err(refuse)?;
            let mut topology_assignments = vec![None; pod_sets.len()];
            let found = engine.nodes.place(wanted, false, names).map_err(refuse)?;
            wanted
                .iter()
                .flat_map(Gang::pod_sets)
                .zip(found)
                .for_each(|(index, it)| topology_assignments[index] = Some(it));
            Ok(topology_assignments)
        })
    }

    /// Like [`Self::place`], for the pods of `host`. It preempts only if `can_wait` is true.
    pub fn replace_host(
        &mut self,
        id: WorkloadId,
        pod_sets: &[PodSet],
        topology_assignments: &[Option<TopologyAssignment>],
        host: &str,
        can_wait: bool,
    ) -> Result<TopologyAssignments, Refusal> {
        self.try_placement(id, can_wait, |engine, wanted| {
            let (mut replaced, mut moves, mut outcome) = (topology_assignments.to_vec(), Vec::new(), Ok(()));
            for (index, (pod_set, topology_assignment)) in
                pod_sets.iter().zip(topology_assignments).enumerate()
            {
                let Some(topology_assignment) =
                    topology_assignment.as_ref().filter(|it| it.hosts().any(|own| own == host))
                else {
                    continue;
                };
                let has_slices = pod_set.topology.as_ref().is_some_and(|it| !it.slices.is_empty());
                let after = engine
                    .displaced(id, pod_sets, &replaced, (index, topology_assignment), host)
                    .and_then(|gang| {
                        let (lost, names) = ((host, has_slices), &engine.inputs.names);
                        let after = engine.nodes.replace_host(&gang, topology_assignment, lost, names);
                        wanted.push(gang);
                        after.map_err(|failure| {
                            Cause::Topology { flavor: topology_assignment.flavor.clone(), failure }.into()
                        })
                    });
                match after {
                    Ok(after) => {
                        for (topology_assignment, sign) in [(topology_assignment, -1), (&after, 1)] {
                            let footprint = Some([topology_assignment.clone()].into());
                            engine.nodes.charge(&footprint, sign);
                            moves.push((footprint, sign));
                        }
                        replaced[index] = Some(after);
                    }
                    Err(cause) => outcome = outcome.and(Err(refusal(pod_set, *cause))),
                }
            }
            moves.iter().for_each(|(footprint, sign)| engine.nodes.charge(footprint, -sign));
            outcome.map(|()| replaced)
        })
    }

    fn displaced(
        &mut self,
        holder: WorkloadId,
        pod_sets: &[PodSet],
        topology_assignments: &[Option<TopologyAssignment>],
        (index, topology_assignment): (usize, &TopologyAssignment),
        host: &str,
    ) -> Result<Gang, Box<Cause>> {
        let (names, flavor, group) =
            (&self.inputs.names, topology_assignment.flavor.clone(), &pod_sets[index].group);
        let Some(id) = names.find_flavor(&flavor) else { return Err(Cause::MissingFlavor { flavor }.into()) };
        let is_mate = |&other: &usize| other != index && group.is_some() && pod_sets[other].group == *group;
        let mate =
            (0..pod_sets.len()).filter(is_mate).find_map(|other| topology_assignments.get(other)?.as_ref());
        Gang::new(pod_sets, (index, id, 0), None, self.stay_of(holder), names, &self.inputs.settings)
            .and_then(|gang| self.nodes.displaced(gang, topology_assignment, mate, host, names))
            .map_err(|failure| Cause::Topology { flavor, failure }.into())
    }

    /// Returns true if the holder waits for its victims to leave. Their nodes are kept for it meanwhile.
    pub fn is_making_room(&self, id: WorkloadId) -> bool {
        self.neighbours.held_placements.contains_key(&id)
    }

    /// Releases the nodes kept for a holder that needs no more placement, or has gone.
    pub fn stop_making_room(&mut self, id: WorkloadId) {
        if let Some(held_placement) = self.neighbours.held_placements.remove(&id) {
            self.nodes.charge(&held_placement, -1);
            self.neighbours.room_gained();
        }
    }

    /// `attempt` also records the gangs that it tried to place. Renewing a held placement wakes no queue.
    fn try_placement(
        &mut self,
        id: WorkloadId,
        preempts: bool,
        attempt: impl FnOnce(&mut Self, &mut Vec<Gang>) -> Result<TopologyAssignments, Refusal>,
    ) -> Result<TopologyAssignments, Refusal> {
        let (earlier, mut wanted) = (self.neighbours.held_placements.remove(&id).flatten(), Vec::new());
        self.nodes.charge(&earlier, -1);
        let outcome = self.beside_leaving(true, |engine| attempt(engine, &mut wanted));
        let held_placement = if preempts && outcome.is_err() { self.make_room(id, &wanted) } else { None };
        if held_placement.is_some() {
            self.nodes.charge(&held_placement, 1);
            self.neighbours.held_placements.insert(id, held_placement);
        } else if earlier.is_some() {
            self.neighbours.room_gained();
        }
        outcome
    }

    /// Evicts the victims that the holder could take if it were waiting, and returns where the gangs will then go.
    fn make_room(&mut self, id: WorkloadId, gangs: &[Gang]) -> Footprint {
        let (names, mut holder) = (&self.inputs.names, self.inputs.holders.get(id)?.clone());
        holder.identity.priority -= holder.boost;
        let queue_state = self.queue_states.get(&holder.queue)?;
        let policy = queue_state.policy.as_ref().filter(|policy| policy.active && policy.preempts())?;
        if self.nodes.fits(gangs, names) || self.nodes.place(gangs, true, names).is_err() {
            return None;
        }
        let flavor_resources = holder.usage.iter().map(|(flavor_resource, _)| flavor_resource);
        let contested: Vec<_> = flavor_resources
            .filter(|flavor_resource| gangs.iter().any(|gang| gang.flavor == flavor_resource.flavor))
            .collect();
        self.forest.simulate_remove(holder.queue, &holder.usage);
        let mut evaluator = Evaluator {
            view: self.inputs.view(holder.queue, policy),
            forest: &mut self.forest,
            nodes: &mut self.nodes,
            obtainable: &mut Obtainable::default(),
            identity: &holder.identity,
            spared: queue_state.preempted_by.get(&holder.identity.uid),
            past_victims: Vec::new(),
            predecessor: Some(&holder.identity.uid),
            only_fits: false,
            pinned: None,
            bounds: None,
        };
        let victims = evaluator.victims(&holder.usage, &contested, gangs);
        self.forest.simulate_add(holder.queue, &holder.usage);
        let gone = victims.iter().map(|victim| &victim.footprint);
        let places = self.nodes.without(gone, |nodes| nodes.place(gangs, false, names)).ok()?;
        self.evict(&victims, id, holder.queue, &holder.identity.uid);
        Some(places.into())
    }
}

fn refusal(pod_set: &PodSet, cause: Cause) -> Refusal {
    let pod_sets = vec![PodSetRefusal { name: pod_set.name.clone(), causes: vec![cause] }];
    Refusal::Unassigned { pod_sets, victims: 0 }
}
