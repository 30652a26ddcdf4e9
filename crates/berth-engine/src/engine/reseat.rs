//! Placing pods that already have their quota, and preempting for them.

use super::Engine;
use crate::judge::Judge;
use crate::reach::Reach;
use crate::topology::{Fault, Footprint, Gang, gangs};
use crate::{Cause, Name, PodSet, PodSetRefusal, Refusal, TopologyAssignment, WorkloadId};

/// One for each pod set.
type TopologyAssignments = Vec<Option<TopologyAssignment>>;

impl Engine {
    /// A spread for each of the holder's pod sets that is given a flavor, in the room that is free. Charges nothing.
    /// Without such room it preempts as its queue allows, and should be tried again at the next
    /// [`capacity_generation`](Self::capacity_generation).
    pub fn place(
        &mut self,
        id: WorkloadId,
        pod_sets: &[PodSet],
        flavors: &[Option<Name>],
    ) -> Result<TopologyAssignments, Refusal> {
        self.reseat(id, true, |engine, wanted| {
            let (names, mut members) = (&engine.facts.names, Vec::new());
            let refuse = |(index, cause): Fault| refusal(&pod_sets[index], *cause);
            for (index, (pod_set, flavor)) in pod_sets.iter().zip(flavors).enumerate() {
                if let Some(flavor) = flavor {
                    let missing = || refusal(pod_set, Cause::MissingFlavor { flavor: flavor.clone() });
                    members.push((index, names.find_flavor(flavor).ok_or_else(missing)?, pod_set.count));
                }
            }
            *wanted = gangs(pod_sets, &members, names, &engine.facts.settings).map_err(refuse)?;
            let mut topology_assignments = vec![None; pod_sets.len()];
            let found = engine.fleet.place(wanted, false, names).map_err(refuse)?;
            wanted
                .iter()
                .flat_map(Gang::pod_sets)
                .zip(found)
                .for_each(|(index, it)| topology_assignments[index] = Some(it));
            Ok(topology_assignments)
        })
    }

    /// Like [`Self::place`], for the pods of `host`. Only a holder that can wait for room preempts.
    pub fn replace_host(
        &mut self,
        id: WorkloadId,
        pod_sets: &[PodSet],
        topology_assignments: &[Option<TopologyAssignment>],
        host: &str,
        can_wait: bool,
    ) -> Result<TopologyAssignments, Refusal> {
        self.reseat(id, can_wait, |engine, wanted| {
            let (mut mended, mut moves, mut outcome) = (topology_assignments.to_vec(), Vec::new(), Ok(()));
            for (index, (pod_set, topology_assignment)) in
                pod_sets.iter().zip(topology_assignments).enumerate()
            {
                let Some(topology_assignment) =
                    topology_assignment.as_ref().filter(|it| it.hosts().any(|own| own == host))
                else {
                    continue;
                };
                let after = engine.displaced(pod_sets, &mended, (index, topology_assignment), host).and_then(
                    |gang| {
                        let after = engine.fleet.mend(&gang, topology_assignment, host, &engine.facts.names);
                        wanted.push(gang);
                        after.map_err(|failure| {
                            Cause::Topology { flavor: topology_assignment.flavor.clone(), failure }.into()
                        })
                    },
                );
                match after {
                    Ok(after) => {
                        for (topology_assignment, sign) in [(topology_assignment, -1), (&after, 1)] {
                            let footprint = Some([topology_assignment.clone()].into());
                            engine.fleet.charge(&footprint, sign);
                            moves.push((footprint, sign));
                        }
                        mended[index] = Some(after);
                    }
                    Err(cause) => outcome = outcome.and(Err(refusal(pod_set, *cause))),
                }
            }
            moves.iter().for_each(|(footprint, sign)| engine.fleet.charge(footprint, -sign));
            outcome.map(|()| mended)
        })
    }

    fn displaced(
        &mut self,
        pod_sets: &[PodSet],
        topology_assignments: &[Option<TopologyAssignment>],
        (index, topology_assignment): (usize, &TopologyAssignment),
        host: &str,
    ) -> Result<Gang, Box<Cause>> {
        let (names, flavor, group) =
            (&self.facts.names, topology_assignment.flavor.clone(), &pod_sets[index].group);
        let Some(id) = names.find_flavor(&flavor) else { return Err(Cause::MissingFlavor { flavor }.into()) };
        let is_mate = |&other: &usize| other != index && group.is_some() && pod_sets[other].group == *group;
        let mate =
            (0..pod_sets.len()).filter(is_mate).find_map(|other| topology_assignments.get(other)?.as_ref());
        Gang::new(pod_sets, (index, id, 0), None, names, &self.facts.settings)
            .and_then(|gang| self.fleet.displaced(gang, topology_assignment, mate, host, names))
            .map_err(|failure| Cause::Topology { flavor, failure }.into())
    }

    /// Whether the holder waits for its victims to leave. Their nodes are kept for it meanwhile.
    pub fn is_making_room(&self, id: WorkloadId) -> bool {
        self.neighbours.earmarks.contains_key(&id)
    }

    /// The holder needs no more places, or has gone.
    pub fn stop_making_room(&mut self, id: WorkloadId) {
        if let Some(earmark) = self.neighbours.earmarks.remove(&id) {
            self.fleet.charge(&earmark, -1);
            self.neighbours.room_gained();
        }
    }

    /// `attempt` also tells what it wanted to place. An earmark that is only renewed wakes nobody.
    fn reseat(
        &mut self,
        id: WorkloadId,
        preempts: bool,
        attempt: impl FnOnce(&mut Self, &mut Vec<Gang>) -> Result<TopologyAssignments, Refusal>,
    ) -> Result<TopologyAssignments, Refusal> {
        let (earlier, mut wanted) = (self.neighbours.earmarks.remove(&id).flatten(), Vec::new());
        self.fleet.charge(&earlier, -1);
        let outcome = attempt(self, &mut wanted);
        let earmark = if preempts && outcome.is_err() { self.make_room(id, &wanted) } else { None };
        if earmark.is_some() {
            self.fleet.charge(&earmark, 1);
            self.neighbours.earmarks.insert(id, earmark);
        } else if earlier.is_some() {
            self.neighbours.room_gained();
        }
        outcome
    }

    /// Evicts whom the holder could if it were waiting, and returns where the gangs will then go.
    fn make_room(&mut self, id: WorkloadId, gangs: &[Gang]) -> Footprint {
        let (names, mut holder) = (&self.facts.names, self.facts.holders.get(id)?.clone());
        holder.identity.priority -= holder.boost;
        let line = self.lines.get(&holder.queue)?;
        let policy = line.policy.as_ref().filter(|policy| policy.active && policy.preempts())?;
        if self.fleet.fits(gangs, names) || self.fleet.place(gangs, true, names).is_err() {
            return None;
        }
        let pairs = holder.usage.iter().map(|(pair, _)| pair);
        let contested: Vec<_> =
            pairs.filter(|pair| gangs.iter().any(|gang| gang.flavor == pair.flavor)).collect();
        self.forest.suppose_gone(holder.queue, &holder.usage);
        let mut judge = Judge {
            view: self.facts.view(holder.queue, policy),
            forest: &mut self.forest,
            fleet: &mut self.fleet,
            reach: &mut Reach::default(),
            identity: &holder.identity,
            spared: line.displaced_by.get(&holder.identity.uid),
            predecessor: Some(&holder.identity.uid),
            only_fits: false,
            pinned: None,
            bounds: None,
        };
        let victims = judge.victims(&holder.usage, &contested, gangs);
        self.forest.suppose(holder.queue, &holder.usage);
        let gone = victims.iter().map(|victim| &victim.footprint);
        let places = self.fleet.without(gone, |fleet| fleet.place(gangs, false, names)).ok()?;
        self.evict(&victims, id, holder.queue, &holder.identity.uid);
        Some(places.into())
    }
}

fn refusal(pod_set: &PodSet, cause: Cause) -> Refusal {
    let pod_sets = vec![PodSetRefusal { name: pod_set.name.clone(), causes: vec![cause] }];
    Refusal::Unassigned { pod_sets, victims: 0 }
}
