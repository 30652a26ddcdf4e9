//! Changes to flavors, cohorts and queues.

use super::{Engine, Line};
use crate::Settings;
use crate::demand::Layout;
use crate::forest::{Definition, NodeId};
use crate::ledger::declared;
use crate::share::usable_weight;
use crate::{Cohort, Flavor, Name, Queue, WorkloadId};

impl Engine {
    /// Every Workload is judged afresh under them.
    pub fn set_settings(&mut self, settings: Settings) {
        if self.facts.settings != settings {
            self.facts.settings = settings;
            self.reconfigured.extend(self.lines.keys());
        }
    }

    /// `None` removes it.
    pub fn set_flavor(&mut self, name: &str, flavor: Option<Flavor>) {
        let id = self.facts.names.flavor_id(&Name::new(name));
        if self.facts.names.flavor(id) == flavor.as_ref() {
            return;
        }
        self.facts.names.set_flavor(id, flavor);
        self.fleet.forget_flavor(id);
        self.neighbours.room_gained();
        for (&queue, line) in self.lines.iter_mut().filter(|(_, line)| line.layout.uses(id)) {
            line.claim.iter_mut().for_each(|claim| claim.forget_flavors());
            self.reconfigured.insert(queue);
        }
    }

    /// `None` removes it. A cohort that others still name lives on, without quota or parent.
    pub fn set_cohort(&mut self, name: &str, cohort: Option<Cohort>) {
        let cohort = cohort.map(|cohort| Cohort { weight: usable_weight(cohort.weight), ..cohort });
        if self.cohorts.get(name) == cohort.as_ref() {
            return;
        }
        let id = self.forest.ensure_cohort(name);
        let definition = cohort.as_ref().map(|cohort| Definition {
            parent: cohort.parent.as_ref(),
            quotas: declared(&cohort.groups, &mut self.facts.names),
            weight: cohort.weight,
            active: true,
        });
        self.redefine(id, definition);
        match cohort {
            Some(cohort) => self.cohorts.insert(Name::new(name), cohort),
            None => self.cohorts.remove(name),
        };
    }

    /// `None` removes it. Its Workloads stay, and count again if it comes back.
    pub fn set_queue(&mut self, name: &str, queue: Option<Queue>) {
        let queue = queue.map(|queue| Queue { weight: usable_weight(queue.weight), ..queue });
        let id = self.forest.ensure_queue(name);
        if self.line(id).policy != queue {
            self.replace_queue(id, queue);
        }
        self.drop_if_unused(id);
    }

    fn replace_queue(&mut self, id: NodeId, queue: Option<Queue>) {
        let names = &mut self.facts.names;
        let layout = queue.as_ref().map(|queue| Layout::new(&queue.groups, names)).unwrap_or_default();
        let definition = queue.as_ref().map(|queue| Definition {
            parent: queue.cohort.as_ref(),
            quotas: declared(&queue.groups, names),
            weight: queue.weight,
            active: queue.active,
        });
        self.redefine(id, definition);
        let order_changed = match queue.as_ref().is_some_and(|queue| queue.orders_by_usage) {
            true => self.facts.orders_by_usage.insert(id),
            false => self.facts.orders_by_usage.remove(&id),
        };
        let line = self.line(id);
        (line.policy, line.layout) = (queue, layout);
        line.claim.iter_mut().for_each(|claim| claim.forget_flavors());
        if order_changed {
            let members: Vec<WorkloadId> = line.backlog.members().map(|(_, rank)| rank.id).collect();
            members.into_iter().for_each(|member| self.reclassify(member));
        }
    }

    fn redefine(&mut self, id: NodeId, definition: Option<Definition>) {
        self.reconfigured.extend([id, self.forest.root(id)]);
        self.forest.define(id, definition);
    }

    /// Orders the LocalQueue `namespace/name` in queues that order by usage. 0 forgets it.
    pub fn set_local_queue_usage(&mut self, local_queue: &str, usage: f64) {
        let (name, usage) = (Name::new(local_queue), if usage > 0.0 { usage } else { 0.0 });
        let before = match usage > 0.0 {
            true => self.facts.local_usage.insert(name.clone(), usage),
            false => self.facts.local_usage.remove(&name),
        };
        if before.unwrap_or(0.0) != usage {
            let lanes = self.lanes.range((name.clone(), NodeId::FIRST)..).take_while(|lane| lane.0 == name);
            let has_choice = |queue: &NodeId| self.lines[queue].backlog.counts().0 > 0;
            let queues: Vec<_> = lanes.map(|lane| lane.1).filter(has_choice).collect();
            queues.into_iter().for_each(|queue| self.head_changed(queue));
        }
    }

    /// Forgets a queue that does not exist, once no Workload names it.
    pub(super) fn drop_if_unused(&mut self, queue: NodeId) {
        let is_unused = |line: &Line| line.policy.is_none() && line.backlog.is_empty();
        if self.lines.get(&queue).is_some_and(is_unused) && !self.facts.holders.any_in(queue) {
            self.lines.remove(&queue);
            self.facts.timing.outdated |= self.facts.timing.terms.remove(&queue).is_some();
            self.activity.remove(&queue);
            self.awake.remove(&queue);
            self.awaiting_pods_ready.remove(&queue);
            self.forest.delete(queue);
        }
    }
}
