//! Stores the rules about time, and resolves them for each queue.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Engine;
use crate::forest::QuotaNodeId;
use crate::timing::{QueueRules, ResolvedWindow, TimeKey, Timeline};

use crate::{Identity, MAX_QUOTA, Rules, Scope, WorkloadId};

impl Engine {
    /// Sets the rules of one scope, or removes them with the default value. Returns true if they changed.
    pub fn set_rules(&mut self, scope: Scope, mut rules: Rules) -> bool {
        rules.max_resources.iter_mut().for_each(|caps| caps.sort());
        let (timing, rules) = (&mut self.inputs.timing, Some(rules).filter(|it| *it != Rules::default()));
        let changed = timing.rules.get(&scope) != rules.as_ref();
        match rules {
            Some(rules) => timing.rules.insert(scope, rules),
            None => timing.rules.remove(&scope),
        };
        timing.outdated |= changed;
        changed
    }

    /// Returns true if any rule about time is set. Until then, time limits and run times have no effect.
    pub fn has_time_rules(&self) -> bool {
        self.inputs.timing.is_on()
    }

    /// Returns the rules that the queue sets or inherits, without budgets and windows.
    pub fn rules_of(&self, queue: &str) -> Rules {
        self.forest
            .queue(queue)
            .filter(|_| self.has_time_rules())
            .map(|id| self.inherited(id))
            .unwrap_or_default()
    }

    pub(super) fn scope(&self, node: QuotaNodeId) -> Scope {
        let node = &self.forest[node];
        (if node.is_queue { Scope::Queue } else { Scope::Cohort })(node.name.clone())
    }

    pub(in crate::engine) fn inherited(&self, node: QuotaNodeId) -> Rules {
        let above = self.forest.path(node).filter_map(|node| self.inputs.timing.rules.get(&self.scope(node)));
        above.fold(Rules::default(), Rules::inherit)
    }

    /// Resolves the rules for every queue. It must run before the reconfigured trees are evaluated again.
    pub(in crate::engine) fn apply_rules(&mut self) {
        let timing = &mut self.inputs.timing;
        if std::mem::take(&mut timing.outdated) {
            timing.allowances.apply_rules(&timing.rules);
            self.reconfigured.extend(self.queue_states.keys());
        } else if !timing.is_on() || self.reconfigured.is_empty() {
            return;
        }
        let mut queues: Vec<_> = self.queue_states.keys().copied().collect();
        queues.sort();
        let with_rules = queues.iter().take_while(|_| self.has_time_rules());
        self.inputs.timing.queue_rules = with_rules.map(|&queue| (queue, self.queue_rules(queue))).collect();
        let timing = &mut self.inputs.timing;
        let defragments =
            |it: &_| timing.queue_rules.get(it).is_some_and(|it| it.rules.defragments == Some(true));
        timing.defragmenting = queues.iter().copied().filter(defragments).collect();
        timing.alarms.clear();
        self.defragmenter.outdate();
        self.build_timelines(&queues);
        self.apply_calendars();
        self.recount_holders();
        let mut members: Vec<WorkloadId> = self.entries.keys().copied().collect();
        members.sort();
        self.inputs.timing.aging_deadlines.clear();
        for id in members {
            let (entry, identity) = (&self.entries[&id], self.entries[&id].identity.clone());
            let (queue, before) = (entry.queue, self.time_key_of_class(entry.queue, entry.class));
            let sub_queue = &self.queue_states[&queue].backlog.class(entry.class).key.sub_queue;
            let stays = *sub_queue == self.inputs.sub_queue(queue, &identity);
            if stays && before == self.time_key(queue, &identity) {
                self.age(id)
            } else {
                self.reclassify(id, false)
            }
        }
    }

    fn queue_rules(&self, queue: QuotaNodeId) -> QueueRules {
        let (path, allowances) = (|| self.forest.path(queue), &self.inputs.timing.allowances);
        QueueRules {
            name: self.forest[queue].name.clone(),
            rules: self.inherited(queue),
            path: path().map(|node| (node, self.inherited(node).reclaim_min_runtime.unwrap_or(0))).collect(),
            accounts: path().flat_map(|node| allowances.accounts.of(&self.scope(node))).collect(),
            user_caps: path().filter_map(|node| allowances.user_caps.of(&self.scope(node))).collect(),
            timeline: None,
        }
    }

    fn build_timelines(&mut self, queues: &[QuotaNodeId]) {
        let on_nodes = queues.iter().filter(|queue| self.has_topology(**queue));
        let on_nodes: BTreeSet<_> = on_nodes.map(|queue| self.forest.root(*queue)).collect();
        let mut members = BTreeMap::<_, Vec<QuotaNodeId>>::new();
        for &queue in queues.iter().take_while(|_| self.has_time_rules()) {
            let root = self.forest.root(queue);
            members.entry((!on_nodes.contains(&root)).then_some(root)).or_default().push(queue);
        }
        self.inputs.timing.timelines.clear();
        for queues in members.into_values() {
            let windows: Vec<_> = queues.iter().flat_map(|queue| self.windows(*queue)).collect();
            let timing = &mut self.inputs.timing;
            let backfilling: Vec<_> =
                queues.iter().copied().filter(|it| timing.queue_rules[it].backfills()).collect();
            if !backfilling.is_empty() || !windows.is_empty() {
                for queue in &queues {
                    timing.queue_rules.entry(*queue).or_default().timeline = Some(timing.timelines.len());
                }
                timing
                    .alarms
                    .extend(windows.iter().filter(|it| it.until > timing.now).map(|it| (it.until, it.queue)));
                timing.timelines.push(Timeline { backfilling, windows, gained: true, ..Timeline::default() });
            }
        }
        self.inputs.timing.unreviewed = (0..self.inputs.timing.timelines.len()).collect();
    }

    fn windows(&mut self, queue: QuotaNodeId) -> Vec<ResolvedWindow> {
        let (scope, timing, names) = (self.scope(queue), &mut self.inputs.timing, &mut self.inputs.names);
        let windows = timing.rules.get(&scope).into_iter().flat_map(|rules| &rules.windows);
        let by_id = windows.map(|window| ResolvedWindow {
            queue,
            local: window.local_queue.clone().map(|name| (timing.allowances.local(&name), name)),
            released_usage: Default::default(),
            from: window.from,
            until: window.until,
            usage: (window.usage.iter())
                .map(|it| (names.flavor_resource(&it.flavor, &it.resource), it.amount.clamp(0, MAX_QUOTA)))
                .collect(),
        });
        by_id.collect()
    }

    /// Returns `None` if no rule tells Workloads apart by time limit or LocalQueue.
    pub(in crate::engine) fn time_key(&mut self, queue: QuotaNodeId, identity: &Identity) -> Option<TimeKey> {
        let timing = &mut self.inputs.timing;
        let queue_rules = timing.queue_rules.get(&queue)?;
        let mut windows = timing.timeline(queue).into_iter().flat_map(|timeline| &timeline.windows);
        let by_local = queue_rules.rules.max_jobs.is_some()
            || queue_rules.rules.max_resources.is_some()
            || timing.rules.contains_key(&Scope::LocalQueue(identity.local_queue.clone()))
            || windows.any(|window| window.local.as_ref().is_some_and(|it| it.1 == identity.local_queue));
        let by_user = !queue_rules.user_caps.is_empty()
            || (by_local
                && timing
                    .allowances
                    .user_caps
                    .of(&Scope::LocalQueue(identity.local_queue.clone()))
                    .is_some());
        let by_run =
            queue_rules.timeline.is_some() || !queue_rules.accounts.is_empty() || timing.has_maintenance;
        (by_local || by_user || by_run).then(|| TimeKey {
            user: by_user.then(|| timing.allowances.user_caps.user(&identity.user)),
            run: identity.run.map(Into::into),
            local: by_local.then(|| timing.allowances.local(&identity.local_queue)),
            backfills: queue_rules.backfills(),
            notice: if identity.run.is_some() { 0 } else { queue_rules.notice() },
        })
    }
}
