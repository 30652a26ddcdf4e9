//! Finds the holders that a node's maintenance would hit, and other nodes for them.

use crate::engine::Engine;
use crate::holders::Holder;
use crate::topology::Stay;
use crate::{Maintenance, Name, PodSet, Seconds, TopologyAssignment, WorkloadId};

impl Holder {
    /// Returns the rest of its run.
    pub(in crate::engine) fn stay(&self, now: Seconds) -> Stay {
        Stay::new(now, self.ends_at())
    }
}

impl Engine {
    pub fn maintenance_of(&self, node: &str) -> Option<Maintenance> {
        self.nodes.get(node)?.maintenance
    }

    /// Returns true if pods of the flavor may be given that very node, so that its window can be kept.
    pub fn is_host_of(&self, node: &str, flavor: &str) -> bool {
        let flavor = self.inputs.names.find_flavor(flavor).and_then(|id| self.inputs.names.flavor(id));
        self.nodes.get(node).zip(flavor).is_some_and(|(node, flavor)| node.is_host_of(flavor))
    }

    /// Returns when the next window of any node begins or ends.
    pub fn next_maintenance_change(&self, now: Seconds) -> Option<Seconds> {
        let windows = self.nodes.windows();
        windows.next_start(now).into_iter().chain(windows.next_end(now)).min()
    }

    /// Returns the first window before which the holder may not end, and the name of its node.
    pub fn maintenance_ahead(&self, id: WorkloadId, now: Seconds) -> Option<(Maintenance, &Name)> {
        let holder = self.inputs.holders.get(id)?;
        let parts = [holder].into_iter().chain(self.inputs.holders.get(id.surplus()));
        parts.filter_map(|it| self.nodes.first_maintenance(&it.footprint, holder.stay(now))).min()
    }

    /// Finds free room for the whole holder, on nodes that stay in service until it ends. It charges nothing.
    pub fn place_elsewhere(
        &mut self,
        id: WorkloadId,
        pod_sets: &[PodSet],
    ) -> Option<Vec<TopologyAssignment>> {
        let holder = self.inputs.holders.get(id).filter(|it| !it.evicted)?;
        let places =
            holder.footprint.as_deref().filter(|it| it.len() == pod_sets.len() || holder.is_moving())?;
        let present = places.get(..pod_sets.len())?.to_vec();
        let stay = holder.stay(self.inputs.timing.now);
        self.beside_leaving(true, |Self { nodes, inputs, .. }| {
            nodes.place_elsewhere(pod_sets, &present, stay, &inputs.names, &inputs.settings)
        })
    }

    /// Returns a host of a mover's new place on which it could not start, or would get its notice at once.
    pub fn unsuited_host<'a>(
        &self,
        id: WorkloadId,
        pod_sets: &[PodSet],
        places: &'a [TopologyAssignment],
    ) -> Option<&'a Name> {
        let (holder, timing) = (self.inputs.holders.get(id)?, &self.inputs.timing);
        let leaving = i64::from(timing.notice(holder.queue)) + i64::from(holder.run_times.as_ref()?.grace);
        let stay =
            Stay::new(timing.now, holder.ends_at().into_iter().chain([timing.now.plus(leaving)]).min());
        let mut pairs = pod_sets.iter().zip(places);
        pairs.find_map(|(pod_set, place)| self.nodes.unsuited_host(pod_set, place, stay, &self.inputs.names))
    }

    /// Returns the rounded stay for pods that the holder gets now.
    pub(super) fn stay_of(&self, id: WorkloadId) -> Stay {
        let now = self.inputs.timing.now;
        self.nodes.windows().round(Stay::new(now, self.inputs.holders.get(id).and_then(Holder::ends_at)))
    }
}
