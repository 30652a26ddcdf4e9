//! Rules about time as they are set, and as they come to hold for each queue.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::forest::NodeId;
use crate::timing::{Realm, Reserved, Terms, Timed};
use crate::{Amount, Budget};
use crate::{Identity, MAX_QUOTA, Name, Rules, Scope, Spending, WorkloadId};

impl Engine {
    /// The default removes them. Returns whether they are news.
    pub fn set_rules(&mut self, scope: Scope, mut rules: Rules) -> bool {
        rules.max_resources.iter_mut().for_each(|caps| caps.sort());
        let (timing, rules) = (&mut self.facts.timing, Some(rules).filter(|it| *it != Rules::default()));
        let is_news = timing.rules.get(&scope) != rules.as_ref();
        match rules {
            Some(rules) => timing.rules.insert(scope, rules),
            None => timing.rules.remove(&scope),
        };
        timing.outdated |= is_news;
        is_news
    }

    /// Whether any rule is set. Until then, runs and tenures make no difference.
    pub fn has_time_rules(&self) -> bool {
        self.facts.timing.is_on()
    }

    /// What the queue sets or inherits, without budgets and windows.
    pub fn rules_of(&self, queue: &str) -> Rules {
        self.forest
            .queue(queue)
            .filter(|_| self.has_time_rules())
            .map(|id| self.inherited(id))
            .unwrap_or_default()
    }

    /// Whether a budget applies to the LocalQueue's jobs in that queue.
    pub fn has_budget(&self, queue: &str, local_queue: &Name) -> bool {
        let path = self.forest.queue(queue).into_iter().flat_map(|id| self.forest.path(id));
        let mut scopes = path.map(|node| self.scope(node)).chain([Scope::LocalQueue(local_queue.clone())]);
        scopes.any(|scope| self.facts.timing.rules.get(&scope).is_some_and(Rules::has_budget))
    }

    /// Each with what is neither spent in its present period nor promised to a holder.
    pub fn budgets(&self) -> impl Iterator<Item = (&Scope, &Budget, Amount)> {
        self.facts.timing.rations.budgets(&self.facts.names)
    }

    /// Replaces all that was known of that LocalQueue's past.
    pub fn set_spending(&mut self, local_queue: &Name, spending: Spending) {
        if self.facts.timing.rations.set_spending(local_queue, spending) {
            self.release_everywhere();
        }
    }

    fn scope(&self, node: NodeId) -> Scope {
        let node = &self.forest[node];
        (if node.is_queue { Scope::Queue } else { Scope::Cohort })(node.name.clone())
    }

    fn inherited(&self, node: NodeId) -> Rules {
        let above = self.forest.path(node).filter_map(|node| self.facts.timing.rules.get(&self.scope(node)));
        above.fold(Rules::default(), Rules::inherit)
    }

    /// Comes before the trees that were reconfigured are judged afresh.
    pub(super) fn apply_rules(&mut self) {
        let timing = &mut self.facts.timing;
        if std::mem::take(&mut timing.outdated) {
            timing.rations.adopt(&timing.rules, &mut self.facts.names);
            self.reconfigured.extend(self.lines.keys());
        } else if !timing.is_on() || self.reconfigured.is_empty() {
            return;
        }
        let mut queues: Vec<_> = self.lines.keys().copied().collect();
        queues.sort();
        let with_terms = queues.iter().take_while(|_| self.has_time_rules());
        self.facts.timing.terms = with_terms.map(|&queue| (queue, self.terms(queue))).collect();
        self.facts.timing.alarms.clear();
        self.found_realms(&queues);
        self.recount_holders();
        let mut members: Vec<WorkloadId> = self.tickets.keys().copied().collect();
        members.sort();
        self.facts.timing.ripening.clear();
        for id in members {
            let (ticket, identity) = (&self.tickets[&id], self.tickets[&id].identity.clone());
            let (queue, before) = (ticket.queue, self.timed_class(ticket.queue, ticket.class));
            if before == self.timed(queue, &identity) { self.age(id) } else { self.reclassify(id) }
        }
    }

    fn terms(&self, queue: NodeId) -> Terms {
        let (path, rations) = (|| self.forest.path(queue), &self.facts.timing.rations);
        Terms {
            rules: self.inherited(queue),
            path: path().map(|node| (node, self.inherited(node).reclaim_min_runtime.unwrap_or(0))).collect(),
            accounts: path().flat_map(|node| rations.accounts_of(&self.scope(node))).collect(),
            realm: None,
        }
    }

    fn found_realms(&mut self, queues: &[NodeId]) {
        let on_nodes = queues.iter().filter(|queue| self.has_topology(**queue));
        let on_nodes: BTreeSet<_> = on_nodes.map(|queue| self.forest.root(*queue)).collect();
        let mut members = BTreeMap::<_, Vec<NodeId>>::new();
        for &queue in queues.iter().take_while(|_| self.has_time_rules()) {
            let root = self.forest.root(queue);
            members.entry((!on_nodes.contains(&root)).then_some(root)).or_default().push(queue);
        }
        self.facts.timing.realms.clear();
        for queues in members.into_values() {
            let windows: Vec<_> = queues.iter().flat_map(|queue| self.windows(*queue)).collect();
            let timing = &mut self.facts.timing;
            let backfilling: Vec<_> =
                queues.iter().copied().filter(|it| timing.terms[it].backfills()).collect();
            if !backfilling.is_empty() || !windows.is_empty() {
                for queue in &queues {
                    timing.terms.entry(*queue).or_default().realm = Some(timing.realms.len());
                }
                timing
                    .alarms
                    .extend(windows.iter().filter(|it| it.until > timing.now).map(|it| (it.until, it.queue)));
                timing.realms.push(Realm { backfilling, windows, gained: true, ..Realm::default() });
            }
        }
        self.facts.timing.unreviewed = (0..self.facts.timing.realms.len()).collect();
    }

    fn windows(&mut self, queue: NodeId) -> Vec<Reserved> {
        let (scope, timing, names) = (self.scope(queue), &mut self.facts.timing, &mut self.facts.names);
        let windows = timing.rules.get(&scope).into_iter().flat_map(|rules| &rules.windows);
        let by_id = windows.map(|window| Reserved {
            queue,
            local: window.local_queue.clone().map(|name| (timing.rations.local(&name), name)),
            leavers: Default::default(),
            from: window.from,
            until: window.until,
            usage: (window.usage.iter())
                .map(|it| (names.pair(&it.flavor, &it.resource), it.amount.clamp(0, MAX_QUOTA)))
                .collect(),
        });
        by_id.collect()
    }

    /// `None` where no rule tells Workloads apart by their limits or LocalQueues.
    pub(super) fn timed(&mut self, queue: NodeId, identity: &Identity) -> Option<Timed> {
        let timing = &mut self.facts.timing;
        let terms = timing.terms.get(&queue)?;
        let mut windows = timing.realm(queue).into_iter().flat_map(|realm| &realm.windows);
        let by_local = terms.rules.max_jobs.is_some()
            || terms.rules.max_resources.is_some()
            || timing.rules.contains_key(&Scope::LocalQueue(identity.local_queue.clone()))
            || windows.any(|window| window.local.as_ref().is_some_and(|it| it.1 == identity.local_queue));
        (by_local || terms.realm.is_some() || !terms.accounts.is_empty()).then(|| Timed {
            run: identity.run.map(Into::into),
            local: by_local.then(|| timing.rations.local(&identity.local_queue)),
            backfills: terms.backfills(),
        })
    }
}
