//! Applies changes to flavors, cohorts and queues.

use super::{Engine, QueueState};
use crate::Settings;
use crate::demand::Layout;
use crate::forest::{Definition, QuotaNodeId};
use crate::quota::declared;
use crate::share::usable_weight;
use crate::{Cohort, Flavor, Name, Queue, WorkloadId};

impl Engine {
    /// Replaces the settings. Every waiting Workload is evaluated again.
    pub fn set_settings(&mut self, settings: Settings) {
        if self.inputs.settings != settings {
            self.inputs.settings = settings;
            self.reconfigured.extend(self.queue_states.keys());
        }
    }

    /// Sets a flavor, or removes it with `None`.
    pub fn set_flavor(&mut self, name: &str, flavor: Option<Flavor>) {
        let id = self.inputs.names.flavor_id(&Name::new(name));
        if self.inputs.names.flavor(id) == flavor.as_ref() {
            return;
        }
        self.inputs.names.set_flavor(id, flavor);
        self.nodes.forget_flavor(id);
        self.neighbours.room_gained();
        for (&queue, queue_state) in
            self.queue_states.iter_mut().filter(|(_, queue_state)| queue_state.layout.uses(id))
        {
            queue_state.claim.iter_mut().for_each(|claim| claim.forget_flavors());
            self.reconfigured.insert(queue);
        }
    }

    /// Sets a cohort, or removes it with `None`. A cohort that others still name remains, without quota or parent.
    pub fn set_cohort(&mut self, name: &str, cohort: Option<Cohort>) {
        let cohort = cohort.map(|cohort| Cohort { weight: usable_weight(cohort.weight), ..cohort });
        if self.cohorts.get(name) == cohort.as_ref() {
            return;
        }
        let id = self.forest.ensure_cohort(name);
        let definition = cohort.as_ref().map(|cohort| Definition {
            parent: cohort.parent.as_ref(),
            quotas: declared(&cohort.groups, &mut self.inputs.names),
            weight: cohort.weight,
            active: true,
        });
        self.redefine(id, definition);
        match cohort {
            Some(cohort) => self.cohorts.insert(Name::new(name), cohort),
            None => self.cohorts.remove(name),
        };
    }

    /// Sets a queue, or removes it with `None`. Its Workloads stay, and count again if the queue comes back.
    pub fn set_queue(&mut self, name: &str, queue: Option<Queue>) {
        let queue = queue.map(|queue| Queue { weight: usable_weight(queue.weight), ..queue });
        let id = self.forest.ensure_queue(name);
        if self.queue_state(id).policy != queue {
            self.replace_queue(id, queue);
        }
        self.drop_if_unused(id);
    }

    fn replace_queue(&mut self, id: QuotaNodeId, queue: Option<Queue>) {
        let names = &mut self.inputs.names;
        let layout = queue.as_ref().map(|queue| Layout::new(&queue.groups, names)).unwrap_or_default();
        let definition = queue.as_ref().map(|queue| Definition {
            parent: queue.cohort.as_ref(),
            quotas: declared(&queue.groups, names),
            weight: queue.weight,
            active: queue.active,
        });
        self.redefine(id, definition);
        let order_changed = match queue.as_ref().is_some_and(|queue| queue.orders_by_usage) {
            true => self.inputs.orders_by_usage.insert(id),
            false => self.inputs.orders_by_usage.remove(&id),
        };
        match &queue {
            Some(queue) => self.inputs.reclaim_policies.insert(id, queue.reclaim),
            None => self.inputs.reclaim_policies.remove(&id),
        };
        let queue_state = self.queue_state(id);
        (queue_state.policy, queue_state.layout) = (queue, layout);
        queue_state.claim.iter_mut().for_each(|claim| claim.forget_flavors());
        if order_changed {
            let members: Vec<WorkloadId> = queue_state.backlog.members().map(|(_, rank)| rank.id).collect();
            members.into_iter().for_each(|member| self.reclassify(member, false));
        }
    }

    fn redefine(&mut self, id: QuotaNodeId, definition: Option<Definition>) {
        self.reconfigured.extend([id, self.forest.root(id)]);
        self.forest.define(id, definition);
    }

    /// Sets the usage of the LocalQueue `namespace/name`, for queues that order by usage. A usage of 0 removes it.
    pub fn set_local_queue_usage(&mut self, local_queue: &str, usage: f64) {
        let (name, usage) = (Name::new(local_queue), if usage > 0.0 { usage } else { 0.0 });
        let before = match usage > 0.0 {
            true => self.inputs.local_usage.insert(name.clone(), usage),
            false => self.inputs.local_usage.remove(&name),
        };
        if before.unwrap_or(0.0) != usage {
            let sub_queues = self
                .sub_queues
                .range((name.clone(), QuotaNodeId::FIRST)..)
                .take_while(|sub_queue| sub_queue.0.split(' ').next() == Some(&name));
            let has_choice = |queue: &QuotaNodeId| self.queue_states[queue].backlog.counts().0 > 0;
            let queues: Vec<_> = sub_queues.map(|sub_queue| sub_queue.1).filter(has_choice).collect();
            queues.into_iter().for_each(|queue| self.head_changed(queue));
        }
    }

    /// Forgets a queue that does not exist, once no Workload names it.
    pub(super) fn drop_if_unused(&mut self, queue: QuotaNodeId) {
        let is_unused =
            |queue_state: &QueueState| queue_state.policy.is_none() && queue_state.backlog.is_empty();
        if self.queue_states.get(&queue).is_some_and(is_unused) && !self.inputs.holders.any_in(queue) {
            self.queue_states.remove(&queue);
            self.inputs.timing.outdated |= self.inputs.timing.queue_rules.remove(&queue).is_some();
            self.activity.remove(&queue);
            self.awake.remove(&queue);
            self.awaiting_pods_ready.remove(&queue);
            self.forest.delete(queue);
        }
    }
}
